"""The global maximum of the evidence, and its classification as interior or on a boundary."""

from __future__ import annotations

import math
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from evidence_core._accuracy import EPSILON
from evidence_core._input_validation import check_precision
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._optimise.scalar import LocalMaximum, find_local_maxima, replace_out_of_range
from evidence_core._solvers.spectral.decomposition import Decomposition
from evidence_core._solvers.spectral.spectrum import Spectrum


class Status(StrEnum):
    """Where the maximum of the evidence lies. Each member compares equal to its name in lower case.

    Attributes
    ----------
    INTERIOR
        A maximum at finite α and β.
    NO_SIGNAL
        α = ∞: the data are best explained as noise.
    NOISE_FREE
        β = ∞ with a finite log Z, which needs a design of rank n.
    UNBOUNDED
        β = ∞ with log Z = +∞: the fit is exact, so there is no finite maximum.
    FLAT
        A ridge, along which signal and noise are not identifiable. Its end at α = ∞ is returned.

    Examples
    --------
    >>> from evidence_core import LinearModel
    >>> LinearModel([[1.0], [2.0], [3.0]], [2.0, 4.0, 6.0]).fit().status == "unbounded"
    True
    """

    INTERIOR = "interior"
    NO_SIGNAL = "no_signal"
    NOISE_FREE = "noise_free"
    UNBOUNDED = "unbounded"
    FLAT = "flat"


class Peak(NamedTuple):
    """A local maximum of the evidence, as listed in `Fit.other_peaks`.

    Attributes
    ----------
    alpha, beta : float
        The precisions at the maximum. Either may be infinite.
    log_evidence : float
        log Z at the maximum.
    """

    alpha: float
    beta: float
    log_evidence: float


class Optimum(NamedTuple):
    alpha: float
    beta: float
    status: Status
    other_peaks: tuple[Peak, ...] = ()


def optimise(decomposition: Decomposition, alpha: float | None, beta: float | None) -> list[Optimum]:
    """Maximise over whichever of α and β is None, for each target."""
    if alpha is not None and beta is not None:
        raise ValueError("alpha and beta are both fixed, so there is nothing to fit: use posterior()")
    if not decomposition.spectra.dof:
        raise ValueError("targets has 1 sample, and the intercept uses it up: there is nothing to fit")
    alpha = None if alpha is None else float(check_precision(alpha, "alpha", ()))
    beta = None if beta is None else float(check_precision(beta, "beta", ()))
    if beta not in (None, math.inf):
        return maximise(decomposition.spectra, alpha, beta)
    is_exact = decomposition.is_exact
    if not is_exact.any():
        return maximise(decomposition.spectra, alpha, beta)
    # An exact fit has its maximum at β = ∞, and not at the finite β that its rounding error implies.
    exact_optima = iter(maximise(decomposition.to_noise_free().spectra.select_targets(is_exact), alpha, beta))
    noisy_optima = iter(maximise(decomposition.spectra.select_targets(~is_exact), alpha, beta))
    return [next(exact_optima if is_exact_target else noisy_optima) for is_exact_target in is_exact]


def maximise(spectra: Spectrum, alpha: float | None, beta: float | None) -> list[Optimum]:
    """Maximise over whichever of `alpha` and `beta` is None, for `spectra` with a leading axis over the targets."""
    target_norms = np.hypot(compute_column_norms(spectra.projections.T), spectra.residual)
    target_spectra = [spectra.select_targets(i) for i in range(len(target_norms))]
    closed_forms = [
        _solve_degenerate_case(spectrum, target_norm, alpha, beta)
        for spectrum, target_norm in zip(target_spectra, target_norms, strict=True)
    ]
    optima = {i: closed_form for i, closed_form in enumerate(closed_forms) if closed_form}
    search_indices = [i for i, closed_form in enumerate(closed_forms) if not closed_form]
    if search_indices:
        remaining = spectra.select_targets(search_indices) if optima else spectra
        for i, maxima in zip(
            search_indices, find_local_maxima(remaining, target_norms[search_indices], alpha, beta), strict=True
        ):
            optima[i] = _select_global_maximum(target_spectra[i], maxima)
    if not all(map(_is_representable, optima.values())):
        raise ValueError("the best alpha or beta is outside the range of a float: rescale design or targets")
    return [optima[i] for i in range(len(target_spectra))]


def _solve_degenerate_case(
    spectrum: Spectrum, target_norm: float, alpha: float | None, beta: float | None
) -> Optimum | None:
    """Return the maximum if there is no signal or no noise, or if they are not identifiable. Otherwise return None."""
    n = spectrum.dof
    s = spectrum.singular_values
    z = spectrum.projections
    is_exact = spectrum.residual == 0
    if beta == math.inf and not is_exact:
        raise ValueError("beta is infinite but the fit is not exact, so the evidence is zero at every alpha")
    both_are_free = alpha is None and beta is None
    # With n equal singular values, the covariances of the signal and the noise are proportional.
    is_flat = both_are_free and len(s) == n and s[0] - s[-1] <= 8 * n * EPSILON * s[0]
    has_no_signal = not z.any() if alpha is None else alpha == math.inf
    has_empty_direction = target_norm == 0 if has_no_signal else len(s) < n
    is_unbounded = is_exact and beta in (None, math.inf) and has_empty_direction
    if is_unbounded or beta == math.inf:
        if alpha is None:
            alpha = (
                math.inf if has_no_signal else _estimate_precision(len(s), compute_column_norms((z / s)[:, None])[0])
            )
        return Optimum(alpha, math.inf, Status.UNBOUNDED if is_unbounded else Status.NOISE_FREE)
    if has_no_signal or is_flat or not len(s):
        status = Status.FLAT if is_flat else _classify_maximum(alpha or math.inf, 1.0)
        return Optimum(alpha or math.inf, beta or _estimate_precision(n, target_norm), status)
    if target_norm == 0:  # α is fixed and the rank is n
        return Optimum(alpha or math.inf, math.inf, Status.NOISE_FREE)
    return None


def _select_global_maximum(spectrum: Spectrum, maxima: list[LocalMaximum]) -> Optimum:
    if len(maxima) == 1:
        alpha, beta = maxima[0][:2]
        return Optimum(alpha, beta, _classify_maximum(alpha, beta))
    alphas, betas, log_ratios, log_betas = np.array(maxima).T
    log_evidences = spectrum.evaluate(alphas, betas).compute_log_evidence()
    if not all(map(_is_representable, maxima)):
        out_of_range_values = spectrum.compute_log_evidence(*spectrum.compute_profile(log_ratios), log_betas)
        log_evidences = np.where(np.isnan(alphas + betas), out_of_range_values, log_evidences)
    peaks = map(Peak, alphas.tolist(), betas.tolist(), log_evidences.tolist())
    best, *others = sorted(peaks, key=lambda peak: -peak.log_evidence)
    return Optimum(
        best.alpha, best.beta, _classify_maximum(best.alpha, best.beta), tuple(filter(_is_representable, others))
    )


def _is_representable(maximum: LocalMaximum | Peak | Optimum) -> bool:
    return not math.isnan(maximum.alpha + maximum.beta)


def _estimate_precision(count: int, norm: float) -> float:
    return replace_out_of_range(count / float(norm) / float(norm))


def _classify_maximum(alpha: float, beta: float) -> Status:
    if alpha == math.inf:
        return Status.NO_SIGNAL
    return Status.NOISE_FREE if beta == math.inf else Status.INTERIOR
