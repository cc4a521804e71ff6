"""The evidence of one term with three correlated effects, as the mean of the likelihood over the prior."""

import math

import numpy as np
from scipy import special, stats

from validation.oracles.mixed.grid import build_standardisation
from validation.oracles.mixed.model import DenseModel, Parameters
from validation.oracles.mixed.posterior import DensePosterior

_VALID_FRACTION = math.pi**2 / 16  # of the cube of three correlations, in which the matrix is positive definite
_BATCH_SIZE, _BATCH_COUNT = 2**12, 32
_STANDARD_ERRORS = 5.0


def average_over_prior(model: DenseModel, scale: float) -> tuple[float, float]:
    """Return log Z and its error, for half-Cauchy SDs with median `scale` and uniformly distributed correlations.

    The points are a Sobol sequence. The error treats its batches as independent, which overstates it.
    """
    sequence, half_dof = stats.qmc.Sobol(6, scramble=False), model.dof / 2
    log_means = []
    for _ in range(_BATCH_COUNT):
        uniforms = sequence.random(_BATCH_SIZE)
        correlations = np.ones((_BATCH_SIZE, 3, 3))
        correlations[:, [0, 0, 1], [1, 2, 2]] = correlations[:, [1, 2, 2], [0, 0, 1]] = 2 * uniforms[:, :3] - 1
        is_valid = np.linalg.det(correlations) > 0
        factors = build_standardisation(model.terms[0]) * scale * np.tan(np.pi / 2 * uniforms[is_valid, None, 3:])
        covariances = factors @ correlations[is_valid] @ factors.mT
        posterior = DensePosterior(model, Parameters(np.zeros(0), [covariances], np.ones(()), np.zeros(()), np.ones(1)))
        log_noise_factors = math.lgamma(half_dof) - half_dof * np.log(posterior.distance / 2)
        log_likelihoods = (posterior.log_constant - posterior.log_determinant) / 2 + log_noise_factors
        log_means.append(special.logsumexp(log_likelihoods) - math.log(_BATCH_SIZE * _VALID_FRACTION))
    log_evidence = special.logsumexp(log_means) - math.log(_BATCH_COUNT)
    return float(log_evidence), _STANDARD_ERRORS * float(stats.sem(np.exp(np.array(log_means) - log_evidence)))
