"""The partition of the columns into groups, and the prior on the weights at given group precisions.

The weights are w = N·a + T·v. The coordinates a are flat. Each coordinate of v belongs to one group, and has that
group's precision. The coordinates of a group are contiguous.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evidence_core._covariance.penalty import MatrixPenalty
from evidence_core._covariance.weight_prior import DiagonalPrior, WeightPrior
from evidence_core._input_validation import Array, check_finite_array, check_precision, check_real_array, is_sparse
from evidence_core._labels import align_to_columns
from evidence_core._linalg.exact.dyadic import Dyadic
from evidence_core._linalg.exact.inverses import compute_inverse_square_roots
from evidence_core._reduction.summary import Summary

Indices = NDArray[np.intp]
MAX_COLUMNS = 5000


class _PenaltyBlock(NamedTuple):
    """A matrix penalty, with its columns of the design and its coordinates of a and of v."""

    penalty: MatrixPenalty
    columns: Indices
    flat: slice
    penalised: slice


class GroupStructure:
    """`group_ranks` holds the rank of each group's penalty, and `group_indices` the group of each coordinate of v."""

    def __init__(self, summary: Summary, groups: Any, penalties: Any, flat: Iterable[Hashable]) -> None:
        if not summary.rows:
            raise ValueError("design has no rows")
        self.column_count = summary.columns
        flat_columns = _resolve_columns(summary, flat, "flat")
        self.columns = _resolve_groups(summary, groups, flat_columns)
        self.names = tuple(self.columns)
        _check_partition(summary, [flat_columns, *self.columns.values()])
        penalties = {} if penalties is None else penalties
        if not isinstance(penalties, Mapping):
            raise ValueError("penalties must map the names of groups to matrices")
        self.check_names(penalties, "penalties")

        # A coordinate under a diagonal penalty is one column. Those under a matrix have the source −1.
        self._diagonal = np.ones(self.column_count)
        self._penalty_blocks: list[_PenaltyBlock] = []
        flat_sources = list(flat_columns)
        sources: list[int] = []
        group_ranks = []
        for name, columns in self.columns.items():
            start = len(sources)
            if name in penalties:
                matrix = _check_penalty(summary, penalties[name], columns, f"penalties[{name!r}]")
                self._diagonal[columns] = matrix if matrix.ndim == 1 else matrix.diagonal()
                is_penalised = self._diagonal[columns] > 0
                flat_sources += np.compress(~is_penalised, columns).tolist()
                penalised_columns = np.compress(is_penalised, columns)
                columns = penalised_columns.tolist()
                if matrix.ndim == 2:
                    column_norms = summary.rank_analysis.uncentred_norms[0][penalised_columns]
                    penalty = MatrixPenalty(matrix[is_penalised][:, is_penalised], column_norms, f"penalties[{name!r}]")
                    nullity, rank = penalty.null_basis.shape[1], penalty.covariance_factor.shape[1]
                    slices = slice(len(flat_sources), len(flat_sources) + nullity), slice(start, start + rank)
                    self._penalty_blocks.append(_PenaltyBlock(penalty, penalised_columns, *slices))
                    flat_sources += [-1] * nullity
                    columns = [-1] * rank
            sources += columns
            group_ranks.append(len(sources) - start)
        self._sources, self._flat_sources = np.array(sources, np.intp), np.array(flat_sources, np.intp)
        self.group_ranks = np.array(group_ranks, np.intp)
        self.group_indices = np.repeat(np.arange(len(group_ranks)), group_ranks)
        self.flat_rank = len(flat_sources)
        self.log_volume = sum(penalty_block.penalty.log_volume for penalty_block in self._penalty_blocks)

    def check_names(self, names: Iterable[Hashable], argument: str) -> None:
        for name in names:
            if name not in self.columns:
                raise ValueError(f"{argument} names {name!r}, which is not one of the groups: {self._format_names()}")

    def label_values(self, values: Any) -> dict[Hashable, Any]:
        return dict(zip(self.names, values.tolist() if values.ndim == 1 else values, strict=True))

    def check_precisions(self, alpha: Any) -> Array:
        """Return each group's α from `alpha`: a mapping by name, a sequence in group order, or one number."""
        if hasattr(alpha, "keys"):
            self.check_names(alpha.keys(), "alpha")
            for name in set(self.names) - set(alpha.keys()):
                raise ValueError(f"alpha has no precision for the group {name!r}")
            alpha = [alpha[name] for name in self.names]
        values = check_precision(alpha, "alpha")
        return check_real_array(
            values if values.ndim else values.repeat(len(self.names)), "alpha", self.group_ranks.shape
        ).copy()

    def whiten(self, rows: Array) -> tuple[Array, Array]:
        """Return rows·N and rows·T."""
        flat = rows[:, self._flat_sources]
        penalised = rows[:, self._sources] / np.sqrt(self._diagonal[self._sources])
        for penalty, columns, flat_slice, penalised_slice in self._penalty_blocks:
            flat[:, flat_slice] = rows[:, columns] @ penalty.null_basis
            penalised[:, penalised_slice] = rows[:, columns] @ penalty.covariance_factor
        return flat, penalised

    def bound_whitened_norms(self, column_norms: Array) -> tuple[Array, Array]:
        """Bound the norms of the columns that `whiten` returns, by assuming no cancellation."""
        flat = column_norms[self._flat_sources]
        penalised = column_norms[self._sources] / np.sqrt(self._diagonal[self._sources])
        for penalty, columns, flat_slice, penalised_slice in self._penalty_blocks:
            flat[flat_slice] = column_norms[columns] @ np.abs(penalty.null_basis)
            penalised[penalised_slice] = column_norms[columns] @ np.abs(penalty.covariance_factor)
        return flat, penalised

    def whiten_weights(self, weights: Array) -> Array:
        """Return v for each column of `weights`."""
        penalised = weights[self._sources] * np.sqrt(self._diagonal[self._sources, None])
        for penalty, columns, _, penalised_slice in self._penalty_blocks:
            penalised[penalised_slice] = penalty.factor @ weights[columns]
        return penalised

    def build_prior(self, alphas: Array) -> WeightPrior:
        """Return the prior whose precision at α = 1 is Σ α_g·P_g."""
        if not (self.flat_rank or self._penalty_blocks) and np.all(alphas < math.inf) and np.all(self._diagonal == 1):
            return DiagonalPrior(None, alphas[self.group_indices][np.argsort(self._sources)])
        return _GroupPrior(self, alphas[self.group_indices])

    @property
    def relative_error(self) -> float:
        return max((penalty_block.penalty.relative_error for penalty_block in self._penalty_blocks), default=0.0)

    def build_transform(self, precisions: Array) -> Array:
        """Return [N T], with T scaled to the `precisions` of its coordinates and without the infinite ones."""
        sources, slices = self._compute_layout(precisions)
        scales = np.concatenate([np.ones(self.flat_rank), precisions[precisions < math.inf] ** -0.5])
        root = np.zeros((self.column_count, len(sources)))
        diagonal_coordinates = np.flatnonzero(sources >= 0)
        root[sources[diagonal_coordinates], diagonal_coordinates] = (
            np.where(diagonal_coordinates < self.flat_rank, 1.0, self._diagonal[sources[diagonal_coordinates]]) ** -0.5
        )
        for (penalty, columns, flat_slice, _), penalised_slice in zip(self._penalty_blocks, slices, strict=True):
            root[columns, flat_slice] = penalty.null_basis
            if penalised_slice:
                root[columns, penalised_slice] = penalty.covariance_factor
        return root * scales

    def compute_exact_factor(self, precisions: Array, bits: int) -> Dyadic:
        sources, slices = self._compute_layout(precisions)
        diagonal_coordinates = np.flatnonzero(sources >= 0)
        blocks: list[tuple[Any, Dyadic]] = [
            (
                (sources[diagonal_coordinates], diagonal_coordinates),
                Dyadic.from_floats(np.ones(len(diagonal_coordinates))),
            )
        ]
        for (penalty, columns, flat_slice, _), penalised_slice in zip(self._penalty_blocks, slices, strict=True):
            null, root = penalty.compute_exact_transform(bits)
            blocks += [((columns, flat_slice), null)] + (
                [((columns, penalised_slice), root)] if penalised_slice else []
            )
        exponent = min(block.exponent for _, block in blocks)
        integers = np.zeros((self.column_count, len(sources)), object)
        for index, block in blocks:
            integers[index] = block.to_fixed_point(exponent)
        diagonal = np.where(sources >= 0, self._diagonal[sources], 1.0)[self.flat_rank :]
        squares = Dyadic.from_floats(precisions[precisions < math.inf]) * Dyadic.from_floats(diagonal)
        scales = Dyadic.concatenate(
            [Dyadic.from_floats(np.ones(self.flat_rank)), compute_inverse_square_roots(squares, bits)]
        )
        return Dyadic(integers, exponent) * scales

    def _compute_layout(self, precisions: Array) -> tuple[Indices, list[slice | None]]:
        """Return the source of each column of the transform, and each matrix penalty's slice, or None if α = ∞."""
        is_finite = precisions < math.inf
        indices = self.flat_rank + np.cumsum(is_finite) - 1
        parts = [penalty_block.penalised for penalty_block in self._penalty_blocks]
        finite_slices = [
            slice(indices[part.start], indices[part.stop - 1] + 1) if is_finite[part.start] else None for part in parts
        ]
        return np.concatenate([self._flat_sources, self._sources[is_finite]]), finite_slices

    def _format_names(self) -> str:
        return ", ".join(map(repr, self.names[:10])) + ", …" * (len(self.names) > 10)


class _GroupPrior(WeightPrior):
    def __init__(self, structure: GroupStructure, precisions: Array) -> None:
        super().__init__(None)
        self._structure, self._precisions = structure, precisions
        self.root = structure.build_transform(precisions)
        self.flat = structure.flat_rank
        self.log_constant = structure.log_volume
        self.rounding = structure.relative_error

    def compute_exact_factor(self, bits: int) -> Dyadic:
        return self._structure.compute_exact_factor(self._precisions, bits)


def check_column_count(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"design has {columns:,} columns, and a GroupedModel takes at most {MAX_COLUMNS:,}")


def _resolve_groups(summary: Summary, groups: Any, flat: list[int]) -> dict[Hashable, list[int]]:
    if isinstance(groups, str) and groups == "each":
        names, flat_columns = summary.names or range(summary.columns), set(flat)
        if len(set(names)) < len(names):
            raise ValueError('groups="each" names the groups after the columns, so their labels must differ')
        return {name: [column] for column, name in enumerate(names) if column not in flat_columns}
    if not isinstance(groups, Mapping):
        raise ValueError(f'groups must map names to columns, or be "each", not {type(groups).__name__}')
    columns = {name: _resolve_columns(summary, each, f"groups[{name!r}]") for name, each in groups.items()}
    for name in columns:
        if not columns[name]:
            raise ValueError(f"groups[{name!r}] has no columns")
    return columns


def _resolve_columns(summary: Summary, columns: Any, argument: str) -> list[int]:
    if isinstance(columns, slice):
        return list(range(summary.columns)[columns])
    if isinstance(columns, str | set | frozenset) or not isinstance(columns, Iterable):
        raise ValueError(f"{argument} must be a list of columns, not {columns!r}")
    try:
        return [summary.find_column_index(column) for column in columns]
    except ValueError as error:
        raise ValueError(f"{argument}: {error}") from None


def _check_partition(summary: Summary, parts: list[list[int]]) -> None:
    counts = np.bincount(np.array([column for part in parts for column in part], int), minlength=summary.columns)
    for column in np.flatnonzero(counts != 1)[:1].tolist():
        label = column if summary.names is None else summary.names[column]
        problem = f"is listed {counts[column]} times" if counts[column] else "is not listed"
        raise ValueError(f"every column must be in one group, or flat, but column {label!r} {problem}")


def _check_penalty(summary: Summary, penalty: Any, columns: list[int], name: str) -> Array:
    """Validate `penalty`, and return it as a vector if it is diagonal."""
    names = None if summary.names is None else tuple(summary.names[column] for column in columns)
    array = check_finite_array(
        align_to_columns(penalty.toarray() if is_sparse(penalty) else penalty, names, name),
        name,
    )
    check_real_array(array, name, (len(columns),) * (1 if array.ndim == 1 else 2))
    diagonal = array if array.ndim == 1 else array.diagonal()
    is_zero = diagonal == 0
    if diagonal.min() < 0 or (array.ndim == 2 and (array[is_zero].any() or array[:, is_zero].any())):
        raise ValueError(f"{name} must be positive semidefinite, but has a negative eigenvalue")
    if is_zero.all():
        raise ValueError(f"{name} is zero, so its precision would do nothing: list those columns in flat")
    return diagonal if np.count_nonzero(array) == np.count_nonzero(diagonal) else array
