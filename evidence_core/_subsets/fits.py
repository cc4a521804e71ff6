"""The least-squares fit of every subset of the columns.

Each column in turn is included or excluded. Including it deletes the first row and column of the triangular factor.
Excluding it deletes the column alone, and Givens rotations restore the triangular form. The factors shrink as their
number doubles, so a subset costs a few rotations however many columns there are. If some subset is too ill-conditioned,
the same recursion runs on Schur complements of the exact Gram matrix, in fixed point, at about ten times the cost.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evidence_core._accuracy import COLUMN_ROUNDING, EPSILON, compute_max_gram_error
from evidence_core._input_validation import Array
from evidence_core._linalg.exact.dyadic import Dyadic
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._reduction.rank import ROUNDING_MARGIN
from evidence_core._reduction.summary import Summary

BATCH_SIZE = 2**13  # subsets
_GUARD_BITS = 64
_MIN_RESIDUAL_FRACTION = EPSILON**4  # represents an exact fit, which a fixed g allows

BatchState = tuple[NDArray[Any], ...]  # of a batch of subsets, which lie along the last axis of each array


class SubsetBranches(NamedTuple):
    """The states if the next column is excluded and if it is included, and whether it adds to the rank."""

    excluded: BatchState
    included: BatchState
    is_independent: NDArray[np.bool_]


class SubsetFits(NamedTuple):
    """Bit j of a subset's index says whether it includes the jth optional column."""

    residual_fractions: Array  # 1 − R²
    ranks: NDArray[np.int16]


class UnitFactor(NamedTuple):
    """The triangular factor of the columns and the targets, each scaled to unit norm, as a batch of one."""

    matrix: Array
    column_error: float  # of a column
    max_condition: float


class FixedPointGram(NamedTuple):
    """The Gram matrix of any column of ones, the columns and the targets, each over 2^scale, in units of 2^−bits."""

    matrix: NDArray[Any]
    scales: NDArray[Any]
    bits: int


class IllConditionedError(Exception):
    """Some subset needs exact arithmetic."""


def fit_subsets(summary: Summary, required_count: int = 0) -> SubsetFits:
    """Fit every subset that includes the first `required_count` columns."""
    try:
        residual_fractions, ranks = _fit_in_float64(summary, required_count)
    except IllConditionedError:
        residual_fractions, ranks = _fit_exactly(summary, required_count)
    if ranks[-1] != summary.rank_analysis.rank:
        raise ValueError(
            "the design has both redundant columns and directions that fade into rounding, so the ranks of its subsets "
            "cannot be told: drop the redundant columns, or centre and scale x"
        )
    return SubsetFits(
        np.clip(residual_fractions, _MIN_RESIDUAL_FRACTION, 1.0, out=residual_fractions), np.minimum(ranks, ranks[-1])
    )


def enumerate_subsets(
    step: Callable[..., SubsetBranches],
    state: BatchState,
    columns: int,
    required_count: int,
    subset_mask: NDArray[np.bool_] | None = None,
) -> Iterator[tuple[NDArray[Any], BatchState, NDArray[np.int16]]]:
    """Yield batches of the index, final state and rank of all subsets, or of those in `subset_mask`."""
    # Entry j says which choices of the first j optional columns lead to a requested subset.
    prefix_masks = [] if subset_mask is None else [subset_mask]
    while prefix_masks and len(prefix_masks[0]) > 1:
        prefix_masks.insert(0, np.logical_or(*np.split(prefix_masks[0], 2)))

    def branch(state: BatchState, index: NDArray[Any], ranks: NDArray[Any], bit: int) -> Iterator[tuple[Any, ...]]:
        if prefix_masks and not (is_requested := prefix_masks[bit][index]).all():
            if not is_requested.any():
                return
            state = tuple(each[..., is_requested] for each in state)
            index = index[is_requested]
            ranks = ranks[is_requested]
        if required_count + bit == columns:
            yield index, state, ranks
            return
        excluded, included, is_independent = step(*state)
        halves = [(*excluded, index, ranks), (*included, index + 2**bit, ranks + is_independent)]
        if len(index) < BATCH_SIZE:
            halves = [tuple(np.concatenate(pair, axis=-1) for pair in zip(*halves, strict=True))]
        for *arrays, index, ranks in halves:
            yield from branch(tuple(arrays), index, ranks, bit + 1)

    ranks = np.zeros(1, np.int16)
    for _ in range(required_count):
        _, state, is_independent = step(*state)
        ranks += is_independent
    return branch(state, np.zeros(1, int), ranks, 0)


def build_unit_factor(summary: Summary) -> UnitFactor:
    """Raise `IllConditionedError` unless float64 meets the accuracy guarantee for every subset."""
    k = summary.columns
    rank_analysis = summary.rank_analysis
    factor = summary.factor
    scales = compute_column_norms(factor)
    if rank_analysis.rank < k and not rank_analysis.is_well_conditioned:
        factor = rank_analysis.compute_truncated_factor()
    column_error = summary.accumulator.reduction.rounding + math.sqrt(k) * COLUMN_ROUNDING
    max_condition = float(compute_max_gram_error(1, 1.0)) / column_error
    with np.errstate(all="ignore"):
        # No subset of independent columns is worse conditioned than all of them, beside the targets.
        unit_inverse = rank_analysis.inverse * scales[:k, None]
        condition = np.linalg.norm(unit_inverse) * scales[k] / abs(factor[-1, -1])
    if not condition <= max_condition:
        raise IllConditionedError
    rows = np.zeros((k + 1, k + 1))
    rows[: len(factor)] = factor / np.where(scales > 0, scales, 1.0)
    return UnitFactor(np.atleast_3d(np.linalg.qr(rows, mode="r")), column_error, max_condition)


def build_fixed_point_gram(summary: Summary) -> FixedPointGram:
    elimination = summary.rank_analysis.compute_margins().elimination
    bits = elimination.precision + _GUARD_BITS
    scales = elimination.scales[: summary.intercept + summary.columns + 1]
    matrix = summary.accumulator.products.matrix.ldexp(-scales[:, None] - scales).to_fixed_point(-bits)
    return FixedPointGram(matrix, scales, bits)


def branch_by_rotation(factors: Array) -> SubsetBranches:
    return SubsetBranches((_delete_first_column(factors),), (factors[1:, 1:],), np.ones(factors.shape[-1], bool))


def branch_by_elimination(*grams: NDArray[Any]) -> SubsetBranches:
    """Branch on the first column. It is redundant where a second Gram matrix has at least twice the pivot."""
    is_independent = 2 * grams[0][0, 0] > grams[-1][0, 0]
    excluded = tuple(each[1:, 1:] for each in grams)
    included = tuple(_compute_schur_complement(each, is_independent) for each in grams)
    return SubsetBranches(excluded, included, is_independent)


def _collect_fits(
    batches: Iterator[tuple[Any, ...]], optional_count: int, to_residual_fractions: Callable[[NDArray[Any]], Array]
) -> SubsetFits:
    """Gather `batches`. `to_residual_fractions` maps the last entry of the first matrix to 1 − R²."""
    fits = SubsetFits(np.empty(2**optional_count), np.empty(2**optional_count, np.int16))
    for index, state, ranks in batches:
        fits.residual_fractions[index] = to_residual_fractions(state[0][0, 0])
        fits.ranks[index] = ranks
    return fits


def _fit_in_float64(summary: Summary, required_count: int) -> SubsetFits:
    k = summary.columns
    triangular_factor, column_error, max_condition = build_unit_factor(summary)
    if summary.rank_analysis.rank == k:
        return _collect_fits(
            enumerate_subsets(branch_by_rotation, (triangular_factor,), k, required_count),
            k - required_count,
            np.square,
        )
    is_used = triangular_factor[:, :k, 0].any(axis=0)
    centred_norms = compute_column_norms(summary.factor)[:k]
    offsets = np.max(summary.rank_analysis.uncentred_norms[0][is_used] / centred_norms[is_used], initial=1.0)
    step = partial(_rotate_redundant, column_error + ROUNDING_MARGIN * EPSILON * offsets, 1 / max_condition)
    return _collect_fits(
        enumerate_subsets(step, (triangular_factor, np.zeros((0, k + 1, 1))), k, required_count),
        k - required_count,
        np.square,
    )


def _rotate_redundant(zero_tolerance: float, min_pivot: float, factors: Array, weights: Array) -> SubsetBranches:
    """`weights` holds the regression of each remaining column on those included, whose rounding it multiplies.

    Relative to that error, a pivot must be at most `zero_tolerance` or else above `min_pivot`.
    """
    pivots = np.abs(factors[0, 0]) / np.abs(weights[:, 0]).max(axis=0, initial=1.0)
    is_independent = pivots > zero_tolerance
    if zero_tolerance > min_pivot or np.any(is_independent & (pivots <= min_pivot)):
        raise IllConditionedError
    reduced = _delete_first_column(factors)
    on_first = factors[:1, 1:] / np.where(is_independent, factors[0, 0], np.inf)
    if_excluded = np.concatenate([weights[:, 1:], np.zeros_like(on_first)])
    if_included = np.concatenate([weights[:, 1:] - weights[:, :1] * on_first, on_first])
    return SubsetBranches(
        (reduced, if_excluded), (np.where(is_independent, factors[1:, 1:], reduced), if_included), is_independent
    )


def _delete_first_column(factors: Array) -> Array:
    rows = factors[:, 1:].copy()
    for i in range(len(rows) - 1):
        upper, lower = rows[i, i:], rows[i + 1, i:]
        radius = np.hypot(upper[0], lower[0])
        is_zero = radius == 0
        cos = (upper[0] + is_zero) / (radius + is_zero)
        sin = lower[0] / (radius + is_zero)
        upper[:], lower[:] = cos * upper + sin * lower, cos * lower - sin * upper
    return rows[:-1]


def _fit_exactly(summary: Summary, required_count: int) -> SubsetFits:
    """Fit the subsets in fixed-point arithmetic.

    A second Gram matrix has each column's squared rounding error added to its diagonal. Its pivots minimise a squared
    residual plus the corresponding rounding error, so a column is redundant where that at least doubles its pivot.
    """
    flat_count, k = summary.accumulator.layout
    gram, _, bits = build_fixed_point_gram(summary)
    grams = [gram]
    if summary.rank_analysis.rank < k:
        has_rounded_columns = summary.rank_analysis.compute_margins().elimination.is_active[: flat_count + k].any()
        log_ridge = math.log2(ROUNDING_MARGIN * EPSILON) if has_rounded_columns else (_GUARD_BITS - bits) / 2
        ridge = Dyadic(gram.diagonal()).to_fixed_point(round(-2 * log_ridge)) + 1
        grams.append(gram + np.diag(ridge * (np.arange(len(gram)) >= flat_count)))
    state: BatchState = tuple(each[..., None] for each in grams)
    for _ in range(flat_count):
        state = tuple(_compute_schur_complement(each, np.ones(1, bool)) for each in state)
    total = state[0][-1, -1, 0]
    return _collect_fits(
        enumerate_subsets(branch_by_elimination, state, k, required_count),
        k - required_count,
        lambda rss: (rss / total).astype(float),
    )


def _compute_schur_complement(grams: NDArray[Any], is_independent: NDArray[np.bool_]) -> NDArray[Any]:
    """Return the Schur complement of the first entry where `is_independent`, or else delete its row and column."""
    first = np.where(is_independent, grams[0, 1:], 0)
    return grams[1:, 1:] - first[:, None] * first // np.where(is_independent, grams[0, 0], 1)
