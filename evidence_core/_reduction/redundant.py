"""A float64 triangular factor from an exact Gram matrix that is well conditioned except for exactly dependent columns.

Pivoted Cholesky in float64 finds a well-conditioned set of columns that appears to span the others, and modular
elimination verifies that it does. The dummies of a large factor then need no extended precision.
"""

import numpy as np
from scipy.linalg import lapack

from evidence_core._accuracy import COLUMN_ROUNDING, compute_max_gram_error
from evidence_core._input_validation import Array
from evidence_core._linalg.exact import modular
from evidence_core._linalg.exact.dyadic import Dyadic
from evidence_core._linalg.least_squares import LeastSquaresSystem, Reduction, compute_column_norms, invert_triangular
from evidence_core._reduction.dependencies import MIN_PIVOT


@np.errstate(all="ignore")
def reduce_rank_deficient_gram(gram: Dyadic, intercept: int, columns: int) -> Reduction | None:
    """Return the reduction, or None unless each column is clearly independent or exactly dependent."""
    float_gram, origin = _centre_gram(gram) if intercept else (gram.to_floats(), None)
    scales = np.sqrt(float_gram.diagonal())
    if not np.all((scales < 1e140) & ((scales > 1e-140) | (scales == 0))):
        return None
    scales[scales == 0] = 1.0
    normalised, weight_count = float_gram / scales / scales[:, None], intercept + columns
    # Scale up the column of ones, so that it is the first pivot.
    pivot_scales = np.append([2.0] * intercept, np.ones(columns))
    factor, order, rank, _ = lapack.dpstrf(
        normalised[:weight_count, :weight_count] * pivot_scales * pivot_scales[:, None], MIN_PIVOT
    )
    independent_columns = order[:rank] - 1
    factor = np.triu(factor[:rank])[:, np.argsort(order)] / pivot_scales
    inverse = invert_triangular(factor[:, independent_columns])
    right = inverse.T @ normalised[independent_columns, weight_count:]
    residual = np.sqrt(normalised.diagonal()[weight_count:] - np.square(right).sum(axis=0))
    condition = np.hypot(np.linalg.norm(inverse), np.hypot(1, compute_column_norms(inverse @ right)) / residual).max()
    if not COLUMN_ROUNDING * condition**2 <= compute_max_gram_error(1, 1.0):
        return None
    candidates = [(rank, column - 1) for column in order[rank:].tolist()]
    if not modular.are_dependent(
        gram.diagonal(), [gram[j] for j in independent_columns], independent_columns.tolist(), candidates
    ):
        return None
    system = LeastSquaresSystem(
        factor * scales[:weight_count], right * scales[weight_count:], residual * scales[weight_count:]
    )
    return Reduction(system, origin, COLUMN_ROUNDING * float(condition), "exact")


def _centre_gram(gram: Dyadic) -> tuple[Array, Array]:
    """Return `gram` in float64 after centring each column that its mean dominates, and the subtracted origin."""
    float_gram = gram.to_floats()
    means = float_gram[0] / float_gram[0, 0]
    needs_centring = np.isfinite(means) & (2 * means * float_gram[0] > float_gram.diagonal())
    needs_centring[0] = False
    origin = np.where(needs_centring, means, 0.0)
    rows = gram[needs_centring] - Dyadic.from_floats(origin[needs_centring, None]) * gram[:1]
    float_gram[needs_centring] = (rows - rows[:, :1] * Dyadic.from_floats(origin)).to_floats()
    float_gram[:, needs_centring] = float_gram[needs_centring].T
    return float_gram, origin[1:]
