"""The posterior of each group's SD, in the solver's units. Given a node, the group's variance is inverse gamma."""

import math

import numpy as np
from scipy.special import digamma, gammaincc, gammainccinv

from evidence_core._input_validation import Array
from evidence_core._integrate.grouped.cubature import QuadratureNodes

_MERGED_NODES = 8  # of some 16,000, which moves a probability by less than 1e-3


def compute_geometric_mean_sds(nodes: QuadratureNodes, residual_dof: int) -> Array:
    """Return exp E[log SD] for each group."""
    log_noise_variance = nodes.probabilities @ np.log(nodes.penalised_rss / 2) - digamma(residual_dof / 2)
    return np.exp((nodes.probabilities @ nodes.points + log_noise_variance) / 2)


def compute_sd_quantiles(nodes: QuadratureNodes, residual_dof: int, probability: float) -> Array:
    """Return the quantile at `probability` of each group's SD."""
    from scipy.optimize import brentq  # Importing it takes longer than most integrals.

    shape = residual_dof / 2
    log_scales = nodes.points + np.log(nodes.penalised_rss / 2)[:, None]
    log_variances = np.empty(log_scales.shape[1])
    log_standard_quantile = math.log(gammainccinv(shape, probability))

    def compute_excess(log_variance: float, locations: Array, masses: Array) -> float:
        return masses @ gammaincc(shape, np.exp(locations - log_variance)) - probability

    for group, column in enumerate(log_scales.T):
        locations, masses = _merge_neighbours(column, nodes.probabilities)
        low, high = locations[[0, -1]] - log_standard_quantile + [-1, 1]
        log_variances[group] = brentq(compute_excess, low, high, (locations, masses), xtol=1e-6)
    return np.exp(log_variances / 2)


def _merge_neighbours(values: Array, masses: Array) -> tuple[Array, Array]:
    """Sort `values`, and replace each run of them by its mean and its total mass."""
    order = np.argsort(values)
    order = order[masses[order] > 1e-100]
    starts = np.arange(0, len(order), _MERGED_NODES)
    totals = np.add.reduceat(masses[order], starts)
    return np.add.reduceat((values * masses)[order], starts) / totals, totals
