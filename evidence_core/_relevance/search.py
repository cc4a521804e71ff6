"""A search for the subset of columns with the highest penalised evidence.

It starts from too many columns and eliminates them, so it finds columns that matter only together, and sets of which
no single member repays its penalty. Single additions and removals then improve the best subset on that path.
"""

import math

import numpy as np
from scipy.linalg import blas

from evidence_core._input_validation import Array
from evidence_core._linalg.blas import multiply_matrices
from evidence_core._relevance.subset import Indices, SelectionProblem, SubsetFit, fit_subset

# Each precision is maximised over, where a full Bayesian treatment would integrate it out. This is Akaike's correction.
PRECISION_PENALTY = 1.0
_INITIAL_VARIANCE_RATIO = 1e12  # nearly least squares
_FORCED_REMOVAL_FRACTION = 0.3
_MIN_IMPROVEMENT = 1e-3  # nats
_MIN_SQUARED_NORM = 1e-12  # of the part of a unit column that the selected columns do not span
_MIN_RSS = 1e-24


def _compute_penalty(selected_count: int, column_count: int) -> float:
    """Return the nats that a subset of `selected_count` columns costs, relative to the empty subset.

    A beta-binomial(1, 1) prior gives each size the same probability, shared among the subsets of that size.
    """
    omitted_count = column_count - selected_count
    log_subset_count = math.lgamma(column_count + 1) - math.lgamma(selected_count + 1) - math.lgamma(omitted_count + 1)
    return log_subset_count + PRECISION_PENALTY * selected_count


def select_subset(problem: SelectionProblem) -> SubsetFit:
    """Return the subset with the highest `compute_score` that the search finds."""
    max_count = problem.design.shape[1]
    columns = np.arange(max_count)
    if problem.is_wide:
        # From half as many columns as degrees of freedom, different subsets can give the same fitted values.
        max_count = math.ceil(problem.dof / 2) - 1
        columns = _select_by_least_squares(problem, max_count)
    return _improve_locally(problem, _eliminate_columns(problem, columns), max_count)


def compute_score(problem: SelectionProblem, fit: SubsetFit) -> float:
    """Return the penalised log evidence of `fit`, relative to the model with no columns."""
    return fit.log_evidence - _compute_penalty(len(fit.columns), problem.design.shape[1])


def _find_maximum(values: Array) -> int:
    """Return the index of the maximum. Single precision makes duplicate columns tie, whatever their rounding errors."""
    return int(values.astype(np.float32).argmax())


def _select_by_least_squares(problem: SelectionProblem, max_count: int) -> Indices:
    """Return up to `max_count` columns, each of which most reduces the residual of those before it."""
    remainders = np.array(problem.design, order="F")
    residual = problem.targets.copy()
    columns: list[int] = []
    while len(columns) < max_count and residual @ residual > _MIN_RSS:
        squared_norms = np.einsum("ij,ij->j", remainders, remainders)
        squared_norms[squared_norms < _MIN_SQUARED_NORM] = math.inf
        reductions = blas.dgemv(1.0, remainders, residual, trans=True) ** 2 / squared_norms
        column = _find_maximum(reductions)
        if reductions[column] <= _MIN_RSS:
            break
        columns.append(column)
        direction = remainders[:, column] / math.sqrt(squared_norms[column])
        projections = blas.dgemv(1.0, remainders, direction, trans=True)
        remainders = blas.dger(-1.0, direction, projections, a=remainders, overwrite_a=True)
        residual -= (direction @ residual) * direction
    return np.array(columns, np.intp)


def _eliminate_columns(problem: SelectionProblem, columns: Indices) -> SubsetFit:
    """Return the subset with the highest score on a path of removals from `columns`."""
    fit = best = fit_subset(problem, columns, np.full(len(columns), _INITIAL_VARIANCE_RATIO))
    # No subset of a fit has a higher log Z than the fit, and no penalty is negative.
    while len(fit.columns) and fit.log_evidence > compute_score(problem, best) - _MIN_IMPROVEMENT:
        fit = _remove_columns(problem, fit, math.ceil(_FORCED_REMOVAL_FRACTION * len(fit.columns)))
        if compute_score(problem, fit) > compute_score(problem, best):
            best = fit
    return best


def _improve_locally(problem: SelectionProblem, fit: SubsetFit, max_count: int) -> SubsetFit:
    """Remove, add or exchange columns until none of these raises the score."""
    while True:
        min_score = compute_score(problem, fit) + _MIN_IMPROVEMENT
        candidate = _remove_columns(problem, fit, 1) if len(fit.columns) else fit
        if compute_score(problem, candidate) <= min_score and len(fit.columns) < max_count:
            candidate = _add_column(problem, fit)
            if compute_score(problem, candidate) <= min_score and candidate is not fit:
                candidate = _remove_columns(problem, candidate, 1)
        if compute_score(problem, candidate) <= min_score:
            return fit
        fit = candidate


@np.errstate(divide="ignore", invalid="ignore")
def _remove_columns(problem: SelectionProblem, fit: SubsetFit, min_count: int) -> SubsetFit:
    """Remove the `min_count` least useful columns one at a time, and then any whose removal raises the score."""
    column_count = problem.design.shape[1]
    factor, mean, penalised_rss = np.array(fit.covariance_factor, order="F"), fit.mean.copy(), fit.penalised_rss
    is_selected = np.ones(len(mean), bool)
    for removed_count in range(len(mean)):
        variances = np.einsum("ij,ij->i", factor, factor)
        increases = mean**2 / variances
        gains = np.log(fit.variance_ratios / variances) - problem.dof * np.log1p(increases / penalised_rss)
        index = _find_maximum(np.where(is_selected, gains, -math.inf))
        count = len(mean) - removed_count
        saving = _compute_penalty(count, column_count) - _compute_penalty(count - 1, column_count)
        if removed_count >= min_count and gains[index] / 2 + saving <= 0:
            break
        # Condition the posterior on this weight being zero.
        row = factor[index].copy()
        slopes = blas.dgemv(1 / variances[index], factor, row)
        mean -= slopes * mean[index]
        factor = blas.dger(-1.0, slopes, row, a=factor, overwrite_a=True)
        penalised_rss += increases[index]
        is_selected[index] = False
    return fit_subset(problem, fit.columns[is_selected], fit.variance_ratios[is_selected])


def _add_column(problem: SelectionProblem, fit: SubsetFit) -> SubsetFit:
    """Add the column that most raises log Z, or return `fit` if none does (Tipping and Faul, 2003)."""
    selected = problem.design[:, fit.columns]
    projections = multiply_matrices(multiply_matrices(selected, fit.covariance_factor).T, problem.design)
    sparsities = 1 - np.einsum("ij,ij->j", projections, projections)
    sparsities[fit.columns] = math.inf
    sparsities[sparsities < _MIN_SQUARED_NORM] = math.inf
    qualities = (problem.targets - selected @ fit.mean) @ problem.design
    squared_correlations = qualities**2 / (sparsities * fit.penalised_rss)
    column = _find_maximum(squared_correlations)
    explained = min(squared_correlations[column], 1 - _MIN_SQUARED_NORM)
    if problem.dof * explained <= 1:
        return fit
    variance_ratio = (problem.dof * explained - 1) / ((1 - explained) * sparsities[column])
    return fit_subset(problem, np.append(fit.columns, column), np.append(fit.variance_ratios, variance_ratio))
