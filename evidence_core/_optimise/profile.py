"""Profile-likelihood intervals for a mixed model's covariance parameters.

A limit is where the deviance, minimised over everything else, has risen by the χ² quantile. To hold a parameter h near
a value, the deviance is minimised with the penalty κ(h − target)². Wherever that ends is exactly on the profile, and
the penalty's slope there is the profile's, which gives Newton's method for the limit.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from evidence_core._covariance.variance_parameters import Entry, ParameterLayout
from evidence_core._input_validation import Array
from evidence_core._optimise.newton import maximise_locally
from evidence_core._solvers.sparse.curvature import differentiate_numerically
from evidence_core._solvers.sparse.solver import SparseBlockSolver

_STIFFNESS = 30.0  # κ, over the profile's own curvature
_TOLERANCE = 1e-3  # on the root of the rise in the deviance. The last Newton step leaves about its square.
_MAX_ITERATIONS = 30
_MAX_STEP = 2.0  # in a transformed parameter
_MAX_DISTANCE = 14.0  # from the estimate, beyond which a limit is taken to be at the end of the parameter's range
_NUDGE = 0.03  # moves a start off a singular covariance, at which the gradient vanishes by symmetry

_Transform = tuple[np.ufunc, np.ufunc, tuple[float, float]]  # a function, its inverse, and its range
_LOG_TRANSFORM: _Transform = np.log, np.exp, (-math.inf, math.inf)
_TRANSFORMS: dict[str, _Transform] = {
    "sd": (np.arcsinh, np.sinh, (0.0, math.inf)),
    "covariance": (np.arcsinh, np.sinh, (-math.inf, math.inf)),
    "correlation": (np.arcsin, np.sin, (-math.pi / 2, math.pi / 2)),
    "phi": (np.arctanh, np.tanh, (-math.inf, math.inf)),
}


class _Profile:
    """The deviance as a function of θ with log σ in place of σ², or without it where σ is fixed."""

    def __init__(self, solver: SparseBlockSolver, layout: ParameterLayout, theta: Array, noise_variance: float) -> None:
        self._solver, self._layout = solver, layout
        self._log_noise_sd = math.log(noise_variance) / 2
        self._optimum = np.append(theta[:-1], [self._log_noise_sd] * (solver.beta is None))
        objective = solver.build_objective(self._differentiate, len(self._optimum))
        state = objective.factorise(np.append(self._optimum, 0.0))
        self._deviance = -2 * state.log_evidence
        values, vectors = np.linalg.eigh(objective.compute_hessian(state))
        self._hessian = (vectors * np.maximum(values, 0.1)) @ vectors.T

    def find_limit(self, entry: Entry, direction: float, score: float) -> float:
        """Return the value of `entry`, in `direction` from the estimate, where the deviance is `score`² higher."""
        scale = _EntryScale(entry, self._compute_unit(entry))
        point, end = self._optimum, scale.get_end(direction)

        def transform(points: Array) -> Array:
            return scale.transform(self._compute_entry(entry, points))

        estimate = float(transform(point[None])[0])
        if estimate == end:
            return scale.invert(end)
        slopes = differentiate_numerically(transform, self._nudge(point)[None])[1][0]
        response = np.linalg.solve(self._hessian, slopes)
        variance = max(float(slopes @ response), 1e-12)  # half the squared standard error
        stiffness = _STIFFNESS / min(2 * variance, 0.25)
        inner, outer = 0.0, math.inf  # distances from the estimate that bracket the limit
        distance, reached, root, pull = min(score * math.sqrt(2 * variance), _MAX_STEP), 0.0, 0.0, 0.0
        for _ in range(_MAX_ITERATIONS):
            is_at_end = distance + pull >= abs(end - estimate)
            target = end if is_at_end else estimate + direction * (distance + pull)
            prediction = response * (direction * (distance - reached) / variance)
            start = self._nudge(point) + prediction / max(np.abs(prediction).max(), 1.0) * (not is_at_end)
            point, deviance = self._minimise_penalised(transform, target, stiffness, start)
            value = float(transform(point[None])[0])
            reached, root = direction * (value - estimate), math.sqrt(max(deviance - self._deviance, 0.0))
            pull = max(direction * (target - value), 0.0)
            if root < score and ((is_at_end and pull < 1e-3) or reached > _MAX_DISTANCE):
                return scale.invert(end)
            if is_at_end:
                stiffness, pull = 10 * stiffness, pull / 10
            inner, outer = (max(inner, reached), outer) if root < score else (inner, min(outer, reached))
            step = (score - root) * root / (stiffness * pull) if pull and root else math.inf
            if abs(score - root) < _TOLERANCE or outer - inner < 1e-7:
                return scale.invert(value + direction * step * (abs(score - root) < _TOLERANCE))
            distance = reached + min(step, _MAX_STEP)
            if not inner < distance < outer:
                distance = (inner + outer) / 2 if outer < math.inf else inner + _MAX_STEP
        return scale.invert(estimate + direction * outer if outer < math.inf else end)

    def _minimise_penalised(
        self, transform: Callable[[Array], Array], target: float, stiffness: float, start: Array
    ) -> tuple[Array, float]:
        def differentiate(points: Array) -> tuple[Array, Array]:
            deviances, gradients = self._differentiate(points)
            penalties, slopes = differentiate_numerically(lambda each: np.square(transform(each) - target), points)
            return deviances + stiffness * penalties, gradients + stiffness * slopes

        slopes = differentiate_numerically(transform, start[None])[1][0]
        hessian = self._hessian + 2 * stiffness * np.outer(slopes, slopes)
        objective = self._solver.build_objective(differentiate, len(start), hessian, error_bound=1e-6)
        state = objective.factorise(np.append(start, 0.0))
        if state.log_evidence > -math.inf:
            state = maximise_locally(objective, state)  # type: ignore[arg-type, assignment]
        point = state.theta[:-1]
        return point, -2 * state.log_evidence - stiffness * float(transform(point[None])[0] - target) ** 2

    def _nudge(self, point: Array) -> Array:
        point = point.copy()
        for chart in self._solver.parameters.charts:
            values, vectors = chart.decompose(point[None])
            point[chart.coordinates] = chart.compose(np.maximum(np.abs(values), _NUDGE), vectors)[0]
        return point

    def _get_log_noise_sds(self, points: Array) -> Array:
        return points[:, -1] if self._solver.beta is None else np.full(len(points), self._log_noise_sd)

    def _differentiate(self, points: Array) -> tuple[Array, Array]:
        solver, variances = self._solver, np.exp(2 * self._get_log_noise_sds(points))
        evaluation, gradients = solver.differentiate(points[:, : solver.parameters.dimension], variances)
        if solver.beta is None:
            gradients = np.column_stack([gradients, 2 * (solver.residual_dof - evaluation.penalised_rss / variances)])
        return solver.compute_deviance(evaluation, variances), gradients

    def _compute_entry(self, entry: Entry, points: Array) -> Array:
        space, root = self._solver.parameters, np.zeros(0)
        if entry.component >= 0:
            chart = space.charts[entry.component]
            root = chart.build_roots(*chart.decompose(points))
        noise_sds = np.exp(self._get_log_noise_sds(points)) * self._solver.structure.components.target_norm
        return self._layout.compute_entry(entry, root, space.build_noise_parameters(points), noise_sds)

    def _compute_unit(self, entry: Entry) -> float:
        """Return the size below which an SD or a covariance is transformed linearly: a level's standard error."""
        if entry.kind not in ("sd", "covariance"):
            return 1.0
        root = self._solver.parameters.charts[entry.component].whitener[None]
        noise_sd = np.array([math.exp(self._log_noise_sd) * self._solver.structure.components.target_norm])
        effects = (entry.row,) if entry.kind == "sd" else (entry.row, entry.column)
        sds = [Entry("sd", entry.component, effect, effect) for effect in effects]
        return math.prod(float(self._layout.compute_entry(sd, root, np.zeros(0), noise_sd)[0]) for sd in sds)


class _EntryScale:
    """A transformation of one parameter under which its profile is nearly quadratic."""

    def __init__(self, entry: Entry, unit: float) -> None:
        self._unit = unit
        self._forward, self._inverse, self._ends = _TRANSFORMS.get(entry.kind, _LOG_TRANSFORM)

    def get_end(self, direction: float) -> float:
        return self._ends[direction > 0]

    def transform(self, values: Array) -> Array:
        return self._forward(values / self._unit)

    def invert(self, value: float) -> float:
        return self._unit * float(self._inverse(np.clip(value, *self._ends)))


@np.errstate(all="ignore")
def compute_profile_limits(
    solver: SparseBlockSolver, theta: Array, noise_variance: float, estimates: Array, probability: float
) -> Array:
    """Return the lower and upper limits of each entry, about the maximum `theta`, whose entries are `estimates`."""
    layout = ParameterLayout(solver.structure)
    limits = np.array([estimates, estimates])
    if not solver.parameters.dimension and solver.beta is not None:
        return limits
    profile = _Profile(solver, layout, theta, noise_variance)
    score = NormalDist().inv_cdf((1 + probability) / 2)
    may_vanish: set[tuple[int, int]] = set()
    for index, entry in enumerate(layout.entries):
        if entry == Entry("noise_ratio", row=0) or (entry.kind == "noise_sd" and solver.beta is not None):
            continue
        if entry.kind == "correlation" and may_vanish & {(entry.component, entry.row), (entry.component, entry.column)}:
            limits[:, index] = -1.0, 1.0  # An effect of negligible SD can have any correlation.
            continue
        limits[:, index] = [profile.find_limit(entry, direction, score) for direction in (-1.0, 1.0)]
        if entry.kind == "sd" and limits[0, index] == 0:
            may_vanish.add((entry.component, entry.row))
    return limits
