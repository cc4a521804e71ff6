"""One pass over the groups, in which each log ratio u_g = log(v_g/σ²) is replaced given all the others.

Eliminating the other groups' weights leaves a model with one ratio. Its spectrum gives log Z along that whole axis, so
a step can move between modes. The elimination is by QR and omits the group's own prior, so a direction that the current
ratio hides, such as a column in small units, keeps its digits. Halving the groups recursively makes a whole pass cost
a few factorisations, however many groups there are.
"""

import numpy as np
from numpy.typing import NDArray

from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._solvers.dense.block_cholesky import BlockCholesky
from evidence_core._solvers.dense.column_svd import compute_column_svd, is_graded
from evidence_core._solvers.protocol import Evaluation, Section, SectionUpdate


def sweep_columns(factors: Array, group_indices: NDArray[np.intp], log_ratios: Array, update: SectionUpdate) -> None:
    """Sweep the groups whose columns `factors` holds, before its last column, which is the targets."""
    groups = np.unique(group_indices)
    if len(groups) == 1:
        log_ratios[:, groups[0]] = update(int(groups[0]), _build_section(factors))
        return
    is_first_half = group_indices < groups[len(groups) // 2]
    for is_swept in (is_first_half, ~is_first_half):
        remainder = _eliminate_columns(factors, ~is_swept, log_ratios[:, group_indices[~is_swept]])
        sweep_columns(remainder, group_indices[is_swept], log_ratios, update)


def _eliminate_columns(factors: Array, is_eliminated: NDArray[np.bool_], log_ratios: Array) -> Array:
    """Integrate out the marked columns at `log_ratios`, and return the triangular factor of the others."""
    count = np.count_nonzero(is_eliminated)
    order = np.argsort(np.append(~is_eliminated, True), kind="stable")
    prior_rows = np.eye(count, len(order)) * np.exp(-log_ratios / 2)[:, :, None]
    rows = np.concatenate([factors[:, :, order], prior_rows], axis=1)
    return np.asarray(np.linalg.qr(rows, mode="r"))[:, count:, count:]


def build_largest_section(blocks: BlockCholesky, log_ratios: Array) -> Section:
    """Return the section along the largest group through each row of `log_ratios`."""
    rank = len(blocks.singular_values)
    others = blocks.stack_other_columns()
    rows = np.hstack([np.eye(len(others), rank) * blocks.singular_values, others])
    factors = np.broadcast_to(rows, (len(log_ratios), *rows.shape))
    is_other = np.arange(rows.shape[1] - 1) >= rank
    return _build_section(_eliminate_columns(factors, is_other, log_ratios[:, blocks.other_group_indices]))


def _build_section(factors: Array) -> Section:
    """Diagonalise a stack of factors of one group's columns and the targets."""
    columns, targets = factors[:, :, :-1], factors[:, :, -1]
    if is_graded(compute_column_norms(columns[0])):
        vectors = np.zeros(columns.shape)
        singular_values = np.zeros(columns.shape[::2])
        for index, matrix in enumerate(columns):
            left_vectors, values, _ = compute_column_svd(matrix)
            vectors[index, :, : len(values)] = left_vectors
            singular_values[index, : len(values)] = values
    else:
        vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    projections = np.vecdot(vectors.mT, targets[:, None])
    residuals = targets - np.vecdot(vectors, projections[:, None])
    residual_squares = np.vecdot(residuals, residuals)[:, None]

    def evaluate_section(knots: Array) -> Evaluation:
        variances = 1 + np.exp(knots)[:, None] * np.square(singular_values)[:, None]
        penalised_rss = residual_squares + np.vecdot(1 / variances, np.square(projections)[:, None])
        return Evaluation(np.log(variances).sum(axis=2), penalised_rss)

    return evaluate_section
