"""The oracles' independent reduction of a model with options to an isotropic one, and the span of a design."""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def compute_contrasts(rows: Array, weights: Array | None = None) -> Array:
    """Return Helmert's n − 1 contrasts of `rows`, each against the mean of earlier rows, with unit variance."""
    rows = rows - rows[0]  # contrasts ignore a shift, and sums of small numbers round less
    row_weights = (np.ones(len(rows)) if weights is None else weights).reshape(-1, *[1] * (rows.ndim - 1))
    earlier_weights = np.cumsum(row_weights, axis=0)[:-1]
    return (rows[1:] - np.cumsum(row_weights * rows, axis=0)[:-1] / earlier_weights) * np.sqrt(
        row_weights[1:] * earlier_weights / (row_weights[1:] + earlier_weights)
    )


class IsotropicModel:
    """The equivalent model without options, in float64. Its weights, times `prior_factor`, are w − m₀.

    Its log Z is the other's less `log_jacobian`.
    """

    def __init__(
        self,
        design: Array,
        targets: Array,
        intercept: bool = False,
        noise_weights: Array | None = None,
        prior_mean: Array | None = None,
        prior_precision: Array | str | None = None,
    ) -> None:
        n, k = design.shape
        self.weights = np.ones(n) if noise_weights is None else noise_weights
        self.centre = np.zeros(k) if prior_mean is None else prior_mean
        self.log_jacobian = (np.log(self.weights).sum() - intercept * math.log(self.weights.sum())) / 2
        table = np.column_stack([design, targets - design @ self.centre])
        table = compute_contrasts(table, self.weights) if intercept else table * np.sqrt(self.weights)[:, None]
        columns, self.targets = table[:, :k], table[:, k]
        if isinstance(prior_precision, str):
            prior_precision = columns.T @ columns
        prior_precision = np.ones(k) if prior_precision is None else prior_precision
        self.precision = np.diag(prior_precision) if prior_precision.ndim == 1 else prior_precision
        self.prior_factor = np.linalg.inv(np.linalg.cholesky(self.precision)).T
        self.design = columns @ self.prior_factor


def compute_span_basis(design: Array, intercept: bool = True) -> Array:
    """Return an orthonormal basis of `design`'s columns, or of their contrasts, without directions of mere rounding."""
    reduced = compute_contrasts(design) if intercept else design
    # A column is known to a fraction of its own size, not of its spread.
    varying = np.abs(reduced).max(axis=0, initial=0) > 0
    column_norms = np.linalg.norm(design[:, varying] / np.abs(design[:, varying]).max(axis=0), axis=0)
    scaled = reduced[:, varying] / np.abs(design[:, varying]).max(axis=0) / column_norms
    basis, singular_values, _ = np.linalg.svd(scaled, full_matrices=False)
    return basis[:, singular_values > 10 * np.finfo(float).eps * math.sqrt(scaled.shape[1])]
