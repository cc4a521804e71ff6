"""The inputs of a design matrix: one number or one level per row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

_CHUNK_CELLS = 2**21


@dataclass(frozen=True)
class Input:
    """The values of the expression `code`, or of one `column` of it. For a category, each row's index in `levels`."""

    name: str
    code: str
    column: int | None = None
    levels: tuple[Any, ...] | None = None


@dataclass(frozen=True, eq=False)
class Variable:
    """The input at `input_index` or, for a category, the entry of `coding` at each row's level."""

    input_index: int
    coding: np.ndarray | None = None


@dataclass(frozen=True)
class InputRows:
    """A selection of rows. `values` has an array for each input, and `index` selects the rows."""

    values: Sequence[np.ndarray]
    index: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, input_index: int) -> np.ndarray:
        return self.values[input_index][self._selection]

    @cached_property
    def _selection(self) -> slice | np.ndarray:
        """`index`, as a slice if it is contiguous, which avoids a copy."""
        is_contiguous = len(self.index) and (np.diff(self.index) == 1).all()
        return slice(self.index[0], self.index[-1] + 1) if is_contiguous else self.index

    def select_rows(self, selection: slice | np.ndarray) -> "InputRows":
        return InputRows(self.values, self.index[selection])

    def iter_chunks(self, column_count: int) -> Iterator[slice]:
        """Yield row slices of about `_CHUNK_CELLS` cells, with at least four times `column_count` rows."""
        chunk_size = max(_CHUNK_CELLS // (column_count + 1), 4 * column_count)
        return (slice(start, start + chunk_size) for start in range(0, len(self), chunk_size))
