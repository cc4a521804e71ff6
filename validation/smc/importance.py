"""Importance sampling: independent weighted draws from a frozen reference q, whose mean weight is Z.

A tenth of q is the prior itself, so no weight exceeds ten times the largest likelihood (Hesterberg, 1995). The rest
is a mixture fitted to the pilots. Where that fits too badly, each draw is annealed from q to the posterior in several
steps (Neal, 2001). All tuning ends before the first draw that counts, so the mean weight is unbiased however poor
the pilots were.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from validation.smc.mixture import ProposalMixture, sum_in_log_space
from validation.smc.moves import MetropolisKernel, Particles

BATCH_SIZE = 5000
PRIOR_FRACTION = 0.1
#: The steps and the threshold of `measure_unreached_mass`. Both are empirical.
WALK_STEPS, UNREACHED_RATIO = 8, 10.0


@dataclass
class ImportanceSampler:
    mixture: ProposalMixture
    kernel: MetropolisKernel
    steps: int = 1

    def draw(self, count: int) -> tuple[NDArray, NDArray, int]:
        """Return `count` points, their log weights, and the number of trailing points that are prior draws."""
        target, rng = self.kernel.target, self.kernel.rng
        prior_count = int(PRIOR_FRACTION * count) if target.prior_matches_draws else 0
        points = self.mixture.draw(count - prior_count, rng)
        if prior_count:
            points = np.concatenate([points, target.draw_prior(prior_count, rng)])
        particles = Particles.from_points(points, target, self.mixture)
        prior_fraction = prior_count / count

        # The first steps are the shortest, since the draws in the tails of q differ most in weight.
        powers = np.linspace(0, 1, self.steps + 1) ** 2
        log_weights = powers[1] * _compute_log_weight(particles, prior_fraction)
        for step in range(1, self.steps):
            self.kernel.move(particles, self.mixture, partial(_compute_log_bridge, powers[step], prior_fraction), step)
            log_weights += (powers[step + 1] - powers[step]) * _compute_log_weight(particles, prior_fraction)

        # A prior draw that overflowed still counts, with no weight.
        overflow_count = count - len(points)
        points = np.pad(particles.points, [(0, overflow_count), (0, 0)]) if overflow_count else particles.points
        return points, np.append(log_weights, np.full(overflow_count, -np.inf)), prior_count


def compute_log_weights(
    mixture: ProposalMixture, points: NDArray, log_floor: float = -math.inf
) -> tuple[NDArray, NDArray]:
    """Return the log weights of `points` under `mixture` and the prior, and their unnormalised log posterior.

    A weight is at most likelihood ÷ `PRIOR_FRACTION`. Where that bound is below `log_floor`, return −inf, which saves
    evaluating the mixture.
    """
    log_prior, log_likelihood = mixture.target.compute_log_densities(points)
    rows = log_likelihood - math.log(PRIOR_FRACTION) > log_floor
    log_weights = np.full(len(points), -np.inf)
    if rows.any():
        particles = Particles(
            points[rows], log_prior[rows], log_likelihood[rows], mixture.compute_component_log_densities(points[rows])
        )
        log_weights[rows] = _compute_log_weight(particles, PRIOR_FRACTION)
    return log_weights, log_prior + log_likelihood


def _compute_log_reference(particles: Particles, prior_fraction: float) -> NDArray:
    return np.logaddexp(
        np.log1p(-prior_fraction) + sum_in_log_space(particles.component_log_densities),
        np.log(prior_fraction) + particles.log_prior,
    )


def _compute_log_weight(particles: Particles, prior_fraction: float) -> NDArray:
    return particles.log_prior - _compute_log_reference(particles, prior_fraction) + particles.log_likelihood


def _compute_log_bridge(power: float, prior_fraction: float, particles: Particles) -> NDArray:
    """Return log(q × weight^`power` ÷ mixture), the log ratio that `MetropolisKernel.move` takes."""
    over_mixture = _compute_log_reference(particles, prior_fraction) - sum_in_log_space(
        particles.component_log_densities
    )
    return over_mixture + power * _compute_log_weight(particles, prior_fraction)


def measure_unreached_mass(
    sampler: ImportanceSampler, posterior: NDArray, log_largest_weight: float
) -> tuple[float, int]:
    """Return the fraction of the posterior that the reference does not reach, and the coordinate most involved.

    The `posterior` draws take Metropolis steps in their hyperparameters. The steps do not use the reference, and
    leave the posterior invariant. A draw that ends at `UNREACHED_RATIO` times the largest weight sampled is unreached.
    """
    target, rng = sampler.kernel.target, sampler.kernel.rng
    points, rows = posterior.copy(), np.arange(len(posterior))
    log_density = target.compute_log_posterior(points)
    spread = posterior.std(axis=0)
    for _ in range(WALK_STEPS):
        columns = rng.choice(target.hyperparameters[: target.scales or None], len(points))
        proposals = points.copy()
        proposals[rows, columns] += 3 * spread[columns] * rng.standard_normal(len(points))
        proposed_density = target.compute_log_posterior(proposals)
        accepted = proposed_density - log_density > -rng.standard_exponential(len(points))
        points[accepted], log_density[accepted] = proposals[accepted], proposed_density[accepted]
    log_weights, _ = compute_log_weights(sampler.mixture, points)
    unreached = log_weights > log_largest_weight + math.log(UNREACHED_RATIO)
    displacements = np.abs(points - posterior)[unreached].sum(axis=0) / spread
    return float(unreached.mean()), int(displacements.argmax())
