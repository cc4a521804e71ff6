"""Bounds on the error that rounding can explain.

As in LAPACK's tests, an error is divided by machine epsilon times the problem's sensitivity, and the ratio is held
to one threshold. An error bound is that threshold multiplied out. The sensitivities include a factor √(n + k) for
the way in which roundings accumulate.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from validation.oracles.ball import Certified
from validation.oracles.contrasts import IsotropicModel

EPSILON = float(np.finfo(float).eps)
THRESHOLD = 30.0  # that of LAPACK's test suite, where it is empirical


@dataclass(frozen=True, eq=False)
class RoundingTolerances:
    """The largest acceptable error in each quantity, entry by entry."""

    log_evidence: float
    gamma: float
    mean: np.ndarray | float
    covariance: np.ndarray | float


def compute_textbook_error_bounds(
    design: np.ndarray, targets: np.ndarray, alpha: float, beta: float, **options: Any
) -> RoundingTolerances:
    """Bound the error of any textbook method, whether it factorises the k × k Hessian or the n × n covariance.

    Either matrix has a condition number of at most κ = 1 + β‖Φ‖²/α, and forming it is a relative error of κ·eps.
    With options, κ is that of the isotropic model to which they reduce, times the prior matrix's condition number.
    """
    n, k = design.shape
    design, targets, prior_condition = _to_isotropic(design, targets, **options)
    axes, values, _ = np.linalg.svd(design, full_matrices=False)
    growth, inside = 1 + beta * values**2 / alpha, axes.T @ targets
    distance = beta * (np.sum(inside**2 / growth) + np.sum((targets - axes @ inside) ** 2))
    roundoff = _compute_unit_roundoff(n, k)
    relative = roundoff * growth.max(initial=1.0) * prior_condition
    return RoundingTolerances(
        log_evidence=relative * (n + k + distance) + roundoff * _sum_log_terms(n, k, alpha, beta),
        gamma=relative * (n + k),
        mean=relative * math.sqrt((1 + distance) / alpha),
        covariance=relative / alpha,
    )


@np.errstate(over="ignore")
def compute_stable_error_bounds(
    design: np.ndarray, targets: np.ndarray, alpha: float, beta: float, exact: Certified
) -> RoundingTolerances:
    """Bound the change of each result when α, β, t and each column of Φ are rounded, relative to their own norms.

    With r = t − Φm, ∂log Z/∂Φ = βrmᵀ − βΦA⁻¹ and ∂log Z/∂t = −βr. Those vanish along a missing direction,
    which rounding can open, so the second-order terms are kept too. Where rounding could close a direction
    that matters, the inputs determine nothing, and the bound is infinite.
    """
    n, k = design.shape
    roundoff, root_beta, sd = _compute_unit_roundoff(n, k), math.sqrt(beta), np.sqrt(exact.variances)
    columns = roundoff * _compute_norm(design, axis=0)
    misfit = root_beta * _compute_norm(exact.residual)
    prior_distance = math.sqrt(alpha) * _compute_norm(exact.mean)
    # In noise SDs, rounding moves the residual by `shift` at the mean, and by `sd_shift` more at one posterior SD.
    shift = root_beta * (roundoff * _compute_norm(targets) + columns @ np.abs(exact.mean))
    sd_shift = root_beta * (columns @ sd)
    unabsorbed = min(1.0, exact.noise_dof)  # bounds ‖I − hat matrix‖: the fraction that the weights cannot follow
    lost_fraction = columns @ _compute_norm(
        exact.gain, axis=1
    )  # the largest fraction of itself that a direction can lose
    if lost_fraction >= 1:
        return RoundingTolerances(math.inf, math.inf, math.inf, math.inf)
    growth = (1 - lost_fraction) ** -2
    determinant = lost_fraction + unabsorbed * sd_shift**2
    distance = misfit * shift + unabsorbed * shift**2 + (sd_shift * misfit) ** 2
    mean_shift = (shift + sd_shift * misfit + roundoff * prior_distance) * (1 + sd_shift)
    terms = n + k + abs(exact.log_evidence) + misfit**2 + prior_distance**2 + _sum_log_terms(n, k, alpha, beta)
    return RoundingTolerances(
        log_evidence=growth * (determinant + distance) + roundoff * terms,
        gamma=growth * 2 * determinant + roundoff * k,
        mean=growth * sd * mean_shift + roundoff * np.abs(exact.mean),
        covariance=growth * np.outer(sd, sd) * (2 * sd_shift + sd_shift**2 + roundoff),
    )


def _to_isotropic(design: np.ndarray, targets: np.ndarray, **options: Any) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the whitened design and targets, uncentred as a method with a column of ones leaves them."""
    if not options:
        return design, targets, 1.0
    precision = IsotropicModel(design, targets, **options).precision
    isotropic = IsotropicModel(
        design, targets, False, options.get("noise_weights"), options.get("prior_mean"), precision
    )
    return isotropic.design, isotropic.targets, float(np.linalg.cond(precision)) if precision.size else 1.0


def _compute_unit_roundoff(n: int, k: int) -> float:
    return THRESHOLD * EPSILON * math.sqrt(n + k)


def _sum_log_terms(n: int, k: int, alpha: float, beta: float) -> float:
    """Return the size of the terms of Bishop 3.86 that cancel under a change of units."""
    return k * abs(math.log(alpha)) + n * abs(math.log(beta))


def _compute_norm(array: np.ndarray, axis: int = 0) -> np.ndarray:
    return np.hypot.reduce(array, axis=axis, initial=0.0)
