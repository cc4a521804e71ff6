"""The evidence maximum as scikit-learn regressors. Importing this module imports scikit-learn."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import assert_all_finite, check_is_fitted, validate_data

from evidence_core._error_state import isolate_error_state
from evidence_core._input_validation import (
    Array,
    check_finite_array,
    check_precision,
    check_real_array,
    require_finite,
    require_numbers,
)
from evidence_core._labels import Names, align_columns, get_column_labels, get_row_index, require_same_rows
from evidence_core._reduction.summary import Summary, summarise
from evidence_core._relevance.fit import fit_relevance
from evidence_core.model import LinearModel
from evidence_core.posterior import BasePosterior


class _Regressor(RegressorMixin, BaseEstimator):
    """The base class of the regressors. A subclass takes `fit_intercept` and implements `_fit_posterior`."""

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Find the precisions and the posterior.

        Parameters
        ----------
        X : array_like or sparse matrix, of shape (n, k)
            The design.
        y : array_like, of shape (n,)
            The targets.
        sample_weight : array_like, of shape (n,), optional
            A row of weight w counts as w copies of that row, so the weights' sum is the number of observations.
            For known noise precisions, use the `noise_weights` of `LinearModel` instead.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the data are not finite real numbers, if shapes or pandas labels disagree, or if the sample weights are
            negative or add up to fewer observations than the design's rank.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.9, 3.2, 4.8, 7.1]
        >>> EvidenceRegressor().fit(X, y, sample_weight=[2, 1, 1, 2]).coef_.round(2)
        array([2.04])
        """
        require_same_rows(X=X, y=y, sample_weight=sample_weight)
        names = get_column_labels(X)
        is_float64 = _is_float64_array(X, 2) and _is_float64_array(y, 1) and len(X) == len(y)
        if not is_float64:
            require_numbers(X, "X")
            require_numbers(y, "y")
        X, y = validate_data(self, X, y, y_numeric=True, accept_sparse="csr", skip_check_array=is_float64)
        if is_float64:
            X, y = np.asarray(X), np.asarray(y)
        with _report_non_finite(self, X=X, y=y):
            summary = _summarise_weighted(X, y, self.fit_intercept, sample_weight, names)
        posterior = self._fit_posterior(summary)
        self.posterior_ = posterior
        self.coef_ = posterior.mean.copy()
        self.intercept_ = posterior.intercept or 0.0
        self.noise_precision_ = posterior.beta
        self.log_evidence_ = posterior.log_evidence
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Return the predictive mean at each row of `X` and, with `return_std`, its SD.

        Parameters
        ----------
        X : array_like or sparse matrix, of shape (m, k)
            The new rows.
        return_std : bool, default False
            Whether to return the SD too.

        Returns
        -------
        mean : ndarray, of shape (m,)
        sd : ndarray, of shape (m,)
            Only with `return_std`. It is the SD of a new target: noise, weights and intercept together.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            Before `fit`.
        ValueError
            If the rows are not finite real numbers, or their columns are not those that were fitted.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.9, 3.2, 4.8, 7.1]
        >>> mean, sd = EvidenceRegressor().fit(X, y).predict([[10.0]], return_std=True)
        >>> mean.round(2), sd.round(2)
        (array([21.13]), array([0.88]))
        """
        check_is_fitted(self)
        if not (is_float64 := _is_float64_array(X, 2)):
            require_numbers(X, "X")
        if not hasattr(self, "feature_names_in_"):  # scikit-learn checks labels only if they are strings
            X = align_columns(X, self.posterior_.names, "X")
        X = validate_data(self, X, reset=False, accept_sparse="csr", skip_check_array=is_float64)
        X = np.asarray(X) if is_float64 else X
        with _report_non_finite(self, X=X):
            if not return_std:
                return self.posterior_.gaussian.predict_mean(X)
            prediction = self.posterior_.predict(X)
        return prediction.mean, prediction.sd

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit_posterior(self, summary: Summary) -> BasePosterior:
        """Return the posterior for `summary`, and set the fitted attributes specific to the subclass."""
        raise NotImplementedError


class EvidenceRegressor(_Regressor):
    """Bayesian linear regression, with both precisions at the global maximum of the evidence.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether to add an intercept. It has a flat prior and is integrated out.
    weight_precision, noise_precision : float, optional
        α and β, which `BayesianRidge` calls `lambda_` and `alpha_`. Pass either, or both, to fix its value.
    prior_mean : array_like, of shape (k,), optional
        As for `LinearModel`.
    prior_precision : array_like, "scaled", "isotropic" or "zellner", default "scaled"
        As for `LinearModel`. Under the default, predictions do not depend on the units of a column, and α is the
        precision of the weights of standardised columns. "isotropic" is the prior of `BayesianRidge`.

    Attributes
    ----------
    coef_ : ndarray, of shape (k,)
        The posterior mean of the weights.
    intercept_ : float
        That of the intercept, or 0.0 without one.
    weight_precision_, noise_precision_, log_evidence_ : float
        α, β and log Z.
    posterior_ : Posterior
        The full result.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.9, 3.2, 4.8, 7.1]
    >>> EvidenceRegressor().fit(X, y).coef_.round(2)
    array([2.02])
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        weight_precision: float | None = None,
        noise_precision: float | None = None,
        prior_mean: ArrayLike | None = None,
        prior_precision: ArrayLike | str | None = "scaled",
    ) -> None:
        self.fit_intercept = fit_intercept
        self.weight_precision = weight_precision
        self.noise_precision = noise_precision
        self.prior_mean = prior_mean
        self.prior_precision = prior_precision

    def _fit_posterior(self, summary: Summary) -> BasePosterior:
        alpha = _check_optional_precision(self.weight_precision, "weight_precision")
        beta = _check_optional_precision(self.noise_precision, "noise_precision")
        model = LinearModel.from_summary(summary, prior_mean=self.prior_mean, prior_precision=self.prior_precision)
        if summary.dof < model.spectrum.rank:
            raise ValueError(_format_weight_sum_error(summary.rows, model.rank + model.intercept))
        posterior = model.posterior(alpha=alpha, beta=beta) if alpha and beta else model.fit(alpha=alpha, beta=beta)
        self.weight_precision_ = posterior.alpha
        return posterior


class RelevanceRegressor(_Regressor):
    """Automatic relevance determination: Bayesian linear regression with a precision for each column.

    It selects the columns with the highest penalised evidence: log Z with a precision for each, plus the log of a
    beta-binomial(1, 1) prior on the set, less one nat for each precision. The others get a weight of exactly zero.
    Where one precision for all the standardised columns scores higher, it keeps them all. Nothing depends on the units
    of a column, and there is no threshold to set. For the unpenalised maximum, use `GroupedModel` with `groups="each"`.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether to add an intercept. It has a flat prior and is integrated out.

    Attributes
    ----------
    coef_, intercept_, noise_precision_, log_evidence_
        As for `EvidenceRegressor`.
    weight_precision_ : ndarray, of shape (k,)
        Each column's α, which `ARDRegression` calls `lambda_`. It is inf for a column that is left out.
    relevant_ : ndarray of bool, of shape (k,)
        Whether each column is kept.
    is_sparse_ : bool
        Whether columns were selected. If not, all that vary are kept, with one precision on the standardised scale.
    posterior_ : GroupedFit
        The full result.

    Examples
    --------
    >>> X, y = [[0, 1], [1, 0], [2, 0], [3, 1], [4, 0]], [0.9, 3.2, 4.8, 7.1, 9.0]
    >>> RelevanceRegressor().fit(X, y).coef_.round(2)
    array([2.01, 0.  ])
    """

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def _fit_posterior(self, summary: Summary) -> BasePosterior:
        if summary.fingerprint and summary.rows < summary.fingerprint.rows:
            required_count = min(summary.rank_analysis.rank + summary.intercept + 1, summary.fingerprint.rows)
            if summary.rows < required_count:
                raise ValueError(_format_weight_sum_error(summary.rows, required_count))
        fit = fit_relevance(summary)
        self.weight_precision_ = np.array(list(fit.alpha.values()))
        self.relevant_ = self.weight_precision_ < math.inf
        self.is_sparse_ = fit.is_sparse
        return fit


def _check_optional_precision(precision: float | None, name: str) -> float | None:
    return None if precision is None else float(check_precision(precision, name, ()))


def _is_float64_array(array: Any, ndim: int) -> bool:
    """Return whether `array` is non-empty float64 with `ndim` axes. scikit-learn's checks take as long as the fit."""
    if type(array) is not np.ndarray and get_row_index(array) is None:
        return False
    dtypes = array.dtypes.tolist() if get_column_labels(array) else [getattr(array, "dtype", None)]
    return array.ndim == ndim and array.size > 0 and all(dtype is np.dtype(float) for dtype in dtypes)


@contextmanager
def _report_non_finite(regressor: _Regressor, **arrays: Any) -> Iterator[None]:
    """Convert a `ValueError` caused by NaN or infinity in `arrays` to scikit-learn's standard error message."""
    try:
        yield
    except ValueError:
        for name, array in arrays.items():
            assert_all_finite(array, estimator_name=type(regressor).__name__, input_name=name)
        raise


def _summarise_weighted(
    design: Array, targets: Array, intercept: bool, sample_weight: ArrayLike | None, names: Names | None
) -> Summary:
    targets = check_real_array(targets, "y").astype(float, copy=False)
    if sample_weight is None:
        return summarise(design, targets, intercept, None, names)
    weights = check_real_array(sample_weight, "sample_weight")
    tolerance = 64 * float(np.finfo(weights.dtype if weights.dtype == np.float32 else float).eps)
    if not weights.ndim:
        weights = weights.repeat(len(targets))
    weights = check_finite_array(weights, "sample_weight", (len(targets),))
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, and the weights must not all be zero")
    if not weights.all():
        require_finite(design, "X")
        require_finite(targets, "y")
        is_positive = weights > 0
        design, targets, weights = design[is_positive], targets[is_positive], weights[is_positive]
    summary = summarise(design, targets, intercept, weights, names)
    # Weights scaled to a mean of 1 sum to n only up to rounding, which must not change the degrees of freedom.
    observation_count = (
        summary.rows if math.isclose(summary.total_weight, summary.rows, rel_tol=tolerance) else summary.total_weight
    )
    if observation_count < 1:
        raise ValueError(_format_weight_sum_error(observation_count, 1))
    # w copies of a row have the Gram matrix of one row with precision w, but count as w observations.
    return summary.with_frequency_weights(observation_count)


def _format_weight_sum_error(total: float, required_count: int) -> str:
    return (
        f"sample_weight counts copies of each row, and its sum, {total:g}, is below the {required_count} that "
        "these rows need: if the weights are only relative, scale them to a mean of 1"
    )


isolate_error_state(__name__)
