"""The spectrum at β = ∞, if the prior includes exactly as many columns as are needed to interpolate the targets.

Relevance determination on a wide design ends at such a point. The last columns to enter have weights and prior SDs near
the rounding error of the targets, so float64 gives few correct digits of their ratio, which log Z needs. The weights
solve a square system that does not depend on the prior, so iterative refinement with exact residuals recovers them.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from evidence_core._input_validation import Array
from evidence_core._linalg.blas import multiply_matrices
from evidence_core._linalg.exact.dyadic import Dyadic
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._reduction.summary import Summary
from evidence_core._solvers.spectral.float_axes import FloatAxes
from evidence_core._solvers.spectral.spectrum import Spectrum

_CONVERGENCE_TOLERANCE = 1e-12  # the last step's norm relative to that of the weights, both in prior SDs
_MAX_STEPS = 4


def compute_interpolating_spectra(summary: Summary, axes: FloatAxes) -> Spectrum | None:
    """Return the refined spectra, or None if the system is not square or the prior is not diagonal."""
    prior, spectra = axes.prior, axes.spectra
    if prior.root is None or prior.flat or axes.has_null_space or spectra.rank != summary.dof:
        return None
    rows = summary.accumulator.retained_rows
    sds = prior.compute_sds(summary.columns)
    included_columns = np.flatnonzero(sds)
    is_square_and_diagonal = (
        rows.row_count == summary.rows and np.count_nonzero(prior.root) == len(included_columns) == spectra.rank
    )
    if not is_square_and_diagonal:
        return None
    matrix = np.column_stack([np.ones((rows.row_count, axes.intercept)), rows.design[:, included_columns]])
    standardised_weights = _solve_with_refinement(matrix, rows.targets, sds[included_columns])
    if standardised_weights is None:
        return None
    directions = axes.basis[axes.intercept + included_columns, axes.flat :] / sds[included_columns, None]
    return replace(spectra, projections=multiply_matrices(standardised_weights.T, directions) * spectra.singular_values)


@np.errstate(all="ignore")
def _solve_with_refinement(matrix: Array, targets: Array, sds: Array) -> Array | None:
    """Return the solution's last len(sds) weights divided by `sds`, or None if refinement does not converge."""
    factors, pivots, _ = lapack.dgetrf(matrix)
    exact_matrix = Dyadic.from_floats(matrix)
    residuals = Dyadic.from_floats(targets)
    standardised_weights = np.zeros((len(sds), 1))
    for _ in range(_MAX_STEPS):
        step = lapack.dgetrs(factors, pivots, residuals.to_floats())[0]
        if not np.isfinite(step).all():
            return None
        change = step[-len(sds) :] / sds[:, None]
        standardised_weights += change
        if compute_column_norms(change) <= _CONVERGENCE_TOLERANCE * compute_column_norms(standardised_weights):
            return standardised_weights
        residuals -= exact_matrix @ Dyadic.from_floats(step)
    return None
