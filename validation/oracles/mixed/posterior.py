"""The evidence and posterior of a `DenseModel`, by generalised least squares (Harville, 1977).

    V = R + A·S·Aᵀ,   X = A·N,   F = (XᵀV⁻¹X)⁻¹,   P = V⁻¹ − V⁻¹X·F·XᵀV⁻¹
    −2 log Z = (n − f) log 2π + log|V| − log|F| − log|NᵀN| + tᵀPt

S is never inverted, so it may be singular. Nothing uses sparsity, or the Markov property of AR(1) noise.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from validation.oracles.mixed.arithmetic import FLOAT64, Arithmetic
from validation.oracles.mixed.model import DenseModel, Parameters, find_null_basis


def _compute_product_diagonal(left: Any, right: Any) -> Any:
    """Return the diagonal of `left` @ `right`ᵀ."""
    return np.asarray(left * right).sum(axis=-1)


class DensePosterior:
    """In float64, `parameters` may have a batch axis, and then so has every result."""

    def __init__(self, model: DenseModel, parameters: Parameters, arithmetic: Arithmetic = FLOAT64) -> None:
        self.model, self.parameters, self.arithmetic = model, parameters, arithmetic
        convert, invert, log_determinant, get_log_two_pi = arithmetic
        self.columns, self.flat_basis = convert(model.columns), convert(model.flat_basis)
        self.targets = convert(model.targets[:, None])
        self.noise_sds = self._compute_noise_sds(model.noise, model.noise_weights)
        self.noise = self.noise_sds * self._compute_correlations(model.noise) * self.noise_sds.mT
        self.priors = [*self._build_group_priors(), *self._build_term_priors()]
        self.kernels = [self.columns[:, block] @ prior @ self.columns[:, block].mT for block, prior in self.priors]
        covariance = sum(self.kernels, self.noise)
        precision = invert(covariance)
        self.flat_columns = self.columns @ self.flat_basis
        weighted = self.flat_columns.mT @ precision
        self.flat_gain = invert(weighted @ self.flat_columns) @ weighted
        self.projection = precision - weighted.mT @ self.flat_gain
        self.dual = self.projection @ self.targets
        self.distance = np.asarray(self.targets * self.dual).sum(axis=(-2, -1))
        self.log_constant = log_determinant(self.flat_basis.mT @ self.flat_basis) - model.dof * get_log_two_pi()
        self.log_determinant = log_determinant(covariance) + log_determinant(weighted @ self.flat_columns)
        self.log_evidence = (self.log_constant - self.log_determinant - self.distance) / 2

    def _compute_noise_sds(self, noise: Mapping[str, Any], weights: Any) -> Any:
        """Return the marginal noise SD of each row, as a column."""
        convert = self.arithmetic.convert
        indices = np.searchsorted(self.model.noise_labels, noise.get("levels", [0] * len(weights)))
        precisions = convert(self.parameters.beta[..., None]) * convert(weights)
        return (convert(self.parameters.noise_ratios[..., indices]) / precisions**0.5)[..., None]

    def _compute_correlations(self, noise: Mapping[str, Any]) -> Any:
        """Return the correlation of the noise in the rows that `noise` describes with that in the data."""
        convert, data = self.arithmetic.convert, self.model.noise
        if "time" not in data:
            return convert(np.eye(len(self.model.targets)))
        lags = np.abs(np.subtract.outer(noise["time"], data["time"]))
        phi = convert(self.parameters.phi[..., None])
        distinct, indices = np.unique(lags, return_inverse=True)
        powers = np.concatenate([phi**lag for lag in distinct.tolist()], axis=-1)
        is_same_series = np.equal.outer(noise.get("series", 0), data.get("series", 0))
        return convert(np.broadcast_to(is_same_series, lags.shape)) * powers[..., indices.reshape(lags.shape)]

    def _build_group_priors(self) -> list[tuple[Any, Any]]:
        """Return each group's columns and P⁺/α. With Π the projector on its null space, P⁺ = (P + Π)⁻¹ − Π."""
        convert, invert = self.arithmetic[:2]
        priors = []
        for g, (columns, penalty) in enumerate(zip(self.model.groups.values(), self.model.penalties, strict=True)):
            null_basis, alpha = convert(find_null_basis(penalty)), self.parameters.alphas[..., g, None, None]
            projector = null_basis @ invert(null_basis.mT @ null_basis) @ null_basis.mT
            variance = convert(np.isfinite(alpha)) / convert(np.where(np.isfinite(alpha), alpha, 1))
            priors.append((columns, (invert(convert(penalty) + projector) - projector) * variance))
        return priors

    def _build_term_priors(self) -> list[tuple[Any, Any]]:
        return [
            (term.columns, self.arithmetic.convert(np.kron(np.eye(len(term.labels)), covariance)))
            for term, covariance in zip(self.model.terms, self.parameters.covariances, strict=True)
        ]

    def compute_fixed_point(self) -> dict[str, Any]:
        """Return tr(PK) and tᵀPKPt, for the covariance K of each group, each term and the noise."""
        kernels = [*self.kernels, self.noise]
        products = {"traces": self.projection, "squares": self.dual * self.dual.mT}
        return {
            name: np.stack([np.asarray(matrix * kernel).sum(axis=(-2, -1)) for kernel in kernels], axis=-1)
            for name, matrix in products.items()
        }

    def compute_log_likelihood(self) -> Any:
        """Return the log likelihood at the posterior mean, with the flat directions integrated out."""
        invert, log_determinant = self.arithmetic[1:3]
        flat_precision = self.flat_columns.mT @ invert(self.noise) @ self.flat_columns
        misfit = (self.dual.mT @ self.noise @ self.dual)[..., 0, 0]
        return (self.log_constant - log_determinant(self.noise) - log_determinant(flat_precision) - misfit) / 2

    @cached_property
    def moments(self) -> tuple[Any, Any]:
        """The posterior mean K·t of c, as a column, and its covariance, which is that of the error K·t − c."""
        identity = self.arithmetic.convert(np.eye(self.columns.shape[1]))
        gain = self.flat_basis @ self.flat_gain
        for block, prior in self.priors:
            gain[..., block, :] += prior @ self.columns[:, block].mT @ self.projection
        complement = identity - gain @ self.columns
        parts = (complement[..., block] @ prior @ complement[..., block].mT for block, prior in self.priors)
        return gain @ self.targets, sum(parts, gain @ self.noise @ gain.mT)

    def predict_new_rows(self) -> dict[str, Any]:
        """Return the mean of each new target, and the parts of its variance from c and from the noise."""
        model, convert = self.model, self.arithmetic.convert
        new, noise = model.new, model.new.get("noise", {})
        rows = convert(model.expand_rows(new["design"], new["random_effects"]))
        sds = self._compute_noise_sds(noise, new["noise_weights"])
        cross_covariance = convert(np.zeros((len(rows), len(model.targets))))
        if "time" in noise:
            # A row at a time that is in the data is a replicate, whose noise is independent of the data's.
            is_same_series = np.equal.outer(noise.get("series", 0), model.noise.get("series", 0))
            is_replicate = (np.equal.outer(noise["time"], model.noise["time"]) & is_same_series).any(axis=1)
            correlations = self._compute_correlations(noise) * convert(~is_replicate[:, None])
            cross_covariance = sds * correlations * self.noise_sds.mT
        regression = cross_covariance @ self.arithmetic.invert(self.noise)
        rows = rows - regression @ self.columns
        mean, covariance = self.moments
        return {
            "predicted": (rows @ mean + regression @ self.targets)[..., 0],
            "function_variance": _compute_product_diagonal(rows @ covariance, rows),
            "new_noise_variance": sds[..., 0] ** 2 - _compute_product_diagonal(regression, cross_covariance),
        }

    def compute_fields(self) -> dict[str, Any]:
        """Return log Z, the moments, the fixed point's terms and, if the model has new rows, their predictions."""
        mean, covariance = self.moments
        count = self.model.weight_count
        fields = {
            "log_evidence": self.log_evidence,
            "mean": mean[..., 0],
            "variance": np.diagonal(covariance, axis1=-2, axis2=-1),
            "covariance": covariance[..., :count, :count],
        }
        return fields | self.compute_fixed_point() | (self.predict_new_rows() if self.model.new else {})
