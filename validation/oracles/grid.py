"""Integrals over the precisions by brute force: the trapezoid rule on a dense grid, in both at once.

Nothing is integrated in closed form. On smooth integrands that die away, the rule converges faster than any
power of its step, so the result on every other point bounds the error. The problems must be of modest
condition, with a single region of high density.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validation.oracles.contrasts import IsotropicModel, compute_span_basis

Fields = dict[str, Any]
_POINT_COUNT = 257
_LOG_RANGE = 80.0
_LOG_DENSITY_RANGE = 45.0  # nats below the maximum at which the grid may stop
#: The oracle raises an error if halving the number of points moves log Z by more than this.
RESOLUTION = 2e-9


class GridModel:
    """The textbook evidence in a design's singular directions, at any number of (log α, log β)."""

    def __init__(
        self, design: NDArray, targets: NDArray, prior: Fields, intercept: bool = False, **options: Any
    ) -> None:
        isotropic, k = IsotropicModel(design, targets, intercept, **options), design.shape[1]
        self.prior, self.rows, self.dof = prior, len(targets), len(isotropic.targets)
        self.centre, self.log_jacobian, self.total_weight = (
            isotropic.centre,
            isotropic.log_jacobian,
            isotropic.weights.sum(),
        )
        self.means = (
            [np.average(x, axis=0, weights=isotropic.weights) for x in (design, targets)] if intercept else None
        )
        # Rows of zeros change nothing but give a wide design its null space.
        left, right = (
            np.pad(x, [(0, max(k - self.dof, 0)), (0, 0)][: x.ndim]) for x in (isotropic.design, isotropic.targets)
        )
        if prior["kind"] in ("zellner-siow", "g"):
            basis = np.linalg.svd(left, full_matrices=False)[0][:, : compute_span_basis(design, intercept).shape[1]]
            self.values, self.axes = np.ones(basis.shape[1]), np.linalg.pinv(basis.T @ left)
        else:
            basis, self.values, right_vectors = np.linalg.svd(left, full_matrices=False)
            self.axes = isotropic.prior_factor @ right_vectors.T
        self.signal = basis.T @ right
        self.residual_square = math.fsum((right - basis @ self.signal) ** 2)

    def compute_log_evidence(self, log_alpha: Any, log_beta: Any) -> Any:
        total = np.exp(log_beta) * self.residual_square - (self.dof - len(self.values)) * log_beta
        for value, signal in zip(self.values, self.signal, strict=True):
            variance = value**2 * np.exp(-log_alpha) + np.exp(-log_beta)
            total = total + np.log(variance) + signal**2 / variance
        return self.log_jacobian - (total + self.dof * math.log(math.tau)) / 2

    def compute_log_joint(self, x: Any, y: Any) -> tuple[Any, Any, Any]:
        """Return log(prior × evidence), log α and log β, where `y` is log β and `x` is log α or log(α/β)."""
        match self.prior:
            case {"kind": "gamma", "alpha": alpha, "beta": beta}:
                log_alpha, log_prior = x, _compute_log_gamma_density(x, alpha) + _compute_log_gamma_density(y, beta)
            case {"kind": "normal-gamma", "shape": shape, "rate": rate}:
                log_alpha, log_prior = x + y, _compute_log_gamma_density(y, (shape, rate))
            case {"kind": "g"}:
                log_alpha, log_prior = x + y, 0 * x
            case _:
                log_alpha, log_prior = (
                    x + y,
                    _compute_log_gamma_density(x, (0.5, self.rows * self.prior.get("scale", 1) ** 2 / 2)),
                )
        return np.broadcast_arrays(self.compute_log_evidence(log_alpha, y) + log_prior, log_alpha, y)  # type: ignore[return-value]

    def integrate(self) -> Fields:
        """Return log Z; the mean and SD of each weight and any intercept; the covariance; and the mean of 1/β."""
        log_evidence, probabilities, noise, means, variances, axes = self._nodes
        mean, k = probabilities @ means, len(self.axes)
        covariance = axes * (probabilities @ variances) @ axes.T + (means - mean).T * probabilities @ (means - mean)
        return {
            "log_evidence": log_evidence,
            "mean": mean,
            "sd": np.sqrt(covariance.diagonal()),
            "covariance": covariance[:k, :k],
            "noise_variance": float(probabilities @ noise[:, 0]),
        }

    def predict(self, design: NDArray) -> tuple[NDArray, ...]:
        """Return each node's probability, the function's mean and variance at each row of `design`, and 1/β."""
        _, probabilities, noise, means, variances, axes = self._nodes
        rows = np.column_stack([design, np.ones(len(design))])[:, : len(axes)]
        return probabilities, means @ rows.T, variances @ (rows @ axes).T ** 2, noise

    @cached_property
    def _nodes(self) -> tuple[Any, ...]:
        """log Z; each node's probability, 1/β, mean and variance along each axis; and those axes."""
        x, y = self._build_grid()
        log_joint, log_alpha, log_beta = self.compute_log_joint(x[:, None], y)
        densities = np.exp(log_joint - log_joint.max())
        free = [axis for axis in (x, y) if len(axis) > 1]
        if abs(math.log(densities[::2, ::2].sum() * 2 ** len(free) / densities.sum())) > RESOLUTION:
            raise ArithmeticError("the grid is too coarse for this problem")
        cell = math.prod(np.ptp(axis) / (len(axis) - 1) for axis in free)
        log_evidence = log_joint.max() + math.log(densities.sum() * cell)

        alpha, beta = np.exp(log_alpha).reshape(-1, 1), np.exp(log_beta).reshape(-1, 1)
        variances, axes = 1 / (alpha + beta * self.values**2), self.axes
        means = self.centre + (beta * variances * self.values * self.signal) @ axes.T
        if self.means is not None:  # the level at the centre of the data is one more axis
            columns, target = self.means
            means = np.column_stack([means, target - means @ columns])
            axes = np.block([[axes, np.zeros((len(axes), 1))], [-columns @ axes, 1.0]])
            variances = np.column_stack([variances, 1 / (beta * self.total_weight)])
        return log_evidence, densities.ravel() / densities.sum(), 1 / beta, means, variances, axes

    def compute_laplace_approximation(self) -> Fields:
        """Return MacKay's approximation at the maximum over the free precisions, less the integral.

        Under gamma priors on both, it gives the error bars too. Newton's method on central differences of step
        h = 0.001, so all are good to about h².
        """
        is_ratio, h = self.prior["kind"] != "gamma", 1e-3

        def compute_grid_values(x: NDArray, y: NDArray) -> NDArray:
            return self.compute_log_evidence(x[:, None] + is_ratio * y, y)

        x, y = self._build_axes(20.0)
        i, j = np.unravel_index(compute_grid_values(x, y).argmax(), (len(x), len(y)))
        point, steps, free = np.array([x[i], y[j]]), np.array([-h, 0, h]), np.array([len(x), len(y)]) > 1
        for _ in range(10):
            stencil = compute_grid_values(point[0] + steps, point[1] + steps)
            slope = np.array([stencil[2, 1] - stencil[0, 1], stencil[1, 2] - stencil[1, 0]]) / (2 * h)
            mixed = (stencil[2, 2] - stencil[2, 0] - stencil[0, 2] + stencil[0, 0]) / 4
            curvature = -np.array([[stencil[:, 1] @ [1, -2, 1], mixed], [mixed, stencil[1] @ [1, -2, 1]]]) / h**2
            covariance = np.linalg.inv(curvature[np.ix_(free, free)])
            point[free] += covariance @ slope[free]
        log_maximum, log_alpha, log_beta = self.compute_log_joint(*point)
        gamma = np.sum(1 / (1 + np.exp(log_alpha - log_beta) / self.values**2))
        # Where α is tied to β, every row measures the two together.
        counts = np.array([gamma, self.dof if is_ratio and not free[0] else self.dof - gamma])
        gap = log_maximum + np.log(math.tau * 2 / counts[free]).sum() / 2 - self.integrate()["log_evidence"]
        names = np.array(["log_alpha_sd", "log_beta_sd"])[free]
        return {"gap": gap, **dict(zip(names, np.sqrt(covariance.diagonal()), strict=True))}

    def _build_axes(self, log_range: float) -> list[NDArray]:
        """Return the x and y of `compute_log_joint`. A precision that the prior fixes has a single point."""
        prior = self.prior
        first = {"gamma": prior.get("alpha"), "normal-gamma": prior.get("ratio", 1.0), "g": 1 / prior.get("g", 1.0)}
        return [
            np.log([fixed_value])
            if isinstance(fixed_value, int | float)
            else np.linspace(-log_range, log_range, _POINT_COUNT)
            for fixed_value in (first.get(prior["kind"]), prior.get("beta"))
        ]

    def _build_grid(self) -> list[NDArray]:
        """Narrow the axes to where the log density is within `_LOG_DENSITY_RANGE` of its maximum."""
        grid = self._build_axes(_LOG_RANGE)
        for _ in range(3):
            log_joint = self.compute_log_joint(grid[0][:, None], grid[1])[0]
            has_mass = log_joint > log_joint.max() - _LOG_DENSITY_RANGE
            for i, axis in enumerate(grid):
                indices = np.flatnonzero(has_mass.any(axis=1 - i))
                grid[i] = np.linspace(
                    axis[max(indices[0] - 1, 0)], axis[min(indices[-1] + 1, len(axis) - 1)], len(axis)
                )
        return [np.linspace(axis[0], axis[-1], 2 * len(axis) - 1) for axis in grid]


def _compute_log_gamma_density(log_x: Any, parameters: Any) -> Any:
    """Return the log density of log x, for x ~ Gamma(*`parameters`), or 0 where `parameters` fixes x."""
    if not np.ndim(parameters):
        return 0 * log_x
    shape, rate = parameters
    return shape * (log_x + math.log(rate)) - rate * np.exp(log_x) - math.lgamma(shape)
