"""The SVD from the eigenvalues of left·leftᵀ, for columns of similar norm.

The Gram matrix resolves the strong directions, whose eigenvalues are within a fixed ratio of the largest. Any weak
directions get an ordinary SVD. A fit needs only products with U and V, so V is formed lazily and U never.
"""

import math
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from evidence_core._accuracy import EPSILON, get_max_squared_condition
from evidence_core._input_validation import Array
from evidence_core._linalg.blas import compute_lower_gram, multiply_matrices
from evidence_core._linalg.svd.result import LAPACK_BLOCK_SIZE, MAX_SMALL_ORDER, SVD, get_workspace_size

_MAX_NORM = 1e135  # squares of larger norms could overflow


class _Eigensystem:
    """The descending eigenvalues of a symmetric matrix. Its eigenvectors are reflections of `tridiagonal_vectors`."""

    def __init__(self, lower: Array) -> None:
        self._reflections = None
        if len(lower) <= MAX_SMALL_ORDER:
            negated, self.tridiagonal_vectors, failed = lapack.dsyevd(-lower, lower=True, overwrite_a=True)
        else:
            workspace_size = LAPACK_BLOCK_SIZE * len(lower)
            packed, diagonal, off_diagonal, factors, _ = lapack.dsytrd(lower, True, workspace_size, overwrite_a=True)
            self._reflections = np.asfortranarray(packed[1:, :-1]), factors
            negated, self.tridiagonal_vectors, failed = lapack.dstevd(-diagonal, -off_diagonal)
        self.eigenvalues = -negated * (not failed)

    def apply_reflections(self, matrix: Array, transpose: str = "N") -> Array:
        """Map `matrix` from the tridiagonal basis to the original one, or the reverse if `transpose` is "T"."""
        if self._reflections is None:
            return matrix
        trailing_rows = lapack.dormqr("L", transpose, *self._reflections, matrix[1:], get_workspace_size(matrix))[0]
        return np.concatenate([matrix[:1], trailing_rows])


class _ImplicitVectors:
    """V = leftᵀ·U/values along the first `strong_count` directions, followed by the explicit `weak_vectors`."""

    def __init__(
        self, left: Array, eigensystem: _Eigensystem, strong_count: int, weak_vectors: Array | None = None
    ) -> None:
        self._left = left
        self._eigensystem = eigensystem
        self._strong_vectors = eigensystem.tridiagonal_vectors[:, :strong_count]
        self._weak_vectors = weak_vectors
        self.strong_values = np.sqrt(eigensystem.eigenvalues[:strong_count])

    @cached_property
    def matrix(self) -> Array:
        """V, after one Newton–Schulz step to restore the orthogonality that the Gram matrix loses."""
        row_coefficients = self._eigensystem.apply_reflections(self._strong_vectors / self.strong_values)
        vectors = multiply_matrices(self._left.T, row_coefficients)
        if self._weak_vectors is not None:
            vectors = np.hstack([vectors, self._weak_vectors])
        return multiply_matrices(vectors, 1.5 * np.eye(vectors.shape[1]) - multiply_matrices(vectors.T, vectors) / 2)

    def multiply(self, coordinates: Array) -> Array:
        strong_count = len(self.strong_values)
        scale = self.strong_values[0]  # the row coefficients vary as 1/values², and could overflow unscaled
        row_coefficients = self._compute_row_coefficients(coordinates[:strong_count] * scale)
        product = multiply_matrices(self._left.T, row_coefficients) / scale
        if self._weak_vectors is not None:
            product += multiply_matrices(self._weak_vectors, coordinates[strong_count:])
        return product

    def project(self, right: Array) -> Array:
        """Return Uᵀ·right along the strong directions."""
        return multiply_matrices(self._strong_vectors.T, self._eigensystem.apply_reflections(right, "T"))

    def project_out_strong(self, columns: Array) -> tuple[Array, Array]:
        """Return `columns` without their strong components, and those components as combinations of rows of `left`."""
        projections = self.project(multiply_matrices(self._left, columns))
        row_coefficients = self._compute_row_coefficients(projections / self.strong_values[:, None])
        return columns - multiply_matrices(self._left.T, row_coefficients), row_coefficients

    def _compute_row_coefficients(self, coordinates: Array) -> Array:
        """Return c with leftᵀ·c = V·coordinates, along the strong directions."""
        scaled = coordinates / self.strong_values[:, None]
        return self._eigensystem.apply_reflections(multiply_matrices(self._strong_vectors, scaled))


def decompose_by_gram(left: Array, right: Array, column_norms: Array, allow_weak: bool) -> SVD | None:
    """Return the SVD, or None if the norms are out of range or there are weak directions without `allow_weak`."""
    sorted_norms = np.sort(column_norms)
    max_norm, max_ratio = float(sorted_norms[-1]), get_max_squared_condition(4 * len(left))
    if not 1 / _MAX_NORM < max_norm < _MAX_NORM:
        return None
    # The smallest singular value is at most the norm of the matrix without its len(left) − 1 largest columns.
    smallest_norms = sorted_norms[: len(sorted_norms) - len(left) + 1]
    if not allow_weak and max_norm > math.sqrt(max_ratio * smallest_norms.dot(smallest_norms)):
        return None
    gram = compute_lower_gram(left)
    diagonal = gram.diagonal().tolist()
    if not allow_weak and max(diagonal) > max_ratio * min(diagonal):
        return None
    eigensystem = _Eigensystem(gram)
    threshold = max(eigensystem.eigenvalues[0] / max_ratio, (EPSILON * max_norm) ** 2)
    strong_count = int(np.count_nonzero(eigensystem.eigenvalues > threshold))
    if not strong_count or (strong_count < len(left) and not allow_weak):
        return None
    strong = _ImplicitVectors(left, eigensystem, strong_count)
    values, projections = strong.strong_values, strong.project(right)
    amplification = float(values[0] / values[-1])
    if strong_count == len(left):
        return SVD(values, projections, np.full(strong_count, max_norm), strong, amplification)

    weak_basis = eigensystem.apply_reflections(eigensystem.tridiagonal_vectors[:, strong_count:])
    weak_rows, row_coefficients = strong.project_out_strong(multiply_matrices(left.T, weak_basis))
    weak_vectors, weak_values, rotation = linalg.svd(weak_rows, full_matrices=False, check_finite=False)
    if not weak_values[-1] * get_max_squared_condition(len(left)) > values[-1]:
        # That SVD's rounding errors are significant, so orthogonalise against the strong directions again.
        remainders = strong.project_out_strong(weak_vectors)[0]
        weak_vectors, triangular_factor = linalg.qr(remainders, mode="economic", check_finite=False)
        if not (weak_values[-1] > 0 and np.abs(triangular_factor.diagonal()).min() > 0.5):
            return None  # a weak direction is only the rounding error of the strong ones
        weak_vectors *= np.sign(triangular_factor.diagonal())
    weak_projections = multiply_matrices(rotation, multiply_matrices((weak_basis - row_coefficients).T, right))
    return SVD(
        np.append(values, np.minimum(weak_values, values[-1])),
        np.vstack([projections, weak_projections]),
        # The error is about eps times the largest singular value, and a scale is multiplied by 4 eps.
        np.full(len(left), max(max_norm, values[0] / 4)),
        _ImplicitVectors(left, eigensystem, strong_count, weak_vectors),
        amplification,
    )
