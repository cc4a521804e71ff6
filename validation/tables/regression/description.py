"""Build the record of a fitted formula."""

import math

import numpy as np
from scipy.linalg import block_diag

from evidence_core._linalg.least_squares import compute_column_norms
from validation.tables.regression.fitting import FormulaRegression
from validation.tables.regression.records import Coefficient, EvidenceMaximum, ModelRecord
from validation.tables.regression.residuals import generate_residual_warnings
from validation.tables.regression.term_warnings import generate_term_warnings
from validation.tables.regression.variance_components import summarise_random_effects, summarise_variances


def describe_model(regression: FormulaRegression) -> ModelRecord:
    formula, span, evidence = regression.formula, regression.span, regression.evidence
    scales, parameters = (
        summarise_variances(regression.terms, regression.posterior) if regression.is_grouped else ((), ())
    )
    return ModelRecord(
        formula=formula.text,
        log_evidence=evidence.log_evidence,
        log_evidence_error=evidence.error,
        log_bayes_factor_over_baseline=evidence.log_evidence - regression.baseline_log_evidence,
        rank=len(span.independent_columns),
        has_intercept=span.has_intercept,
        r_squared=1 - _compute_relative_residual_norm(regression) ** 2,
        coefficients=_compute_coefficients(regression),
        scales=scales,
        covariance_parameters=parameters,
        random_effects=tuple(summarise_random_effects(regression.posterior)),
        posterior_noise_sd=math.sqrt(evidence.noise_variance),
        warnings=(*generate_term_warnings(regression), *regression.expansion.warnings),
        broken_assumptions=tuple(generate_residual_warnings(regression)),
        _maximum=EvidenceMaximum(evidence.model, regression.covariance.beta),
    )


def _compute_relative_residual_norm(regression: FormulaRegression) -> float:
    """Use the posterior mean if there are random terms or smooths, since least squares would ignore their shrinkage."""
    sample = regression.sample
    if not (regression.is_grouped and (regression.formula.random_terms or regression.formula.smooths)):
        return regression.relative_residual_norm
    residuals = sample.targets - regression.posterior.compute_fitted_values(sample.rows)
    weighted = residuals if sample.weights is None else residuals * np.sqrt(sample.weights)
    return compute_column_norms(weighted[:, None]).item() / regression.baseline_residual_norm


def _compute_coefficients(regression: FormulaRegression) -> tuple[Coefficient, ...]:
    """Return the formula's coefficients, which are linear in the weights and the fitted value at one `origin`."""
    design, evidence = regression.design, regression.evidence
    origin, mean, covariance = _compute_joint_moments(regression)
    value_to_coefficients = design.to_formula @ regression.span.constant_weights
    weights_to_coefficients = design.to_formula @ regression.to_working - np.outer(value_to_coefficients, origin)
    transform = np.column_stack([weights_to_coefficients, value_to_coefficients])
    estimates = transform @ mean
    if regression.is_exact:
        sds = np.zeros(len(estimates))
    elif math.isfinite(evidence.noise_variance) and np.isfinite(covariance).all():
        row_norms = compute_column_norms(transform.T)  # Normalise the rows, since their squares may overflow.
        unit_rows = transform / np.where(row_norms > 0, row_norms, 1.0)[:, None]
        sds = row_norms * np.sqrt(np.abs(((unit_rows @ covariance) * unit_rows).sum(axis=1)))
    else:
        sds = np.full(len(estimates), math.inf)
    return tuple(
        Coefficient(name, float(estimate), float(sd)) if is_identified else Coefficient(name, None, None)
        for name, estimate, sd, is_identified in zip(
            design.names, estimates, sds, regression.span.identified, strict=True
        )
    )


def _compute_joint_moments(regression: FormulaRegression) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a row of the design, and the posterior mean and covariance of the weights and the fitted value there."""
    evidence, summary = regression.evidence, regression.summary
    origin = np.zeros(len(evidence.mean))
    if not regression.span.has_intercept:
        return origin, np.append(evidence.mean, 0.0), block_diag(evidence.covariance, 0.0)
    if regression.covariance.is_mixed:
        covariance = block_diag(evidence.covariance, evidence.intercept_sd**2)
        covariance[-1, :-1] = covariance[:-1, -1] = evidence.intercept_covariance
        return origin, np.append(evidence.mean, evidence.intercept), covariance
    # Under white noise, the fitted value at the mean row is independent of the weights.
    assert summary.means is not None
    covariance = block_diag(evidence.covariance, evidence.noise_variance / summary.total_weight)
    return summary.means[:-1], np.append(evidence.mean, summary.means[-1]), covariance
