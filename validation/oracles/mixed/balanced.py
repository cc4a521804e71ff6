"""The closed-form evidence of a complete two-way layout with random rows and columns and a flat mean."""

import math

import numpy as np


def compute_two_way_layout(table: np.ndarray, variances: np.ndarray, beta: float) -> tuple[float, np.ndarray]:
    """Return log Z and the γ of the row and column terms, which have `variances`, for the targets in `table`.

    The covariance is a multiple of the identity on each stratum of the analysis of variance: rows, columns, residual.
    """
    centred = table - table.mean()
    row_means, column_means = centred.mean(axis=1, keepdims=True), centred.mean(axis=0, keepdims=True)
    strata = np.broadcast_arrays(row_means, column_means, centred - row_means - column_means)
    sums_of_squares = np.square(strata).sum(axis=(1, 2))
    term_dofs = np.subtract(table.shape, 1)
    dofs = np.append(term_dofs, term_dofs.prod())
    signals = np.append(variances * table.shape[::-1], 0)
    eigenvalues = signals + 1 / beta
    deviance = dofs @ np.log(math.tau * eigenvalues) + np.sum(sums_of_squares / eigenvalues) + math.log(table.size)
    return float(-deviance / 2), (dofs * signals / eigenvalues)[:2]
