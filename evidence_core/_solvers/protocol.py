"""The interface between a model with several covariance parameters and the code that maximises or integrates log Z.

With the flat directions projected out, the targets are t ~ N(0, C(θ)) in `residual_dof` dimensions, and

    log Z(θ) = log_constant − (residual_dof·log 2π + log det C + tᵀC⁻¹t)/2.

The last entry of θ is the noise variance σ². The others are variances, or shape parameters such as correlations.
Multiplying every variance by c multiplies C by c, so that common scale is profiled or integrated out in closed form.

The optimisers work on θ, within bounds that they may reach exactly. The integrators work on unconstrained points u,
which have an entry for each parameter except σ²: see `ParameterSpace.constrain`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from evidence_core._input_validation import Array, Design
from evidence_core._solvers.spectral.spectrum import Spectrum
from evidence_core._student_mixture import Predictive


@dataclass(frozen=True)
class ParameterSpace:
    """The domain of θ. Every array has an entry for each parameter, σ² included. Equal bounds fix a parameter."""

    lower_bounds: Array
    upper_bounds: Array
    is_variance: NDArray[np.bool_]
    ranks: NDArray[np.intp]  # the number of weights, or of rows, whose covariance the parameter changes

    def constrain(self, points: Array) -> Array:
        """Map each row u of `points` to θ with σ² = 1. A variance is exp(u), and a shape parameter is u itself.

        A solver whose shape parameters have finite bounds overrides this method.
        """
        thetas = np.where(self.is_variance[:-1], np.exp(points), points)
        return np.column_stack([thetas, np.ones(len(points))])


class Evaluation(NamedTuple):
    """log det C and tᵀC⁻¹t, as arrays of one shape."""

    log_determinant: Array
    penalised_rss: Array


class GradientTerms(NamedTuple):
    """2·∂log Z/∂θᵢ = quadratic_formsᵢ − tracesᵢ. With Cᵢ = ∂C/∂θᵢ, they are tᵀC⁻¹CᵢC⁻¹t and tr(C⁻¹Cᵢ)."""

    quadratic_forms: Array
    traces: Array


class Information(NamedTuple):
    """Twice the information matrices. A solver may give the average information, tᵀC⁻¹CᵢC⁻¹CⱼC⁻¹t, for both."""

    expected: Array  # positive semidefinite, with a positive diagonal
    observed: Array


class Factorisation(Protocol):
    """C at one θ, whose variances have been multiplied by the common scale that maximises log Z."""

    theta: Array
    log_evidence: float  # up to a constant of the solver. −inf where C is singular, and the methods are then undefined.

    @property
    def error_bound(self) -> float:
        """A bound on the rounding error of `log_evidence`."""

    def compute_gradient(self, mask: NDArray[np.bool_]) -> GradientTerms:
        """Return the terms of the gradient for the parameters in `mask`, which may be at their bounds."""

    def compute_information(self, mask: NDArray[np.bool_]) -> Information:
        """Return the information matrices of the parameters in `mask`."""


class PosteriorMoments(Protocol):
    """A posterior with the precisions integrated out. The arrays cover any intercept, and then the weights."""

    @property
    def mean(self) -> Array: ...

    @property
    def sd(self) -> Array: ...

    @property
    def covariance(self) -> Array: ...

    @property
    def noise_variance(self) -> float: ...

    def predict(self, design: Design) -> Predictive:
        """Return the predictive distribution at the validated rows of `design`."""


class GroupedMoments(PosteriorMoments, Protocol):
    @property
    def gamma(self) -> Array:
        """The posterior mean of each group's effective number of parameters."""


Section = Callable[[Array], Evaluation]
"""Maps values of one entry of u to an `Evaluation` with a row for each chain and a column for each value.

The other entries are fixed at each chain's state. `log_determinant` may omit a constant of the chain.
"""

SectionUpdate = Callable[[int, Section], Array]
"""Maps the index of an entry of u, and its section, to that entry's new value in each chain."""


class EvidenceSolver(ABC):
    """A model's evidence as a function of θ. The two methods that use sections have defaults that need none."""

    parameters: ParameterSpace
    residual_dof: int
    log_constant: float

    @abstractmethod
    def evaluate(self, thetas: Array) -> Evaluation:
        """Evaluate log det C and tᵀC⁻¹t at each row of `thetas`, whose variances are positive."""

    @abstractmethod
    def estimate_error(self, theta: Array) -> float:
        """Estimate the rounding error, in nats, of the log Z that `evaluate` gives at `theta`."""

    @abstractmethod
    def factorise(self, theta: Array) -> Factorisation:
        """Factorise C at `theta`, whose variances may be zero, for log Z, its gradient and its information."""

    @abstractmethod
    def compute_posterior(self, thetas: Array, probabilities: Array) -> GroupedMoments:
        """Mix the posteriors at the rows of `thetas`, each with σ² integrated out, in these `probabilities`."""

    def compute_section_spectrum(self, theta: Array, index: int) -> Spectrum | None:
        """Return the one-precision model whose 1/α is variance `index` and whose noise covariance is C(`theta`)/β.

        `theta[index]` is zero. None, where that model is expensive or has one maximum, skips the global line search.
        """
        return None

    def sweep_sections(self, points: Array, update: SectionUpdate) -> None:
        """Replace each column of the unconstrained `points` in turn by `update`. There is a row for each chain."""
        for index in range(points.shape[1]):
            points[:, index] = update(index, self.build_direct_section(points, index))

    def build_direct_section(self, points: Array, index: int) -> Section:
        """Return the section along `index` through each row of `points`, which calls `evaluate` at every value."""
        return partial(_evaluate_section, self, points.copy(), index)

    def integrate_noise(self, evaluation: Evaluation) -> Array:
        """Return log Z at fixed variance ratios, with σ² integrated out under p(σ²) = 1/σ²."""
        dof = self.residual_dof
        constant = self.log_constant + math.lgamma(dof / 2) - dof * math.log(math.pi) / 2
        return constant - (evaluation.log_determinant + dof * np.log(evaluation.penalised_rss)) / 2


def _evaluate_section(solver: EvidenceSolver, points: Array, index: int, values: Array) -> Evaluation:
    grid = np.repeat(points, len(values), axis=0)
    grid[:, index] = np.tile(values, len(points))
    log_determinant, penalised_rss = solver.evaluate(solver.parameters.constrain(grid))
    return Evaluation(log_determinant.reshape(-1, len(values)), penalised_rss.reshape(-1, len(values)))
