"""Categorical factors and their contrast matrices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import encode_contrasts

from validation.rendering.formatting import escape_unprintable
from validation.tables.formula.transforms import CategoryDeclaration
from validation.tables.options import TableError, quote_text


@dataclass(frozen=True, eq=False)
class Category:
    """A categorical factor. `codes` holds each row's index in `levels`, or −1 if it is missing."""

    name: str
    code: str
    codes: np.ndarray
    levels: list[Any]
    contrasts: Any

    @classmethod
    def from_declaration(cls, name: str, code: str, declared: CategoryDeclaration) -> "Category":
        if isinstance(declared.contrasts, pd.Series) or isinstance(declared.levels, pd.Series):
            raise TableError(f"In {quote_text(name)}, C takes one column. To cross two categories, write C(a):C(b).")
        try:
            values = pd.Categorical(declared.data)
            if declared.levels is not None:
                if unlisted := set(values.dropna().unique()).difference(declared.levels):
                    raise ValueError(f"its levels lack {quote_text(min(unlisted))}")
                values = values.set_categories(declared.levels)
        except (TypeError, ValueError) as error:
            raise TableError(
                f"{quote_text(name)} cannot be made a category: {escape_unprintable(str(error))}."
            ) from None
        levels = [int(each) if isinstance(each, float) and each.is_integer() else each for each in values.categories]
        return cls(name, code, values.codes, levels, declared.contrasts)

    def restrict_to_rows(self, rows: np.ndarray) -> "Category":
        """Return the category without the levels that are absent from `rows`."""
        is_observed = np.bincount(self.codes[rows], minlength=len(self.levels)) > 0
        levels = [level for level, observed in zip(self.levels, is_observed, strict=True) if observed]
        codes = np.full(len(self.codes), -1, np.int32)
        codes[rows] = (is_observed.cumsum() - 1)[self.codes[rows]]
        return Category(self.name, self.code, codes, levels, self.contrasts)

    def encode_contrasts(self) -> tuple[list[str], np.ndarray]:
        """Return the labels of the contrasts, and the levels × contrasts matrix."""
        try:
            encoded = encode_contrasts(pd.Series(self.levels), self.contrasts, levels=self.levels, reduced_rank=True)
            matrix = np.asarray(encoded.__wrapped__, dtype=float)
        except Exception as error:  # The contrasts are the user's code.
            raise TableError(
                f"{quote_text(self.name)} cannot be coded: {escape_unprintable(str(error))[:200]}"
            ) from None
        reference = int(matrix.any(axis=1).argmin())
        if np.array_equal(matrix, np.delete(np.eye(len(matrix)), reference, axis=1)):
            others = self.levels[:reference] + self.levels[reference + 1 :]
            return [f"{level} vs {self.levels[reference]}" for level in others], matrix
        return [f"contrast {label}" for label in encoded.__formulaic_metadata__.column_names], matrix
