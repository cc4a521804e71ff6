"""The `EvidenceSolver` of dense variance components, for which θ = (v₁, …, v_d, σ²)."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from evidence_core._covariance.variance_components import VarianceComponents
from evidence_core._input_validation import Array
from evidence_core._solvers.dense.block_cholesky import BlockCholesky
from evidence_core._solvers.dense.column_svd import compute_spectrum
from evidence_core._solvers.dense.diagonal_block import diagonalise_orthogonal_groups
from evidence_core._solvers.dense.low_rank import LowRankFactorisation, bound_condition_number
from evidence_core._solvers.dense.moments import DenseMoments
from evidence_core._solvers.dense.row_space import MAX_CHOLESKY_CONDITION, RowSpaceFactorisation, factorise_covariance
from evidence_core._solvers.dense.sections import build_largest_section, sweep_columns
from evidence_core._solvers.protocol import Evaluation, EvidenceSolver, Factorisation, ParameterSpace, SectionUpdate
from evidence_core._solvers.spectral.spectrum import Spectrum

_DOMINANT_RANK_RATIO = 4  # A group with this many times the columns of the rest is cheaper to treat as a diagonal.
_MIN_DIAGONAL_RANK = 100  # of that group, from which the search repays the cost of its SVD
_MIN_REDUCIBLE_ORDER = 24  # from which a search for orthogonal groups can repay its cost
_MIN_RESIDUAL_NORM = 1e-4  # A closer fit would amplify the perturbation that makes those groups exactly orthogonal.


class DenseSolver(EvidenceSolver):
    """Batches of θ use `block_cholesky`. So does a single factorisation where one group has most of the columns and
    C is well conditioned. Any other is in row space.
    """

    def __init__(self, components: VarianceComponents) -> None:
        self.components = components
        self.residual_dof = components.dof
        self.log_constant = components.log_constant - components.dof * math.log(components.target_norm)
        ranks = np.append(components.group_ranks, components.dof)
        upper_bounds = np.full(len(ranks), math.inf)
        upper_bounds[-1] = math.inf if components.has_noise else 0.0
        self.parameters = ParameterSpace(np.zeros(len(ranks)), upper_bounds, np.ones(len(ranks), bool), ranks)
        max_rank, column_count = int(components.group_ranks.max(initial=0)), len(components.group_indices)
        min_rank = max(_MIN_DIAGONAL_RANK, _DOMINANT_RANK_RATIO * (column_count - max_rank))
        self._has_dominant_group = min_rank <= max_rank < column_count < components.dof

    @cached_property
    def block_cholesky(self) -> BlockCholesky:
        return BlockCholesky(self.components)

    @cached_property
    def _batch_cholesky(self) -> BlockCholesky:
        """`block_cholesky`, or one of at most half its order in which several orthogonal groups are diagonal."""
        blocks = self.block_cholesky
        if blocks.order < _MIN_REDUCIBLE_ORDER:
            return blocks
        min_column_count = len(self.components.group_indices) - blocks.order // 2
        diagonal = diagonalise_orthogonal_groups(self.components, min_column_count)
        if diagonal is None:
            return blocks
        reduced = BlockCholesky(self.components, diagonal)
        return reduced if reduced.residual_norm >= _MIN_RESIDUAL_NORM else blocks

    def evaluate(self, thetas: Array) -> Evaluation:
        log_determinant, penalised_rss = self._batch_cholesky.evaluate(_compute_ratios(thetas))
        noise_variances = thetas[:, -1]
        return Evaluation(
            log_determinant + self.residual_dof * np.log(noise_variances), penalised_rss / noise_variances
        )

    def estimate_error(self, theta: Array) -> float:
        return self._batch_cholesky.estimate_error(_compute_ratios(theta))

    def factorise(self, theta: Array) -> Factorisation:
        if self._has_dominant_group and bound_condition_number(self.block_cholesky, theta) < MAX_CHOLESKY_CONDITION:
            return LowRankFactorisation(self.block_cholesky, theta)
        return RowSpaceFactorisation(self.components, theta)

    def compute_posterior(self, thetas: Array, probabilities: Array) -> DenseMoments:
        return DenseMoments(self._batch_cholesky, _compute_ratios(thetas), probabilities)

    def compute_section_spectrum(self, theta: Array, index: int) -> Spectrum | None:
        components = self.components
        if components.group_ranks[index] == 1 or not components.is_observed[index]:
            return None
        covariance = factorise_covariance(components, theta)
        columns = np.column_stack([covariance.select_columns(components.group_indices == index), covariance.targets])
        whitened = lapack.dtrtrs(covariance.factor, columns, trans=1)[0]
        return compute_spectrum(whitened[:, :-1], whitened[:, -1], components.dof)

    def sweep_sections(self, points: Array, update: SectionUpdate) -> None:
        blocks = self.block_cholesky
        if len(blocks.singular_values) > _DOMINANT_RANK_RATIO * blocks.order:
            section = self.build_direct_section(points, blocks.largest_group)
        else:
            section = build_largest_section(blocks, points)
        points[:, blocks.largest_group] = update(blocks.largest_group, section)
        sweep_columns(blocks.eliminate_largest_group(np.exp(points)), blocks.other_group_indices, points, update)


def _compute_ratios(thetas: Array) -> Array:
    return thetas[..., :-1] / thetas[..., -1:]
