"""The SVD of a system whose last row is at the level of the others' rounding errors, but is itself accurate.

Subtracting that row's regression on the others leaves a new singular direction. The regression coefficients are tiny,
so this row operation is orthogonal to within their norm, which is added to the relative error.
"""

import math

import numpy as np

from evidence_core._input_validation import Array
from evidence_core._linalg.blas import multiply_matrices
from evidence_core._linalg.least_squares import compute_frobenius_norm
from evidence_core._linalg.svd.result import SVD, ExplicitVectors

_ROW_ERROR = 2.0**-56  # the row's absolute error, in units of eps times the norm of the whole matrix


def append_tiny_row(svd: SVD, left_row: Array, right_row: Array) -> SVD | None:
    """Extend `svd` by one row. Return None unless that adds a singular value below all the others."""
    vectors, values = svd.vectors.matrix, svd.values
    remainder, coordinates = left_row[:, None], np.zeros((len(values), 1))
    for _ in range(2):  # the second pass removes the rounding errors of the first
        step = multiply_matrices(vectors.T, remainder)
        remainder, coordinates = remainder - multiply_matrices(vectors, step), coordinates + step
    value = compute_frobenius_norm(remainder)
    if svd.neglected_norm is not None or not 0 < value < values[-1]:
        return None
    coefficients = coordinates[:, 0] / values
    row_norm = compute_frobenius_norm(left_row[:, None]) + _ROW_ERROR * math.hypot(*values.tolist())
    return svd._replace(
        values=np.append(values, value),
        projections=np.vstack([svd.projections, right_row - coefficients @ svd.projections]),
        direction_scales=np.append(svd.direction_scales, values[0]),
        vectors=ExplicitVectors(np.hstack([vectors, remainder / value])),
        error=svd.error + 2 * math.hypot(*coefficients.tolist()),
        tiny_row_cancellation=row_norm / value,
    )
