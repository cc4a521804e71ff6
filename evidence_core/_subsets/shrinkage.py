"""The posterior of g for a subset of the columns, under a prior of Zellner's family.

Given g, the least-squares fit shrinks by the fraction h = 1/(1 + g), and the misfit is q = 1 − R² + hR² times the
total sum of squares. The Bayes factor is E[h^(rank/2) q^(−ν/2)] under the prior (Liang and others, 2008).

It, and each posterior mean, depends on the rank and R² alone. So each is integrated at a few values of R², and
interpolated for the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import logsumexp

from evidence_core._accuracy import EPSILON
from evidence_core._input_validation import Array
from evidence_core.priors import Gamma, PriorFactors

_DEGREE = 32
_MIN_INTERVAL = 0.01  # a width on which a function that is smooth on a scale of 1 is a polynomial, to rounding
_LOG_TAIL = 40.0  # how far the grid follows a tail: e⁻⁴⁰ is below rounding
_GRID_ERROR = 1e-12  # allowed for the log of a mean on the grid: the roundings of log densities of up to a few thousand


class ShrinkageMoments(NamedTuple):
    """Posterior moments, for each subset."""

    mean: Array  # of h
    sd: Array  # of h
    misfit: Array  # the mean of q
    retained_misfit: Array  # the mean of (1 − h)·q


@dataclass(frozen=True)
class PosteriorOfG:
    """For the subsets of one rank. Its methods take their 1 − R², as `residual_fractions`."""

    factors: PriorFactors
    dof: int
    rank: int

    def compute_log_bayes_factors(self, residual_fractions: Array) -> Array:
        """Return the log Bayes factor of each subset against the model with no columns."""
        return -self.dof / 2 * np.log(residual_fractions) - _interpolate(
            self._compute_log_penalty, self._compute_signal_strength(residual_fractions)
        )

    def compute_moments(self, residual_fractions: Array) -> ShrinkageMoments:
        if len(residual_fractions) <= _DEGREE or self.is_deterministic:
            return self._integrate_moments(residual_fractions)
        strength = self._compute_signal_strength(residual_fractions)
        fields = range(len(ShrinkageMoments._fields))
        return ShrinkageMoments(
            *(np.exp(_interpolate(partial(self._compute_log_moment, field), strength)) for field in fields)
        )

    @property
    def is_deterministic(self) -> bool:
        """Whether g is fixed, or the rank is zero."""
        return not (self.rank and isinstance(self.factors.ratio, Gamma))

    def compute_grid(self, residual_fractions: Array) -> tuple[Array, Array]:
        """Return the log weight of each node for each subset, and the nodes, which are values of u = −log g."""
        logs, nodes = self._compute_log_terms((1 - residual_fractions) / residual_fractions)
        return logs - logsumexp(logs, axis=1, keepdims=True), nodes

    def _compute_log_terms(self, odds: Array) -> tuple[Array, Array]:
        """Return each node's log term in the Bayes factor over (1 − R²)^(−ν/2) at `odds` R²/(1 − R²), and the nodes."""
        nodes, log_weights = self._build_rule(odds.max())
        log_shrinkage = -np.logaddexp(0.0, -nodes)
        log_misfits = np.log1p(odds[:, None] * np.exp(log_shrinkage))
        return log_weights + self.rank / 2 * log_shrinkage - self.dof / 2 * log_misfits, nodes

    def _build_rule(self, max_odds: float) -> tuple[Array, Array]:
        """Return nodes and log weights for the prior of u.

        It is the trapezoid rule, which converges exponentially on a smooth function with vanishing tails.
        """
        prior = self.factors.ratio
        if self.is_deterministic or not isinstance(prior, Gamma):
            return np.log([self.factors.fixed_values[2] or 1.0]), np.zeros(1)
        # On the left the density rises as exp(shape·u), until the misfit or the prior cuts it off.
        shape = prior.shape + self.rank / 2
        cutoff = -math.log(max((1 + max_odds) * self.dof, prior.rate))
        low = cutoff - _LOG_TAIL / shape - 1
        high = math.log(2 * (shape + _LOG_TAIL) / prior.rate)
        # On a gamma density the error is |Γ(shape + 2πi/step)|/Γ(shape), which this step keeps under 1e-15.
        step = 1 / (3.5 + 1.4 * math.sqrt(shape))
        nodes = low + step * np.arange((high - low) / step)
        return nodes, math.log(step) + prior.compute_log_scale_density(nodes)

    def _compute_signal_strength(self, residual_fractions: Array) -> Array:
        """Return log(1 + ν·R²/(1 − R²)), in which the moments are smooth on a scale of 1 at any n."""
        return np.log1p(self.dof * (1 - residual_fractions) / residual_fractions)

    def _compute_log_penalty(self, strength: Array) -> Array:
        """Return the log ratio of the maximised likelihoods less the log Bayes factor."""
        return -logsumexp(self._compute_log_terms(np.expm1(strength) / self.dof)[0], axis=1)

    def _integrate_moments(self, residual_fractions: Array) -> ShrinkageMoments:
        log_weights, nodes = self.compute_grid(residual_fractions)
        node_weights = np.exp(log_weights)
        shrinkage, retention, misfits = compute_shrinkage_terms(residual_fractions[:, None], nodes)
        mean = node_weights @ shrinkage
        # h and 1 − h have the same SD, and the smaller of them has less rounding error.
        deviations = np.where(
            mean[:, None] < 0.5, shrinkage - mean[:, None], retention - (node_weights @ retention)[:, None]
        )
        sd = np.sqrt(np.vecdot(node_weights, deviations**2))
        return ShrinkageMoments(
            mean, sd, np.vecdot(node_weights, misfits), np.vecdot(node_weights, retention * misfits)
        )

    def _compute_log_moment(self, field: int, strength: Array) -> Array:
        residual_fractions = 1 / (1 + np.expm1(strength) / self.dof)
        return np.log(self._integrate_moments(residual_fractions)[field])


def compute_shrinkage_terms(residual_fractions: Array, u: Array) -> tuple[Array, Array, Array]:
    """Return h, 1 − h and q."""
    ratio = np.exp(u)
    retention = 1 / (1 + ratio)
    shrinkage = ratio * retention
    return shrinkage, retention, residual_fractions * retention + shrinkage


def _interpolate(function: Callable[[Array], Array], x: Array) -> Array:
    """Evaluate the smooth `function` at `x` by Chebyshev series, on intervals bisected until each is accurate."""
    if len(x) <= _DEGREE:
        return function(x)
    low = x.min()
    high = x.max() + _MIN_INTERVAL / 10  # keeps the nodes apart where the points all but coincide
    nodes = low + (high - low) * np.sin(np.linspace(0, np.pi / 2, _DEGREE + 1)) ** 2
    values = function(nodes)
    series = Chebyshev.fit(nodes, values, _DEGREE)
    rounding_error = _DEGREE * EPSILON * np.abs(values).max()
    if high - low < _MIN_INTERVAL or np.abs(series.coef[-4:]).max() <= _GRID_ERROR + rounding_error:
        return series(x)
    result = np.empty_like(x)
    is_lower = x <= (low + high) / 2
    result[is_lower] = _interpolate(function, x[is_lower])
    result[~is_lower] = _interpolate(function, x[~is_lower])
    return result
