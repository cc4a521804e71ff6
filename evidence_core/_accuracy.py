"""The error budget of the accuracy guarantee.

Write G for [Φ t]ᵀW[Φ t]. G has a relative error of δ in every direction if the computed values are exact for some Ĝ
with (1 − δ)G ≤ Ĝ ≤ (1 + δ)G. Sums of chunks, changes of variables and elimination of columns preserve that bound. At
every α and β, each direction's contribution to γ and to the log determinant then has an error of at most δ, and the
squared distance Q = β‖t − Φm‖² + αmᵀm an error of at most δQ. Each float64 method bounds its δ, and is used only if the
bound is within the budget.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

EPSILON = float(np.finfo(float).eps)
# Half of the 1e-10 guaranteed for log Z is for reducing the rows, and half for decomposing the result.
LOG_EVIDENCE_BUDGET = 5e-11
_MIN_SD = float(np.finfo(float).max) ** -0.5
# A tenth of the guaranteed 1e-6 posterior SDs, since the error bounds are of first order.
POSTERIOR_ERROR = 1e-7

# The next three error estimates are empirical. Worst-case constants grow with the length of a sum, and would exclude
# every float64 method.
GRAM_ROUNDING = 32 * EPSILON  # of an entry of a Gram matrix, summed over a block in which rows repeat
COLUMN_ROUNDING = 4 * EPSILON  # of a column, by a shift, a weight and a product with a small matrix


def estimate_householder_error(row_count: int) -> float:
    """Return the relative error of a column after Householder QR of `row_count` rows."""
    return COLUMN_ROUNDING + math.sqrt(row_count) / 2 * EPSILON


def get_max_squared_condition(order: int) -> int:
    """Return the largest κ² at which a Gram matrix of this `order` meets the 1e-12 guarantee.

    256 eps is 6e-14, and the tolerance grows with n, which grows with the order.
    """
    return max(256, order)


def compute_max_gram_error(row_count: float, noise_norm: ArrayLike) -> np.ndarray:
    """Return the largest δ that keeps log Z within its budget, if `noise_norm` is a lower bound on √(Q/β).

    Q/2 can exceed n + |log Z| only by cancelling against (n/2) log β, and β is at most Q/noise_norm².
    """
    log_root_beta = math.log(row_count) / 2 - np.log(np.maximum(noise_norm, _MIN_SD))
    return LOG_EVIDENCE_BUDGET / (1 + np.maximum(log_root_beta, 0.0))
