"""Fit the reference of the importance sampler, and select its number of annealing steps."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from validation.smc import fitting
from validation.smc.budget import Budget
from validation.smc.importance import BATCH_SIZE, ImportanceSampler
from validation.smc.mixture import Component
from validation.smc.moves import MetropolisKernel
from validation.smc.pilot import Pilot
from validation.smc.target import Target
from validation.smc.warp import can_warp
from validation.smc.weight_accumulator import MAX_STORED_POINTS, WeightAccumulator

MAX_STEPS = 64
MAX_REFITS = 3
#: Empirical ESS fractions of a trial. Above the first, refitting does not repay its cost.
#: Below the second, annealing does.
GOOD_EFFICIENCY, POOR_EFFICIENCY = 0.55, 0.05
#: Below this the weights have a fourth moment, so that their variance is itself well estimated.
LIGHT_TAIL_INDEX = 0.25


def tune_sampler(target: Target, pilots: list[Pilot], rng: np.random.Generator, budget: Budget) -> ImportanceSampler:
    """Fit the reference to the particles of `pilots`, then refit it and select the annealing steps on trial draws."""
    points = np.concatenate([pilot.points for pilot in pilots])
    log_density = np.concatenate([pilot.log_density for pilot in pilots])
    weights = np.ones(len(points))
    single = fitting.fit(target, points, weights)
    global_components = [*single.components, *fitting.fit_tail_components(target, points)]
    mixture = fitting.cover_outliers(fitting.split_components(single, points, weights), points, weights, log_density)
    extremes: list[Component] = []
    # Each pilot's audit gets up to a fifth of the reference, and a minimum weight for each region that it found.
    audited = [
        replace(component, weight=0.2 * component.weight + 0.003)
        for pilot in pilots
        for component in pilot.audit_components
    ]
    sampler = ImportanceSampler(
        mixture.add_heavy_tails(global_components, extremes).add_components(audited), MetropolisKernel(target, rng)
    )

    def run_trial(count: int) -> WeightAccumulator:
        accumulator = WeightAccumulator()
        accumulator.add(*sampler.draw(count))
        return accumulator

    # A small trial seldom reaches the ends of a scale's range, so a hierarchical model always gets a large one.
    has_budget = budget.allows(BATCH_SIZE)
    needs_refitting = has_budget and (
        can_warp(target) or run_trial(BATCH_SIZE).effective_size < GOOD_EFFICIENCY * BATCH_SIZE
    )
    # Supplied draws leave the trials as the main cost, so in many dimensions they are smaller.
    trial_size = 3 * BATCH_SIZE if not pilots[0].schedule and target.dimension > 100 else MAX_STORED_POINTS
    for refits in range(MAX_REFITS if needs_refitting else 0):
        if not budget.allows(trial_size):
            break
        accumulator = run_trial(trial_size)
        is_efficient = accumulator.effective_size > GOOD_EFFICIENCY * trial_size
        if refits and is_efficient and accumulator.tail_index < LIGHT_TAIL_INDEX:
            break
        drawn, weights = _truncate_weights(*accumulator.stored[0])
        if not fitting.compute_effective_size(weights) > len(points) / 8:
            break
        if not pilots[0].schedule:
            # Supplied draws are as informative as a trial's, so keep them, each with the weight of one effective draw.
            weights = np.append(weights * fitting.compute_effective_size(weights) / weights.sum(), np.ones(len(points)))
            drawn = np.concatenate([drawn, points])
        if not is_efficient:
            mixture = fitting.split_components(fitting.refit(mixture, drawn, weights, rounds=3), drawn, weights)
        if can_warp(target):
            extremes = fitting.fit_extreme_components(global_components[0], drawn, weights)
        sampler.mixture = mixture.add_heavy_tails(global_components, extremes).add_components(audited)
    while sampler.steps < MAX_STEPS and budget.allows(5 * BATCH_SIZE * sampler.steps):
        if run_trial(BATCH_SIZE).effective_size > POOR_EFFICIENCY * BATCH_SIZE:
            break
        sampler.steps *= 4
    sampler.kernel.adapting = False
    return sampler


def _truncate_weights(points: NDArray, log_weights: NDArray) -> tuple[NDArray, NDArray]:
    """Cap the weights at √N times their mean (Ionides, 2008), and drop the `points` of negligible weight."""
    weights = np.exp(log_weights - log_weights.max())
    weights = np.minimum(weights, weights.mean() * len(weights) ** 0.5)
    return points[weights > 1e-6 * weights.mean()], weights[weights > 1e-6 * weights.mean()]
