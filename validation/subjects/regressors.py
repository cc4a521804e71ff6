"""Adapters for the regressors' defaults, Arrow tables and a strict floating-point error state."""

from typing import Any

import numpy as np
from numpy import ndarray

import evidence_core as core
from validation.subjects.library import Fields, extract_fit


def fit_default_regressor(design: ndarray, targets: ndarray, new: ndarray, intercept: bool = False) -> Fields:
    """Fit `EvidenceRegressor` with its default prior, and predict the rows `new`."""
    from evidence_core.sklearn import EvidenceRegressor

    regressor = EvidenceRegressor(fit_intercept=intercept).fit(design, targets)
    return extract_fit(regressor) | _predict_rows(regressor, new)


def predict_with_relevance(design: ndarray, targets: ndarray, new: ndarray, intercept: bool = False) -> Fields:
    """Fit `RelevanceRegressor`, and predict the rows `new`."""
    from evidence_core.sklearn import RelevanceRegressor

    regressor = RelevanceRegressor(fit_intercept=intercept).fit(design, targets)
    return {"alpha": regressor.weight_precision_, "beta": regressor.noise_precision_} | _predict_rows(regressor, new)


def integrate_with_strict_errors(design: ndarray, targets: ndarray, **options: Any) -> Fields:
    """Integrate under the Zellner–Siow prior while every floating-point exception raises."""
    with np.errstate(all="raise"):
        try:
            result = core.integrate(core.LinearModel(design, targets, **options))
            return {"has_raised": False, "log_evidence": result.log_evidence, "sd": result.sd}
        except FloatingPointError:
            return {"has_raised": True, "log_evidence": None, "sd": None}


def predict_arrow_table(
    design: ndarray, targets: ndarray, alpha: float, beta: float, order: list[int], is_dictionary: bool
) -> Fields:
    """Fit a `pyarrow.Table`, and predict its rows with the columns in `order`, dictionary-encoded if asked."""
    import pyarrow as pa

    table = pa.table({f"x{index}": column for index, column in enumerate(design.T)})
    posterior = core.LinearModel(table, targets).posterior(alpha=alpha, beta=beta)
    if is_dictionary:
        table = table.set_column(0, "x0", table["x0"].dictionary_encode())
    try:
        return {"is_refused": False, "predicted": posterior.predict(table.select(order)).mean}
    except ValueError:
        return {"is_refused": True, "predicted": None}


def _predict_rows(regressor: Any, rows: ndarray) -> Fields:
    mean, sd = regressor.predict(rows, return_std=True)
    return {"predicted": mean, "predicted_sd": sd}
