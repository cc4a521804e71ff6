"""The evidence as a sum over independent directions.

Let Φ = U·diag(s)·Vᵀ and z = Uᵀt. Each zᵢ is an independent Gaussian of variance sᵢ²/α + 1/β, and the rest of t is pure
noise. Every formula here follows from that, subtracts no large terms, and is valid in the limits α = ∞ and β = ∞.
Equation numbers are those of Bishop (2006), whose λᵢ is βsᵢ².
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._input_validation import Array

LOG_2PI = math.log(2 * math.pi)
_BLOCK_ENTRIES = 2**16
_LOG_NEGLIGIBLE = math.log(1e-20)  # a smaller λ/α has no effect in float64


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The sufficient statistics for log Z. For many targets, `projections` and `residual` have a leading axis."""

    dof: int  # n, less one for an intercept
    singular_values: Array  # s: positive and descending
    projections: Array  # z
    residual: Any  # the norm of t outside the span of Φ
    log_constant: float  # from the noise weights and the intercept
    log_neglected: float = -math.inf  # log of the largest singular value too small to represent together with s

    @property
    def rank(self) -> int:
        return len(self.singular_values)

    def select_targets(self, index: Any) -> "Spectrum":
        """Return the spectrum of the targets that `index` selects."""
        projections, residual = self.projections[index], self.residual[index]
        return Spectrum(self.dof, self.singular_values, projections, residual, self.log_constant, self.log_neglected)

    def evaluate(self, alpha: ArrayLike, beta: ArrayLike) -> "SpectralState":
        if self.log_neglected > -math.inf:
            with np.errstate(invalid="ignore"):
                log_ratios = np.log(beta) - np.log(alpha)
            if np.any((2 * self.log_neglected + log_ratios > _LOG_NEGLIGIBLE) & (log_ratios < math.inf)):
                raise ValueError(
                    "design has directions over 1e289 apart in scale, or below 1e-299, and at this alpha and beta the "
                    "smallest matter too: rescale its columns"
                )
        return SpectralState(self, np.asarray(alpha), np.asarray(beta))

    def evaluate_grid(self, quantity: Callable[["SpectralState"], Array], alpha: ArrayLike, beta: ArrayLike) -> Array:
        """Evaluate the scalar `quantity` at each (α, β), in bounded memory."""
        grid = np.broadcast(alpha, beta)
        if grid.size * self.rank <= _BLOCK_ENTRIES:
            return quantity(self.evaluate(*np.broadcast_arrays(alpha, beta)))
        block_count = min(grid.size, grid.size * self.rank // _BLOCK_ENTRIES)
        alphas, betas = (np.array_split(array.ravel(), block_count) for array in np.broadcast_arrays(alpha, beta))
        values = [quantity(self.evaluate(a, b)) for a, b in zip(alphas, betas, strict=True)]
        return np.concatenate(values).reshape(grid.shape)

    def compute_profile(self, log_ratio: ArrayLike) -> tuple[Array, Array]:
        """Return log det(A/α) and log(‖t − Φm‖² + (α/β)·mᵀm), which depend only on `log_ratio` = log(α/β)."""
        with np.errstate(divide="ignore"):
            costs = np.logaddexp(0.0, 2 * np.log(self.singular_values) - np.asarray(log_ratio)[..., None])
            log_projection_term = np.logaddexp.reduce(
                2 * np.log(np.abs(self.projections)) - costs, axis=-1, initial=-np.inf
            )
            return costs.sum(axis=-1), np.logaddexp(log_projection_term, 2 * np.log(self.residual))

    @np.errstate(over="ignore")
    def compute_log_evidence(self, log_det: ArrayLike, log_misfit: ArrayLike, log_beta: ArrayLike) -> Array:
        """Return log Z from the result of `compute_profile` and log β, even where β is outside the range of float64."""
        return self.compute_log_density(log_det - self.dof * np.asarray(log_beta), np.exp(np.add(log_beta, log_misfit)))

    def compute_log_density(self, log_det: Array, distance: Array) -> Array:
        """Return the Gaussian log density of the targets, from the log determinant and the squared `distance`."""
        # Outside the support of a degenerate Gaussian, the distance dominates the determinant.
        total = np.where(distance == np.inf, np.inf, log_det + distance)
        return self.log_constant - (self.dof * LOG_2PI + total) / 2


class SpectralState:
    """A spectrum at given α and β. The last axis of each array runs over the directions.

    `signal_ratio` and `noise_ratio` are the SDs of a projection's signal and noise, divided by its total SD.
    """

    @np.errstate(all="ignore")
    def __init__(self, spectrum: Spectrum, alpha: Array, beta: Array) -> None:
        self.spectrum, self.alpha, self.beta = spectrum, alpha, beta
        self._root_alpha = np.sqrt(alpha)[..., None]
        self._root_beta = np.sqrt(beta)[..., None]
        signal = spectrum.singular_values / self._root_alpha
        noise = 1 / self._root_beta
        self._sd = np.hypot(signal, noise)  # the prior predictive SD of each projection
        self.signal_ratio = signal / self._sd
        self.noise_ratio = noise / self._sd
        self.score = spectrum.projections / self._sd
        self.residual_distance = np.fmax(spectrum.residual * self._root_beta[..., 0], 0.0) ** 2  # fmax takes 0·∞ as 0
        self._is_finite = math.isfinite(self.signal_ratio.sum())
        if not self._is_finite:
            self._apply_limits()

    def _apply_limits(self) -> None:
        values, projections = self.spectrum.singular_values, self.spectrum.projections
        is_degenerate = self._sd == 0  # α = β = ∞, with the limit in α taken first
        has_overflowed = self._sd == np.inf
        self.signal_ratio = np.where(is_degenerate, 0.0, np.where(has_overflowed, 1.0, self.signal_ratio))
        self.noise_ratio = np.where(has_overflowed, self._root_alpha / self._root_beta / values, self.noise_ratio)
        self.noise_ratio[is_degenerate] = 1.0
        self.score = np.where(has_overflowed, projections / values * self._root_alpha, self.score)
        self.score[is_degenerate & (projections == 0)] = 0.0

    def compute_gamma(self) -> Array:
        """Return γ = Σ λᵢ/(α + λᵢ), Eq. 3.91."""
        return _sum_squares(self.signal_ratio)

    def compute_noise_dof(self) -> Array:
        """Return n − γ as a direct sum, since the subtraction cancels when γ is near n."""
        return self.spectrum.dof - self.spectrum.rank + _sum_squares(self.noise_ratio)

    @np.errstate(all="ignore")
    def compute_mean_coordinates(self) -> Array:
        """Return m along the axes, Eq. 3.53."""
        least_squares = self.spectrum.projections / self.spectrum.singular_values
        return np.where(
            self.signal_ratio > 0.5,
            self.signal_ratio**2 * least_squares,
            self.compute_standardised_mean() / self._root_alpha,
        )

    @np.errstate(all="ignore")
    def compute_posterior_sds(self) -> Array:
        """Return the posterior SD along each axis, (α + λᵢ)^(−1/2)."""
        data_dominated = self.signal_ratio / self._root_beta / self.spectrum.singular_values
        return np.where(self.signal_ratio > 0.5, data_dominated, self.noise_ratio / self._root_alpha)

    @np.errstate(all="ignore")
    def compute_inverse_sds(self) -> Array:
        """Return the reciprocal of the prior predictive SD of each projection."""
        return np.where(self._sd == np.inf, self._root_alpha / self.spectrum.singular_values, 1 / self._sd)

    def compute_penalty(self) -> Array:
        """Return α·mᵀm."""
        return _sum_squares(self.compute_standardised_mean())

    def compute_standardised_mean(self) -> Array:
        """Return √α·m along the axes."""
        return self.signal_ratio * np.where(self.signal_ratio > 0, self.score, 0.0)

    def compute_misfit(self) -> Array:
        """Return β·‖t − Φm‖²."""
        return _sum_squares(self.noise_ratio * self.score) + self.residual_distance

    @np.errstate(all="ignore")
    def compute_direction_costs(self) -> Array:
        """Return ½ log(1 + λᵢ/α)."""
        large_costs = -np.log(self.noise_ratio)
        large_costs = np.where(
            self.noise_ratio < 1e-300, self._compute_log_sds() + np.log(self._root_beta), large_costs
        )
        return np.where(self.signal_ratio < 0.5, -np.log1p(-(self.signal_ratio**2)) / 2, large_costs)

    def _compute_log_sds(self) -> Array:
        if self._is_finite:
            return np.log(self._sd)
        log_signal = np.log(self.spectrum.singular_values) - np.log(self._root_alpha)
        return np.where(self._sd == np.inf, log_signal, np.log(self._sd))

    @np.errstate(all="ignore")
    def compute_log_evidence(self) -> Array:
        """Return log Z, Eq. 3.86."""
        spectrum = self.spectrum
        log_det = 2 * self._compute_log_sds().sum(axis=-1)
        if spectrum.dof > spectrum.rank:
            log_det = log_det - (spectrum.dof - spectrum.rank) * np.log(self.beta)
        return spectrum.compute_log_density(log_det, _sum_squares(self.score) + self.residual_distance)

    @np.errstate(all="ignore")
    def compute_log_likelihood(self) -> Array:
        return self.spectrum.compute_log_density(-self.spectrum.dof * np.log(self.beta), self.compute_misfit())

    def compute_log_occam_factor(self) -> Array:
        return -self.compute_penalty() / 2 - self.compute_direction_costs().sum(axis=-1)

    def compute_alpha_gradient(self) -> Array:
        """Return ∂log Z/∂log α, Eq. 3.89."""
        return (self.compute_gamma() - self.compute_penalty()) / 2

    def compute_beta_gradient(self) -> Array:
        """Return ∂log Z/∂log β, Eq. 3.94."""
        return (self.compute_noise_dof() - self.compute_misfit()) / 2

    def compute_curvature(self) -> Array:
        """Return the negative Hessian of log Z in (log α, log β), at one point."""
        signal = self.signal_ratio**2
        noise = self.noise_ratio**2
        scaled_scores = np.stack([signal, noise]) * self.score
        cross_term = np.sum(signal * noise * (1 - self.score**2))
        return (
            scaled_scores @ scaled_scores.T
            + np.array([[cross_term, -cross_term], [-cross_term, cross_term + self.residual_distance]])
        ) / 2


def _sum_squares(vectors: Array) -> Array:
    return np.vecdot(vectors, vectors)
