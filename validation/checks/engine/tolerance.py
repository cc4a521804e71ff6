"""A declared tolerance: the bound, in nats, that a subject claims for its error.

Code that is right but imprecise, through a jitter or single precision, errs more on some problems than on others.
A jitter j on the noise variance moves log Z by up to jβ(n + tᵀC⁻¹t)/2, which small units magnify without limit.
Rounding moves it in proportion to the textbook error bound, which grows with λ/α and |log Z|. The mathematics tier
therefore applies the tolerance itself on ordinary problems, and scales it up where a problem magnifies either error.
The digits tier applies the tolerance itself on every problem.

As elsewhere, a mean or an SD may err by as many posterior SDs as log Z may err in nats.
"""

from numbers import Real

import numpy as np

from validation.checks.engine.discrepancy import MAX_DECISIVE_BOUND
from validation.oracles.sensitivity import EPSILON, THRESHOLD, compute_textbook_error_bounds
from validation.records import Tier
from validation.strategies import Case
from validation.strategies.case import GROUP_OPTIONS, MIXED_OPTIONS

# A problem is ordinary while one unit of jitter, or of relative rounding, can cost no more nats than these.
# They are conventions, set so that most of the well-conditioned cases in their own units are ordinary.
ORDINARY_JITTER = 1e3
ORDINARY_ROUNDING = 1e5
#: A failure that passes at one of these tolerances is imprecision. Beyond the last, which is empirical, it is an error.
IMPRECISION_TOLERANCES = tuple(float(f"{digit}e{power}") for power in range(-13, -2) for digit in (1, 3))
MAX_TOLERANCE = 1.0  # A larger error could reverse a model comparison.


def compute_magnification(case: Case, tier: Tier) -> float:
    """Return the factor by which the declared tolerance is multiplied on `case`."""
    if tier == "digits":
        return 1.0
    left_vectors, singular_values, _ = np.linalg.svd(case.design, full_matrices=False)
    explained = (left_vectors.T @ case.targets) ** 2 * (1 - 1 / (1 + case.beta * singular_values**2 / case.alpha))
    mahalanobis_squared = case.beta * max(case.targets @ case.targets - explained.sum(), 0)
    jitter = case.beta * (case.shape[0] + mahalanobis_squared) / 2
    options = {name: value for name, value in case.options.items() if name not in GROUP_OPTIONS + MIXED_OPTIONS}
    rounding = compute_textbook_error_bounds(*case.arguments, **options).log_evidence / (THRESHOLD * EPSILON)
    return float(max(1, jitter / ORDINARY_JITTER, rounding / ORDINARY_ROUNDING))


def compute_max_decisive_bound(tolerance: float) -> float:
    """Return the largest error bound that can give a pass. An identity sums several results or divides by a step."""
    return MAX_DECISIVE_BOUND + 30 * tolerance


def validate_tolerance(tolerance: object) -> float:
    """Return the user's `tolerance` as a float, with 0 for None. Raise ValueError if it is out of range."""
    if tolerance is None:
        return 0.0
    if not isinstance(tolerance, Real) or isinstance(tolerance, bool) or not 0 <= float(tolerance) <= MAX_TOLERANCE:
        raise ValueError(f"tolerance must be a number of nats from 0 to {MAX_TOLERANCE:g}, not {tolerance!r}")
    return float(tolerance)
