"""Second derivatives from an analytic gradient, in the form that `maximise_locally` reads.

Where a batch of points costs little more than one, the Hessian is differenced at every step. Otherwise it is
differenced once, and then updated by BFGS.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evidence_core._input_validation import Array
from evidence_core._solvers.protocol import GradientTerms, Information, ParameterSpace
from evidence_core._solvers.sparse.parameters import build_unbounded_fields

_DIFFERENCE_STEP = 1e-5
_MAX_STEP = 1.5  # along each eigenvector of the Hessian
_MIN_CURVATURE = 1e-8  # of the deviance. Along a direction with less, the gradient is mostly rounding error.
_MAX_UPDATES = 12  # by BFGS, after which the Hessian is differenced again

Deviance = Callable[[Array], tuple[Array, Array]]
"""Maps rows of points to −2·log density, and to its gradient."""


@dataclass
class LocalModel:
    """A `Factorisation`: the objective at `theta`, whose last entry is a placeholder, and its derivatives."""

    objective: "SmoothObjective"
    theta: Array
    log_evidence: float
    error_bound: float
    gradient: Array  # of the deviance
    hessian: Array | None

    def compute_gradient(self, mask: NDArray[np.bool_]) -> GradientTerms:
        """Only the difference of the two terms is known."""
        traces = np.append(self.gradient, 0.0)[mask]
        return GradientTerms(np.zeros(len(traces)), traces)

    def compute_information(self, mask: NDArray[np.bool_]) -> Information:
        """Return the Hessian with its eigenvalues made positive, and raised where they would give too long a step."""
        values, vectors = np.linalg.eigh(self.objective.update_hessian(self))
        floors = np.maximum(np.abs(self.gradient @ vectors) / _MAX_STEP, _MIN_CURVATURE)
        information = (vectors * np.maximum(np.abs(values), floors)) @ vectors.T
        return Information(information, information)


class SmoothObjective:
    """An unconstrained `deviance` of `dimension` variables, whose rounding error is about `error_bound`."""

    def __init__(
        self, deviance: Deviance, dimension: int, error_bound: float, is_batched: bool, hessian: Array | None = None
    ) -> None:
        self.parameters = ParameterSpace(*build_unbounded_fields(dimension))
        self.residual_dof = dimension
        self._deviance, self._error_bound, self._is_batched = deviance, error_bound, is_batched
        self._offsets = _DIFFERENCE_STEP * np.eye(dimension + 1, dimension, k=-1)
        self.reset_hessian(hessian)

    def reset_hessian(self, hessian: Array | None) -> None:
        """Begin a new path from the estimate `hessian`, or from none."""
        self._hessian, self._update_count = hessian, 0
        self._previous: LocalModel | None = None

    def factorise(self, theta: Array) -> LocalModel:
        values, gradients = self._deviance(theta[:-1] + self._offsets[: None if self._is_batched else 1])
        is_valid = math.isfinite(values[0]) and np.isfinite(gradients).all()
        hessian = _symmetrise_differences(gradients[1:], gradients[0]) if self._is_batched and is_valid else None
        log_density = -float(values[0]) / 2 if is_valid else -math.inf
        return LocalModel(self, theta, log_density, self._error_bound, gradients[0], hessian)

    def compute_hessian(self, state: LocalModel) -> Array:
        """Return the differenced Hessian of the deviance at `state`."""
        if state.hessian is not None:
            return state.hessian
        gradients = self._deviance(state.theta[:-1] + self._offsets[1:])[1]
        return np.nan_to_num(_symmetrise_differences(gradients, state.gradient))

    def update_hessian(self, state: LocalModel) -> Array:
        """Return the Hessian, or its estimate, at the next point of the optimiser's path."""
        previous, self._previous = self._previous, state
        if state.hessian is None and self._hessian is not None and self._update_count < _MAX_UPDATES:
            if previous is None:
                return self._hessian
            step, change = (state.theta - previous.theta)[:-1], state.gradient - previous.gradient
            predicted = self._hessian @ step
            if step @ change > 0 and step @ predicted > 0:
                self._hessian = self._hessian + np.outer(change, change) / (step @ change)
                self._hessian -= np.outer(predicted, predicted) / (step @ predicted)
                self._update_count += 1
                return self._hessian
        self._hessian, self._update_count = self.compute_hessian(state), 0
        return self._hessian


def differentiate_numerically(function: Callable[[Array], Array], points: Array) -> tuple[Array, Array]:
    """Return a cheap, vectorised `function` at `points`, and its central differences along a new second axis."""
    count, dimension = points.shape
    offsets = _DIFFERENCE_STEP * np.vstack([np.zeros(dimension), np.eye(dimension), -np.eye(dimension)])
    values = function((points[:, None] + offsets).reshape(-1, dimension))
    values = values.reshape(count, len(offsets), *values.shape[1:])
    return values[:, 0], (values[:, 1 : dimension + 1] - values[:, dimension + 1 :]) / (2 * _DIFFERENCE_STEP)


def _symmetrise_differences(gradients: Array, central_gradient: Array) -> Array:
    differences = (gradients - central_gradient) / _DIFFERENCE_STEP
    return (differences + differences.T) / 2
