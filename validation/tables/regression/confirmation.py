"""`--check`: the same evidence from a PyMC model of the rows, with the weights marginalised and the scales sampled.

The sampler never sees the exact value.
"""

import math
from typing import Any

import numpy as np

from validation.tables.formula.sample import Sample
from validation.tables.options import MAX_CHECK_CELLS, MAX_CHECK_COLUMNS, MAX_CHECK_COST, TableError, quote_text
from validation.tables.regression.fitting import FormulaRegression
from validation.tables.regression.noise import AutoregressiveTerm, GroupedNoiseTerm
from validation.tables.regression.random_terms import RandomEffectsTerm
from validation.tables.regression.records import Confirmation

MARGIN = 0.05


def require_checkable(regression: FormulaRegression) -> None:
    rows, columns, name = len(regression.sample.rows), regression.column_count, quote_text(regression.formula.text)
    if regression.is_exact:
        raise TableError(f"{name} fits exactly, so its evidence is infinite and --check has nothing to estimate.")
    if columns > MAX_CHECK_COLUMNS or rows * columns > MAX_CHECK_CELLS:
        raise TableError(
            f"--check takes up to {MAX_CHECK_COLUMNS:,} columns and {MAX_CHECK_CELLS:,} cells, "
            f"and {name} has {rows:,} rows × {columns:,} columns."
        )
    if _has_dense_covariance(regression):
        if columns**3 > MAX_CHECK_COST:
            raise TableError(
                f"--check takes up to {int(math.cbrt(MAX_CHECK_COST))} columns with correlated slopes, ar1, "
                f"--noise-by or --variances, and {name} has {columns:,}, counting each level's effects."
            )
        return
    # The widest term is diagonalised once. The other columns are factorised at every draw.
    column_counts = [term.column_count for term in regression.scaled_terms]
    dense_columns = columns - max(column_counts, default=0) if regression.is_grouped else 0
    if columns * dense_columns**2 > MAX_CHECK_COST:
        raise TableError(
            f"--check takes up to {math.isqrt(MAX_CHECK_COST // columns)} columns outside the widest term of a model "
            f"with {columns:,} columns, and {name} has {dense_columns:,}."
        )


def confirm(regression: FormulaRegression, seed: int) -> Confirmation:
    from validation.verdicts import Estimate, compare_with_estimate  # PyMC and the verdicts are slow to import.

    estimate_result, log_jacobian = _sample_evidence(regression, seed)
    estimate = Estimate(
        estimate_result.log_evidence + log_jacobian, estimate_result.standard_error, failure=estimate_result.reason
    )
    judgement = compare_with_estimate(estimate, regression.evidence.log_evidence, MARGIN)
    numbers = {key: float(judgement.numbers[key]) for key in ("estimate", "standard_error", "low", "high", "margin")}
    return Confirmation(judgement.verdict, detail=judgement.detail, **numbers)


def _has_dense_covariance(regression: FormulaRegression) -> bool:
    """Test whether the model has more than independent effects and white noise of unknown variance."""
    covariance = regression.covariance
    has_correlations = any(len(term.effect_names) > 1 for term in covariance.random_terms)
    return bool(has_correlations or covariance.noise or covariance.beta)


def _sample_evidence(regression: FormulaRegression, seed: int) -> tuple[Any, float]:
    """Return the sampler's estimate, and the log Jacobian to add to it."""
    from validation.smc import estimate_evidence

    is_dense = _has_dense_covariance(regression)
    model, log_jacobian = (_build_marginal_model(regression), 0.0) if is_dense else _build_joint_model(regression)
    options: dict[str, Any] = {"seed": seed, "standard_error": MARGIN / 12, "progressbar": False}
    return estimate_evidence(model, marginalise=not is_dense, **options), log_jacobian


def _build_joint_model(regression: FormulaRegression) -> tuple[Any, float]:
    """Return a PyMC model in which the weights are variables, and the log Jacobian of its scaling of the rows."""
    from validation.oracles.models import build_term_scales_model, build_zellner_siow_model

    sample, intercept = regression.sample, regression.span.has_intercept
    if not regression.is_grouped:
        design = regression.posterior.build_matrix(sample.rows)
        design, targets, log_jacobian = _equalise_weights(design, sample.targets, sample.weights)
        scale = regression.prior.get_term_prior("numeric").scale
        return build_zellner_siow_model(design, targets, scale=scale, intercept=intercept), log_jacobian
    blocks = _build_blocks(regression)
    design = np.hstack([block.columns[:, :, 0] for block in blocks])
    design, targets, log_jacobian = _equalise_weights(design, sample.targets, sample.weights)
    columns = np.hsplit(design, np.cumsum([block.columns.shape[1] for block in blocks[:-1]], dtype=int))
    priors = [(block.scale, block.is_half_cauchy) for block in blocks]
    return build_term_scales_model(columns, targets, priors, intercept), log_jacobian


def _build_marginal_model(regression: FormulaRegression) -> Any:
    from validation.oracles.marginal_mixed_model import build_marginal_mixed_model

    sample, noise, beta = regression.sample, regression.covariance.noise, regression.covariance.beta
    return build_marginal_mixed_model(
        _build_blocks(regression),
        sample.targets,
        np.ones(len(sample.rows)) if sample.weights is None else sample.weights,
        regression.span.has_intercept,
        noise_sd=beta**-0.5 if beta else None,
        noise_levels=noise.grouping.encode(sample.rows) if isinstance(noise, GroupedNoiseTerm) else None,
        times_and_series=noise.encode(sample.rows) if isinstance(noise, AutoregressiveTerm) else None,
    )


def _build_blocks(regression: FormulaRegression) -> list[Any]:
    """Return a `PriorBlock` for each term, with the columns on which its prior is defined."""
    from validation.oracles.marginal_mixed_model import PriorBlock

    sample, get_prior, blocks = regression.sample, regression.prior.get_term_prior, []
    for term in regression.terms:
        columns = np.linalg.solve(np.linalg.cholesky(term.penalty), term.build_matrix(sample.rows).T).T
        blocks.append(PriorBlock(columns[:, :, None], *get_prior(term.kind)))
    for random_term in regression.covariance.random_terms:
        blocks.append(PriorBlock(_build_random_columns(random_term, sample), *get_prior("random")))
    return blocks


def _build_random_columns(term: RandomEffectsTerm, sample: Sample) -> np.ndarray:
    """Return each level's indicator times each standardised covariate, with the shape (rows, levels, effects)."""
    covariates = term.build_covariates(sample.rows)
    if term.has_intercept:
        covariates[:, 1:] -= covariates[:, 1:].mean(axis=0)
    covariates /= np.abs(covariates).max(axis=0)
    weights = sample.weights if covariates.shape[1] == 1 else None
    covariates /= np.sqrt(np.average(covariates**2, axis=0, weights=weights))
    indicators = term.grouping.encode(sample.rows)[:, None] == np.arange(len(term.grouping.labels))
    return indicators[:, :, None] * covariates[:, None, :]


def _equalise_weights(
    design: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, float]:
    """Scale the rows by √`weights`, of mean 1, and reflect them so that the intercept's column is constant again."""
    if weights is None:
        return design, targets, 0.0
    sqrt_weights = np.sqrt(weights)
    rows = sqrt_weights[:, None] * np.column_stack([design, targets])
    householder = (sqrt_weights + 1) / np.linalg.norm(sqrt_weights + 1)
    rows -= 2 * np.outer(householder, householder @ rows)
    return rows[:, :-1], rows[:, -1], float(np.log(sqrt_weights).sum())
