"""Groups of a sparse design that have at most one entry in each row, restated as random terms.

Such a group is a random slope, on its entries, for the factor that says which column holds each row's entry.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from evidence_core._covariance.group_structure import GroupStructure
from evidence_core._covariance.levels import Indices
from evidence_core._covariance.random_effects import RandomEffects
from evidence_core._covariance.variance_parameters import LevelEffects
from evidence_core._input_validation import Array, Design, check_design, require_finite
from evidence_core._reduction.summary import Summary

MIN_INDICATOR_COLUMNS = 500  # in all. The dense solver takes about a tenth of a second for fewer.
_MIN_GROUP_COLUMNS = 50  # of the largest such group


@dataclass(frozen=True)
class _Shape:
    """What `GroupStructure` reads of a `Summary` to resolve groups that have no penalties."""

    rows: int
    columns: int
    names: None = None
    find_column_index = Summary.find_column_index


@dataclass(frozen=True, eq=False)
class IndicatorLayout:
    """`structure` lists the groups of the whole design. Those in `names` become terms, and `other_columns` remain."""

    structure: GroupStructure
    names: tuple[Hashable, ...]
    other_columns: Indices
    column_count: int

    @classmethod
    def detect(cls, design: Design, groups: Any, penalties: Any, flat: Any) -> Self | None:
        """Return the layout of the sparse `design`, or None if too few of its columns are indicators."""
        if design.shape[1] < MIN_INDICATOR_COLUMNS or not isinstance(groups, Mapping):
            return None
        require_finite(design, "design")
        structure = GroupStructure(cast(Summary, _Shape(*design.shape)), groups, None, flat)
        by_column = design.tocsc()
        names, is_other = [], np.ones(design.shape[1], bool)
        for name, columns in structure.columns.items():
            is_penalised = isinstance(penalties, Mapping) and name in penalties
            if (
                not is_penalised
                and len(columns) > 1
                and np.bincount(by_column[:, columns].nonzero()[0], minlength=1).max() == 1
            ):
                names.append(name)
                is_other[columns] = False
        sizes = [len(structure.columns[name]) for name in names]
        if sum(sizes) < MIN_INDICATOR_COLUMNS or max(sizes) < _MIN_GROUP_COLUMNS:
            return None
        return cls(structure, tuple(names), np.flatnonzero(is_other), len(is_other))

    def build_arguments(self) -> dict[str, Any]:
        """Return `groups` and `flat` for the design that has only `other_columns`."""
        groups = {
            name: np.searchsorted(self.other_columns, columns).tolist()
            for name, columns in self.structure.columns.items()
            if name not in self.names
        }
        grouped = {column for columns in groups.values() for column in columns}
        return {
            "groups": groups,
            "flat": [column for column in range(len(self.other_columns)) if column not in grouped],
        }

    def split_rows(self, design: Any) -> tuple[Design, dict[Hashable, RandomEffects]] | None:
        """Return the other columns of `design` and its terms, or None if a row has two entries in one of the groups."""
        from scipy.sparse import csc_array  # Importing it is slow.

        matrix = check_design(design, self.column_count)
        require_finite(matrix, "design")
        matrix, terms = csc_array(matrix, dtype=float, copy=True), {}
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        for name in self.names:
            entries = matrix[:, self.structure.columns[name]].tocoo()
            if np.bincount(entries.row, minlength=1).max() > 1:
                return None
            levels, values = np.zeros(matrix.shape[0], np.intp), np.zeros(matrix.shape[0])
            levels[entries.row], values[entries.row] = entries.col, entries.data
            terms[name] = RandomEffects(levels, values, intercept=False)
        return matrix[:, self.other_columns].toarray(), terms

    def merge_moments(
        self, mean: Array, sd: Array, effects: Mapping[Hashable, LevelEffects], prior_sds: Mapping[Hashable, float]
    ) -> Array:
        """Return the mean and SD of every column of the design. An empty column keeps its group's prior SD."""
        merged = np.zeros((2, self.column_count))
        merged[:, self.other_columns] = mean, sd
        for name, term in effects.items():
            columns = np.array(self.structure.columns[name])
            merged[1, columns] = prior_sds[name]
            merged[:, columns[list(term.levels)]] = term.mean[:, 0], term.sd[:, 0]  # type: ignore[index]
        return merged

    def order_groups(self, values: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Put `values` in the order of the model's groups."""
        return {name: values[name] for name in self.structure.names}
