"""The textbook formulae on dense matrices, and data well enough conditioned for them to be accurate to 1e-11."""

from types import SimpleNamespace

import numpy as np
from scipy import stats

LINE = np.column_stack([np.ones(6), np.arange(1.0, 7.0)]), np.array([3.1, 4.9, 7.2, 8.8, 11.1, 12.9])
SHAPES = [(12, 4), (5, 5), (3, 7), (1, 1), (1, 3), (6, 0)]


def build_data(rows, columns, noise=0.5):
    rng = np.random.default_rng([rows, columns])
    design = rng.normal(size=(rows, columns))
    return design, design @ rng.normal(size=columns) + noise * rng.normal(size=rows)


def build_options(rows, columns, *names):
    """Keywords for LinearModel, by name. "diagonal" and "matrix" are the two kinds of prior precision."""
    rng = np.random.default_rng(columns)
    root = rng.normal(size=(columns, columns))
    known = {
        "intercept": {"intercept": True},
        "mean": {"prior_mean": rng.normal(size=columns)},
        "diagonal": {"prior_precision": rng.uniform(0.2, 5, columns)},
        "matrix": {"prior_precision": root @ root.T + np.eye(columns)},
        "weights": {"noise_weights": rng.uniform(0.2, 5, rows)},
    }
    return {key: value for name in names for key, value in known[name].items()}


def compute_posterior(
    design, targets, alpha, beta, intercept=False, prior_mean=None, prior_precision=None, noise_weights=None
):
    """An intercept is a last weight, with zero prior precision and a prior density of 1."""
    n, k = design.shape
    weights = np.ones(n) if noise_weights is None else noise_weights
    precision = np.ones(k) if prior_precision is None else prior_precision
    prior = alpha * (np.diag(precision) if precision.ndim == 1 else precision)
    centre = np.zeros(k) if prior_mean is None else prior_mean
    phi = np.column_stack([design, np.ones((n, int(intercept)))])
    padded, start = np.pad(prior, (0, int(intercept))), np.pad(centre, (0, int(intercept)))
    hessian = padded + beta * (phi.T * weights) @ phi
    covariance = np.linalg.inv(hessian)
    mean = covariance @ (padded @ start + beta * (phi.T * weights) @ targets)
    log_likelihood = stats.norm.logpdf(targets, phi @ mean, (beta * weights) ** -0.5).sum()
    log_dets = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(hessian)[1]
    if intercept:  # the core counts the integral over the intercept as part of the likelihood
        log_likelihood += np.log(2 * np.pi / hessian[k, k]) / 2
        log_dets += np.log(hessian[k, k])
    log_occam_factor = (log_dets - (mean - start) @ padded @ (mean - start)) / 2
    return SimpleNamespace(
        mean=mean,
        covariance=covariance,
        gamma=k - np.trace(padded @ covariance),
        log_likelihood=log_likelihood,
        log_occam_factor=log_occam_factor,
        log_evidence=log_likelihood + log_occam_factor,
    )


def assert_close(actual, expected, tolerance=1e-11):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    assert np.shape(actual) == np.shape(expected)
