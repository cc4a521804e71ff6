"""The base class of table readers, and the schema of a column."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from validation.progress import ProgressCallback
from validation.tables.io.cells import normalise_column_name
from validation.tables.options import ReadOptions

ColumnValues: TypeAlias = np.ndarray | pd.Categorical


@dataclass
class ColumnSchema:
    """How a column was read. `unit` is a currency sign or %, or for dates the result of `dates.classify_zone`."""

    kind: Literal["numbers", "dates", "durations", "labels"] = "numbers"
    unit: str = ""
    date_format: str | None = None
    decimal: str | None = None


class TableSource:
    """A source of named columns, which reads only those that are requested.

    `decimal` is the decimal mark detected in the file, if any. Otherwise `defaults_to_decimal_point` says whether 1.250
    may be read as a decimal. Reading records `schemas` by name, and follows `fitted_schemas` for new rows.
    """

    decimal: str | None = None
    delimiter = ""
    defaults_to_decimal_point = True

    def __init__(self, name: str, names: Iterable[object], options: ReadOptions) -> None:
        self.name, self.options = name, options
        self.names = [normalise_column_name(str(each)) for each in names]
        self.notes: list[str] = []
        self.schemas: dict[str, ColumnSchema] = {}
        self.fitted_schemas: dict[str, ColumnSchema] = {}

    @property
    def date_columns(self) -> set[str]:
        return {name for name, schema in self.schemas.items() if schema.kind == "dates"}

    def mask_missing(self, text: pa.Array) -> pa.Array:
        return pc.if_else(pc.is_in(text, pa.array(self.options.missing_markers)), None, text)

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, or else of a unique case-insensitive match, or else None."""
        if (name := normalise_column_name(name)) in self.names:
            return self.names.index(name)
        matching_indices = [index for index, each in enumerate(self.names) if each.casefold() == name.casefold()]
        return matching_indices[0] if len(matching_indices) == 1 else None

    def load_cells(
        self, requested_columns: dict[int, bool], progress: ProgressCallback
    ) -> tuple[Iterator[pa.Array], np.ndarray]:
        """Return the cells of each requested column, and the row numbers.

        `requested_columns` maps a column index to whether the formulas declare it a category.
        """
        raise NotImplementedError
