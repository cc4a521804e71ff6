"""The unnormalised posterior density of the log ratios u_g = log(v_g/σ²), with σ² integrated out in closed form."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evidence_core._input_validation import Array
from evidence_core._solvers.protocol import EvidenceSolver

MAX_LOG_RATIO = 200.0  # in absolute value


@dataclass(frozen=True)
class RatioPosterior:
    """`log_scales` holds log r² for each group, in the solver's units. The other prior is the inverse gamma."""

    solver: EvidenceSolver
    log_scales: Array
    is_half_cauchy: NDArray[np.bool_]

    def compute_log_prior(self, log_ratios: Array, group: int | slice = slice(None)) -> Array:
        """Return the log prior density of each entry of `log_ratios`, which belong to `group`."""
        centred = log_ratios - self.log_scales[group]
        half_cauchy = -math.log(math.pi) - np.logaddexp(centred / 2, -centred / 2)
        inverse_gamma = -(math.log(math.tau) + centred + np.exp(np.minimum(-centred, MAX_LOG_RATIO))) / 2
        return np.where(self.is_half_cauchy[group], half_cauchy, inverse_gamma)

    def evaluate(self, log_ratios: Array) -> tuple[Array, Array]:
        """Return the log density and σ²·tᵀC⁻¹t at each row of `log_ratios`."""
        thetas = self.solver.parameters.constrain(np.clip(log_ratios, -MAX_LOG_RATIO, MAX_LOG_RATIO))
        evaluation = self.solver.evaluate(thetas)
        log_priors = self.compute_log_prior(log_ratios).sum(axis=1)
        return self.solver.integrate_noise(evaluation) + log_priors, evaluation.penalised_rss

    def estimate_rounding_error(self, log_ratios: Array) -> float:
        """Estimate the rounding error of the log density at one point. It is infinite beyond `MAX_LOG_RATIO`."""
        if np.abs(log_ratios).max(initial=0.0) >= MAX_LOG_RATIO:
            return math.inf
        return self.solver.estimate_error(self.solver.parameters.constrain(log_ratios[None])[0])

    def compute_log_density(self, log_ratios: Array) -> Array:
        return self.evaluate(log_ratios)[0]
