"""Changes of variables that make a hierarchical posterior nearly Gaussian, so that a Student t can fit it.

There are three, and any may be left out. The first writes centred variables in their non-centred form, which opens
the neck of a funnel. The second regresses each coordinate on the hyperparameters, and keeps the standardised
residual. The third gives each hyperparameter a heavy tail of its own, which a multivariate t cannot: its draws go
far out in all coordinates at once. A warp shapes only a proposal. A poor one costs time, and the weights correct it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from validation.smc.regression import LocationScaleRegression
from validation.smc.target import Target

#: With fewer coordinates than this to regress, splitting the mixture does as well. Empirical.
MIN_REGRESSED = 4


@dataclass(frozen=True)
class SinhTransform:
    """x = centre + width · sinh((y − centre)/width) in some columns, so that a normal y gives log-normal tails."""

    columns: NDArray
    centre: NDArray
    width: NDArray

    def forward(self, points: NDArray) -> tuple[NDArray, NDArray]:
        standard = (points[:, self.columns] - self.centre) / self.width
        points = points.copy()
        points[:, self.columns] = self.centre + self.width * np.arcsinh(standard)
        return points, -np.log1p(standard**2).sum(axis=1) / 2

    def inverse(self, points: NDArray) -> NDArray:
        standard = (points[:, self.columns] - self.centre) / self.width
        points = points.copy()
        points[:, self.columns] = self.centre + self.width * np.sinh(standard)
        return points


@dataclass(frozen=True)
class Warp:
    target: Target
    is_non_centred: bool = False
    layers: tuple[LocationScaleRegression | SinhTransform, ...] = ()

    def forward(
        self, points: NDArray, non_centred: tuple[NDArray, NDArray] | None = None
    ) -> tuple[NDArray, NDArray | float]:
        """The warped points, and the log Jacobian at each. Pass `target.to_non_centred(points)` if it is known."""
        log_jacobian: NDArray | float = 0.0
        if self.is_non_centred:
            points, log_jacobian = non_centred or self.target.to_non_centred(points)
        for layer in self.layers:
            points, layer_log_jacobian = layer.forward(points)
            log_jacobian = log_jacobian + layer_log_jacobian
        return points, log_jacobian

    def inverse(self, points: NDArray) -> NDArray:
        for layer in reversed(self.layers):
            points = layer.inverse(points)
        return self.target.to_centred(points) if self.is_non_centred else points


def can_warp(target: Target) -> bool:
    return target.is_centred or _can_regress(target)


def select_warp(target: Target, sample: NDArray, effective_count: float) -> Warp:
    """Return the warp that maximises the likelihood of `sample`, whose effective size is `effective_count`."""
    if not target.is_centred:
        return _add_regression(Warp(target), sample, effective_count)

    def score_warp(warp: Warp) -> float:
        warped, log_jacobian = warp.forward(sample)
        fit = np.mean(log_jacobian) - np.log(warped.std(axis=0)).sum()
        # Prefer the non-centred form in a near tie: only it remains valid as a scale tends to 0.
        return float(np.nan_to_num(fit, nan=-np.inf)) + 0.02 * target.dimension**0.5 * warp.is_non_centred

    return max(
        (_add_regression(Warp(target, choice), sample, effective_count) for choice in (True, False)), key=score_warp
    )


def _can_regress(target: Target) -> bool:
    return 0 < len(target.hyperparameters) <= target.dimension - MIN_REGRESSED


def _add_regression(warp: Warp, sample: NDArray, effective_count: float) -> Warp:
    target = warp.target
    if not _can_regress(target):
        return warp
    try:
        regression = LocationScaleRegression.fit(
            warp.forward(sample)[0], target.hyperparameters, target.scales, effective_count
        )
    except np.linalg.LinAlgError:  # The square of a draw from a vague prior overflowed.
        return warp
    return Warp(target, warp.is_non_centred, (regression,))
