"""The least-squares prediction of every subset at new rows, and its leverage there.

A new row joins the recursion of `fit_subsets` as a further column of the Gram matrix. Including a column eliminates it
from the row too, which is one step of a forward substitution. The row's last entry starts as a reference value, and
ends as that less the prediction. So in exact arithmetic the two cancel before anything is rounded.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evidence_core._accuracy import EPSILON, POSTERIOR_ERROR
from evidence_core._input_validation import Array
from evidence_core._linalg.exact.dyadic import Dyadic
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._reduction.summary import Summary
from evidence_core._subsets.fits import (
    IllConditionedError,
    SubsetBranches,
    branch_by_elimination,
    branch_by_rotation,
    build_fixed_point_gram,
    build_unit_factor,
    enumerate_subsets,
)

# Centring a row in float64 rounds it at the magnitude of the means. That error is multiplied by the condition number
# and, in SDs, by the root of the row count. `build_unit_factor` admits condition numbers up to about this.
_MAX_CONDITION = 1e4


class RowFits(NamedTuple):
    """The matrices have a row for each new row, and a column for each of a batch of subsets."""

    subsets: NDArray[Any]
    excess: Array  # of the prediction over the reference
    root_leverage: Array  # without the intercept's term


class SubsetRowPredictor:
    """Predicts for a design of independent columns, of which the first `required_count` are in every subset."""

    def __init__(self, summary: Summary, required_count: int) -> None:
        self._summary = summary
        self._required_count = required_count
        self._scales = compute_column_norms(summary.factor)
        means = summary.means
        self._means = np.zeros(summary.columns + 1) if means is None else means
        self._factor = self._build_factor_if_accurate()
        self._gram = build_fixed_point_gram(summary) if self._factor is None else None

    def generate_fits(
        self, rows: Array, intercept_values: Array, references: Array, subset_mask: NDArray[np.bool_]
    ) -> Iterator[RowFits]:
        """Yield the fits at `rows` of the subsets in `subset_mask`. `intercept_values` is the column of ones."""
        table = np.column_stack([rows, references])
        # Each row is scaled by a power of two, so that its leverage neither overflows nor vanishes.
        centred = (table - intercept_values[:, None] * self._means) / self._scales
        exponents = np.frexp(np.abs(centred[:, :-1]).max(axis=1, initial=0.0))[1]
        leverages = np.zeros((len(rows), 1))
        if self._gram is None:
            scaled = np.ldexp(centred.T, -exponents)[..., None]
            step, state = _substitute, (self._factor, scaled, leverages)
        else:
            matrix, scales, bits = self._gram
            has_intercept = self._summary.intercept
            table = np.column_stack([intercept_values, table]) if has_intercept else table
            scaled = Dyadic.from_floats(table.T).ldexp(-scales[:, None] - exponents).to_fixed_point(-bits)[..., None]
            step, state = partial(_substitute_exactly, bits), (matrix[..., None], scaled, leverages)  # type: ignore[assignment]
            if has_intercept:
                state = (*step(*state).included[:2], leverages)  # type: ignore[assignment]
        for index, (_, differences, leverages), _ in enumerate_subsets(
            step, state, self._summary.columns, self._required_count, subset_mask
        ):
            if self._gram is None:
                excess = np.ldexp(-differences[0], exponents[:, None]) * self._scales[-1]
            else:
                excess = np.ldexp((-differences[0] / 2**bits).astype(float), exponents[:, None] + scales[-1])
            yield RowFits(index, excess, np.ldexp(np.sqrt(leverages), exponents[:, None]))

    def _build_factor_if_accurate(self) -> Any:
        offset = np.abs(self._means / self._scales).max() * self._summary.total_weight**0.5
        if offset * EPSILON * _MAX_CONDITION * self._summary.rows**0.5 > POSTERIOR_ERROR:
            return None
        try:
            return build_unit_factor(self._summary).matrix
        except IllConditionedError:
            return None


def _substitute(factors: Array, rows: Array, leverages: Array) -> SubsetBranches:
    excluded, included, is_independent = branch_by_rotation(factors)
    solved = rows[0] / factors[0, 0]
    reduced = rows[1:] - factors[0, 1:, None] * solved
    return SubsetBranches((*excluded, rows[1:], leverages), (*included, reduced, leverages + solved**2), is_independent)


def _substitute_exactly(bits: int, grams: NDArray[Any], rows: NDArray[Any], leverages: Array) -> SubsetBranches:
    excluded, included, is_independent = branch_by_elimination(grams)
    reduced = rows[1:] - grams[0, 1:, None] * rows[0] // grams[0, 0]
    added = (rows[0] * rows[0] / (grams[0, 0] << bits)).astype(float)
    return SubsetBranches((*excluded, rows[1:], leverages), (*included, reduced, leverages + added), is_independent)
