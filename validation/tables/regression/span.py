"""The redundant columns of a design, whether it spans the intercept, and which coefficients are identifiable."""

import math
import sys
from typing import Any

import numpy as np
from scipy.linalg import qr, solve_triangular

from evidence_core import Summary
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._reduction.rank import RankAnalysis
from validation.tables.regression.design import Design

# A bound on a column's relative error. Values saved with 15 digits have errors of up to 20 eps.
_COLUMN_ERROR = 100 * sys.float_info.epsilon
_MAX_SD_INFLATION = 100.0  # Empirical: the factor by which the other columns widen a coefficient's error bar.
_MIN_CONSTANT_SIGNIFICANCE = 10.0  # Empirical: a constant must be this many times its error bound to count as one.


def factorise_independent_columns(
    factor: np.ndarray, uncentred_norms: np.ndarray, rank: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a column order with `rank` independent columns first, and their rows of the pivoted QR factor.

    Rounding errors are relative to `uncentred_norms`. By default, the core's rank analysis of `factor` gives `rank`.
    """
    if rank is None:
        rank = RankAnalysis.from_factor(factor, uncentred_norms).rank
    triangular_factor, order = qr(factor / np.where(uncentred_norms > 0, uncentred_norms, 1.0), mode="r", pivoting=True)
    return order, triangular_factor[:rank] * uncentred_norms[order]


class Span:
    """The `independent_columns` among the working columns, and the dependence of the others on them.

    `summary` is the centred summary of the non-constant columns. `factor` has the Gram matrix of all the centred
    columns. `constant_weights` combines the columns to give 1, if that is possible. `identified` is false for each of
    the formula's coefficients that is not identifiable.
    """

    def __init__(self, design: Design, summary: Summary) -> None:
        means = summary.means
        assert means is not None
        root_weight, count = math.sqrt(summary.total_weight), len(design.names)
        # The errors from a variable's spread and from its offset are independent, so they add in quadrature.
        analysis = RankAnalysis(summary.accumulator, np.hypot(1.0, design.rounding[design.varying] - 1))
        factor = (summary.factor if analysis.is_well_conditioned else analysis.compute_truncated_factor())[:, :-1]
        self.factor = np.zeros((len(factor), count))
        self.factor[:, design.varying] = factor
        self.means = design.constants.copy()
        self.means[design.varying] = means[:-1]
        self.uncentred_norms = np.hypot(compute_column_norms(self.factor), root_weight * self.means) * design.rounding
        order, triangular_factor = factorise_independent_columns(self.factor, self.uncentred_norms, analysis.rank)
        self.order, self.triangular_factor, rank = order, triangular_factor, len(triangular_factor)
        independent_columns, dependent_columns = order[:rank], order[rank:]
        self.independent_columns = np.sort(independent_columns)

        # Regress the dependent columns on a constant and the independent ones, and bound the rounding error.
        triangular_factor = np.vstack([root_weight * self.means[order], triangular_factor])
        inverse = solve_triangular(
            np.hstack([root_weight * np.eye(rank + 1, 1), triangular_factor[:, :rank]]), np.eye(rank + 1)
        )
        weights, standard_errors = inverse @ triangular_factor[:, rank:], compute_column_norms(inverse.T)
        errors = _COLUMN_ERROR * np.outer(
            standard_errors,
            self.uncentred_norms[dependent_columns] + self.uncentred_norms[independent_columns] @ np.abs(weights[1:]),
        )
        is_collinear = (
            standard_errors[1:] * compute_column_norms(self.factor[:, independent_columns]) > _MAX_SD_INFLATION
        )
        self.nearly_redundant = np.sort(independent_columns[is_collinear & design.is_linear[independent_columns]])

        # Each column of `null` weights the working columns so that they add up to one of `constants`.
        constants, constant_errors = weights[0], errors[0]
        null, null_errors = np.zeros((2, count, len(dependent_columns)))
        null[dependent_columns, np.arange(len(dependent_columns))] = 1.0
        null[independent_columns], null_errors[independent_columns] = -weights[1:], errors[1:]
        significance = np.abs(constants) / np.where(constant_errors > 0, constant_errors, np.inf)
        self.has_intercept = bool(significance.max(initial=0.0) > _MIN_CONSTANT_SIGNIFICANCE)
        constant_weights = np.zeros(count)
        if self.has_intercept:
            # The most significant combination gives the constant. Subtracting it makes the others sum to zero.
            j = int(significance.argmax())
            constant_weights = null[:, j] / constants[j]
            null_errors += np.outer(np.abs(constant_weights), constant_errors) + np.outer(
                null_errors[:, j], np.abs(constants / constants[j])
            )
            null = np.delete(null - np.outer(constant_weights, constants), j, axis=1)
            null_errors = np.delete(null_errors, j, axis=1)

        tolerances = np.abs(design.to_formula) @ (null_errors + _COLUMN_ERROR * np.abs(null))
        self.identified: Any = (np.abs(design.to_formula @ null) <= tolerances).all(axis=1)
        self.constant_weights = constant_weights
