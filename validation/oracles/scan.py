"""The global maximum of the evidence, by a dense scan that needs no decomposition.

With x = β/α, the evidence depends on Φ and t through two polynomials:

    P(x) = det(I + xΦΦᵀ)        Q(x) = P(x)·tᵀ(I + xΦΦᵀ)⁻¹t
    log Z = (n/2) log(β/2π) − ½ log P − (β/2) Q/P, which is greatest at β = nP/Q

Their coefficients are found exactly, in integers. None is negative, so they can be summed without cancellation,
whatever the units of the columns.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import fmpz_mat

SPACING = 0.05  # in log x, on which scale each direction's term takes about 1 to turn
_MARGIN = 25.0  # this far beyond the last root, log Z is within about n·e⁻²⁵ of its limit
_REFINEMENT_COUNT, _POINT_COUNT = 4, 41


@dataclass(frozen=True, eq=False)
class Scan:
    """The global maximum. At a boundary it is a finite point whose evidence is the limit's, to about 1e-10."""

    alpha: float
    beta: float
    log_evidence: float  # +∞ for an exact fit at rank below n
    interior: bool
    peaks: int  # local maxima, boundaries included
    ends: tuple[float, float]  # the values of log(β/α) that stand for α = ∞ and β = ∞

    def to_finite_precisions(self, alpha: float, beta: float) -> tuple[float, float]:
        """Return the finite point that represents `alpha` and `beta`, one of which may be infinite."""
        if alpha == math.inf:
            return math.exp(math.log(beta) - self.ends[0]), beta
        return alpha, math.exp(math.log(alpha) + self.ends[1]) if beta == math.inf else beta


def scan(design: np.ndarray, targets: np.ndarray, intercept: bool = False) -> Scan:
    rows, n = len(targets), len(targets) - intercept
    (phi, log_phi_unit), (t, log_t_unit) = to_integer_matrix(design), to_integer_matrix(targets[:, None])
    if intercept:  # the centred columns, times the number of rows, are whole numbers too
        phi, t = (x * rows - fmpz_mat(rows, 1, [1] * rows) * (fmpz_mat(1, rows, [1] * rows) * x) for x in (phi, t))
        log_phi_unit, log_t_unit = log_phi_unit - math.log(rows), log_t_unit - math.log(rows)
    if not (any(phi.entries()) and any(t.entries())):
        raise ValueError("a scan needs a design and targets that are not all zero")
    # Q/tᵀt is the P of the design with its part along t removed.
    total = (t.transpose() * t)[0, 0]
    log_total = math.log(int(total))
    log_p = _compute_log_coefficients(phi, log_phi_unit)
    log_q = _compute_log_coefficients(phi * total - t * (t.transpose() * phi), log_phi_unit - log_total)

    def compute_profile(log_x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_det = _evaluate_log_polynomial(log_p, log_x)
        log_beta = math.log(n) + log_det - _evaluate_log_polynomial(log_q, log_x) - log_total - 2 * log_t_unit
        return (n * (log_beta - math.log(2 * math.pi) - 1) - log_det - intercept * math.log(rows)) / 2, log_beta

    # The roots of both are real, so ratios of neighbouring coefficients bracket them.
    log_roots = -np.concatenate([np.diff(log_p), np.diff(log_q)])
    grid = np.arange(log_roots.min() - _MARGIN, log_roots.max() + _MARGIN, SPACING)
    values = compute_profile(grid)[0]
    maxima = _find_local_maxima(values)
    points = grid[maxima]
    for refinement in range(_REFINEMENT_COUNT):
        nearby = points[:, None] + np.linspace(-1, 1, _POINT_COUNT) * SPACING * (2 / (_POINT_COUNT - 1)) ** refinement
        points = nearby[np.arange(len(points)), compute_profile(nearby)[0].argmax(axis=1)]
    log_evidences, log_betas = compute_profile(points)
    best = log_evidences.argmax()
    unbounded = len(log_q) < len(log_p) <= n
    return Scan(
        alpha=math.exp(log_betas[best] - points[best]),
        beta=math.exp(log_betas[best]),
        log_evidence=math.inf if unbounded else float(log_evidences[best]),
        interior=not unbounded and bool(log_evidences[best] > max(values[0], values[-1]) + 1e-8),
        peaks=len(maxima),
        ends=(float(grid[0]), float(grid[-1])),
    )


def compute_rank_and_inverse_trace(design: np.ndarray) -> tuple[int, float]:
    """Return the exact rank of `design`, and Σ 1/sᵢ² over its nonzero singular values."""
    log_p = _compute_log_coefficients(*to_integer_matrix(design))
    return len(log_p) - 1, math.exp(log_p[-2] - log_p[-1]) if len(log_p) > 1 else 0.0


def _find_local_maxima(values: np.ndarray) -> np.ndarray:
    """Return the index of each local maximum of `values`, ignoring differences of the size of rounding."""
    steps = np.diff(values)
    moving = np.flatnonzero(np.abs(steps) > 1e-9)
    minima = moving[1:][(steps[moving[:-1]] < 0) & (steps[moving[1:]] > 0)]
    return np.array([basin[values[basin].argmax()] for basin in np.split(np.arange(len(values)), minima)])


def to_integer_matrix(array: np.ndarray) -> tuple[Any, float]:
    """Return `array` as exact integers, and the log of their unit."""
    ratios = [entry.as_integer_ratio() for entry in array.ravel().tolist()]
    common = max((denominator for _, denominator in ratios), default=1)
    rows, columns = array.shape
    return fmpz_mat(
        rows, columns, [numerator * (common // denominator) for numerator, denominator in ratios]
    ), -math.log(common)


def _compute_log_coefficients(matrix: Any, log_unit: float) -> np.ndarray:
    """Return the log coefficients of det(I + xMᵀM), from the constant up to the last nonzero one."""
    gram = matrix.transpose() * matrix if matrix.ncols() <= matrix.nrows() else matrix * matrix.transpose()
    logs = np.array([math.log(int(c)) for c in reversed((-gram).charpoly().coeffs()) if c])
    return logs + 2 * log_unit * np.arange(len(logs))


def _evaluate_log_polynomial(log_coefficients: np.ndarray, log_x: np.ndarray) -> np.ndarray:
    terms = np.array([log_c + power * log_x for power, log_c in enumerate(log_coefficients)])
    largest = terms.max(axis=0)
    return largest + np.log(np.exp(terms - largest).sum(axis=0))
