"""A Monte Carlo test that the prior density is normalised and matches the prior draws."""

import numpy as np

from validation.smc.mixture import ProposalMixture
from validation.smc.moves import Particles
from validation.smc.target import Target

PRIOR_CHECK_DRAWS = 2000


def estimate_log_prior_mass(target: Target, mixture: ProposalMixture, rng: np.random.Generator) -> tuple[float, float]:
    """Return the log integral of the prior density, which should be 0, and its standard error.

    The integral is the ratio of the Metropolis acceptance rates from the prior to `mixture` and back
    (Meng and Wong, 1996).
    """
    count = PRIOR_CHECK_DRAWS
    rates = np.zeros((2, count))
    draws = mixture.draw(count, rng), target.draw_prior(count, rng)
    for row, sign, points in zip(rates, (1, -1), draws, strict=True):
        log_ratio = Particles.from_points(points, target, mixture).compute_log_ratio(temperature=0)
        row[: len(points)] = np.where(log_ratio > -np.inf, np.exp(np.minimum(sign * log_ratio, 0)), 0)
    means = rates.mean(axis=1)
    variance = np.sum(rates.var(axis=1) / means**2) / count
    return float(np.log(means[0] / means[1])), float(np.sqrt(variance))
