"""The Zellner–Siow evidence of any design, from its exact rank and certified least squares.

With r the rank, ν the rows less any intercept, and u the share of the targets' sum of squares S that is unexplained,

    Z = Γ(ν/2) (πS)^(−ν/2) ∫ (1 + g)^(−r/2) (u + (1 − u)/(1 + g))^(−ν/2) p(g) dg

times the Jacobians of the weights and the intercept (Liang and others, 2008). The trapezoid rule in log g converges
faster than any power of its step.
"""

import math
from functools import cached_property

import numpy as np
from flint import nmod_mat
from scipy import special

from validation.oracles.ball import Certified
from validation.oracles.scan import to_integer_matrix

# A rank modulo this prime is the true rank, but for a chance of about k in 10¹⁸. Modulo 2⁶¹ − 1, 2⁶¹ would equal 1.
_PRIME = 10**18 + 9
_ROUNDING = 2.0**-53
_NEGLIGIBLE = 1e-30  # a node's probability
_STEP = 1 / 32  # the integrand's SD in log g is at least √(2/(r + 1)), which is four steps at r = 127


class ZellnerSiowOracle:
    """`columns` are the first independent ones, in exact arithmetic. Give `g` to fix it, or its prior's `scale`."""

    def __init__(
        self,
        design: np.ndarray,
        targets: np.ndarray,
        intercept: bool = False,
        noise_weights: np.ndarray | None = None,
        *,
        scale: float = 1.0,
        g: float | None = None,
    ) -> None:
        self.targets, self.dof, self.scale, self.g = targets, len(targets) - intercept, scale, g
        self.columns = _find_independent_columns(design, intercept)
        self.rank = len(self.columns)
        options = {"intercept": intercept, "noise_weights": noise_weights}
        self.fit = Certified(design[:, self.columns], targets, 0.0, 1.0, **options)  # α = 0 is least squares
        self.total = Certified(design[:, :0], targets, 0.0, 1.0, **options).misfit
        self._absolute_design = np.abs(
            np.column_stack([design[:, self.columns], np.ones((len(targets), int(intercept)))])
        )
        self._weights = np.ones(len(targets)) if noise_weights is None else noise_weights
        self._jacobian = (np.log(self._weights).sum() - intercept * math.log(self._weights.sum())) / 2

    @cached_property
    def log_evidence(self) -> float:
        empty = math.lgamma(self.dof / 2) - self.dof / 2 * math.log(math.pi * self.total) + self._jacobian
        return float(empty + special.logsumexp(self._nodes[0]))

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and SD of the weights of `columns`. At each g they are least squares, shrunk by g/(1 + g)."""
        log_terms, shrinkage, squares = self._nodes
        probabilities, weights = special.softmax(log_terms), self.fit.mean[: self.rank]
        expected = probabilities @ shrinkage
        within = (
            probabilities @ ((1 - shrinkage) * squares) * self.total / (self.dof - 2) * self.fit.variances[: self.rank]
        )
        return weights - expected * weights, np.sqrt(within + probabilities @ (shrinkage - expected) ** 2 * weights**2)

    def compute_components(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return, for each g, its probability, the Student t locations and scales, and the scale of the noise.

        The distributions are those of the weights of `columns`, of any intercept, and of the function at these rows.
        """
        log_terms, shrinkage, squares = self._nodes
        probabilities = special.softmax(log_terms)
        has_mass = probabilities > _NEGLIGIBLE
        fitted, root_leverages, _ = self.fit.predict(rows[:, self.columns])
        least_squares = np.append(self.fit.mean, fitted)
        leverages = np.append(self.fit.variances, root_leverages**2)
        # With g = 0 nothing is left but the targets' mean, in the intercept and in the function.
        levels = (np.arange(len(leverages)) >= self.rank) * (self.dof < len(self.targets))
        origins = levels * np.average(self.targets, weights=self._weights)
        shrinkage_factors = shrinkage[has_mass, None]
        noise_scales = np.sqrt(squares[has_mass] * self.total / self.dof)
        scales = noise_scales[:, None] * np.sqrt(
            (1 - shrinkage_factors) * leverages + shrinkage_factors * levels / self._weights.sum()
        )
        return (
            probabilities[has_mass],
            least_squares + shrinkage_factors * (origins - least_squares),
            scales,
            noise_scales,
        )

    @cached_property
    def sensitivity(self) -> float:
        """The most that rounding every entry could move log Z, to second order. It is ∞ if that may change the rank."""
        lost_fraction = (
            _ROUNDING * np.sum(np.abs(self.fit.gain.T) * self._absolute_design) if self._absolute_design.size else 0.0
        )
        if lost_fraction >= 1 or not self.fit.misfit:
            return math.inf
        change = self._weights @ (self._residual_rounding * (2 * np.abs(self.fit.residual) + self._residual_rounding))
        return self.dof / 2 * (change / self.fit.misfit + lost_fraction**2) / (1 - lost_fraction) ** 2

    def is_exact_within(self, roundings: float) -> bool:
        """Test whether `roundings` rounding errors in each entry could leave no residual."""
        max_residual = roundings * np.hypot.reduce(self._weights**0.5 * self._residual_rounding)
        return bool(math.sqrt(self.fit.misfit) <= max_residual)

    @cached_property
    def _residual_rounding(self) -> np.ndarray:
        return _ROUNDING * (self._absolute_design @ np.abs(self.fit.mean) + np.abs(self.targets))

    @cached_property
    def _nodes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each g: its term of the integral, as a logarithm; 1/(1 + g); and u + (1 − u)/(1 + g)."""
        unexplained, rate = self.fit.misfit / self.total, len(self.targets) * self.scale**2 / 2
        if self.g is None:
            log_g = math.log(rate) + np.arange(-10, 100 + math.log(self.dof / unexplained), _STEP)
            log_prior = math.log(_STEP) + (math.log(rate / math.pi) - log_g) / 2 - rate * np.exp(-log_g)
        else:
            log_g, log_prior = np.log([self.g]), np.zeros(1)
        shrinkage = special.expit(-log_g)
        squares = unexplained + (1 - unexplained) * shrinkage
        return log_prior + (self.rank * np.log(shrinkage) - self.dof * np.log(squares)) / 2, shrinkage, squares


def _find_independent_columns(design: np.ndarray, intercept: bool) -> list[int]:
    matrix, _ = to_integer_matrix(np.column_stack([np.ones((len(design), int(intercept))), design]))
    echelon, rank = nmod_mat(matrix, _PRIME).rref()
    pivots = [next(j for j in range(echelon.ncols()) if echelon[i, j] != 0) for i in range(rank)]
    return [j - intercept for j in pivots[intercept:]]
