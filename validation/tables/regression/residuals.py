"""Residual diagnostics: test the assumptions of a model, and name the term or option that a violation calls for."""

import math
import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from validation.rendering.formatting import format_fixed, format_number
from validation.tables.formula.sample import Sample
from validation.tables.options import MAX_NOISE_LEVELS, quote_column, quote_text
from validation.tables.regression.fitting import FormulaRegression
from validation.tables.regression.noise import AutoregressiveTerm, GroupedNoiseTerm, find_time_grid
from validation.tables.regression.orderings import Ordering, generate_orderings

# Report a pattern if its p-value is under 1/2,000 and its effect size exceeds a threshold.
_MAX_P_VALUE = 1 / 2000
_MIN_Z_SCORE = 3.5
_MIN_AUTOCORRELATION = 0.3  # Under AR(1) noise, this makes the variance of a mean (1 + ρ)/(1 − ρ) = 1.9 times as large.
_MIN_SD_RATIO = 1.5  # The variances then differ twofold too.


def generate_residual_warnings(regression: FormulaRegression) -> Iterator[str]:
    if regression.is_nearly_exact or regression.is_exact:
        return
    sample, noise = regression.sample, regression.covariance.noise
    fitted, residuals = _compute_residuals(regression, sample.subsample_indices)
    if not residuals.any():
        return
    parameters_per_row = regression.column_count / len(sample.rows)
    if isinstance(noise, AutoregressiveTerm):
        yield from _check_innovations(regression, noise, parameters_per_row)
        return
    if regression.covariance.beta:
        yield from _check_known_variances(residuals * math.sqrt(regression.covariance.beta))
    yield from _check_spread(regression, residuals, fitted)
    for ordering in generate_orderings(regression.formula, sample):
        has_next = ordering.next_rows != sample.subsample_indices
        _, next_residuals = _compute_residuals(regression, ordering.next_rows)
        correlation = _find_autocorrelation(residuals, next_residuals * has_next, parameters_per_row)
        if correlation is not None:
            order = f" in order of {quote_text(ordering.column_name)}" if ordering.column_name else ""
            yield (
                f"The rows are not independent: each residual has a correlation of {format_fixed(correlation, 2)} "
                f"with the next{order}. {_suggest_autoregression(ordering, sample)}"
            )
            return


def _compute_residuals(regression: FormulaRegression, row_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fitted values at `row_indices` of the sample, and the residuals over their relative noise SDs."""
    sample, noise = regression.sample, regression.covariance.noise
    rows = sample.rows.select_rows(row_indices)
    fitted = regression.posterior.compute_fitted_values(rows)
    residuals = sample.targets[row_indices] - fitted
    if sample.weights is not None:
        residuals *= np.sqrt(sample.weights[row_indices])
    if isinstance(noise, GroupedNoiseTerm):
        sd_ratios = np.array(list(regression.evidence.parameters.noise_ratios.values()))
        residuals /= sd_ratios[noise.grouping.encode(rows)]
    return fitted, residuals


def _find_autocorrelation(residuals: np.ndarray, next_residuals: np.ndarray, parameters_per_row: float) -> float | None:
    """Return the lag-1 autocorrelation if it is significant and large enough to report, and otherwise None."""
    norm = np.hypot.reduce(residuals)
    correlation = float(np.clip((residuals / norm) @ (next_residuals / norm), -1, 1))
    # Fitting a level to a few neighbouring rows makes their residuals negatively correlated.
    magnitude = correlation if parameters_per_row > 0.1 else abs(correlation)
    return correlation if magnitude > max(_MIN_AUTOCORRELATION, _MIN_Z_SCORE / math.sqrt(len(residuals))) else None


def _suggest_autoregression(ordering: Ordering, sample: Sample) -> str:
    """Name the ar1 term for `ordering`, with the fewest categories that make the times distinct within a series."""
    if ordering.column_name is None:
        return "Add (1 | g) if a column g groups the rows, or ar1(t) if a column t gives their order."

    def get_values(name: str) -> np.ndarray | pd.Categorical:
        return sample.columns[sample.table.names.index(name)][sample.rows.index]

    time, times = quote_column(ordering.column_name), get_values(ordering.column_name)
    if find_time_grid(np.asarray(times), ordering.column_name in sample.table.date_columns) is None:
        return f"Add ar1(t) to the formula, with a column t that rounds {time} to whole steps."
    for names in [(), *((name,) for name in ordering.series_names), ordering.series_names]:
        if pd.MultiIndex.from_arrays([times, *map(get_values, names)]).is_unique:
            series = " | " + ":".join(map(quote_column, names)) if names else ""
            return f"Add ar1({time}{series}) to the formula."
    return f"Add (1 | {time}) to the formula, or ar1({time} | g) if a column g labels separate series."


def _check_innovations(
    regression: FormulaRegression, noise: AutoregressiveTerm, parameters_per_row: float
) -> Iterator[str]:
    """Test the standardised one-step prediction errors of the residuals, which the model makes white."""
    steps, series = noise.encode(regression.sample.rows)
    order = np.lexsort((steps, series))
    fitted, residuals = _compute_residuals(regression, order)
    has_previous = np.append(False, np.diff(series[order]) == 0)
    gaps = np.where(has_previous, np.diff(steps[order], prepend=0), 1)
    correlations = has_previous * regression.evidence.parameters.phi**gaps
    innovations = (residuals - correlations * np.roll(residuals, 1)) / np.sqrt(1 - correlations**2)
    subsample = np.argsort(order)[regression.sample.subsample_indices]
    yield from _check_spread(regression, innovations[subsample], fitted[subsample])
    correlation = _find_autocorrelation(innovations, np.roll(innovations, 1) * has_previous, parameters_per_row)
    if correlation is not None:
        yield (
            f"The rows are not independent even given {noise.name}: each innovation has a correlation of "
            f"{format_fixed(correlation, 2)} with the next. A seasonal term or a smooth of time may be missing."
        )


def _check_known_variances(z_scores: np.ndarray) -> Iterator[str]:
    """Apply Cochran's Q test for heterogeneity, conservatively, with a degree of freedom for every row."""
    sum_of_squares = z_scores @ z_scores
    ratio = math.sqrt(sum_of_squares / len(z_scores))
    if ratio > _MIN_SD_RATIO and special.chdtrc(len(z_scores), sum_of_squares) < _MAX_P_VALUE:
        yield (
            f"The residuals are {format_number(ratio, 2)} times as large as the known variances allow. "
            "Add (1 | g) to the formula, with a column g that labels each row or study."
        )


def _check_spread(regression: FormulaRegression, residuals: np.ndarray, fitted: np.ndarray) -> Iterator[str]:
    ranks, magnitudes = pd.Series(fitted).rank().to_numpy(), pd.Series(np.abs(residuals)).rank().to_numpy()
    with np.errstate(invalid="ignore"):  # A constant fit gives NaN, which passes no test.
        correlation = np.corrcoef(ranks, magnitudes)[0, 1]
    if abs(correlation) * math.sqrt(len(residuals)) > _MIN_Z_SCORE:
        is_noisier = np.sign(correlation) * (ranks - ranks.mean()) > 0
        larger_sd, smaller_sd = (
            np.hypot.reduce(half) / math.sqrt(len(half)) for half in (residuals[is_noisier], residuals[~is_noisier])
        )
        if larger_sd > _MIN_SD_RATIO * smaller_sd > 0:
            direction, half = ("grows", "upper") if correlation > 0 else ("shrinks", "lower")
            yield (
                f"The spread {direction} with the fit: the residuals are {format_number(larger_sd / smaller_sd, 2)} "
                f"times as large in its {half} half. {_suggest_variance_model(regression, magnitudes, correlation)}"
            )


def _suggest_variance_model(regression: FormulaRegression, magnitudes: np.ndarray, correlation: float) -> str:
    """Name the category that best explains `magnitudes`, if its adjusted R² is over half of `correlation`²."""
    sample, covariance = regression.sample, regression.covariance
    if covariance.noise or covariance.beta:
        return "A log of the response may even them out."
    r_squared_by_name = {}
    for index, is_declared in regression.formula.iter_column_uses(response=False):
        values = sample.columns[index]
        if is_declared or isinstance(values, pd.Categorical):
            codes, levels = pd.factorize(values[sample.rows.index[sample.subsample_indices]])
            if len(levels) <= min(MAX_NOISE_LEVELS, len(codes) / 3):
                deviations = magnitudes - (np.bincount(codes, magnitudes) / np.bincount(codes))[codes]
                r_squared = 1 - deviations.var(ddof=len(levels)) / magnitudes.var(ddof=1)
                r_squared_by_name[sample.table.names[index]] = r_squared
    name = max(r_squared_by_name, key=r_squared_by_name.__getitem__, default="")
    if name and r_squared_by_name[name] > correlation**2 / 2:
        return f"--noise-by {shlex.quote(name)}, or a log of the response, may even them out."
    return "A log of the response, or --weights, may even them out."
