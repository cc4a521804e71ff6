"""A `Factorisation` whose cost is linear in the rank of the largest group, for a well-conditioned C.

Along the singular vectors of the largest group, that group and the noise make a diagonal matrix D. The other groups'
columns Y, with variances V, are a low-rank update of it. With Z = D^(−1/2)·Y·V^(1/2) and I + ZᵀZ = RᵀR,

    D^(1/2)·C⁻¹·D^(1/2) = I − WWᵀ,     W = ZR⁻¹     (the Woodbury identity).

That difference loses digits in proportion to the condition number of C, which the caller must bound.
"""

import math

import numpy as np
from numpy.typing import NDArray

from evidence_core._accuracy import EPSILON
from evidence_core._covariance.variance_components import sum_by_group
from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import invert_triangular
from evidence_core._solvers.dense.block_cholesky import BlockCholesky
from evidence_core._solvers.protocol import GradientTerms, Information


def bound_condition_number(blocks: BlockCholesky, theta: Array) -> float:
    """Bound the condition number of C at `theta`. Every group's design has a Frobenius norm of at most 1."""
    other_variances = np.delete(theta, blocks.largest_group)
    max_variance = other_variances.sum() + theta[blocks.largest_group] * blocks.singular_values.max(initial=0.0) ** 2
    return float(max_variance) / float(theta[-1]) if theta[-1] else math.inf


class LowRankFactorisation:
    """Internally the parameters are ordered as the other groups, the largest group and the noise."""

    def __init__(self, blocks: BlockCholesky, theta: Array) -> None:
        components, rows = blocks.components, blocks.stack_other_columns()
        self._empty_dof = components.dof - len(rows)  # dimensions in which X and t are zero
        self._ranks = np.delete(components.group_ranks, blocks.largest_group)
        self._order = np.insert(np.delete(np.arange(len(theta)), -2), blocks.largest_group, len(theta) - 2)
        squares = np.pad(blocks.singular_values**2, (0, len(rows) - len(blocks.singular_values)))
        diagonal = theta[blocks.largest_group] * squares + theta[-1]
        whitened = rows / np.sqrt(diagonal)[:, None]
        signal = whitened[:, :-1] * np.sqrt(theta[blocks.other_group_indices])
        factor = np.linalg.cholesky(np.eye(signal.shape[1]) + signal.T @ signal).T
        inverse_factor = invert_triangular(factor)
        self._update = signal @ inverse_factor
        residuals = self._solve(whitened[:, -1])
        weights = inverse_factor @ (whitened[:, -1] @ self._update)
        scale = (residuals @ residuals + weights @ weights) / components.dof

        self.theta = theta * scale
        log_determinant = np.log(diagonal).sum() + 2 * np.log(factor.diagonal()).sum()
        log_determinant += self._empty_dof * math.log(theta[-1]) + components.dof * math.log(scale)
        self.log_evidence = -log_determinant / 2
        sensitivity = components.dof * math.sqrt(bound_condition_number(blocks, theta))
        self.error_bound = 8 * EPSILON * (abs(self.log_evidence) + sensitivity)

        self._residuals, self._columns = residuals / math.sqrt(scale), whitened[:, :-1] / math.sqrt(scale)
        self._solved_columns = self._solve(self._columns)
        self._overlaps = self._residuals @ self._columns
        self._leverages = np.vecdot(self._update, self._update)
        # The diagonals of D⁻¹·∂C/∂θ, for the largest group and the noise.
        self._derivatives = np.vstack([squares, np.ones(len(rows))]) / (diagonal * scale)

    def compute_gradient(self, mask: NDArray[np.bool_]) -> GradientTerms:
        forms = np.append(sum_by_group(self._overlaps**2, self._ranks), self._derivatives @ self._residuals**2)
        column_traces = np.vecdot(self._columns.T, self._solved_columns.T)
        traces = np.append(sum_by_group(column_traces, self._ranks), self._derivatives @ (1 - self._leverages))
        traces[-1] += self._empty_dof / self.theta[-1]
        return GradientTerms(forms[self._order[mask]], traces[self._order[mask]])

    def compute_information(self, mask: NDArray[np.bool_]) -> Information:
        ranks, derivatives = self._ranks, self._derivatives
        other_block = sum_by_group(sum_by_group(np.square(self._columns.T @ self._solved_columns), ranks, 1), ranks)
        cross_block = sum_by_group(derivatives @ self._solved_columns**2, ranks, 1)
        projections = np.array([((self._update.T * each) @ self._update).ravel() for each in derivatives])
        diagonal_block = (derivatives * (1 - 2 * self._leverages)) @ derivatives.T + projections @ projections.T
        diagonal_block[-1, -1] += self._empty_dof / self.theta[-1] ** 2
        expected = np.block([[other_block, cross_block.T], [cross_block, diagonal_block]])

        variates = np.vstack([sum_by_group((self._columns * self._overlaps).T, ranks), derivatives * self._residuals])
        observed = 2 * variates @ self._solve(variates.T) - expected
        selected = np.ix_(self._order[mask], self._order[mask])
        return Information(expected[selected], observed[selected])

    def _solve(self, values: Array) -> Array:
        """Multiply `values` by I − WWᵀ."""
        return values - self._update @ (self._update.T @ values)
