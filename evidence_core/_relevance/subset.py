"""The evidence of a subset of the columns, with a prior variance for each and the noise variance profiled out.

With X the subset's columns, G the diagonal of their prior variances over the noise variance, and N degrees of freedom,

    log Z = −(N/2) log Q − ½ log det(I + G XᵀX),     Q = min over w of ‖t − Xw‖² + wᵀG⁻¹w,

relative to the model with no columns. These values only guide the search: the model that it selects is then
fitted within the accuracy guarantee.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import invert_triangular

Indices = NDArray[np.intp]

# A residual below this fraction of the targets' norm is rounding error, which no column should be selected to fit.
MIN_RESIDUAL = 1e-13
_MIN_VARIANCE_RATIO = 1e-12
_BLOCK_SIZE = 16
_MAX_ITERATIONS = 50
_CONVERGENCE_TOLERANCE = 0.02  # nats


class SelectionProblem(NamedTuple):
    """Rows with the Gram matrix of the centred data. Each column of `design`, and `targets`, has a norm of 1."""

    design: Array
    targets: Array
    dof: int

    @property
    def is_wide(self) -> bool:
        """Whether there are enough columns to interpolate any targets."""
        return self.design.shape[1] >= self.dof


class SubsetFit(NamedTuple):
    """The posterior of the weights of `columns`, at the prior variances `variance_ratios` times the noise variance."""

    columns: Indices
    variance_ratios: Array
    log_evidence: float
    penalised_rss: float  # Q
    mean: Array
    covariance_factor: Array  # F, where the covariance is F Fᵀ times the noise variance


def fit_subset(problem: SelectionProblem, columns: Indices, variance_ratios: Array) -> SubsetFit:
    """Maximise log Z over the variances of `columns`, by MacKay's fixed-point iteration from `variance_ratios`."""
    triangular_factor = _factor_columns(problem, columns)
    fit = _evaluate(triangular_factor, columns, variance_ratios, problem.dof)
    for _ in range(_MAX_ITERATIONS):
        gammas = 1 - np.vecdot(fit.covariance_factor, fit.covariance_factor) / fit.variance_ratios
        noise_variance = fit.penalised_rss / problem.dof
        ratios = fit.mean**2 / (np.maximum(gammas, _MIN_VARIANCE_RATIO) * noise_variance)
        previous, fit = fit, _evaluate(triangular_factor, columns, np.maximum(ratios, _MIN_VARIANCE_RATIO), problem.dof)
        if fit.log_evidence < previous.log_evidence + _CONVERGENCE_TOLERANCE:
            break
    return fit


def _factor_columns(problem: SelectionProblem, columns: Indices) -> Array:
    """Return the square triangular factor of [X t]."""
    order = len(columns) + 1
    matrix = np.zeros((max(len(problem.targets) + 1, order), order), order="F")
    matrix[: len(problem.targets), :-1] = problem.design[:, columns]
    matrix[: len(problem.targets), -1] = problem.targets
    matrix[-1, -1] = MIN_RESIDUAL
    return np.triu(lapack.dgeqrt(min(order, _BLOCK_SIZE), matrix, overwrite_a=True)[0][:order])


def _evaluate(triangular_factor: Array, columns: Indices, variance_ratios: Array, dof: float) -> SubsetFit:
    """Factor `triangular_factor` stacked on G^(−½), which avoids squaring the condition number."""
    order = len(triangular_factor)
    prior_rows = np.diag(np.append(variance_ratios**-0.5, 0.0)).T
    factor = lapack.dtpqrt(order, min(order, _BLOCK_SIZE), triangular_factor, prior_rows, overwrite_b=True)[0]
    covariance_factor = invert_triangular(factor[:-1, :-1])
    penalised_rss = float(factor[-1, -1] ** 2)
    log_determinant = float(np.log(factor.diagonal()[:-1] ** 2 * variance_ratios).sum())
    log_evidence = -(dof * math.log(penalised_rss) + log_determinant) / 2
    mean = covariance_factor @ factor[:-1, -1]
    return SubsetFit(columns, variance_ratios, log_evidence, penalised_rss, mean, covariance_factor)
