"""Proposal components for a solver that has no spectra, so that each knot of a section costs one evaluation.

The first component is the product of the sections through the posterior mode. Gibbs chains add to it as far as the
budget allows. The coordinates are sheared first, which removes the correlations that the Hessian at the mode shows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evidence_core._input_validation import Array
from evidence_core._integrate.grouped.densities import DensityTable, ProductDensities, tabulate_adaptively
from evidence_core._integrate.grouped.gibbs import INACTIVE_LOG_OFFSET, ProposalComponents
from evidence_core._integrate.grouped.mixed_posterior import MixedParameterPosterior
from evidence_core._integrate.grouped.proposal import ImportanceSample, MixtureProposal

_MAX_SHEARING_SD = 0.8  # A coordinate with a wider posterior has a flat tail, along which no other should move.
_MIN_CURVATURE = 0.1
_RANGES = 14.0, 45.0  # to each side of the mode: of a shape parameter, and of a log ratio
_CENTRAL_KNOTS = np.array([1.0, 2.0, 3.2, 5.0])  # in conditional SDs
_KNOTS_PER_SECTION = 50  # typically, after refinement
_MAX_DEPTH = 400.0  # nats below a section's maximum, at which it is truncated
_MAX_CHAINS = 48
_MIN_AUDIT_CHAINS = 4


@dataclass(frozen=True)
class ShearedPosterior:
    """The density of t, where the coordinates of `base` are `mode` + `shear`·t. The shear has the determinant 1."""

    base: MixedParameterPosterior
    mode: Array
    shear: Array
    sds: Array  # of each coordinate of t, by Laplace's approximation

    @classmethod
    def from_mode(cls, base: MixedParameterPosterior) -> Self:
        mode, hessian = base.find_mode()
        values, vectors = np.linalg.eigh(hessian)
        covariance = (vectors / np.maximum(np.abs(values), _MIN_CURVATURE)) @ vectors.T
        shear, sds = np.eye(len(mode)), np.sqrt(covariance.diagonal())
        order = np.argsort(sds)
        for rank, index in enumerate(order[sds[order] < _MAX_SHEARING_SD]):
            later = order[rank + 1 :]
            shear[later, index] = covariance[later, index] / covariance[index, index]
            covariance[np.ix_(later, later)] -= np.outer(shear[later, index], covariance[later, index])
        return cls(base.truncate_tails(mode), mode, shear, np.sqrt(covariance.diagonal()))

    def transform(self, points: Array) -> Array:
        """Map rows of t to the coordinates of `base`."""
        return self.mode + points @ self.shear.T

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self.base.evaluate(self.transform(points))

    def estimate_rounding_error(self, point: Array) -> float:
        return self.base.estimate_rounding_error(self.transform(point))


class DirectExplorer:
    """Each round of chains costs about a quarter of `point_budget` evaluations. A small budget runs none."""

    def __init__(self, posterior: ShearedPosterior, point_budget: float) -> None:
        self._posterior = posterior
        affordable = int(point_budget / (4 * len(posterior.mode) * _KNOTS_PER_SECTION))
        self._chain_count = min(affordable, _MAX_CHAINS) * (affordable >= 2)
        self.pilot_sizes = float(np.clip(point_budget / 16, 17, 1000)), float(np.clip(point_budget / 8, 17, 4000))
        self.max_rounds = 4 if self._chain_count else 1

    def find_initial_components(self, rng: np.random.Generator) -> ProposalComponents:
        """Tabulate the sections through the mode, and run a chain with each variance switched off."""
        base, dimension = self._posterior.base, len(self._posterior.mode)
        tolerance = 0.004 if self._chain_count else 0.03
        self._central = self._sweep(np.zeros((1, dimension)), np.ones((1, dimension), bool), tolerance, rng)
        is_disabled = np.eye(dimension, dtype=bool)[base.is_log_ratio]
        if not 2 <= len(is_disabled) <= self._chain_count:
            return self._central
        # The other variances take over the disabled one's signal, which reaches modes that no single step does.
        small_ratios = np.where(base.is_half_cauchy, np.minimum(base.log_scales, 0.0), base.log_scales)
        off = np.minimum(small_ratios, self._posterior.mode - INACTIVE_LOG_OFFSET / 3 * base.is_half_cauchy)
        states = np.where(is_disabled, off - self._posterior.mode, 0.0)
        self._sweep(states, is_disabled, 0.1, rng)
        densities = self._sweep(states, is_disabled, 0.03, rng).densities
        # A disabled state may lie far in its own component's tail, where a one-point estimate of mass is meaningless.
        chains, halves = np.arange(len(states)), np.full(len(states), 0.5)
        medians = np.column_stack([table.compute_quantiles(chains, halves) for table in densities.tables])
        return self._central.concatenate(self._weigh_components(densities, medians))

    def find_candidates(
        self, pilot: ImportanceSample, proposal: MixtureProposal, needs_more: bool, rng: np.random.Generator
    ) -> ProposalComponents:
        """Tabulate the sections through posterior draws, with a preference for those that `proposal` covers least."""
        if not self._chain_count:
            return self._central
        count = self._chain_count if needs_more else min(self._chain_count, _MIN_AUDIT_CHAINS)
        preferences = pilot.probabilities**1.5
        states = rng.choice(pilot.points, count, p=preferences / preferences.sum())
        return self._sweep(states, np.ones(states.shape, bool), 0.03, rng)

    def _sweep(
        self, states: Array, is_fixed: NDArray[np.bool_], tolerance: float, rng: np.random.Generator
    ) -> ProposalComponents:
        """Tabulate each coordinate's section in turn, and redraw it in `states`, in place, unless `is_fixed`."""
        tables, chains = [], np.arange(len(states))
        for index in range(states.shape[1]):
            tables.append(self._tabulate_section(states, index, tolerance))
            draws = tables[-1].compute_quantiles(chains, rng.random(len(states)))
            states[:, index] = np.where(is_fixed[:, index], states[:, index], draws)
        return self._weigh_components(ProductDensities(tables), states)

    def _weigh_components(self, densities: ProductDensities, states: Array) -> ProposalComponents:
        log_densities = self._posterior.evaluate(states)[0]
        log_masses = log_densities - densities.compute_log_densities(states).diagonal()
        return ProposalComponents(densities, states.copy(), log_densities, log_masses)

    def _tabulate_section(self, states: Array, index: int, tolerance: float) -> DensityTable:
        floors: list[Array] = []

        def evaluate(knots: Array) -> Array:
            points = np.repeat(states, len(knots), axis=0)
            points[:, index] = np.tile(knots, len(states))
            log_densities = self._posterior.evaluate(points)[0].reshape(len(states), -1)
            floors.append(log_densities.max(axis=1, keepdims=True) - _MAX_DEPTH)
            return np.maximum(log_densities, floors[0])

        limit = _RANGES[int(self._posterior.base.is_log_ratio[index])]
        offsets = list(_CENTRAL_KNOTS * min(self._posterior.sds[index], 1.5))
        while offsets[-1] < limit:
            offsets.append(min(2.5 * offsets[-1], 1.5 * offsets[-1] + 1.5, limit))
        return tabulate_adaptively(evaluate, np.concatenate([-np.array(offsets[::-1]), [0.0], offsets]), tolerance)
