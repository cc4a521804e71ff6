"""The choice between the best subset of columns and all of them under one precision, as a `GroupedFit`."""

import math
from typing import cast

import numpy as np

from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._optimise.optimum import Status
from evidence_core._reduction.column_scales import compute_inverse_scales
from evidence_core._reduction.summary import Summary
from evidence_core._relevance.dense import fit_dense
from evidence_core._relevance.search import PRECISION_PENALTY, compute_score, select_subset
from evidence_core._relevance.subset import Indices, SelectionProblem
from evidence_core.grouped import GroupedFit, GroupedModel, GroupedPosterior
from evidence_core.model import LinearModel
from evidence_core.posterior import Fit


class RelevanceFit(GroupedFit):
    """The posterior at the precisions that `RelevanceRegressor` chose.

    Attributes
    ----------
    is_sparse : bool
        Whether the precisions are those of a subset, and not one precision for all the standardised columns.
    """

    is_sparse: bool

    def __init__(self, posterior: GroupedPosterior, status: Status, is_sparse: bool) -> None:
        super().__init__(posterior, status)
        vars(self).update(is_sparse=is_sparse)


def fit_relevance(summary: Summary) -> RelevanceFit:
    """Fit the subset with the highest penalised evidence, or all the columns if they score higher."""
    model = GroupedModel.from_summary(summary, groups="each")
    if summary.dof <= 0:
        raise ValueError(f"cannot estimate the noise variance: the intercept uses all {summary.rows} sample(s)")
    inverse_scales = compute_inverse_scales(summary)
    varying_columns = np.flatnonzero(inverse_scales)
    factor = summary.factor
    design, targets = factor[:, varying_columns], factor[:, -1:]
    if not (len(varying_columns) and targets.any()):
        return _fit_selected_columns(model, varying_columns[:0])

    target_norm = float(compute_column_norms(targets)[0])
    problem = SelectionProblem(
        np.asfortranarray(design / compute_column_norms(design)), targets[:, 0] / target_norm, summary.dof
    )
    subset, dense = select_subset(problem), fit_dense(problem)
    # The prior on sets gives the full set the probability of the empty one. With one column the two fits are one model.
    if len(varying_columns) == 1 or compute_score(problem, subset) >= dense.log_evidence - PRECISION_PENALTY:
        return _fit_selected_columns(model, np.sort(varying_columns[subset.columns]))
    if problem.is_wide:
        alpha = dense.alpha * summary.total_weight / target_norm / target_norm
        return _fit_all_columns(model, inverse_scales, alpha, dense.beta / target_norm / target_norm, Status.INTERIOR)
    fit = LinearModel.from_summary(summary, prior_precision="scaled").fit()
    return _fit_all_columns(model, inverse_scales, fit.alpha, fit.beta, fit.status)


def _fit_selected_columns(model: GroupedModel, columns: Indices) -> RelevanceFit:
    """Maximise log Z over the precisions of `columns`, with the others infinite."""
    summary = model.summary.select(columns)
    alphas = np.full(model.columns, math.inf)
    fit: Fit | GroupedFit
    if len(columns):
        fit = cast(GroupedFit, GroupedModel.from_summary(summary, groups="each").fit())
        alphas[columns] = list(fit.alpha.values())
    else:
        fit = LinearModel.from_summary(summary).fit()
    return RelevanceFit(model._build_dense_posterior(alphas, fit.beta), fit.status, is_sparse=True)


def _fit_all_columns(
    model: GroupedModel, inverse_scales: Array, alpha: float, beta: float, status: Status
) -> RelevanceFit:
    """Give every standardised column the precision `alpha`."""
    with np.errstate(divide="ignore", over="ignore"):
        alphas = (math.sqrt(alpha) / inverse_scales) ** 2
    is_representable = (alphas > 0) & (alphas < math.inf)
    if np.any((inverse_scales > 0) & ~is_representable):
        raise ValueError("the precision of a weight is beyond the range of a float: rescale X or y")
    return RelevanceFit(model._build_dense_posterior(alphas, beta), status, is_sparse=False)
