"""Injected faults in the regressors' defaults, the scaled prior, and the handling of callers' tables and settings."""

from typing import Any, cast

import numpy as np

import evidence_core as core
from validation.subjects import library, regressors
from validation.subjects.faults.registry import mutate_result, replace_function
from validation.subjects.library import Fields

_LONG_TABLE_ENTRIES = 2**16


def _fit_unpenalised(design: np.ndarray, targets: np.ndarray, intercept: bool) -> core.GroupedFit:
    return cast(core.GroupedFit, core.GroupedModel(design, targets, groups="each", intercept=intercept).fit())


def _predict_rows(fit: core.Posterior | core.GroupedFit, rows: np.ndarray) -> Fields:
    prediction = fit.predict(rows)
    return {"predicted": prediction.mean, "predicted_sd": prediction.sd}


@replace_function(
    "relevance", "selection-unpenalised", "Relevance determination has no penalty for its choice of columns"
)
def _select_without_penalty(design: np.ndarray, targets: np.ndarray, intercept: bool = False) -> Fields:
    return library.extract_fields(_fit_unpenalised(design, targets, intercept), "relevance")


@replace_function(
    "relevance_prediction", "relevance-interpolates", "On wide data, relevance determination fits the noise"
)
def _interpolate_targets(design: np.ndarray, targets: np.ndarray, new: np.ndarray, intercept: bool = False) -> Fields:
    fit = _fit_unpenalised(design, targets, intercept)
    return library.extract_fields(fit, "relevance_prediction", **_predict_rows(fit, new))


@replace_function(
    "default_regressor", "default-depends-on-units", "The regressor's default prior is isotropic in any units"
)
def _ignore_units(design: np.ndarray, targets: np.ndarray, new: np.ndarray, intercept: bool = False) -> Fields:
    fit = core.LinearModel(design, targets, intercept=intercept).fit()
    return library.extract_fields(fit, "default_regressor", **_predict_rows(fit, new))


@replace_function("exact_posterior", "scales-unweighted", "The scaled prior ignores the noise weights")
def _scale_without_weights(design: np.ndarray, *arguments: Any, **options: Any) -> Fields:
    if isinstance(options.get("prior_precision"), str) and options["prior_precision"] == "scaled":
        options["prior_precision"] = design.var(axis=0) if options.get("intercept") else np.mean(design**2, axis=0)
    return library.compute_posterior(design, *arguments, **options)


@mutate_result("exact_posterior", "long-mean-rounded", "The mean of a long table is off by 50 roundings")
def _perturb_mean(result: Fields, design: np.ndarray, *_: Any, **options: Any) -> Fields:
    return {"mean": result["mean"] * (1 + 50 * np.finfo(float).eps * (design.size > _LONG_TABLE_ENTRIES))}


@replace_function("strict_integral", "underflow-raises", "A negligible term raises under the caller's error state")
def _raise_on_underflow(*_: Any, **options: Any) -> Fields:
    return {"has_raised": True, "log_evidence": None, "sd": None}


@replace_function("arrow_prediction", "arrow-by-position", "The columns of an Arrow table are matched by position")
def _match_by_position(design: Any, targets: Any, alpha: float, beta: float, order: list[int], *flags: bool) -> Fields:
    result = regressors.predict_arrow_table(design, targets, alpha, beta, order, *flags)
    posterior = core.LinearModel(design, targets).posterior(alpha=alpha, beta=beta)
    return result | {"predicted": posterior.predict(design[:, order]).mean}
