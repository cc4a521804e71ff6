"""Predictions and coefficients averaged over all subsets of the columns, and over g in each.

Given the subset and g, the function at a row is Student t. Its location is the least-squares prediction, shrunk by the
fraction h towards the targets' mean. A coefficient is the function at a row that has 1 in that column and 0 in the
others, the column of ones among them. Means, SDs and densities are sums over the subsets. An interval is found by
iteration, so it leaves out the least probable subsets, and gives the others the shortest rules that serve.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from evidence_core._input_validation import Array, Design
from evidence_core._limits import check_array_size
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._reduction.summary import Summary
from evidence_core._solvers.spectral.gaussian import iter_row_blocks
from evidence_core._student_mixture import (
    MixtureComponents,
    Predictive,
    StudentTMixture,
    compute_sd_scale_ratio,
    generate_gauss_rules,
    multiply_preserving_zeros,
    split_rows,
)
from evidence_core._subsets.fits import BATCH_SIZE, SubsetFits
from evidence_core._subsets.rows import SubsetRowPredictor
from evidence_core._subsets.shrinkage import PosteriorOfG, ShrinkageMoments, compute_shrinkage_terms
from evidence_core.priors import PriorFactors

MAX_INTERVAL_SUBSETS = 2**20
# A subset matters to an SD through its probability times its variance. The variances lie within the square of the
# condition, or of the signal over the noise, of one another, and neither of those exceeds 1e32.
_NEGLIGIBLE_PROBABILITY = 1e-80
_TOLERANCES = {True: 1e-8, False: 1e-13}  # on a probability, with `coarse` and without
_TEST_SCORES = np.array([-3.0, -0.8, 1.5, 8.0])  # empirical, like the orders
_STRONG_SHRINKAGE_U = math.log(9.0)  # the u from which h is over 0.9
_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24)


class SubsetNodes(NamedTuple):
    """The components of the mixture: each is a subset, and a value of u = −log g."""

    subsets: NDArray[Any]
    u: Array
    weights: Array


class SubsetAverage:
    """The posterior mixture over subsets. The first `required_count` columns of `summary` are in every subset."""

    def __init__(
        self, summary: Summary, required_count: int, factors: PriorFactors, fits: SubsetFits, probabilities: Array
    ) -> None:
        self.summary = summary
        self.probabilities = probabilities
        self._required_count = required_count
        self._factors = factors
        self._fits = fits
        self._nodes: dict[bool, SubsetNodes] = {}

    def compute_moments(self, rows: Array, intercept_values: Array) -> tuple[Array, Array]:
        """Return the mean and the SD of the function at `rows`. `intercept_values` is their column of ones."""
        means, sds = np.empty((2, len(rows)))
        for row_slice in self._split_rows(len(rows)):
            means[row_slice], sds[row_slice] = self._compute_slice_moments(rows[row_slice], intercept_values[row_slice])
        return means, sds

    @property
    def noise_sd(self) -> float:
        """The root of the mean of 1/β."""
        scale = self._noise_unit * math.sqrt(self.probabilities @ self._shrinkage_moments.misfit)
        return scale * compute_sd_scale_ratio(self.summary.dof)

    def compute_components(self, rows: Array, means: Array, coarse: bool) -> MixtureComponents:
        nodes = self.get_nodes(coarse)
        subset_mask = np.zeros(len(self.probabilities), bool)
        subset_mask[nodes.subsets] = True
        positions = np.cumsum(subset_mask) - 1
        excess, root_leverage = np.empty((2, len(rows), positions[-1] + 1))
        for fits in self._rows.generate_fits(rows, np.ones(len(rows)), means, subset_mask):
            excess[:, positions[fits.subsets]] = fits.excess
            root_leverage[:, positions[fits.subsets]] = fits.root_leverage
        selected = positions[nodes.subsets]
        return self._build_components(nodes, means, excess[:, selected], root_leverage[:, selected])

    def compute_log_density(self, rows: Array, means: Array, errors: Array, noise_factors: Array) -> Array:
        """Sum over every subset and the whole grid, since improbable components dominate far from the mean."""
        total = np.full(len(rows), -math.inf)
        for row_slice in self._split_rows(len(rows)):
            intercept_values = np.ones(len(means[row_slice]))
            for fits in self._rows.generate_fits(rows[row_slice], intercept_values, means[row_slice], self._has_mass):
                for posterior, rank_indices in self._group_by_rank(fits.subsets):
                    log_weights, u = posterior.compute_grid(self._fits.residual_fractions[fits.subsets[rank_indices]])
                    weights = np.exp(log_weights) * self.probabilities[fits.subsets[rank_indices], None]
                    subset, node = np.nonzero(weights)
                    selected = rank_indices[subset]
                    nodes = SubsetNodes(fits.subsets[selected], u[node], weights[subset, node])
                    for position, row in enumerate(range(len(rows))[row_slice]):
                        single_row = slice(row, row + 1)
                        row_fit = fits.excess[None, position, selected], fits.root_leverage[None, position, selected]
                        mixture = StudentTMixture.from_components(
                            self._build_components(nodes, means[single_row], *row_fit), noise_factors[single_row]
                        )
                        total[single_row] = np.logaddexp(
                            total[single_row], mixture.compute_log_density(errors[single_row])
                        )
        return total

    def get_nodes(self, coarse: bool) -> SubsetNodes:
        if coarse not in self._nodes:
            self._nodes[coarse] = self._build_shortest_rules(_TOLERANCES[coarse])
        return self._nodes[coarse]

    def __reduce__(self) -> tuple[Any, ...]:
        return SubsetAverage, (self.summary, self._required_count, self._factors, self._fits, self.probabilities)

    @cached_property
    def _rows(self) -> SubsetRowPredictor:
        return SubsetRowPredictor(self.summary, self._required_count)

    @cached_property
    def _has_mass(self) -> NDArray[np.bool_]:
        return self.probabilities > _NEGLIGIBLE_PROBABILITY

    @cached_property
    def _target_mean(self) -> float:
        """The value towards which the predictions shrink."""
        means = self.summary.means
        return 0.0 if means is None else float(means[-1])

    @cached_property
    def _noise_unit(self) -> float:
        """The scale of the noise at q = 1."""
        return float(compute_column_norms(self.summary.factor[:, -1:])[0]) / math.sqrt(self.summary.dof)

    @cached_property
    def _intercept_root_leverage(self) -> float:
        return self.summary.intercept / math.sqrt(self.summary.total_weight)

    @cached_property
    def _shrinkage_moments(self) -> ShrinkageMoments:
        moments = np.zeros((len(ShrinkageMoments._fields), len(self.probabilities)))
        index = np.flatnonzero(self._has_mass)
        for posterior, rank_indices in self._group_by_rank(index):
            moments[:, index[rank_indices]] = posterior.compute_moments(
                self._fits.residual_fractions[index[rank_indices]]
            )
        return ShrinkageMoments(*moments)

    def _group_by_rank(self, index: NDArray[Any]) -> Iterator[tuple[PosteriorOfG, NDArray[Any]]]:
        """Yield the posterior of g for each rank, and the positions in `index` of the subsets of that rank."""
        ranks = self._fits.ranks[index]
        for rank in np.flatnonzero(np.bincount(ranks)).tolist():
            yield PosteriorOfG(self._factors, self.summary.dof, rank), np.flatnonzero(ranks == rank)

    def _split_rows(self, rows: int) -> Iterator[slice]:
        return split_rows(
            rows, min(int(np.count_nonzero(self._has_mass)), BATCH_SIZE) * (self._required_count + 4) // 4
        )

    def _compute_slice_moments(self, rows: Array, intercept_values: Array) -> tuple[Array, Array]:
        origins = intercept_values * self._target_mean
        # Sums are taken about the mean of the most probable subset, so that the variance does not cancel.
        is_best = np.zeros(len(self.probabilities), bool)
        is_best[self.probabilities.argmax()] = True
        [best] = self._rows.generate_fits(rows, intercept_values, origins, is_best)
        references = origins + best.excess[:, 0] * (1 - self._shrinkage_moments.mean[best.subsets])

        change, between, within = np.zeros((3, len(rows)))
        for index, excess, root_leverage in self._rows.generate_fits(
            rows, intercept_values, references, self._has_mass
        ):
            probabilities = self.probabilities[index]
            shrinkage, shrinkage_sd, _, retained_misfit = (moment[index] for moment in self._shrinkage_moments)
            fitted = excess + (references - origins)[:, None]
            locations = excess - shrinkage * fitted
            change += locations @ probabilities
            between = np.hypot(between, compute_column_norms((locations * np.sqrt(probabilities)).T))
            between = np.hypot(between, compute_column_norms((fitted * (shrinkage_sd * np.sqrt(probabilities))).T))
            within = np.hypot(
                within, compute_column_norms((root_leverage * np.sqrt(probabilities * retained_misfit)).T)
            )
        between = np.sqrt(np.maximum(between - np.abs(change), 0.0)) * np.sqrt(between + np.abs(change))
        within = multiply_preserving_zeros(within * self._noise_unit, compute_sd_scale_ratio(self.summary.dof))
        intercept_sds = multiply_preserving_zeros(intercept_values * self._intercept_root_leverage, self.noise_sd)
        return references + change, np.hypot(between, np.hypot(within, intercept_sds))

    def _build_components(
        self, nodes: SubsetNodes, means: Array, excess: Array, root_leverage: Array
    ) -> MixtureComponents:
        shrinkage, retention, misfits = compute_shrinkage_terms(self._fits.residual_fractions[nodes.subsets], nodes.u)
        offsets = excess - shrinkage * (excess + (means - self._target_mean)[:, None])
        noise_scales = self._noise_unit * np.sqrt(misfits)
        scales = noise_scales * np.hypot(np.sqrt(retention) * root_leverage, self._intercept_root_leverage)
        return MixtureComponents(nodes.weights, self.summary.dof, offsets, scales, noise_scales)

    def _build_shortest_rules(self, tolerance: float) -> SubsetNodes:
        """Allot half of `tolerance` to the omitted subsets, and divide half among the rules of the others."""
        ascending = np.argsort(self.probabilities)
        index = ascending[np.cumsum(self.probabilities[ascending]) > tolerance / 2]
        if len(index) > MAX_INTERVAL_SUBSETS:
            raise ValueError(
                f"the probability is spread over {len(index):,} subsets, and an interval can mix "
                f"{MAX_INTERVAL_SUBSETS:,}: use mean and sd, or put the columns that surely belong in keep="
            )
        rules = []
        for posterior, rank_indices in self._group_by_rank(index):
            for batch in np.array_split(index[rank_indices], len(rank_indices) // 1024 + 1):
                tolerances = tolerance / 2 / len(index) / self.probabilities[batch]
                for positions, node_weights, u in _generate_rules(
                    posterior, self._fits.residual_fractions[batch], tolerances
                ):
                    subsets = np.repeat(batch[positions], node_weights.shape[1])
                    rules.append((subsets, u.ravel(), node_weights.ravel() * self.probabilities[subsets]))
        subsets, u, weights = map(np.concatenate, zip(*rules, strict=True))
        return SubsetNodes(subsets, u, weights / weights.sum())


class SubsetsPredictive(Predictive):
    def __init__(self, average: SubsetAverage, rows: Design, order: list[int]) -> None:
        """`order` permutes the columns of `rows` into the order of `average`."""
        self._average = average
        dimensions = {"new rows": rows.shape[0], "columns": rows.shape[1]}
        check_array_size("the prediction", dimensions, "predict fewer rows at a time")
        self._rows = np.empty(rows.shape)
        for row_slice, block in iter_row_blocks(rows):
            self._rows[row_slice] = block[:, order]
        self.mean, self.function_sd = average.compute_moments(self._rows, np.ones(len(self._rows)))
        self.noise_sd = average.noise_sd

    def count_components(self, coarse: bool) -> int:
        return len(self._average.get_nodes(coarse).weights)

    def compute_components(self, row_slice: slice, coarse: bool) -> MixtureComponents:
        return self._average.compute_components(self._rows[row_slice], self.mean[row_slice], coarse)

    def compute_log_density(self, errors: Array, noise_factors: Array) -> Array:
        return self._average.compute_log_density(self._rows, self.mean, errors, noise_factors)


def _generate_rules(
    posterior: PosteriorOfG, residual_fractions: Array, tolerances: Array
) -> Iterator[tuple[NDArray[Any], Array, Array]]:
    """Yield the indices of some subsets, with the weights and nodes of a rule for each, until all have one.

    They are Gauss rules in log(1 + h/(1 − R²)). The integrands are nearly linear in small h, and the logarithm
    shortens its tail. A rule is accepted once it reproduces the test probabilities of the full grid.
    """
    log_weights, u = posterior.compute_grid(residual_fractions)
    grid_weights = np.exp(log_weights)
    grid_nodes = np.tile(u, (len(residual_fractions), 1))
    central = u[log_weights.argmax(axis=1), None]
    expected = _compute_test_probabilities(posterior.dof, residual_fractions, central, grid_weights, grid_nodes)
    variable = np.log1p(compute_shrinkage_terms(residual_fractions[:, None], u)[0] / residual_fractions[:, None])
    is_pending = np.ones(len(residual_fractions), bool)
    # Towards h = 1 the function's scale goes to zero as a square root, which no polynomial follows.
    is_smooth = grid_weights @ (u > _STRONG_SHRINKAGE_U) <= tolerances
    for node_weights, nodes in generate_gauss_rules(grid_weights, variable, _ORDERS):
        shrinkage = np.expm1(nodes) * residual_fractions[:, None]
        positions = np.flatnonzero(is_pending & is_smooth & ((shrinkage > 0) & (shrinkage < 1)).all(axis=1))
        node_weights = node_weights[positions]
        nodes = np.log(shrinkage[positions]) - np.log1p(-shrinkage[positions])
        actual = _compute_test_probabilities(
            posterior.dof, residual_fractions[positions], central[positions], node_weights, nodes
        )
        is_done = np.abs(actual - expected[positions]).max(axis=1) <= tolerances[positions]
        is_pending[positions[is_done]] = False
        yield positions[is_done], node_weights[is_done], nodes[is_done]
        if not (is_pending & is_smooth).any():
            break
    yield np.flatnonzero(is_pending), grid_weights[is_pending], grid_nodes[is_pending]


def _compute_test_probabilities(
    dof: int, residual_fractions: Array, central: Array, node_weights: Array, u: Array
) -> Array:
    """Return the CDF at a few points, for the noise alone and for the row whose prediction shrinkage moves most.

    The points are placed at the `central` u. Gaussians replace Student's t, which is a mixture of them.
    """
    central_shrinkage, central_retention, central_misfit = compute_shrinkage_terms(residual_fractions[:, None], central)
    shrinkage, retention, misfits = compute_shrinkage_terms(residual_fractions[:, None], u)
    shifts = np.sqrt(dof * (1 - residual_fractions[:, None]) / (central_retention * central_misfit)) * (
        central_shrinkage - shrinkage
    )
    noise_scales = np.sqrt(misfits / central_misfit)
    function_scales = noise_scales * np.sqrt(retention / central_retention)
    points = _TEST_SCORES[:, None, None]
    scores = np.concatenate([points / noise_scales, (points - shifts) / function_scales])
    return np.vecdot(ndtr(scores), node_weights).T
