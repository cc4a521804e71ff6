"""The model as variance components, which is the form that the dense solver works in.

Each group's columns are whitened by its penalty, and the flat directions are projected out. That leaves

    t ~ N(0, C),   C = σ²I + Σ v_g X_g X_gᵀ,

in `dof` dimensions, of which at most k + 1 hold any data. Each X_g, and t, is scaled to a norm of 1, so nothing
that follows depends on the units of a group or of the targets.
"""

import copy
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from evidence_core._accuracy import EPSILON
from evidence_core._covariance.group_structure import GroupStructure
from evidence_core._input_validation import Array
from evidence_core._linalg.blas import compute_lower_gram
from evidence_core._linalg.least_squares import (
    LeastSquaresSystem,
    compute_column_norms,
    invert_triangular,
    project_out_columns,
)
from evidence_core._reduction.summary import Summary

_RANK_TOLERANCE = 32 * EPSILON  # A column whose residual norm is below this fraction of its norm is treated as zero.
_FLAT_PART_TOLERANCE = 1e-9
_MIN_INEXACT_RESIDUAL = 1e-6  # of the targets' norm. Above it, the rank analysis for an exact fit is skipped.


class TransformedRows(NamedTuple):
    """The function at some rows is offset + penalised·v + σ·flat_factor·ε, for standard normal ε."""

    offset: Array
    penalised: Array
    flat_factor: Array


class VarianceComponents:
    """`group_norms` and `target_norm` hold the norms of each X_g and of t before scaling, with 1 in place of 0."""

    has_noise = True

    def __init__(self, summary: Summary, structure: GroupStructure) -> None:
        self.summary, self.structure = summary, structure
        self.group_ranks, self.group_indices = structure.group_ranks, structure.group_indices
        self.dof = summary.dof - structure.flat_rank
        factor = summary.factor
        flat, design = structure.whiten(factor[:, :-1])
        targets = factor[:, -1]
        # Centring is exact to the rounding of the entries, which a mean far from zero makes large.
        column_norms = compute_column_norms(factor[:, :-1]) + summary.rank_analysis.uncentred_norms[0] / 16
        flat_norms, uncancelled_norms = structure.bound_whitened_norms(column_norms)
        self.log_constant = summary.log_weight_sum / 2 + structure.log_volume
        if summary.intercept:
            self.log_constant -= math.log(summary.total_weight) / 2

        self._flat_inverse = np.zeros((0, 0))
        self._regression = np.zeros((0, len(uncancelled_norms) + 1))  # of X and t on the flat columns
        if structure.flat_rank:
            design, targets = self._project_out_flat_columns(flat, flat_norms, design, targets)
            uncancelled_norms = uncancelled_norms + flat_norms @ np.abs(self._regression[:, :-1])
        residual_norms = compute_column_norms(design)
        is_nonzero = residual_norms > _RANK_TOLERANCE * uncancelled_norms
        group_norms = np.hypot.reduceat(residual_norms * is_nonzero, np.cumsum(self.group_ranks) - self.group_ranks)
        self.is_observed = group_norms > 0
        self.group_norms = np.where(self.is_observed, group_norms, 1.0)
        self.has_targets = bool(targets.any())
        self.target_norm = float(compute_column_norms(targets[:, None])[0]) or 1.0
        augmented = np.column_stack(
            [design * (is_nonzero / self.group_norms[self.group_indices]), targets / self.target_norm]
        )
        augmented = augmented[augmented.any(axis=1)]
        if len(augmented) > self.dof:  # Centring left an extra row, which holds only rounding error.
            packed, order = lapack.dgeqp3(augmented)[:2]
            augmented = np.triu(packed[: round(self.dof)])[:, np.argsort(order)]
        augmented = np.asfortranarray(augmented)
        self.design, self.targets = augmented[:, :-1], augmented[:, -1]

    def transform_rows(self, rows: Array, intercept_value: float = 1.0) -> TransformedRows:
        """Transform design `rows` with `intercept_value` in the intercept's column. v and σ are in scaled units."""
        means = self.summary.means
        flat, penalised = self.structure.whiten(rows if means is None else rows - intercept_value * means[:-1])
        offset = flat @ self._regression[:, -1]
        flat_factor = flat @ self._flat_inverse
        if means is not None:
            offset += intercept_value * means[-1]
            flat_factor = np.column_stack(
                [flat_factor, np.full(len(rows), intercept_value / math.sqrt(self.summary.total_weight))]
            )
        penalised = (penalised - flat @ self._regression[:, :-1]) * (
            self.target_norm / self.group_norms[self.group_indices]
        )
        return TransformedRows(offset, penalised, flat_factor * self.target_norm)

    @property
    def exact_fit_dof(self) -> int:
        """The residual degrees of freedom if the columns fit the targets to within rounding, and otherwise 0."""
        unexplained = self.targets[~self.design.any(axis=1)]
        if np.linalg.norm(unexplained) > _MIN_INEXACT_RESIDUAL:
            return 0
        if len(self.targets) == self.dof and _has_independent_rows(self.design):
            return 0
        span = self.summary.rank_analysis
        return self.summary.dof - span.rank if span.is_exact.any() else 0

    def remove_noise(self) -> "VarianceComponents":
        """Return the limit β = ∞ of an exact fit, within the span of the columns."""
        vectors, values, _ = np.linalg.svd(self.design, full_matrices=False)
        vectors = vectors[:, values > _RANK_TOLERANCE * values[0]]
        limit = copy.copy(self)
        limit.design, limit.targets = vectors.T @ self.design, self.targets @ vectors
        limit.dof, limit.has_noise = vectors.shape[1], False
        return limit

    def has_different_flat_part(self, other: "VarianceComponents") -> bool:
        """Test whether the flat directions of `other` differ in number, in volume or in the targets' residual."""
        if not (self.structure.flat_rank or other.structure.flat_rank):
            return False
        log_differences = [self.log_constant - other.log_constant, math.log(self.target_norm / other.target_norm)]
        return self.dof != other.dof or max(map(abs, log_differences)) > _FLAT_PART_TOLERANCE

    def _project_out_flat_columns(
        self, flat: Array, flat_norms: Array, design: Array, targets: Array
    ) -> tuple[Array, Array]:
        """Return the residuals of `design` and `targets` on the columns of `flat`, and store the regression."""
        flat_rank = flat.shape[1]
        if self.dof >= 0 and len(flat) >= flat_rank:
            fixed, rest = project_out_columns(
                LeastSquaresSystem(np.hstack([flat, design]), targets[:, None], np.zeros(1)), flat_rank
            )
            pivots = np.abs(fixed.left.diagonal())
            if np.all(pivots > _RANK_TOLERANCE * flat_norms):
                self._flat_inverse = invert_triangular(fixed.left[:, :flat_rank])
                self._regression = self._flat_inverse @ np.hstack([fixed.left[:, flat_rank:], fixed.right])
                self.log_constant -= float(np.log(pivots).sum())
                if np.abs(flat_norms[:, None] * self._flat_inverse).max() * _RANK_TOLERANCE < 1:
                    return rest.left, rest.right[:, 0]
        raise ValueError(
            "the data do not fix the flat directions, so the evidence is infinite: the intercept, the flat columns "
            "and the penalties' null spaces are linearly dependent, or outnumber the rows. B-splines add up to 1, and "
            "a difference penalty leaves that constant free: beside an intercept or another spline, drop one "
            "column of the basis, and that row and column of its penalty"
        )


def _has_independent_rows(design: Array) -> bool:
    """Test whether the smallest eigenvalue of design·designᵀ exceeds 1e-10 of the trace."""
    gram = compute_lower_gram(design)
    return not lapack.dpotrf(gram - 1e-10 * gram.trace() * np.eye(len(gram)), lower=True)[1]


def sum_by_group(values: Array, group_ranks: NDArray[np.intp], axis: int = 0) -> Array:
    """Sum consecutive runs of `values` along `axis`, whose positive lengths are `group_ranks`."""
    if len(group_ranks) == values.shape[axis]:  # This includes the empty case, which reduceat rejects.
        return values
    return np.add.reduceat(values, np.cumsum(group_ranks) - group_ranks, axis=axis)
