"""The blocked Cholesky factorisation of the model at many variance ratios λ_g = v_g/σ² at once.

The group with the most columns is rotated to its singular vectors, along which its block is diagonal. Eliminating it
scales direction i by the shrinkage factor hᵢ = 1/(1 + λsᵢ²). So a point costs one factorisation of the other groups'
columns and the targets, Y, however large that group is:

    K = YᵀHY + diag(1/λ, 0) = RᵀR,     tᵀC⁻¹t·σ² = the last pivot of R, squared.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from evidence_core._accuracy import EPSILON
from evidence_core._covariance.variance_components import VarianceComponents
from evidence_core._input_validation import Array
from evidence_core._linalg.blas import multiply_matrices
from evidence_core._linalg.least_squares import compute_column_norms, invert_triangular
from evidence_core._solvers.dense.diagonal_block import DiagonalBlock, diagonalise_group

_BATCH_ENTRIES = 2**18
_MAX_BATCHED_ORDER = 32  # up to which one call of NumPy's is faster than one of SciPy's for each matrix
_MAX_CHOLESKY_ERROR = 1e-8  # nats. Where forming K would cost more, R comes from QR


class ConditionalPosterior(NamedTuple):
    """The posterior at one set of ratios, in the coordinates of `BlockCholesky.rotate_rows`.

    Its covariance is σ² times the sum of three terms: covariance_factor·covariance_factorᵀ, `axis_variances`
    along the diagonal block's axes, and `null_variances` for each column of the part orthogonal to them.
    """

    mean: Array
    covariance_factor: Array
    axis_variances: Array
    null_variances: Array
    penalised_rss: float  # σ² is inverse gamma, with shape dof/2 and scale penalised_rss/2


class BlockCholesky:
    """`order` is the number of columns of Y. Every method takes positive ratios, with a row for each point.

    A `diagonal` block of several groups replaces the largest group. `largest_group` then has no special role.
    """

    def __init__(self, components: VarianceComponents, diagonal: DiagonalBlock | None = None) -> None:
        self.components = components
        self.largest_group = int(np.argmax(components.group_ranks)) if len(components.group_ranks) else -1
        diagonal = diagonal or diagonalise_group(components, self.largest_group)
        self.is_diagonal, vectors, self.singular_values, self.axes, self.axis_group_indices, self._rounding_norms = (
            diagonal
        )
        self.other_group_indices = components.group_indices[~self.is_diagonal]
        has_null_space = len(self.axes) < self.axes.shape[1]
        self.null_group_indices = components.group_indices[self.is_diagonal & has_null_space]
        others = np.column_stack([components.design[:, ~self.is_diagonal], components.targets])
        self.order = others.shape[1]
        self._projections = vectors.T @ others
        residual = (others - vectors @ self._projections) * (len(self.singular_values) < len(others))
        self._residual_factor = np.asarray(np.linalg.qr(residual, mode="r"))
        self._residual_gram = self._residual_factor.T @ self._residual_factor

    def evaluate(self, ratios: Array) -> tuple[Array, Array]:
        """Return log det(C/σ²) and σ²·tᵀC⁻¹t at each row of `ratios`."""
        log_determinants, penalised_rss = [], []
        for batch in self._split_batches(ratios):
            shrinkage_factors, factors = self._factorise(batch)
            pivots = np.abs(factors.diagonal(axis1=1, axis2=2))
            prior_terms = np.log(batch)[:, self.other_group_indices].sum(axis=1) - np.log(shrinkage_factors).sum(axis=1)
            log_determinants.append(2 * np.log(pivots[:, :-1]).sum(axis=1) + prior_terms)
            penalised_rss.append(np.square(pivots[:, -1]))
        return np.concatenate(log_determinants), np.concatenate(penalised_rss)

    def estimate_error(self, ratios: Array) -> float:
        """Estimate the change in log Z at one point from rounding each column, relative to that column's own norm."""
        posterior = next(self.generate_posteriors(ratios[None]))
        rank = len(self.singular_values)
        column_norms = compute_column_norms(self.components.design)
        scales = np.append(compute_column_norms((self.axes * self._rounding_norms).T), column_norms[~self.is_diagonal])
        variances = np.vecdot(posterior.covariance_factor, posterior.covariance_factor)
        variances[:rank] += posterior.axis_variances
        posterior_spread = math.sqrt(variances @ np.square(scales))
        cancellation = (
            self.components.dof * (1 + np.linalg.norm(posterior.mean * scales)) / math.sqrt(posterior.penalised_rss)
        )
        return 4 * EPSILON * float(posterior_spread + cancellation) + self.components.structure.relative_error

    @property
    def residual_norm(self) -> float:
        """A lower bound on the norm of the targets' least-squares residual."""
        return abs(float(self._residual_factor[-1, -1])) if len(self._residual_factor) == self.order else 0.0

    def stack_other_columns(self) -> Array:
        """Return Y in a basis of the rows that begins with the largest group's left singular vectors."""
        return np.vstack([self._projections, self._residual_factor])

    def eliminate_largest_group(self, ratios: Array) -> Array:
        """Return a triangular factor of YᵀHY at each row of `ratios`."""
        shrinkage_factors = self._compute_shrinkage_factors(ratios)
        padding = np.zeros((max(self.order - len(self.singular_values) - len(self._residual_factor), 0), self.order))
        stacks = (
            np.vstack([self._projections * np.sqrt(each[:, None]), self._residual_factor, padding])
            for each in shrinkage_factors
        )
        return np.array([np.linalg.qr(rows, mode="r") for rows in stacks])

    def generate_posteriors(self, ratios: Array) -> Iterator[ConditionalPosterior]:
        """Yield the posterior of the weights at each row of `ratios`."""
        for batch in self._split_batches(ratios):
            for point, shrinkage_factors, factor in zip(batch, *self._factorise(batch), strict=True):
                axis_variances = point[self.axis_group_indices] * shrinkage_factors
                covariance_factor = invert_triangular(factor[:-1, :-1])
                mean = covariance_factor @ factor[:-1, -1]
                gains = (axis_variances * self.singular_values)[:, None] * self._projections
                yield ConditionalPosterior(
                    np.concatenate([gains[:, -1] - gains[:, :-1] @ mean, mean]),
                    np.vstack([-multiply_matrices(gains[:, :-1], covariance_factor), covariance_factor]),
                    axis_variances,
                    point[self.null_group_indices],
                    factor[-1, -1] ** 2,
                )

    def rotate_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return `rows` on the diagonal block's axes and the other columns, and their part orthogonal to the axes."""
        largest = rows[:, self.is_diagonal]
        in_span = largest @ self.axes.T
        orthogonal = largest - in_span @ self.axes if len(self.axes) < largest.shape[1] else largest[:, :0]
        return np.hstack([in_span, rows[:, ~self.is_diagonal]]), orthogonal

    def _compute_shrinkage_factors(self, ratios: Array) -> Array:
        return 1 / (1 + ratios.take(self.axis_group_indices, axis=1) * self.singular_values**2)

    def _split_batches(self, ratios: Array) -> Iterator[Array]:
        step = max(_BATCH_ENTRIES // (self.order * (self.order + len(self.singular_values))), 1)
        for start in range(0, len(ratios), step):
            yield ratios[start : start + step]

    @cached_property
    def _outer_products(self) -> Array:
        return (self._projections[:, :, None] * self._projections[:, None, :]).reshape(
            len(self.singular_values), self.order**2
        )

    def _factorise(self, ratios: Array) -> tuple[Array, Array]:
        """Return the shrinkage factors h and the triangular factor R at each row of `ratios`."""
        count, order = len(ratios), self.order
        shrinkage_factors = self._compute_shrinkage_factors(ratios)
        precisions = 1 / ratios[:, self.other_group_indices]
        if order <= _MAX_BATCHED_ORDER:
            grams = np.ascontiguousarray(multiply_matrices(self._outer_products.T, shrinkage_factors.T).T).reshape(
                count, order, order
            )
            grams += self._residual_gram
        else:
            grams = np.repeat(self._residual_gram[None], count, axis=0)
            for gram, scales in zip(
                grams, np.sqrt(shrinkage_factors), strict=True
            ):  # Only the upper triangles are updated.
                blas.dsyrk(1.0, self._projections.T * scales, 1.0, gram.T, lower=True, overwrite_c=True)
        grams.reshape(count, -1)[:, : -1 : order + 1] += precisions
        diagonals = grams.diagonal(axis1=1, axis2=2).copy()
        try:
            factors = _factorise_grams(grams)
            pivot_ratios = diagonals / factors.diagonal(axis1=1, axis2=2) ** 2
            needs_qr = (
                EPSILON * (pivot_ratios.sum(axis=1) + self.components.dof * pivot_ratios[:, -1]) > _MAX_CHOLESKY_ERROR
            )
        except np.linalg.LinAlgError:
            factors, needs_qr = grams, np.ones(count, bool)
        if needs_qr.any():
            priors = np.eye(order) * np.sqrt(np.pad(precisions[needs_qr], [(0, 0), (0, 1)]))[:, None, :]
            residual = np.broadcast_to(self._residual_factor, (len(priors), *self._residual_factor.shape))
            rows = np.concatenate(
                [self._projections * np.sqrt(shrinkage_factors[needs_qr, :, None]), residual, priors], axis=1
            )
            factors[needs_qr] = np.linalg.qr(rows, mode="r")
        return shrinkage_factors, factors


def _factorise_grams(grams: Array) -> Array:
    """Return the upper Cholesky factor of each of `grams`, which may be overwritten."""
    if grams.shape[-1] <= _MAX_BATCHED_ORDER:
        return np.asarray(np.linalg.cholesky(grams.mT)).mT
    if any(lapack.dpotrf(each.T, lower=True, overwrite_a=True)[1] for each in grams):
        raise np.linalg.LinAlgError
    return grams
