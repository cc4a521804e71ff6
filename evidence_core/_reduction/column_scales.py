"""The scale of each column of a design: its weighted root mean square, about its mean if there is an intercept."""

import math

import numpy as np

from evidence_core._accuracy import EPSILON
from evidence_core._input_validation import Array
from evidence_core._linalg.exact.dyadic import Dyadic
from evidence_core._linalg.exact.inverses import compute_inverse_square_roots
from evidence_core._linalg.least_squares import compute_column_norms, project_out_columns
from evidence_core._reduction.rank import ROUNDING_MARGIN
from evidence_core._reduction.reduced_data import DEFAULT_BITS
from evidence_core._reduction.summary import Summary

# A column that varies by less than this fraction of its magnitude is constant to within rounding, as for the rank.
_CONSTANT_TOLERANCE = ROUNDING_MARGIN * EPSILON
# Centring multiplies the rounding error of a norm by the ratio of the norms before and after it. The ratio is near 1
# unless a few rows carry most of the weight.
_MAX_CANCELLATION = 2.0


def compute_inverse_scales(summary: Summary) -> Array:
    """Return 1/scale for each column, and 0 for a column that is zero or, with an intercept, constant."""
    accumulator = summary.accumulator
    shifted_norms = accumulator.norms[0][summary.intercept :]
    centred_norms, is_varying = shifted_norms, shifted_norms > 0
    if summary.intercept:
        centred_norms = compute_column_norms(project_out_columns(accumulator.reduction.system, 1)[1].left)
        is_varying = _find_varying_columns(summary, centred_norms, shifted_norms)
    with np.errstate(all="ignore"):
        if np.any(is_varying & (shifted_norms > _MAX_CANCELLATION * centred_norms)):
            inverse_scales = compute_exact_inverse_scales(summary, is_varying, DEFAULT_BITS).to_floats()
        else:
            inverse_scales = np.where(is_varying, math.sqrt(summary.total_weight) / centred_norms, 0.0)
    for index in np.flatnonzero(inverse_scales == math.inf)[:1]:
        raise ValueError(f"column {index} of the design has a scale below 1e-308, whose inverse overflows: rescale it")
    return inverse_scales


def compute_exact_inverse_scales(summary: Summary, is_varying: np.ndarray, bits: int) -> Dyadic:
    """Return 1/scale to `bits` bits from the exact Gram matrix, and 0 where `is_varying` is false."""
    gram = summary.accumulator.products.gram
    columns = slice(int(summary.intercept), summary.intercept + summary.columns)
    squares = gram.diagonal[columns]
    if summary.intercept:
        total_weight, sums = gram.diagonal[:1], gram.row(0)[columns]
        squares = squares * total_weight - sums * sums
        numerator = total_weight
    else:
        total_weight = Dyadic.from_floats([summary.total_weight])
        numerator = total_weight * compute_inverse_square_roots(total_weight, bits)
    is_positive = is_varying & (squares.integers > 0)
    inverse_norms = compute_inverse_square_roots(squares[is_positive], bits)
    integers = np.zeros(summary.columns, object)
    integers[is_positive] = inverse_norms.integers
    return Dyadic(integers, inverse_norms.exponent) * numerator


def _find_varying_columns(summary: Summary, centred_norms: Array, shifted_norms: Array) -> np.ndarray:
    """Return a mask of the columns that vary by more than the rounding of their entries."""
    is_varying = centred_norms > _CONSTANT_TOLERANCE * summary.rank_analysis.uncentred_norms[0]
    undecided = np.flatnonzero(~is_varying & (shifted_norms > 0))
    if len(undecided):
        # A row of dominant weight makes every column appear constant, so the unweighted entries decide.
        entries = summary.accumulator.retained_rows.design[:, undecided]
        is_varying[undecided] = np.ptp(entries, axis=0) > 2 * _CONSTANT_TOLERANCE * np.abs(entries).max(axis=0)
    return is_varying
