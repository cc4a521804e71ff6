"""The mean and the log scale of each coordinate, as quadratics in the hyperparameters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

#: Past this many SDs of a hyperparameter there are too few particles to fit a curve, so it follows its tangent.
CURVED_RANGE = 2.5
#: A scale past e to this power is taken to be an accident of extrapolation.
MAX_LOG_SCALE = 300.0


@dataclass(frozen=True)
class LocationScaleRegression:
    """A triangular map to standardised residuals. The coefficients have a column for each coordinate.

    The hyperparameters that are scales stay as they are, the others are regressed on those, and all remaining
    coordinates on both. Each mean has a unit, which is 1, a scale or its reciprocal: a non-centred effect grows
    with its scale while the data are weak, and shrinks with it once they fix the effect itself.
    """

    hyperparameters: NDArray
    centre: NDArray
    spread: NDArray
    mean_coefficients: NDArray
    scale_coefficients: NDArray
    unit_coefficients: NDArray

    @classmethod
    def fit(cls, sample: NDArray, hyperparameters: NDArray, scales: int, effective_count: float) -> Self:
        """Fit to `sample`, of effective size `effective_count`. The first `scales` hyperparameters are scales."""
        low, centre, high = np.quantile(sample[:, hyperparameters], [0.16, 0.5, 0.84], axis=0)
        spread = np.maximum((high - low) / 2, np.spacing(np.abs(centre)))
        features = _build_features((sample[:, hyperparameters] - centre) / spread)
        coordinates = np.arange(sample.shape[1])
        blocks = [(np.setdiff1d(coordinates, hyperparameters), len(hyperparameters))]
        if 0 < scales < len(hyperparameters):
            blocks.append((hyperparameters[scales:], scales))

        # The log of each scale and of its reciprocal, up to a constant, as coefficients of the features.
        log_units = np.zeros((scales, features.shape[1]))
        for index in range(scales):
            log_units[index, _count_features(index)] = spread[index]
        log_units = np.concatenate([-log_units, log_units])

        coefficients = np.zeros((3, features.shape[1], sample.shape[1]))
        for columns, regressors in blocks:
            used = _count_features(regressors)
            fitted = _fit_block(features[:, :used], sample[:, columns], log_units[:, :used], effective_count)
            coefficients[:, :used, columns] = fitted
        if not np.isfinite(coefficients).all():
            raise np.linalg.LinAlgError("the regression overflowed")
        return cls(hyperparameters, centre, spread, *coefficients)

    def forward(self, points: NDArray) -> tuple[NDArray, NDArray]:
        mean, scale, log_volume = self._predict(points[:, self.hyperparameters], slice(None))
        residuals = np.subtract(points, mean, out=mean)
        residuals /= scale
        return residuals, -log_volume

    def inverse(self, residuals: NDArray) -> NDArray:
        given = residuals[:, self.hyperparameters]
        mean, scale, _ = self._predict(given, self.hyperparameters)
        mean, scale, _ = self._predict(mean + scale * given, slice(None))
        return mean + scale * residuals

    def _predict(self, hyperparameters: NDArray, columns: NDArray | slice) -> tuple[NDArray, NDArray, NDArray]:
        """Return the mean and scale of `columns` given `hyperparameters`, and the sum of the log scales."""
        features = _build_features((hyperparameters - self.centre) / self.spread)
        log_scale = features @ self.scale_coefficients[:, columns]
        np.clip(log_scale, -MAX_LOG_SCALE, MAX_LOG_SCALE, out=log_scale)
        log_volume = log_scale.sum(axis=1)
        scale = np.exp(log_scale, out=log_scale)
        mean = features @ self.mean_coefficients[:, columns]
        mean *= np.exp(features @ self.unit_coefficients[:, columns])
        return mean, scale, log_volume


def _count_features(hyperparameters: int) -> int:
    return (hyperparameters + 1) * (hyperparameters + 2) // 2


def _build_features(standard: NDArray) -> NDArray:
    """Return the pairwise products of 1 and the hyperparameters, ordered by the later factor."""
    full = np.column_stack([np.ones(len(standard)), standard])
    bounded = np.clip(full, -CURVED_RANGE, CURVED_RANGE)
    first, second = np.tril_indices(full.shape[1])
    return bounded[:, first] * full[:, second] + (full - bounded)[:, first] * bounded[:, second]


def _fit_block(features: NDArray, values: NDArray, log_units: NDArray, effective_count: float) -> NDArray:
    """Return the coefficients of the mean, the log scale and the log unit, fitting mean and scale alternately."""
    middle = np.median(values[::4], axis=0)
    offsets = values - middle
    # The log absolute residual is a noisy measure of scale, but is robust to outliers.
    floor = np.maximum(1e-3 * np.median(np.abs(offsets[::4]), axis=0), np.spacing(np.abs(middle)))
    scale = _solve_shrunk_least_squares(features, np.log(np.abs(offsets) + floor), effective_count)
    for _ in range(3):
        log_scale = features @ scale
        precision = np.exp(-log_scale.mean(axis=1, keepdims=True))
        precision = np.minimum(precision / np.median(precision), 30.0)
        mean = _solve_shrunk_least_squares(features * precision, offsets * precision, effective_count)
        mean[0] += middle
        unit = np.zeros_like(mean)
        precisions = np.exp(-log_scale)
        absolute_residuals = np.abs(values - features @ mean) * precisions
        for log_unit in log_units:
            scaled = features * np.exp(features @ log_unit)[:, None]
            other = _solve_shrunk_least_squares(scaled * precision, values * precision, effective_count)
            other_residuals = np.abs(values - scaled @ other) * precisions
            # A mean that follows a scale extrapolates more safely, so it wins a near tie.
            better = other_residuals.sum(axis=0) < np.where(unit.any(axis=0), 1, 1.005) * absolute_residuals.sum(axis=0)
            mean = np.where(better, other, mean)
            unit = np.where(better, log_unit[:, None], unit)
            absolute_residuals = np.where(better, other_residuals, absolute_residuals)
        typical = np.maximum(np.median(absolute_residuals[::8], axis=0), 1e-12)
        # One step of Fisher scoring. A standard normal's size has median 0.674 and mean √(2/π).
        score = np.minimum(0.674 * absolute_residuals / typical, 5.0) / np.sqrt(2 / np.pi) - 1
        scale = _solve_shrunk_least_squares(features, log_scale + np.log(typical) + score, effective_count)
    return np.array([mean, scale, unit])


def _solve_shrunk_least_squares(features: NDArray, values: NDArray, effective_count: float) -> NDArray:
    """Regress each column of `values` on `features`, with James–Stein shrinkage of the effects."""
    gram = features.T @ features
    # The ridge only regularises collinear features, as when a hyperparameter takes two values.
    inverse_factor = np.linalg.inv(np.linalg.cholesky(gram + 1e-9 * np.diag(np.diag(gram))))
    effects = inverse_factor @ (features.T @ values)
    explained = (effects**2).sum(axis=0)
    unexplained = np.einsum("ij,ij->j", values, values) - explained
    noise_variance = np.maximum(unexplained, 1e-12 * explained) / effective_count
    signal_to_noise = (effects[1:] ** 2 / noise_variance).mean(axis=1, keepdims=True)
    effects[1:] *= np.maximum(1 - 1 / signal_to_noise, 0)
    return inverse_factor.T @ effects
