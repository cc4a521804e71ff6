"""A pilot: sequential Monte Carlo along prior × likelihood^temperature, from temperature 0 to 1.

At each stage a few particles are resampled and run as Markov chains, and every state of those chains is
kept for the next stage. This is the waste-free scheme of Dau and Chopin (2022).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from validation.smc.budget import Budget
from validation.smc.fitting import cover_outliers, fit, refit, resample, split_components
from validation.smc.mixture import Component, ProposalMixture, sum_in_log_space
from validation.smc.moves import GOOD_ACCEPTANCE, MetropolisKernel, Particles
from validation.smc.target import Target
from validation.smc.warp import can_warp

STATE_COUNT = 8
MAX_THINNING = 8
MAX_REPEATS = 20
MAX_START_BATCHES = 300
#: Thinning doubles above the first autocorrelation, and halves below the second.
SLOW_MIXING, FAST_MIXING = 0.4, 0.15


@dataclass(frozen=True)
class TemperingStage:
    """A temperature, with the proposal, kernel and thinning used at it."""

    temperature: float
    mixture: ProposalMixture
    kernel: MetropolisKernel
    thinning: int


@dataclass(frozen=True)
class Pilot:
    """The result of a pilot run. `finished` is false if the budget was exhausted. `log_evidence` is biased.

    `mixture` is fitted to `points`. `audit_components` cover the mass that the audit added to `points`, each with
    its fraction of the posterior as its weight.
    """

    schedule: list[TemperingStage]
    finished: bool = False
    points: NDArray = field(default_factory=lambda: np.empty(0))
    log_density: NDArray = field(default_factory=lambda: np.empty(0))
    log_evidence: float = math.nan
    standard_error: float = math.inf
    mixture: ProposalMixture | None = None
    audit_components: tuple[Component, ...] = ()

    @property
    def stages(self) -> int:
        return max(len(self.schedule) - 1, 0)

    @property
    def temperature(self) -> float:
        return self.schedule[-1].temperature if self.schedule else 0.0


def run_pilot(
    target: Target, rng: np.random.Generator, budget: Budget, ess_fraction: float, on_stage: Callable[[float], None]
) -> Pilot:
    """Temper from 0 to 1 within `budget`, retaining `ess_fraction` of the effective sample size at each stage."""
    # A covariance has d²/2 entries, and the proposals are accepted only if all are about right.
    chain_count = min(500 + target.dimension**2 // 7, 6000)
    points, finite_fraction = _draw_initial_points(target, chain_count, rng, budget)
    if not len(points) or not budget.allows(len(points)):
        return Pilot([])
    log_prior, log_likelihood = target.compute_log_densities(points)
    log_evidence = math.log(finite_fraction)
    variance = 0.0
    temperature = 0.0
    thinning = 1
    repeats = 0
    weights = np.ones(len(points))
    mixture = fit(target, points, weights)
    kernel = MetropolisKernel(target, rng)
    schedule = []

    while budget.allows(chain_count * STATE_COUNT * thinning):
        balanced, log_tilts = _balance_weights(mixture, 0.5 if temperature < 1 else 0)
        indices = resample(weights * _compute_tilt(balanced, log_tilts, points), chain_count, rng.random())
        start = Particles(
            points[indices],
            log_prior[indices],
            log_likelihood[indices],
            balanced.compute_component_log_densities(points[indices]),
        )
        log_ratio = partial(_compute_tilted_log_ratio, temperature=temperature, log_tilts=log_tilts)
        before = start.log_likelihood.copy()
        points, log_prior, log_likelihood, autocorrelation = _run_chains(start, balanced, kernel, log_ratio, thinning)
        tilt_corrections = 1 / _compute_tilt(balanced, log_tilts, points)
        if temperature and repeats < MAX_REPEATS and _has_likelihood_increased(before, start.log_likelihood):
            # The chains are not yet stationary, so refit the proposal and repeat this temperature.
            repeats += 1
            weights = tilt_corrections
            mixture = refit(mixture, points, weights, rounds=1)
            continue
        repeats = 0
        schedule.append(TemperingStage(temperature, balanced, replace(kernel, adapting=False), thinning))
        if temperature == 1:
            return Pilot(schedule, True, points, log_prior + log_likelihood, log_evidence, math.sqrt(variance), mixture)
        if autocorrelation > SLOW_MIXING:
            thinning = min(2 * thinning, MAX_THINNING)
        elif autocorrelation < FAST_MIXING:
            thinning = max(thinning // 2, 1)

        max_log_likelihood = log_likelihood.max()
        if max_log_likelihood == -np.inf:
            term = target.describe_undefined_term(points[0])
            raise ValueError(
                f"the likelihood of {term} is zero or NaN at every draw from the prior; "
                "check that its data lie in its support, and that its parameters are valid"
            )
        increment = _find_temperature_increment(
            log_likelihood - max_log_likelihood, tilt_corrections, 1 - temperature, ess_fraction
        )
        temperature = 1.0 if increment == 1 - temperature else temperature + increment
        weights = tilt_corrections / tilt_corrections.mean() * np.exp(increment * (log_likelihood - max_log_likelihood))
        log_evidence += increment * max_log_likelihood + math.log(weights.mean())
        split_by_chain = weights.reshape(STATE_COUNT, chain_count).mean(axis=0) / weights.mean()
        variance += split_by_chain.var() / chain_count

        log_density = log_prior + temperature * log_likelihood
        mixture = _update_proposal(mixture, points, weights, log_density, kernel.independence_acceptance)
        on_stage(temperature)
    return Pilot(schedule)


def fit_pilots(target: Target, samples: list[NDArray]) -> list[Pilot]:
    """Return a pilot with no tempering stages for each of the posterior `samples`. They share one mixture."""
    log_densities = [target.compute_log_posterior(points) for points in samples]
    for points, log_density in zip(samples, log_densities, strict=True):
        if log_density.min() == -np.inf:
            term = target.describe_undefined_term(points[log_density.argmin()])
            raise ValueError(f"idata is from another model: the density of {term} is zero at some of its draws")
    pooled = np.concatenate(samples)
    mixture = fit(target, pooled, np.ones(len(pooled)))
    return [Pilot([], True, *pair, mixture=mixture) for pair in zip(samples, log_densities, strict=True)]


def _draw_initial_points(target: Target, count: int, rng: np.random.Generator, budget: Budget) -> tuple[NDArray, float]:
    """Return about `count` prior draws of finite density, and their fraction of all draws made."""
    batches: list[NDArray] = []
    finite_count = 0
    points = np.empty((0, target.dimension))
    while finite_count < count / 2 and len(batches) < MAX_START_BATCHES and budget.allows(count):
        points = target.draw_prior(count, rng)
        batches.append(points[target.compute_log_densities(points)[0] > -np.inf])
        finite_count += len(batches[-1])
    if len(batches) == MAX_START_BATCHES and finite_count < count / 10:
        term = target.describe_undefined_term(points[0]) if len(points) else "the prior"
        raise ValueError(
            f"the density of {term} overflows or is NaN at nearly every draw from the prior; "
            "check its parameters, and narrow any very vague prior on a scale"
        )
    return np.concatenate([points[:0], *batches]), finite_count / (count * max(len(batches), 1))


def _has_likelihood_increased(before: NDArray, after: NDArray) -> bool:
    """Test whether `after` exceeds `before`. At stationarity, 1/2 ± 1/√(2N) of it lies above the old median."""
    return bool(np.mean(after > np.median(before)) > 0.5 + 4 / math.sqrt(2 * len(before)))


def _update_proposal(
    mixture: ProposalMixture, points: NDArray, weights: NDArray, log_density: NDArray, acceptance: float
) -> ProposalMixture:
    """Refit `mixture` to the weighted `points` of the next stage, adding components if `acceptance` is low."""
    if can_warp(mixture.target):
        # A warp already models curvature. More components would overfit, unless there are separate modes.
        mixture = refit(mixture, points, weights, rounds=1)
        return split_components(mixture, points, weights) if acceptance < GOOD_ACCEPTANCE / 2 else mixture
    mixture = refit(mixture, points, weights, rounds=1 if len(mixture.components) == 1 else 2)
    if acceptance < GOOD_ACCEPTANCE:
        mixture = split_components(mixture, points, weights)
    return cover_outliers(mixture, points, weights, log_density)


def _balance_weights(mixture: ProposalMixture, strength: float) -> tuple[ProposalMixture, NDArray]:
    """Return `mixture` with its small weights raised, and the log factor by which each weight changed.

    A narrow mode has little mass at low temperatures. The chains therefore sample the target tilted by the ratio of
    the returned mixture to `mixture`, and their importance weights remove the tilt.
    """
    mixture_weights = np.array([component.weight for component in mixture.components])
    raised = np.maximum(mixture_weights, strength / len(mixture_weights))
    raised /= raised.sum()
    components = (
        replace(component, weight=weight) for component, weight in zip(mixture.components, raised, strict=True)
    )
    balanced = ProposalMixture(tuple(components))
    log_tilts = np.log(raised / mixture_weights)[:, None]
    if not can_warp(mixture.target):
        return balanced, log_tilts
    # Without heavy tails in the proposal, a chain that starts at an extreme of a hyperparameter stays there.
    tail_components = [component.stretch_tails(0.3 * component.weight) for component in balanced.components]
    return balanced.add_components(tail_components), np.concatenate([log_tilts, log_tilts])


def _compute_log_tilt(component_log_densities: NDArray, log_tilts: NDArray) -> NDArray:
    return sum_in_log_space(component_log_densities) - sum_in_log_space(component_log_densities - log_tilts)


def _compute_tilt(balanced: ProposalMixture, log_tilts: NDArray, points: NDArray) -> NDArray:
    return (
        np.exp(_compute_log_tilt(balanced.compute_component_log_densities(points), log_tilts))
        if log_tilts.any()
        else np.ones(len(points))
    )


def _compute_tilted_log_ratio(particles: Particles, temperature: float, log_tilts: NDArray) -> NDArray:
    return particles.compute_log_ratio(temperature) + _compute_log_tilt(particles.component_log_densities, log_tilts)


def _run_chains(
    particles: Particles,
    mixture: ProposalMixture,
    kernel: MetropolisKernel,
    log_ratio: Callable[[Particles], NDArray],
    thinning: int,
) -> tuple[NDArray, NDArray, NDArray, float]:
    """Return the stored states, their log priors and log likelihoods, and the largest sign autocorrelation."""
    middle = np.median(particles.points[:: max(1, len(particles.points) // 500)], axis=0)
    started_above = particles.points > middle
    points = np.empty((STATE_COUNT, *particles.points.shape))
    densities = np.empty((2, STATE_COUNT, len(particles.points)))
    for state in range(STATE_COUNT):
        for move_index in range(state * thinning, (state + 1) * thinning):
            kernel.move(particles, mixture, log_ratio, move_index)
        points[state] = particles.points
        densities[:, state] = particles.log_prior, particles.log_likelihood
    autocorrelation = 2 * (started_above == (particles.points > middle)).mean(axis=0).max() - 1
    return points.reshape(-1, points.shape[-1]), densities[0].ravel(), densities[1].ravel(), float(autocorrelation)


def _find_temperature_increment(
    deficits: NDArray, weights: NDArray, max_increment: float, ess_fraction: float
) -> float:
    """Return the increment that retains `ess_fraction` of the ESS. It can be 1e-300, so bisect its logarithm."""
    possible = deficits > -np.inf
    deficits = deficits[possible]
    weights = weights[possible] / weights[possible].sum()

    def has_sufficient_ess(increment: float) -> bool:
        gains = np.exp(increment * deficits)
        return (weights @ gains) ** 2 >= ess_fraction * (weights @ gains**2)

    if has_sufficient_ess(max_increment):
        return max_increment
    low = math.log(0.1 / -deficits.min())
    high = math.log(max_increment)
    while high - low > 0.02:
        middle = (low + high) / 2
        low, high = (middle, high) if has_sufficient_ess(math.exp(middle)) else (low, middle)
    return math.exp(low)
