"""A reduced least-squares problem, and orthogonal transformations that preserve it."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from evidence_core._input_validation import Array

_MAX_HYPOT_ENTRIES = 256  # up to this size, call overhead dominates the run time
_BLOCK_SIZE = 32


class LeastSquaresSystem(NamedTuple):
    """A representation of rows [Φ t] with ‖t − Φw‖² = ‖right − left·w‖² + residual² for every w.

    `left` is m × k. `right` has a column, and `residual` an entry, for each target.
    """

    left: Array
    right: Array
    residual: Array

    def truncate(self, row_count: int) -> "LeastSquaresSystem":
        """Keep the first `row_count` rows and move the others, in which `left` must be zero, into the residual."""
        return LeastSquaresSystem(
            self.left[:row_count],
            self.right[:row_count],
            np.hypot(self.residual, compute_column_norms(self.right[row_count:])),
        )

    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self)


class Reduction(NamedTuple):
    """A float64 system that represents all the rows. With an intercept, its first column represents the ones.

    The rounding error of each column is about `rounding` times its norm. `route` names the factorisation method.
    """

    system: LeastSquaresSystem
    origin: Array | None  # the offset subtracted from each column and target, with an intercept
    rounding: float
    route: str
    has_exact_residual: bool = False  # whether a residual of zero is exact
    error: float = 0.0  # the relative error of the Gram matrix in any direction, excluding `rounding`
    # The norm of the inverse of `left` on unit rows. It is finite only if each entry has a small relative error.
    row_condition: float = math.inf
    has_sum_row: bool = False  # whether the last row is the sums of centred columns over √n, each with a relative error


def compute_column_norms(matrix: Array) -> Array:
    """Return the 2-norm of each column of `matrix`, without overflow or underflow."""
    if matrix.size <= _MAX_HYPOT_ENTRIES:
        return np.hypot.reduce(matrix, axis=0, initial=0.0)
    result = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    is_unsafe = (result < 1e-140) | (result > 1e140)  # the squares may have overflowed or underflowed
    if is_unsafe.any():
        result[is_unsafe] = np.hypot.reduce(matrix[:, is_unsafe], axis=0, initial=0.0)
    return result


def compute_frobenius_norm(matrix: Array) -> float:
    """Return the Frobenius norm of `matrix`, without overflow or underflow."""
    return math.hypot(*compute_column_norms(matrix).tolist())


def invert_triangular(factor: np.ndarray) -> Array:
    """Invert the upper triangular `factor`, whose diagonal must have no zeros."""
    return lapack.dtrtri(factor)[0] if len(factor) else factor


def project_out_columns(system: LeastSquaresSystem, count: int) -> tuple[LeastSquaresSystem, LeastSquaresSystem]:
    """Split `system` into the rows that determine its first `count` weights and the system of the other weights.

    This integrates out a flat prior on those weights.
    """
    left, right, residual = system
    if left[count:, :count].any() or (count > 1 and np.tril(left[:count, :count], -1).any()):
        reflectors, factors, _ = lapack.dgeqrt(min(count, _BLOCK_SIZE), left[:, :count])
        rotated = lapack.dgemqrt(reflectors, factors, np.hstack([left[:, count:], right]), trans="T")[0]
        others, right = np.hsplit(rotated, [left.shape[1] - count])
        left = np.hstack([np.triu(reflectors), others])
    return LeastSquaresSystem(left[:count], right[:count], residual), LeastSquaresSystem(
        left[count:, count:], right[count:], residual
    )


def compress(system: LeastSquaresSystem) -> LeastSquaresSystem:
    """Reduce `system` by Householder QR to at most as many rows as `left` has non-zero columns."""
    left, right, residual = system
    if len(left) <= np.count_nonzero(left[:1]):
        return system
    is_used = left.any(axis=0)
    used_count = int(np.count_nonzero(is_used))
    if len(left) <= used_count:
        return system
    if not used_count:
        return system.truncate(0)
    uses_all_columns = used_count == len(is_used)
    reflectors, factors, _ = lapack.dgeqrt(min(used_count, _BLOCK_SIZE), left if uses_all_columns else left[:, is_used])
    right = lapack.dgemqrt(reflectors, factors, right, trans="T")[0]
    factor = np.triu(reflectors[:used_count])
    return LeastSquaresSystem(
        factor if uses_all_columns else insert_zero_columns(factor, is_used), right, residual
    ).truncate(used_count)


def insert_zero_columns(matrix: Array, is_used: np.ndarray) -> Array:
    """Return `matrix` with a column of zeros inserted wherever `is_used` is false."""
    padded = np.zeros((len(matrix), len(is_used)))
    padded[:, is_used] = matrix
    return padded
