"""The principal axes of the posterior: the interface that float64 and exact arithmetic both implement.

The first `flat` axes have a flat prior, such as the value of the function at the mean of the data, and a posterior
variance of 1/β. The others are the directions of `spectra`. In the remaining null space, the posterior equals the
prior. In this module the weights begin with the intercept, if there is one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from evidence_core._covariance.weight_prior import WeightPrior
from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._solvers.spectral.spectrum import SpectralState, Spectrum

Predictor = Callable[[Array, Array | None], tuple[Array, Array]]

_BLOCK_ENTRIES = 2**20


class Axes(ABC):
    """In the methods that take `rows` of a design, `intercept_value` is their entry in the column of ones."""

    prior: WeightPrior
    intercept: int
    columns: int
    flat: int
    has_null_space: bool
    spectra: Spectrum  # with a leading axis over the targets

    @abstractmethod
    def compute_mean(self, state: SpectralState) -> Any:
        """Return the posterior mean for each target, in the precision that `to_weights` and `evaluate` require."""

    @abstractmethod
    def to_weights(self, mean: Any) -> Array:
        """Convert `mean` to float64 weights, with a column for each target."""

    @abstractmethod
    def evaluate(self, mean: Any, rows: Array, offset: Array | None = None) -> Array:
        """Return the function at `rows` minus `offset`, with a column for each target. Subtract before rounding."""

    @abstractmethod
    def compute_coordinates(self, rows: Array, intercept_value: float = 1.0) -> Array:
        """Return the derivative of the function at each of `rows` along each axis."""

    @abstractmethod
    def project_on_null_space(self, rows: Array, intercept_value: float = 1.0) -> Array:
        """Return the null-space components of `rows`, whose squares sum to their prior variance at α = 1."""

    @property
    @abstractmethod
    def basis(self) -> Array:
        """The derivative of each weight along each axis."""

    def build_predictor(self, mean: Any, sds: Array, row_count: int) -> Predictor:
        """Return a function for the predictive mean and SD of one target, tuned for about `row_count` rows."""

        def predict(block: Array, offset: Array | None) -> tuple[Array, Array]:
            return self.evaluate(mean, block, offset)[:, 0], compute_column_norms(
                (self.compute_coordinates(block) * sds).T
            )

        return predict

    @cached_property
    def null_space_sds(self) -> Array:
        """The null space's contribution to the SD of each weight, at α = 1."""
        sds = np.zeros(len(self.basis))
        if not self.has_null_space:
            return sds
        design_basis = self.basis[self.intercept :]
        prior_sds = self.prior.compute_sds(self.columns)
        with np.errstate(all="ignore"):
            null_space_fractions = 1 - (compute_column_norms(design_basis[:, self.flat :].T) / prior_sds) ** 2
            sds[self.intercept :] = prior_sds * np.sqrt(null_space_fractions)
        # That difference cancels for well-determined weights, and is not valid for weights with a flat prior.
        is_accurate = (null_space_fractions > 0.5) & ~design_basis[:, : self.flat].any(axis=1)
        remaining_indices = np.flatnonzero(~np.append([False] * self.intercept, is_accurate).astype(bool))
        for indices in np.array_split(remaining_indices, len(remaining_indices) * self.columns // _BLOCK_ENTRIES + 1):
            sds[indices] = compute_column_norms(self.project_weights_on_null_space(indices).T)
        return sds

    def compute_null_space_covariance(self) -> Array:
        """Return the null space's contribution to the covariance of the weights, at α = 1."""
        count = len(self.basis)
        if not self.has_null_space:
            return np.zeros((count, count))
        directions = self.project_weights_on_null_space(np.arange(count))
        return directions @ directions.T

    def project_weights_on_null_space(self, indices: np.ndarray) -> Array:
        """Return the null-space components of the weights with the ascending `indices`."""
        rows = (indices[:, None] - self.intercept == np.arange(self.columns)).astype(float)
        count = np.count_nonzero(indices < self.intercept)
        return np.vstack(
            [self.project_on_null_space(rows[:count]), self.project_on_null_space(rows[count:], intercept_value=0.0)]
        )

    def sample_null_space(self, rng: np.random.Generator, draws: int) -> Array:
        """Draw the null-space component of the weights, at α = 1."""
        directions = self.project_weights_on_null_space(np.arange(len(self.basis)))
        return rng.standard_normal((draws, directions.shape[1])) @ directions.T
