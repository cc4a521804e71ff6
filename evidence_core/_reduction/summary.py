"""Mergeable sufficient statistics for the evidence."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._input_validation import Array, Design, check_design, check_noise_weights, check_real_array
from evidence_core._labels import Names, align_columns, find_label_indices, get_column_labels, require_same_rows
from evidence_core._limits import check_design_size
from evidence_core._linalg.least_squares import compute_column_norms, project_out_columns
from evidence_core._reduction.accumulator import RowAccumulator
from evidence_core._reduction.fingerprint import Fingerprint
from evidence_core._reduction.rank import RankAnalysis
from evidence_core._reduction.row_chunk import RowChunk

# The columns span the constant if they explain all but this fraction of its sum of squares. The regression omits
# smaller singular values than the second limit, which would amplify the rounding errors of the column sums.
_MAX_UNEXPLAINED_FRACTION, _MIN_RELATIVE_SINGULAR_VALUE = 1e-8, 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The sufficient statistics of some rows, in a size that is bounded however many rows there are.

    `Summary.of` makes one, `a + b` is the summary of a's rows followed by b's, and `LinearModel.from_summary` turns
    one into a model. In a sum, columns that have labels on both sides are matched by label.

    Attributes
    ----------
    rows, columns : int
        n and k.
    intercept : bool
        Whether the model has one.
    names : tuple or None
        The labels of the design's columns.
    total_weight : float
        The sum of the noise weights, or n without any.

    Notes
    -----
    A summary does not anonymise the data. A small one holds a copy of its rows, and a large one can hold some of them.

    Examples
    --------
    >>> Summary.of([[1.0], [2.0]], [1.1, 1.9]) + Summary.of([[3.0]], [3.2])
    Summary(rows=3, columns=1, intercept=False)
    """

    accumulator: RowAccumulator
    rows: int
    total_weight: float
    log_weight_sum: float  # the sum of the logs of the noise weights
    fingerprint: Fingerprint | None
    names: Names | None
    chunk_count: int = 1

    @classmethod
    def of(
        cls,
        design: ArrayLike,
        targets: ArrayLike,
        *,
        intercept: bool = False,
        noise_weights: ArrayLike | None = None,
    ) -> Summary:
        """Summarise one chunk of rows.

        Parameters
        ----------
        design, targets, intercept, noise_weights
            As for `LinearModel`. A chunk may have no rows. Chunks that are to be added must agree on `intercept`.

        Returns
        -------
        Summary

        Raises
        ------
        ValueError
            If an argument holds anything but finite real numbers, if shapes or pandas labels disagree, or if a noise
            weight is not positive.

        Examples
        --------
        >>> Summary.of([[1.0], [3.0]], [10.0, 20.0], intercept=True).means
        array([ 2., 15.])
        """
        require_same_rows(design=design, targets=targets, noise_weights=noise_weights)
        matrix = check_design(design)
        vector = check_real_array(targets, "targets", matrix.shape[:1]).astype(float, copy=False)
        return summarise(matrix, vector, intercept, noise_weights, get_column_labels(design))

    @property
    def columns(self) -> int:
        """k, the number of columns of the design."""
        return self.accumulator.layout.free

    @property
    def intercept(self) -> bool:
        """Whether the model has an intercept."""
        return bool(self.accumulator.layout.flat)

    @property
    def dof(self) -> int:
        """The number of rows, less one for an intercept."""
        return self.rows - self.intercept

    @property
    def factor(self) -> Array:
        """F, with FᵀF = [Φ t]ᵀW[Φ t], centred if there is an intercept. The error of each column is relative to its
        norm.
        """
        left, right, residual = project_out_columns(self.accumulator.reduction.system, self.intercept)[1]
        return np.block([[left, right], [np.zeros(self.columns), residual]])

    @property
    def means(self) -> Array | None:
        """The weighted mean of each column, and then of the targets. None without an intercept."""
        system, origin, *_ = self.accumulator.reduction
        if origin is None:
            return None
        left, right, _ = project_out_columns(system, 1)[0]
        return origin + np.concatenate([left[0, 1:], right[0]]) / left[0, 0]

    @cached_property
    def rank_analysis(self) -> RankAnalysis:
        """The numerical rank and the span of the columns."""
        return RankAnalysis(self.accumulator)

    @property
    def spans_constant(self) -> bool:
        """Whether the model has no intercept, but its columns span the constant."""
        left = self.accumulator.reduction.system.left
        if self.intercept or not left.size:
            return False
        scales = np.where(left.any(axis=0), compute_column_norms(left), 1.0)
        sums = self.accumulator.column_sums[:-1] / scales / math.sqrt(self.total_weight)
        explained = np.linalg.lstsq((left / scales).T, sums, rcond=_MIN_RELATIVE_SINGULAR_VALUE)[0]
        return bool(explained @ explained > 1 - _MAX_UNEXPLAINED_FRACTION)

    def select(self, columns: Iterable[Hashable]) -> Summary:
        """Return the summary of `columns`, without reading the rows again.

        Parameters
        ----------
        columns : iterable
            The columns to keep, in the required order. Integers are positions, and anything else is a label.

        Returns
        -------
        Summary

        Raises
        ------
        ValueError
            If an entry is neither the position nor the label of exactly one column.

        Examples
        --------
        >>> Summary.of([[1.0, 0.0, 5.0], [2.0, 1.0, 3.0]], [1.1, 1.9]).select([2, 0])
        Summary(rows=2, columns=2, intercept=False)
        """
        indices = np.array([self.find_column_index(column) for column in columns], dtype=int)
        names = None if self.names is None else tuple(self.names[index] for index in indices)
        return replace(self, accumulator=self.accumulator.select(indices), names=names)

    def check_new_rows(self, design: ArrayLike) -> Design:
        """Validate new rows of the design and align their columns by label. Finiteness is not checked."""
        return check_design(align_columns(design, self.names, "design"), self.columns)

    def with_frequency_weights(self, observation_count: float) -> Summary:
        """Return the summary in which a row of weight w counts as w observations, with `observation_count` in total."""
        return replace(self, rows=observation_count, log_weight_sum=0.0)  # type: ignore[arg-type]

    def __add__(self, other: Summary) -> Summary:
        if not isinstance(other, Summary):
            return NotImplemented
        if other.columns != self.columns:
            raise ValueError(f"cannot merge summaries of {self.columns} and {other.columns} columns")
        if other.intercept != self.intercept:
            raise ValueError("cannot merge a summary that has an intercept with one that has none")
        if (indices := find_label_indices(self.names, other.names, "the later summary")) is not None:
            other = other.select(indices)
        if not (self.rows and other.rows):
            return replace(self if self.rows else other, names=self.names or other.names)
        check_design_size(self.rows + other.rows, self.columns)
        return Summary(
            self.accumulator.merge(other.accumulator),
            self.rows + other.rows,
            self.total_weight + other.total_weight,
            self.log_weight_sum + other.log_weight_sum,
            self.fingerprint and other.fingerprint and self.fingerprint + other.fingerprint,
            self.names or other.names,
            self.chunk_count + other.chunk_count,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rank_analysis"}

    def __repr__(self) -> str:
        return f"Summary(rows={self.rows}, columns={self.columns}, intercept={self.intercept})"

    def find_column_index(self, column: Hashable) -> int:
        """Return the index of `column` in the design.

        Parameters
        ----------
        column : int or label

        Returns
        -------
        int
        """
        if isinstance(column, int | np.integer) and not isinstance(column, bool):
            if -self.columns <= column < self.columns:
                return int(column) % self.columns
        elif self.names is not None and self.names.count(column) == 1:
            return self.names.index(column)
        raise ValueError(f"{column!r} is neither the position nor the label of one of the {self.columns} columns")


def summarise(
    design: Design, targets: Array, intercept: bool, noise_weights: ArrayLike | None, names: Names | None
) -> Summary:
    """Summarise a real `design` and its `targets`, which are a vector or a matrix with a target in each column."""
    if not isinstance(intercept, bool | np.bool_):
        raise ValueError(f"intercept must be True or False, not {intercept!r}")
    check_design_size(*design.shape)
    rows = len(targets)
    weights = check_noise_weights(noise_weights, rows)
    total_weight, log_weight_sum = float(rows), 0.0
    if weights is not None:
        with np.errstate(over="ignore"):
            total_weight, log_weight_sum = float(weights.sum()), float(np.log(weights).sum())
    if total_weight == math.inf:
        raise ValueError("noise_weights is too large: its sum overflows")
    is_single_target = targets.ndim == 1
    accumulator = RowAccumulator.from_rows(
        RowChunk(design, targets[:, None] if is_single_target else targets, weights), bool(intercept)
    )
    return Summary(
        accumulator,
        rows,
        total_weight,
        log_weight_sum,
        Fingerprint.from_targets(targets) if is_single_target else None,
        names,
    )
