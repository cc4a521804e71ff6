"""The precisions that maximise the evidence of dense variance components.

The multistart finds the ratios between the groups. The scalar search on the spectral decomposition then finds their
common scale and the noise, with that decomposition's accuracy guarantee and its treatment of the boundaries.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from evidence_core._accuracy import EPSILON
from evidence_core._covariance.variance_components import VarianceComponents
from evidence_core._input_validation import Array
from evidence_core._optimise.multistart import (
    MAX_ROUNDS,
    MIN_NOISE_VARIANCE,
    find_best_local_maximum,
    is_improvement,
    maximise_along_axes,
)
from evidence_core._optimise.newton import maximise_locally
from evidence_core._optimise.optimum import Optimum, Status
from evidence_core._optimise.pointwise import decompose_at_optimum
from evidence_core._optimise.starts import START_GENERATORS
from evidence_core._solvers.dense.solver import DenseSolver
from evidence_core._solvers.protocol import Factorisation
from evidence_core._solvers.spectral.decomposition import Decomposition

_NEGLIGIBLE_VARIANCE = 1e-24  # relative to the squared norm of the targets. A smaller one is rounding error.
_MAX_ERROR_BOUND = 0.1  # nats, at the maximum. Above it the search is unreliable.


class GroupOptimum(NamedTuple):
    """The precision of group g is `relative_alphas[g] * optimum.alpha`."""

    relative_alphas: Array
    decomposition: Decomposition
    optimum: Optimum


def find_best_precisions(solver: DenseSolver) -> GroupOptimum:
    """Maximise log Z over every group's precision and the noise precision."""
    components = solver.components
    equal_variances = components.is_observed.astype(float)
    if len(equal_variances) == 1 or not components.has_targets or not equal_variances.any():
        return _optimise_common_scale(components, equal_variances)
    if components.exact_fit_dof:
        return _optimise_exact_fit(components)
    state = _find_maximum(solver)
    if state.error_bound > _MAX_ERROR_BOUND:
        raise ValueError(
            f"rounding would decide the best precisions: it moves log Z by {state.error_bound:.1g} nat. The targets "
            "are fitted almost exactly, or a group has nearly dependent columns in very different units: rescale "
            "the columns of each group to a common norm"
        )
    for _ in range(MAX_ROUNDS):
        variances = state.theta[:-1] * (state.theta[:-1] > _NEGLIGIBLE_VARIANCE)
        # If every variance is zero, all groups take part, so that the status can distinguish a ridge from no signal.
        variances = variances / variances.max() if variances.any() else equal_variances
        result = _optimise_common_scale(components, variances)
        theta = np.append(variances / result.optimum.alpha, 1 / result.optimum.beta)
        theta = theta / components.target_norm / components.target_norm
        if np.allclose(theta, state.theta, rtol=1e-4, atol=0.0):
            break
        trial = solver.factorise(theta)
        if not is_improvement(trial, state):
            break
        state = maximise_along_axes(solver, maximise_locally(solver, trial))
    return result


def find_best_log_ratios(solver: DenseSolver) -> Array:
    """Return log(v_g/σ²) at the maximum of the evidence: −inf for a zero variance, or for all in an exact fit."""
    if solver.components.exact_fit_dof:
        return np.full(len(solver.components.group_ranks), -math.inf)
    theta = _find_maximum(solver).theta
    with np.errstate(divide="ignore"):
        return np.log(theta[:-1] / max(theta[-1], MIN_NOISE_VARIANCE))


def _find_maximum(solver: DenseSolver) -> Factorisation:
    noise_only = np.append(np.zeros(len(solver.components.group_ranks)), 1.0)
    return find_best_local_maximum(solver, noise_only, [partial(generate, solver) for generate in START_GENERATORS])


def _optimise_common_scale(components: VarianceComponents, variances: Array) -> GroupOptimum:
    """Maximise log Z over the noise variance and one multiplier of all `variances`."""
    with np.errstate(divide="ignore", over="ignore"):
        alphas = components.group_norms**2 / variances
    if np.any((variances > 0) & ~((alphas > 0) & (alphas < math.inf))):
        raise ValueError("the best alpha or beta is outside the range of a float: rescale design or targets")
    prior = components.structure.build_prior(alphas)
    return GroupOptimum(alphas, *decompose_at_optimum(components.summary, prior))


def _optimise_exact_fit(components: VarianceComponents) -> GroupOptimum:
    """Return the limit as β → ∞, where log Z is unbounded and the precisions tend to those of the noiseless model."""
    solver = DenseSolver(components.remove_noise())
    state = solver.factorise(np.append(components.is_observed, 0.0))
    if state.log_evidence > -math.inf:
        state = maximise_locally(solver, state)
    variances = state.theta[:-1] / state.theta[:-1].max()
    for threshold in (EPSILON, _NEGLIGIBLE_VARIANCE):
        result = _optimise_common_scale(components, variances * (variances > threshold))
        if result.optimum.status == Status.UNBOUNDED:
            return result
    return _optimise_common_scale(components, components.is_observed.astype(float))
