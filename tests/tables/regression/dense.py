"""The default prior from its definition, on a grid over each log g. It shares no code with the package."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special, stats


def build_contrasts(column, fitted=None):
    """Return orthonormal contrasts that sum to zero over the levels of the `fitted` rows."""
    levels = sorted(set(column if fitted is None else fitted))
    return linalg.null_space(np.ones((1, len(levels))))[[levels.index(each) for each in column]]


def multiply_columns(*blocks):
    return np.column_stack([math.prod(each) for each in itertools.product(*(np.c_[block].T for block in blocks))])


def build_indicators(column):
    return pd.get_dummies(column).to_numpy(float)


def build_zellner_columns(*columns, rows=slice(None), weights=None):
    """Columns on which weights N(0, g σ²) are the Zellner–Siow prior of these `rows`."""
    matrix = np.column_stack(columns)
    covariance = np.atleast_2d(np.cov(matrix[rows].T, aweights=weights, bias=True))
    return matrix @ np.linalg.inv(np.linalg.cholesky(covariance)).T


class HalfCauchy(NamedTuple):
    """In a term, in place of r: √g is half-Cauchy with this scale."""

    scale: float = 0.5


def build_log_g_grid(prior, step):
    """Return nodes in log g and the log prior density there. Each tail that is cut has a prior mass under 1e-4."""
    if isinstance(prior, HalfCauchy):
        log_g = 2 * math.log(prior.scale) + np.arange(-21, 19, step)
        return log_g, stats.halfcauchy.logpdf(np.exp(log_g / 2), scale=prior.scale) + log_g / 2 - math.log(2)
    log_g = 2 * math.log(prior) + np.arange(-4, 19, step)
    return log_g, stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=prior**2 / 2) + log_g


class DenseReference:
    """`terms` are pairs of columns and r. Rows past the last target are new ones. The intercept is flat."""

    def __init__(self, y, terms, weights=None):
        y, n = np.asarray(y), len(y)
        weights = np.ones(n) if weights is None else np.asarray(weights)
        matrix = np.hstack([block for block, _ in terms])
        self.level, self.total_weight, self.dof = np.average(y, weights=weights), weights.sum(), n - 1
        self.matrix = matrix - np.average(matrix[:n], 0, weights)
        design, y = self.matrix[:n] * np.sqrt(weights)[:, None], (y - self.level) * np.sqrt(weights)

        step = 0.6  # The trapezoid rule converges geometrically.
        nodes, log_densities = zip(*(build_log_g_grid(prior, step) for _, prior in terms), strict=True)
        log_g = np.array(list(itertools.product(*nodes)))
        log_prior = np.array(list(itertools.product(*log_densities))).sum(axis=1)
        each = np.repeat(log_g, [block.shape[1] for block, _ in terms], axis=1)
        precision = design.T @ design + np.exp(-each)[:, None] * np.eye(each.shape[1])
        self.inverses = np.linalg.inv(precision)
        self.means = self.inverses @ (design.T @ y)
        self.misfits = y @ y - self.means @ (design.T @ y)
        log_det = np.linalg.slogdet(precision)[1] + each.sum(axis=1)
        log_mass = log_prior - log_det / 2 - self.dof / 2 * np.log(np.pi * self.misfits)
        constant = math.lgamma(self.dof / 2) + (np.log(weights).sum() - math.log(self.total_weight)) / 2
        self.log_evidence = special.logsumexp(log_mass) + len(terms) * math.log(step) + constant
        self.mass = special.softmax(log_mass)

    def summarise_combination(self, weights):
        """The posterior mean and SD of this combination of the rows' fitted values."""
        row, level = weights @ self.matrix, np.sum(weights)
        means = self.means @ row + level * self.level
        variances = (self.inverses @ row @ row + level**2 / self.total_weight) * self.misfits / (self.dof - 2)
        return (mean := self.mass @ means), math.sqrt(self.mass @ (variances + (means - mean) ** 2))

    def mean(self, index):
        return self.mass @ self.means @ self.matrix[index] + self.level

    def compute_cdf(self, index, value, weight=1.0):
        """Of a new observation at this row."""
        row = self.matrix[index]
        variances = (self.inverses @ row @ row + 1 / self.total_weight + 1 / weight) * self.misfits / self.dof
        return self.mass @ stats.t.cdf((value - self.means @ row - self.level) / np.sqrt(variances), self.dof)
