"""The alternative to a subset: every standardised column, under one precision."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from evidence_core._input_validation import Array
from evidence_core._linalg.blas import compute_lower_gram
from evidence_core._relevance.subset import MIN_RESIDUAL, SelectionProblem
from evidence_core._solvers.spectral.spectrum import Spectrum

_MIN_RELATIVE_EIGENVALUE = 1e-12  # eigenvalues of a Gram matrix have errors of 1e-16 times the largest
_EXACT_FIT_RESIDUAL = 1e-7
# Of log(α/β) on unit columns. The grids are fixed, so the result does not change with the rounding of the data.
_COARSE_GRID = np.arange(-60.0, 25.0, 0.5)
_FINE_GRID = np.linspace(-0.5, 0.5, 101)


class DenseFit(NamedTuple):
    """The precisions for a `SelectionProblem`, and their log Z relative to the model with no columns."""

    alpha: float
    beta: float
    log_evidence: float


def fit_dense(problem: SelectionProblem) -> DenseFit:
    """Maximise log Z over α and β or, for a wide problem, log Z + ½ log h.

    h is the noise's fraction of the prior variance of the targets. A wide design can interpolate any targets, and log Z
    is then often highest at h = 0 while nearly flat in h. The extra term keeps the estimate off that boundary.
    """
    spectrum = objective_spectrum = _compute_spectrum(problem)
    if problem.is_wide and spectrum.residual < _EXACT_FIT_RESIDUAL:
        # Rows that are repeated with their targets would otherwise prove that there is no noise.
        objective_spectrum = replace(spectrum, dof=spectrum.rank)
    log_mean_square = math.log(problem.design.shape[1] / problem.dof)

    def find_best(log_ratios: Array) -> float:
        log_determinants, log_misfits = objective_spectrum.compute_profile(log_ratios)
        objective = -log_determinants - objective_spectrum.dof * log_misfits
        if problem.is_wide:
            objective -= np.logaddexp(0.0, log_mean_square - log_ratios)
        return float(log_ratios[objective.argmax()])

    log_ratio = find_best(find_best(_COARSE_GRID) + _FINE_GRID)
    log_determinant, log_misfit = spectrum.compute_profile(log_ratio)
    beta = objective_spectrum.dof * math.exp(-log_misfit)
    return DenseFit(beta * math.exp(log_ratio), beta, -float(log_determinant + problem.dof * log_misfit) / 2)


def _compute_spectrum(problem: SelectionProblem) -> Spectrum:
    """Decompose the design through its rows' Gram matrix, which is accurate enough to choose precisions."""
    eigenvalues, eigenvectors = linalg.eigh(compute_lower_gram(problem.design), driver="evd", check_finite=False)
    projections = problem.targets @ eigenvectors
    is_resolved = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    residual = math.hypot(MIN_RESIDUAL, *projections[~is_resolved])
    singular_values = np.sqrt(eigenvalues[is_resolved])
    return Spectrum(problem.dof, singular_values[::-1], projections[is_resolved][::-1], residual, 0.0)
