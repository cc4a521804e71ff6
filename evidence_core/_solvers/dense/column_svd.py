"""The SVD of one group's columns, which may have very different units."""

import numpy as np
from scipy.linalg import qr

from evidence_core._accuracy import EPSILON
from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._linalg.svd.graded import decompose_by_jacobi, is_in_range
from evidence_core._solvers.spectral.spectrum import Spectrum

_MAX_NORM_RATIO = 1e4  # of two columns. LAPACK's usual SVD perturbs the smaller column by this many roundings.


def is_graded(column_norms: Array) -> bool:
    """Test whether the nonzero `column_norms` differ too much for an SVD that is only normwise stable."""
    return bool(np.any((column_norms > 0) & (column_norms * _MAX_NORM_RATIO < column_norms.max(initial=0.0))))


def compute_column_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return U, the singular values and Vᵀ of `matrix`, with a backward error that is small for every column."""
    if not is_graded(compute_column_norms(matrix)):
        return np.linalg.svd(matrix, full_matrices=False)
    basis, triangular_factor, permutation = qr(matrix, mode="economic", pivoting=True, check_finite=False)
    with np.errstate(divide="ignore"):
        rank = np.count_nonzero(is_in_range(np.log2(np.abs(triangular_factor.diagonal()))))
    left_vectors, singular_values, right_vectors = decompose_by_jacobi(triangular_factor[:rank])
    return basis[:, :rank] @ left_vectors, singular_values, right_vectors[np.argsort(permutation)].T


def compute_spectrum(columns: Array, targets: Array, dof: int) -> Spectrum:
    """Return the spectrum of the model in which `columns` share one precision, without numerically zero directions."""
    vectors, values, axes = compute_column_svd(columns)
    column_norms = compute_column_norms(columns)
    rounding_scales = compute_column_norms((axes * column_norms).T) if is_graded(column_norms) else values[0]
    is_resolved = values > 8 * EPSILON * rounding_scales
    vectors, values = vectors[:, is_resolved], values[is_resolved]
    projections = targets @ vectors
    residual = np.linalg.norm(targets - vectors @ projections) * (len(values) < dof)
    return Spectrum(dof, values, projections[None], np.array([residual]), 0.0)
