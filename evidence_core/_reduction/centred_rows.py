"""The reduction of a wide design whose columns were centred by hand, so that its rows sum to rounding error.

That sum is a real direction of the float64 inputs, and rounding any entry would destroy it. A reflection moves it into
the last row, which is computed from accurate column sums. The other rows are then well conditioned.
"""

import math

import numpy as np

from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import LeastSquaresSystem, compute_column_norms, compute_frobenius_norm
from evidence_core._reduction.gram_sums import is_in_safe_range

_MAX_RELATIVE_SUM = 1e-9  # of a centred column, relative to its norm
_SAMPLE_COLUMNS = 64  # testing these first rejects most designs at no cost
_MAX_ROWS = 2**12  # up to this count, the error of a sum is two roundings plus 2⁻¹⁰⁸ of the column's largest entry


def reflect_centred_rows(design: Array, targets: Array) -> LeastSquaresSystem | None:
    """Return the reflected rows, or None unless each column of `design` sums to about zero."""
    if len(design) > _MAX_ROWS or not (_is_centred(design[:, :_SAMPLE_COLUMNS]) and _is_centred(design)):
        return None
    if np.count_nonzero(design.any(axis=0)) <= len(design):  # the other rows must leave a null space
        return None
    if not is_in_safe_range(np.append(compute_frobenius_norm(design), compute_column_norms(targets)) ** 2):
        return None
    left, right = _reflect_sums_to_last_row(design), _reflect_sums_to_last_row(targets)
    return LeastSquaresSystem(left, right, np.zeros(targets.shape[1]))


def compute_accurate_sums(matrix: Array) -> Array:
    """Return the column sums, by two error-free extractions of the leading digits (Rump, Ogita and Oishi, 2008)."""
    headroom_bits = (len(matrix) + 1).bit_length()
    max_magnitudes = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    shifts = np.ldexp(1.0, np.frexp(max_magnitudes)[1] + headroom_bits)
    remainder, leading, sums = matrix.copy(), np.empty_like(matrix), np.zeros(matrix.shape[1])
    for _ in range(2):
        np.add(remainder, shifts, out=leading)
        leading -= shifts
        remainder -= leading
        sums += leading.sum(axis=0)
        shifts = np.ldexp(shifts, headroom_bits - 53)
    return sums + remainder.sum(axis=0)


def _is_centred(design: Array) -> bool:
    return bool(np.all(np.abs(design.sum(axis=0)) <= _MAX_RELATIVE_SUM * compute_column_norms(design)))


def _reflect_sums_to_last_row(matrix: Array) -> Array:
    """Apply the Householder reflection that maps the constant vector to the last axis, up to sign."""
    root_count = math.sqrt(len(matrix))
    last_row = compute_accurate_sums(matrix) / root_count
    reflected = matrix - (last_row + matrix[-1]) / (root_count + 1)
    reflected[-1] = last_row
    return reflected
