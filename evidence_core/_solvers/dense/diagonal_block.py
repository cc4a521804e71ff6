"""The groups whose block of the Gram matrix is diagonalised once: the largest, or many mutually orthogonal ones.

Groups are orthogonal where they act on different rows, as the curves of a smooth by a category do.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from evidence_core._accuracy import EPSILON
from evidence_core._covariance.variance_components import VarianceComponents, sum_by_group
from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._solvers.dense.column_svd import compute_column_svd, is_graded

_MAX_OVERLAP = 1e-13  # the Frobenius norm of the cross-products of two groups, each of norm 1
_MAX_PERTURBATION = 64 * EPSILON  # from making them exactly orthogonal, relative to a group's largest column


class DiagonalBlock(NamedTuple):
    """An SVD of the columns marked `is_member`, in which each singular vector belongs to one group."""

    is_member: NDArray[np.bool_]
    left_vectors: Array
    singular_values: Array
    axes: Array
    axis_group_indices: NDArray[np.intp]
    rounding_norms: Array  # The backward error of each column is a few roundings of its entry here.


def diagonalise_group(components: VarianceComponents, group: int) -> DiagonalBlock:
    is_member = components.group_indices == group
    columns = components.design[:, is_member]
    vectors, singular_values, axes = compute_column_svd(columns)
    norms = compute_column_norms(columns)
    if not is_graded(norms):
        norms = np.full_like(norms, norms.max(initial=0.0))
    return DiagonalBlock(is_member, vectors, singular_values, axes, np.full(len(singular_values), group), norms)


def diagonalise_orthogonal_groups(components: VarianceComponents, min_column_count: int) -> DiagonalBlock | None:
    """Diagonalise groups that are orthogonal to within rounding, if they have `min_column_count` columns in all."""
    groups = _select_orthogonal_groups(components)
    if components.group_ranks[groups].sum() < min_column_count:
        return None
    blocks = [_drop_null_axes(components, diagonalise_group(components, group)) for group in groups]
    if any(np.ptp(block.rounding_norms) for block in blocks):
        return None  # The perturbation below is small only relative to a group's largest column.
    vectors = np.hstack([block.left_vectors for block in blocks])
    singular_values = np.concatenate([block.singular_values for block in blocks])
    if len(singular_values) >= len(vectors):
        return None
    norms = np.concatenate([block.rounding_norms[: len(block.axes)] for block in blocks])
    # In this order, the weaker of two directions absorbs their overlap.
    descending = np.argsort(-singular_values / norms)
    basis, triangular_factor = np.linalg.qr(vectors[:, descending])
    basis = (basis * np.copysign(1.0, triangular_factor.diagonal()))[:, np.argsort(descending)]
    perturbation = (compute_column_norms(basis - vectors) * singular_values / norms).max()
    if not perturbation <= _MAX_PERTURBATION:
        return None
    return DiagonalBlock(
        np.isin(components.group_indices, groups),
        basis,
        singular_values,
        block_diag(*(block.axes for block in blocks)),
        np.concatenate([block.axis_group_indices for block in blocks]),
        np.concatenate([block.rounding_norms for block in blocks]) * (1 + perturbation / (4 * EPSILON)),
    )


def _drop_null_axes(components: VarianceComponents, block: DiagonalBlock) -> DiagonalBlock:
    """Drop one axis for each column of zeros, since its left singular vector is arbitrary."""
    rank = np.count_nonzero(components.design[:, block.is_member].any(axis=0))
    return block._replace(
        left_vectors=block.left_vectors[:, :rank],
        singular_values=block.singular_values[:rank],
        axes=block.axes[:rank],
        axis_group_indices=block.axis_group_indices[:rank],
    )


def _select_orthogonal_groups(components: VarianceComponents) -> list[int]:
    """Choose mutually orthogonal groups greedily, first those that are orthogonal to the most columns."""
    ranks = components.group_ranks
    squares = np.square(components.design.T @ components.design)
    is_orthogonal = sum_by_group(sum_by_group(squares, ranks, 1), ranks) <= _MAX_OVERLAP**2
    selected: list[int] = []
    for group in np.argsort(-(is_orthogonal @ ranks + ranks), kind="stable").tolist():
        if components.is_observed[group] and is_orthogonal[group, selected].all():
            selected.append(group)
    return sorted(selected)
