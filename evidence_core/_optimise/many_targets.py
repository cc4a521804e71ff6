"""Many targets on one design, each with its own α and β, from one decomposition."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._covariance.weight_prior import build_weight_prior
from evidence_core._display import ResultTable, Tabular
from evidence_core._input_validation import Array, check_design, check_finite_array
from evidence_core._labels import Names, get_column_labels, require_same_rows
from evidence_core._limits import check_array_size
from evidence_core._optimise.optimum import Status, optimise
from evidence_core._reduction.summary import summarise
from evidence_core._solvers.spectral.decomposition import Decomposition

# Targets are fitted this many at a time, or more for a large design: an exact Gram matrix grows with their square.
_MIN_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Tabular):
    """The maximum of the evidence for each of several targets, as `fit_targets` returns it.

    `to_frame` has a row for each target, with all of these but `mean`.

    Attributes
    ----------
    alpha, beta, log_evidence, gamma : ndarray, of shape (m,)
        As in `Fit`, with an entry for each target.
    mean : ndarray, of shape (m, k)
        The posterior mean of the weights, with a row for each target.
    intercept : ndarray, of shape (m,), or None
        None if the model has no intercept.
    status : tuple of Status
        Where each maximum lies.
    names, target_names : tuple or None
        The column labels of the design and of the targets, if they had any.
    """

    alpha: Array
    beta: Array
    log_evidence: Array
    gamma: Array
    mean: Array
    intercept: Array | None
    status: tuple[Status, ...]
    names: Names | None
    target_names: Names | None

    def _build_table(self) -> ResultTable:
        columns = {name: getattr(self, name) for name in ("status", "alpha", "beta", "log_evidence", "gamma")}
        if self.intercept is not None:
            columns["intercept"] = self.intercept
        return ResultTable("target", self.target_names or range(len(self.alpha)), columns)


def fit_targets(
    design: ArrayLike,
    targets: ArrayLike,
    *,
    intercept: bool = False,
    prior_mean: ArrayLike | None = None,
    prior_precision: ArrayLike | str | None = None,
    noise_weights: ArrayLike | None = None,
) -> Fits:
    """Maximise the evidence for each of several targets on one design.

    Each target gets a separate α and β, as from `LinearModel(design, column).fit()`, from one decomposition.

    Parameters
    ----------
    design : array_like, DataFrame or sparse matrix, of shape (n, k)
        As for `LinearModel`.
    targets : array_like or DataFrame, of shape (n, m)
        A target in each column.
    intercept, prior_mean, prior_precision, noise_weights : optional
        As for `LinearModel`. They apply to every target.

    Returns
    -------
    Fits

    Raises
    ------
    ValueError
        If `targets` is not a matrix with at least one column, and wherever `LinearModel` or its `fit` would.

    Examples
    --------
    >>> fits = fit_targets([[1.0], [2.0], [3.0]], [[1.1, 11.0], [1.9, 19.0], [3.2, 32.0]])
    >>> fits.mean.round(2)
    array([[ 1.03],
           [10.34]])
    """
    require_same_rows(design=design, targets=targets, noise_weights=noise_weights)
    matrix = check_design(design)
    names = get_column_labels(design)
    columns = check_finite_array(targets, "targets", (matrix.shape[0], None))
    if not columns.shape[1]:
        raise ValueError("targets has no columns")
    dimensions = {"targets": columns.shape[1], "columns": matrix.shape[1]}
    check_array_size("the weights", dimensions, "fit fewer targets at a time")
    batches = []
    statuses: list[Status] = []
    batch_size = max(_MIN_BATCH_SIZE, 2 * min(matrix.shape))
    for start in range(0, columns.shape[1], batch_size):
        summary = summarise(matrix, columns[:, start : start + batch_size], intercept, noise_weights, names)
        decomposition = Decomposition(summary, build_weight_prior(prior_mean, prior_precision, summary))
        alphas, betas, batch_statuses, _ = zip(*optimise(decomposition, None, None), strict=True)
        batches.append(_tabulate_fits(decomposition, np.array(alphas), np.array(betas)))
        statuses += batch_statuses
    table = np.concatenate(batches)
    alpha, beta, log_evidence, gamma = table[:, :4].T.copy()
    intercepts = table[:, 4].copy() if intercept else None
    mean = table[:, 4 + intercept :].copy()
    return Fits(alpha, beta, log_evidence, gamma, mean, intercepts, tuple(statuses), names, get_column_labels(targets))


def _tabulate_fits(decomposition: Decomposition, alpha: Array, beta: Array) -> Array:
    """Return a row for each target, with α, β, log Z, γ, any intercept, and the weights."""

    def compute_rows(source: Decomposition, is_selected: np.ndarray) -> Array:
        # Give the other targets no signal, so that any axes are accurate enough for them.
        selected_alpha = np.where(is_selected, alpha, np.inf)
        selected_beta = np.where(is_selected, beta, np.finfo(float).tiny)
        state = source.spectra.evaluate(selected_alpha, selected_beta)
        axes, axes_state = source.select_axes(selected_alpha, selected_beta)
        weights = axes.to_weights(axes.compute_mean(axes_state))
        return np.column_stack([alpha, beta, state.compute_log_evidence(), state.compute_gamma(), weights.T])

    is_exact = decomposition.is_exact
    table = compute_rows(decomposition, ~is_exact)
    if is_exact.any():
        table[is_exact] = compute_rows(decomposition.to_noise_free(), is_exact)[is_exact]
    return table
