"""The Cholesky factorisation of an exact Gram matrix, in adaptive precision.

The caller chooses each pivot. The arithmetic is in fixed point with `precision` bits, on columns scaled to norms near
1. The factor is therefore exact for a matrix within 2^−precision of the true one. `eliminate` measures how much the
factor's inverse amplifies that error, and restarts at a higher precision if too few bits are correct.

A column whose remainder is below a threshold is deactivated, and its later entries are zero. Modular arithmetic then
verifies that the remainder is exactly zero. If it is not, the precision is increased.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from evidence_core._linalg.exact import limbs, modular
from evidence_core._linalg.exact.dyadic import Dyadic

Result = TypeVar("Result")

_INITIAL_GUARD_BITS = 192  # sufficient for directions at the level of float64 rounding, in columns of equal norm
_MIN_BLAS_ENTRIES = 3000  # from this size of the factor, limbs are faster than Python integers (measured)


class LazyGram(NamedTuple):
    """A symmetric, positive semidefinite matrix, of which only the diagonal and the pivots' rows are read."""

    diagonal: Dyadic
    row: Callable[[int], Dyadic]

    @classmethod
    def from_matrix(cls, matrix: Dyadic) -> "LazyGram":
        return cls(matrix.diagonal(), matrix.__getitem__)


class Elimination:
    """The factorisation RᵀR = G, computed one row of R at a time. `pivots` lists the columns eliminated so far."""

    def __init__(self, gram: LazyGram, precision: int) -> None:
        width = len(gram.diagonal)
        self.precision = precision
        self.pivots: list[int] = []
        self.scales = -(-(limbs.compute_bit_lengths(gram.diagonal.integers) + gram.diagonal.exponent) // 2)
        self.is_active = np.ones(width, bool)  # neither a pivot nor zero
        self._gram = gram
        self._gram_rows: list[Dyadic] = []
        self._zero_columns: list[tuple[int, int]] = []  # (pivot count at deactivation, column)
        self._squares = gram.diagonal.to_fixed_point(2 * (self.scales - precision)).copy()
        self._rows = np.zeros((0, width), object)
        self._limbs = np.zeros((precision // limbs.BITS + 1, 0, width))
        self._steps_in_limbs = 0
        self._deactivate_zero_columns()

    def compute_log_norms(self) -> NDArray[np.float64]:
        """Return log₂ of the norm of each column's remainder, or −∞ for an inactive column."""
        logs = np.full(len(self.scales), -np.inf)
        logs[self.is_active] = [*map(math.log2, self._squares[self.is_active])]
        return logs / 2 + (self.scales - self.precision)

    def compute_norms(self, columns: slice) -> NDArray[np.float64]:
        """Return the norms of the remainders of `columns`, rounded to float64."""
        roots = [*map(math.isqrt, np.where(self.is_active, self._squares, 0)[columns])]
        return Dyadic(np.array(roots, object), -self.precision).ldexp(self.scales[columns]).to_floats()

    def pivot(self, column: int) -> None:
        step = len(self.pivots)
        if step == len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros((step + 16, len(self.scales)), object)])
        self.is_active[column] = False
        others = np.flatnonzero(self.is_active)
        self._gram_rows.append(self._gram.row(column))
        products = self._gram_rows[-1][others].to_fixed_point(
            self.scales[others] + self.scales[column] - 2 * self.precision
        )
        if step and len(others):
            products = products - self._compute_update(column, others)
        root = math.isqrt(self._squares[column])
        entries = products // root
        self._rows[step, column] = root
        self._rows[step, others] = entries
        self._squares[others] -= entries * entries
        self.pivots.append(column)
        self._deactivate_zero_columns()

    def pivot_by_norm(self, candidates: slice, log_units: Any = 0) -> None:
        """Pivot on the candidate with the largest remainder, in units of 2^log_units, until none is active."""
        columns = np.arange(len(self.scales))[candidates]
        while self.is_active[candidates].any():
            self.pivot(int(columns[np.argmax((self.compute_log_norms() - log_units)[candidates])]))

    def get_scaled_rows(self, steps: slice = slice(None)) -> Dyadic:
        """Return the rows `steps` of R, in the column order of G, with each column divided by 2^scales."""
        return Dyadic(self._rows[: len(self.pivots)][steps], -self.precision)

    def get_rows(self) -> Dyadic:
        """Return R, in the column order of G."""
        return self.get_scaled_rows().ldexp(self.scales)

    def count_lost_bits(self, checked_count: int) -> float:
        """Return the count of wrong bits, relative to the smallest remainder in the first `checked_count` columns."""
        pivots = self.pivots
        zero_columns = [(step, column) for step, column in self._zero_columns if column < checked_count]
        if not modular.are_dependent(self._gram.diagonal, self._gram_rows, pivots, zero_columns):
            return math.inf
        if not pivots:
            return 0.0
        log_condition, log_growth = self._compute_log_bounds(checked_count)
        # Priors and predictions weight the columns in their original units, so add the range of the scales.
        return 2 * log_condition + log_growth + np.ptp(self.scales[pivots])

    def compute_log_condition(self) -> float:
        """Return log₂ of a bound on the condition number of all the scaled columns."""
        return math.inf if self._zero_columns or not self.pivots else self._compute_log_bounds(len(self.scales))[0]

    def _compute_log_bounds(self, checked_count: int) -> tuple[float, float]:
        """Return log₂ of a bound on the non-zero columns' condition number, and of the largest regression's norm."""
        included = np.flatnonzero(self.is_active[:checked_count]).tolist() + self.pivots
        log_norms = Dyadic(self._squares[included], -2 * self.precision).log2() / 2
        log_growth = self._compute_log_growth(checked_count, -log_norms[-len(self.pivots) :].sum())
        return (log_growth[included] - log_norms).max() + math.log2(len(self.pivots)), log_growth.max()

    def _compute_log_growth(self, checked_count: int, log_inverse_determinant: float) -> NDArray[np.float64]:
        """Return log₂ of 1 plus the 1-norm of each column's coefficients on the earlier pivots."""
        rows = self.get_scaled_rows()[:, :checked_count].to_floats()
        steps = np.arange(len(rows))
        pivot_columns = rows[:, self.pivots]
        rows[steps, self.pivots] = 0.0
        with np.errstate(all="ignore"):
            weights, is_singular = lapack.dtrtrs(pivot_columns, rows)
            logs = np.log2(1 + np.abs(weights).sum(axis=0))
        # Where float64 overflows, Cramer's rule bounds the weights.
        return np.where(np.isfinite(logs) & (not is_singular), logs, log_inverse_determinant + math.log2(len(rows) + 1))

    def _compute_update(self, column: int, others: NDArray[Any]) -> limbs.Integers:
        """Return the inner products of `column` with `others` over the rows of R so far."""
        step = len(self.pivots)
        if step * len(others) < _MIN_BLAS_ENTRIES:
            return self._rows[:step, column].dot(self._rows[:step, others])
        count, capacity, width = self._limbs.shape
        if capacity < step:
            resized = np.zeros((count, min(len(self._rows), width), width))
            resized[:, :capacity] = self._limbs
            self._limbs = resized
        new_steps = slice(self._steps_in_limbs, step)
        max_entry = (1 << self.precision) - 1  # only a spurious pivot exceeds this, and `count_lost_bits` rejects it
        self._limbs[:, new_steps] = limbs.split(self._rows[new_steps].clip(-max_entry, max_entry), count)
        self._steps_in_limbs = step
        return limbs.multiply(self._limbs[:, None, :step, column], self._limbs[:, :step], others)[0]

    def _deactivate_zero_columns(self) -> None:
        # The threshold grows with the precision, so it eventually exceeds any amplified rounding error.
        threshold = 1 << (self.precision + self.precision // 3)
        zero_columns = np.flatnonzero(self.is_active & (self._squares < threshold))
        self.is_active[zero_columns] = False
        self._zero_columns += [(len(self.pivots), column) for column in zero_columns.tolist()]


def eliminate(
    gram: LazyGram, choose_pivots: Callable[[Elimination], Result], bits: int, checked_count: int | None = None
) -> tuple[Elimination, Result]:
    """Factorise `gram` to `bits` bits in its first `checked_count` columns. Also return `choose_pivots`'s result."""
    lengths = limbs.compute_bit_lengths(gram.diagonal.integers[:checked_count])
    precision = bits + _INITIAL_GUARD_BITS + (int(np.ptp(lengths[lengths > 0])) // 2 if lengths.any() else 0)
    while True:
        elimination = Elimination(gram, precision)
        result = choose_pivots(elimination)
        required_bits = bits + elimination.count_lost_bits(
            len(gram.diagonal) if checked_count is None else checked_count
        )
        if precision >= required_bits:
            return elimination, result
        precision = math.ceil(max(1.1 * required_bits, 1.5 * precision)) if required_bits < math.inf else 2 * precision
