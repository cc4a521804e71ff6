"""The best of several local maxima of log Z, each of which no change of any one variance can improve.

With the other variance ratios fixed, one group is a model with one ratio, whose global maximum the scalar search
finds. Newton's method alternates with that line search along each group. A higher maximum may still need several
groups to move at once, so the caller supplies further starting points.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from evidence_core._input_validation import Array
from evidence_core._optimise.newton import maximise_locally
from evidence_core._optimise.optimum import maximise
from evidence_core._solvers.protocol import EvidenceSolver, Factorisation

MAX_ROUNDS = 50
MIN_NOISE_VARIANCE = 1e-22  # replaces σ² = 0 where the other groups alone would leave C singular
_MIN_IMPROVEMENT = 1e-9  # nats
_SAME_MAXIMUM_TOLERANCE = 0.1  # A start within this relative distance of a maximum, in every parameter, leads to it.

StartGenerator = Callable[[Factorisation], Iterable[Factorisation]]
"""Maps the best maximum so far to starting points that may lead above it."""


def find_best_local_maximum(
    solver: EvidenceSolver, initial_theta: Array, start_generators: Iterable[StartGenerator] = ()
) -> Factorisation:
    """Maximise log Z from `initial_theta`, and then from each point that `start_generators` yield."""
    best = maximise_along_axes(solver, maximise_locally(solver, solver.factorise(initial_theta)))
    for generate_starts in start_generators:
        for start in generate_starts(best):
            is_known = np.allclose(start.theta, best.theta, rtol=_SAME_MAXIMUM_TOLERANCE, atol=0.0)
            if start.log_evidence == -math.inf or is_known:
                continue
            maximum = maximise_locally(solver, start)
            if is_improvement(maximum, best):
                best = maximise_along_axes(solver, maximum)
    return best


def maximise_along_axes(solver: EvidenceSolver, state: Factorisation) -> Factorisation:
    """Move from the local maximum `state` to higher ones, until no line search along one variance improves it."""
    for _ in range(MAX_ROUNDS):
        improved = next((trial for trial in _search_axes(solver, state) if is_improvement(trial, state)), None)
        if improved is None:
            break
        state = maximise_locally(solver, improved)
    return state


def is_improvement(trial: Factorisation, state: Factorisation) -> bool:
    """Test whether log Z is higher at `trial` than at `state` by more than their rounding errors."""
    return trial.log_evidence > state.log_evidence + _MIN_IMPROVEMENT + state.error_bound + trial.error_bound


def _search_axes(solver: EvidenceSolver, state: Factorisation) -> Iterator[Factorisation]:
    """Yield the global maximum along each variance that has a section, unless that maximum is `state`."""
    is_variance = solver.parameters.is_variance
    for index in np.flatnonzero(is_variance[:-1]).tolist():
        theta = state.theta.copy()
        theta[index] = 0.0
        theta[-1] = max(theta[-1], MIN_NOISE_VARIANCE)
        spectrum = solver.compute_section_spectrum(theta, index)
        if spectrum is None:
            continue
        [optimum] = maximise(spectrum, None, None)
        theta[is_variance] /= optimum.beta
        theta[index] = 1 / optimum.alpha
        if not np.allclose(theta, state.theta, rtol=1e-4, atol=0.0):
            yield solver.factorise(theta)
