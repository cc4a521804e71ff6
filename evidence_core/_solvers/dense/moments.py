"""The posterior with the precisions integrated out, as a mixture of Student t distributions: one at each node."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from evidence_core._input_validation import Array, Design, require_finite
from evidence_core._linalg.blas import multiply_matrices
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._solvers.dense.block_cholesky import BlockCholesky, ConditionalPosterior
from evidence_core._solvers.predictive import ComponentTables, Indices, NodeMixture
from evidence_core._solvers.spectral.gaussian import iter_row_blocks
from evidence_core._student_mixture import Predictive

_STACKED_COLUMNS = 512  # of the nodes' covariance factors, concatenated for one matrix product
_RANK_TOLERANCE = 1e-13
_MIN_VARIANCE_FRACTION = 1e-8  # A variance below this fraction of its terms has lost half its digits.


class DenseMoments:
    """The `GroupedMoments` of the mixture over the rows of `ratios`, with these `probabilities`."""

    def __init__(self, block_cholesky: BlockCholesky, ratios: Array, probabilities: Array) -> None:
        self._blocks, self._components = block_cholesky, block_cholesky.components
        self._ratios, self._probabilities = ratios, probabilities
        dof = self._components.dof
        self._inflation = dof / (dof - 2) if dof > 2 else math.inf  # Student's variance over its squared scale

        coordinate_count = len(block_cholesky.singular_values) + block_cholesky.order - 1
        means, penalised_rss = np.empty((len(probabilities), coordinate_count)), np.empty(len(probabilities))
        self._within = np.zeros((coordinate_count, coordinate_count))
        self._null_variances = np.zeros(len(block_cholesky.null_group_indices))
        self._variance_ratios = np.zeros(
            coordinate_count
        )  # the mean of each coordinate's posterior variance over its prior one
        group_indices = np.append(block_cholesky.axis_group_indices, block_cholesky.other_group_indices)
        self._group_indices = group_indices
        axis_variances = np.zeros(len(block_cholesky.singular_values))
        for batch in self._generate_batches(ratios):
            factors = []
            for index, posterior in batch:
                means[index], penalised_rss[index] = posterior.mean, posterior.penalised_rss
                weight = probabilities[index] * posterior.penalised_rss / dof
                factors.append(posterior.covariance_factor * math.sqrt(weight))
                axis_variances += weight * posterior.axis_variances
                self._null_variances += weight * posterior.null_variances
                variances = np.vecdot(posterior.covariance_factor, posterior.covariance_factor)
                variances[: len(posterior.axis_variances)] += posterior.axis_variances
                self._variance_ratios += probabilities[index] * variances / ratios[index, group_indices]
            stacked = np.hstack(factors)
            self._within += multiply_matrices(stacked, stacked.T)
        self._within[np.diag_indices(len(axis_variances))] += axis_variances
        self._penalised_rss = penalised_rss
        self._noise_scale_square = float(probabilities @ penalised_rss) / dof
        self._mean = probabilities @ means
        self._between = (means - self._mean) * np.sqrt(probabilities)[:, None]

    @property
    def noise_variance(self) -> float:
        return self._noise_scale_square * self._inflation * self._components.target_norm**2

    @property
    def gamma(self) -> Array:
        return np.maximum(
            np.bincount(self._group_indices, 1 - self._variance_ratios, len(self._components.group_ranks)), 0.0
        )

    @cached_property
    def mean(self) -> Array:
        offset, _, rotated, _, _ = self._weight_rows
        return offset + rotated @ self._mean

    @property
    def sd(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

    @cached_property
    def covariance(self) -> Array:
        _, penalised, rotated, orthogonal, flat_factor = self._weight_rows
        within = (
            self._compute_within_covariance(rotated)
            + (orthogonal * self._null_variances) @ orthogonal.T
            + self._noise_scale_square * (flat_factor @ flat_factor.T)
        )
        between = rotated @ self._between.T
        covariance = (within + within.T) / 2 * np.where(within, self._inflation, 0.0) + between @ between.T
        is_heavy_tailed = np.flatnonzero(self._find_infinite_variances(penalised))
        covariance[is_heavy_tailed, is_heavy_tailed] = math.inf
        return covariance

    def predict(self, design: Design) -> Predictive:
        require_finite(design, "design")
        mixture = NodeMixture(self._tabulate, self._probabilities, self._components.dof, self._ratios.shape[1])
        return mixture.predict(design, design.shape[0])

    def _tabulate(self, design: Design, row_indices: Indices, node_indices: Indices) -> ComponentTables:
        locations, scales = np.empty((2, len(row_indices), len(node_indices)))
        noise_scales = np.sqrt(self._penalised_rss[node_indices] / self._components.dof)
        rows = design[row_indices]
        for batch in self._generate_batches(self._ratios[node_indices]):
            indices, posteriors = [index for index, _ in batch], [posterior for _, posterior in batch]
            means = np.column_stack([posterior.mean for posterior in posteriors])
            variances = np.column_stack([posterior.axis_variances for posterior in posteriors])
            null_variances = np.column_stack([posterior.null_variances for posterior in posteriors])
            factors = np.hstack([posterior.covariance_factor for posterior in posteriors])
            for row_slice, block in iter_row_blocks(rows, check_finite=False):
                offset, penalised, flat_factor = self._components.transform_rows(block)
                rotated, orthogonal = self._blocks.rotate_rows(penalised)
                locations[row_slice, indices] = offset[:, None] + multiply_matrices(rotated, means)
                projections = multiply_matrices(factors.T, rotated.T).T.reshape(len(block), len(posteriors), -1)
                squares = np.vecdot(projections, projections) + multiply_matrices(
                    np.square(rotated[:, : len(variances)]), variances
                )
                squares += np.square(orthogonal) @ null_variances
                scales[row_slice, indices] = (
                    np.sqrt(squares + np.vecdot(flat_factor, flat_factor)[:, None]) * noise_scales[indices]
                )
        return locations, scales, np.broadcast_to(noise_scales * self._components.target_norm, scales.shape)

    def _compute_within_covariance(self, rows: Array) -> Array:
        """Return the mean conditional covariance of `rows`. Entries that cancel are recomputed as sums of squares."""
        within = rows @ self._within @ rows.T
        uncancelled = np.square(np.abs(rows) @ np.sqrt(self._within.diagonal()))
        cancelled = np.flatnonzero(within.diagonal() < _MIN_VARIANCE_FRACTION * uncancelled)
        if len(cancelled):
            block = np.zeros((len(cancelled), len(cancelled)))
            weights = self._probabilities * self._penalised_rss / self._components.dof
            for weight, posterior in zip(weights, self._blocks.generate_posteriors(self._ratios), strict=True):
                along_axes = rows[cancelled, : len(posterior.axis_variances)] * np.sqrt(posterior.axis_variances)
                projections = np.hstack([rows[cancelled] @ posterior.covariance_factor, along_axes])
                block += weight * (projections @ projections.T)
            within[np.ix_(cancelled, cancelled)] = block
        return within

    def _generate_batches(self, ratios: Array) -> Iterator[list[tuple[int, ConditionalPosterior]]]:
        posteriors = enumerate(self._blocks.generate_posteriors(ratios))
        while batch := list(islice(posteriors, max(_STACKED_COLUMNS // self._blocks.order, 1))):
            yield batch

    @cached_property
    def _weight_rows(self) -> tuple[Array, ...]:
        """The transformed and rotated rows that select any intercept and then each weight."""
        columns = self._components.summary.columns
        intercept = self._components.transform_rows(np.zeros((int(self._components.summary.intercept), columns)))
        others = self._components.transform_rows(np.eye(columns), intercept_value=0.0)
        offset, penalised, flat_factor = (np.concatenate(pair) for pair in zip(intercept, others, strict=True))
        return offset, penalised, *self._blocks.rotate_rows(penalised), flat_factor

    def _find_infinite_variances(self, rows: Array) -> np.ndarray:
        """Mark the `rows` that reach the null space of a group of rank below 2, whose variance has no mean."""
        is_heavy_tailed = np.zeros(len(rows), bool)
        for group in range(len(self._components.group_ranks)):
            is_member = self._components.group_indices == group
            design = self._components.design[:, is_member]
            direction = design[np.argmax(np.vecdot(design, design))]
            direction = direction / (np.linalg.norm(direction) or 1.0)
            if np.linalg.norm(design - np.outer(design @ direction, direction)) < _RANK_TOLERANCE:
                null_part = rows[:, is_member] - np.outer(rows[:, is_member] @ direction, direction)
                is_heavy_tailed |= compute_column_norms(null_part.T) > _RANK_TOLERANCE * compute_column_norms(
                    rows[:, is_member].T
                )
        return is_heavy_tailed
