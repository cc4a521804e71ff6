"""The singular value decomposition of a reduced system, with high relative accuracy in each singular value."""

import math

import numpy as np

from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import LeastSquaresSystem
from evidence_core._linalg.svd.gram_eigenvalues import decompose_by_gram
from evidence_core._linalg.svd.pivoted_qr import decompose_by_pivoted_qr
from evidence_core._linalg.svd.result import MAX_SMALL_ORDER, SVD, ExplicitVectors
from evidence_core._linalg.svd.tiny_row import append_tiny_row

_MAX_NORM_RATIO = 8.0


def compute_svd(
    system: LeastSquaresSystem,
    column_norms: Array,
    *,
    is_graded: bool = False,
    allow_gram: bool = True,
    has_tiny_row: bool = False,
) -> SVD | None:
    """Decompose `system` by the cheapest method that is backward stable in each column. Return None on overflow.

    With `is_graded` the method is also backward stable in each row. Without `allow_gram`, the result's `error` is zero.
    With `has_tiny_row`, the last row is decomposed separately, to its own precision, which adds to `error`.
    """
    left, right, residual = system
    if has_tiny_row:
        leading = compute_svd(LeastSquaresSystem(left[:-1], right[:-1], residual), column_norms, allow_gram=allow_gram)
        if leading and (extended := append_tiny_row(leading, left[-1], right[-1])):
            return extended
    if not left.size:
        return SVD(np.zeros(0), right[:0], np.zeros(0), ExplicitVectors(np.zeros((left.shape[1], 0))))
    max_norm = column_norms.max()
    if not 0 < max_norm < math.inf:
        return None
    is_small_column = (column_norms < max_norm / _MAX_NORM_RATIO) & (column_norms > 0)
    allow_weak = len(left) > MAX_SMALL_ORDER and not is_graded and not is_small_column.any()
    if result := decompose_by_gram(left, right, column_norms, allow_weak):
        return result
    if is_graded:  # Householder QR is row-wise stable if the rows are sorted by size (Cox and Higham, 1998)
        order = np.argsort(-np.abs(left).max(axis=1))
        left, right = left[order], right[order]
    return decompose_by_pivoted_qr(left, right, column_norms, allow_gram)
