"""Sequential Monte Carlo from the prior to the posterior, through a ladder that a pilot has frozen.

Fresh particles are drawn from the prior. At each stage they are weighted by the likelihood to the power of the rise
in temperature, resampled, and moved by Metropolis steps. The product of the stages' mean weights is one estimate of Z.
No temperature, proposal or number of moves depends on these particles, so that estimate is unbiased (Del Moral,
2004). Independent replicates give the error bar.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from validation.smc.fitting import compute_effective_size, resample
from validation.smc.moves import GOOD_ACCEPTANCE, Particles
from validation.smc.pilot import TemperingStage
from validation.smc.target import Target

PARTICLE_COUNT = 2000
#: Enough for an error bar that is itself good to a tenth.
MIN_REPLICATES = 50
#: The fraction of the effective sample size that each stage retains. Log weights then have an SD of about a half.
ESS_FRACTION = 0.8


@dataclass(frozen=True)
class Replicate:
    """One SMC run: its final particles, and the running log Z and the ESS fraction at each stage."""

    points: NDArray
    log_evidences: NDArray
    ess_fractions: NDArray


def count_moves(stage: TemperingStage) -> int:
    """Return 1 if independence proposals are mostly accepted at `stage`, or else twice the pilot's thinning."""
    return 1 if stage.kernel.independence_acceptance > 2 * GOOD_ACCEPTANCE else 2 * stage.thinning


def count_replicate_evaluations(schedule: list[TemperingStage]) -> int:
    """Return the maximum number of density evaluations in one replicate of `schedule`."""
    return PARTICLE_COUNT * (1 + sum(map(count_moves, schedule[1:-1])))


def run_replicate(target: Target, schedule: list[TemperingStage], rng: np.random.Generator) -> Replicate:
    points = target.draw_prior(PARTICLE_COUNT, rng)
    log_prior, log_likelihood = target.compute_log_densities(points)
    log_evidences = np.full(len(schedule), -np.inf)
    log_evidences[0] = np.log(len(points) / PARTICLE_COUNT)
    ess_fractions = np.zeros(len(schedule))
    ess_fractions[0] = 1.0

    for index, (previous, stage) in enumerate(pairwise(schedule), start=1):
        log_weights = (stage.temperature - previous.temperature) * log_likelihood
        max_log_weight = log_weights.max(initial=-np.inf)
        if max_log_weight == -np.inf:  # Every particle is impossible, so this replicate's estimate is zero.
            return Replicate(points[:0], log_evidences, ess_fractions)
        weights = np.exp(log_weights - max_log_weight)
        log_evidences[index] = log_evidences[index - 1] + max_log_weight + math.log(weights.mean())
        ess_fractions[index] = compute_effective_size(weights) / PARTICLE_COUNT

        indices = resample(weights, PARTICLE_COUNT, rng.random())
        points, log_prior, log_likelihood = points[indices], log_prior[indices], log_likelihood[indices]
        if stage.temperature < 1:
            # The moves change these three arrays in place.
            particles = Particles(
                points, log_prior, log_likelihood, stage.mixture.compute_component_log_densities(points)
            )
            log_ratio = partial(Particles.compute_log_ratio, temperature=stage.temperature)
            for move_index in range(count_moves(stage)):
                stage.kernel.move(particles, stage.mixture, log_ratio, move_index)
    return Replicate(points, log_evidences, ess_fractions)
