"""Matrix products by SciPy's BLAS.

NumPy and SciPy each bring a BLAS whose idle threads spin for a while, so calls that alternate between the two run at
half speed or less. A fit needs SciPy's LAPACK, so all its large products are computed here.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import bandwidth, blas, lapack

Array = NDArray[np.float64]

# OpenBLAS uses one thread up to this many multiplications (measured), and NumPy's call then has less overhead.
MAX_UNTHREADED_PRODUCTS = 230_000


def multiply_matrices(left: Array, right: Array) -> Array:
    """Return left·right."""
    if left.size * right.shape[1] <= MAX_UNTHREADED_PRODUCTS:
        return left.dot(right)
    left, is_transposed = _to_column_major(left)
    if right.shape[1] == 1:
        return blas.dgemv(1.0, left, right[:, 0], trans=is_transposed)[:, None]
    right, is_right_transposed = _to_column_major(right)
    return blas.dgemm(1.0, left, right, trans_a=is_transposed, trans_b=is_right_transposed)


def multiply_by_triangular(rows: Array, factor: Array, *, overwrite: bool = False) -> Array:
    """Return rows·factor, for a square upper triangular `factor`."""
    if not rows.size:
        return rows
    rows, is_transposed = _to_column_major(rows)
    product = blas.dtrmm(1.0, factor, rows, side=not is_transposed, trans_a=is_transposed, overwrite_b=overwrite)
    return product.T if is_transposed else product


def compute_lower_gram(rows: Array) -> Array:
    """Return the lower triangle of rows·rowsᵀ, with zeros above the diagonal."""
    if not rows.size:
        return np.zeros((len(rows), len(rows)))
    if len(rows) == rows.shape[1] and rows.size * len(rows) > MAX_UNTHREADED_PRODUCTS and not bandwidth(rows)[0]:
        return lapack.dlauum(rows.T, lower=True)[0]
    rows, is_transposed = _to_column_major(rows)
    return blas.dsyrk(1.0, rows, trans=is_transposed, lower=True)


def symmetrise_lower(lower: NDArray[Any]) -> NDArray[Any]:
    """Return the symmetric matrix whose lower triangle is `lower`."""
    return lower + np.tril(lower, -1).T


def compute_symmetric_norm(triangle: Array) -> float:
    """Return the 1-norm, which bounds the 2-norm, of the symmetric matrix with `triangle`. Overwrite `triangle`."""
    magnitudes = np.abs(triangle, out=triangle)
    return float(np.max(magnitudes.sum(axis=0) + magnitudes.sum(axis=1) - magnitudes.diagonal(), initial=0.0))


def _to_column_major(matrix: Array) -> tuple[Array, bool]:
    """Return `matrix` or its transpose, whichever BLAS reads without a copy, and whether it is the transpose."""
    is_transposed = matrix.strides[0] > matrix.strides[1]
    return matrix.T if is_transposed else matrix, is_transposed
