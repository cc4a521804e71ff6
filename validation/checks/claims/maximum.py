"""The gradient, the fixed point and the global maximum."""

import math

from flint import arb

from validation import strategies
from validation.checks.claims.options import TALL
from validation.checks.engine import (
    Ball,
    CheckContext,
    Claims,
    Discrepancies,
    InvalidResultError,
    check_true,
    claim,
    compare_at_most,
    equal,
    require_finite,
    to_balls,
    to_rounded_balls,
)
from validation.checks.engine.domains import EVERYDAY, HARD, MILD, build_lazily
from validation.strategies import Case, Recipe

MAXIMUM_TOLERANCE = 1e-6  # nats below the maximum: a convention, far below any difference that matters
CONVERGENCE_TOLERANCE = 1e-9  # the relative step at which re-estimation has converged
MAX_STEPS = 200  # with a strong signal and enough residual degrees of freedom it takes under 20


def build_special_maximum_cases() -> list[Case]:
    """Build cases with two local maxima in each order, a maximum at α = ∞, one at β = ∞, and a flat ridge."""
    two_scales = [[100, 0], [0, 1], *[[0, 0]] * 6]
    return [
        Case(two_scales, [4, 7, 1, -1, 1, -1, 1, -1]),
        Case(two_scales, [9, 4, 1, -1, 1, -1, 1, -1]),
        Case([[1], [1], [-1], [-1]], [1, -1, 1, -0.5]),
        Case([[3, 0, 1], [0, 1, 0]], [4, 0.5]),
        Case([[1, 0], [0, 1]], [1, 2]),
    ]


MILD_FITS = MILD.but(fixed=lambda: [*MILD.fixed(), *build_special_maximum_cases()])
# With closer fits or larger condition numbers, rounding decides the rank and so the status of the maximum.
HARD_FITS = HARD.but(
    description="Condition numbers up to 1e6, column scales from 1e-9 to 1e9, rank deficiency and close fits",
    strategy=strategies.cases(condition=(0, 6), signal_to_noise=(-1, 6)),
    fixed=lambda: [*HARD.fixed(), Case([[1, 3], [2, 6], [3, 9]], [5, 10, 15])],
)
WITH_SIGNAL = MILD.but(strategy=strategies.well_conditioned(signals=("present",), signal_to_noise=(1, 2)))
STRONG_SIGNAL_RANGES = TALL | {"signals": ("present",), "signal_to_noise": (1, 2), "sharpness": (2, 4)}
STRONG_SIGNAL = MILD.but(
    description="Tall, well-conditioned designs with a clear signal",
    strategy=strategies.well_conditioned(**STRONG_SIGNAL_RANGES),
    fixed=build_lazily(Recipe(12, 3, condition=0.5, signal_to_noise=1, sharpness=2)),
)
EVERYDAY_FIXED = EVERYDAY.but(strategy=None)
SCAN_ORACLE = "A dense scan of log Z, from exact polynomials"
DIFFERENCE_ORACLE = "Central differences, and ball arithmetic"
checks = Claims(witness="Ball arithmetic")


@checks.add(
    "identity/gradient", MILD.with_large_designs(), EVERYDAY, HARD, uses={"gradient"}, witness=DIFFERENCE_ORACLE
)
@claim("The derivatives of log Z in log α and log β are (γ − αmᵀm)/2 and (n − γ − β‖t − Φm‖²)/2.")
def check_gradient(context: CheckContext, case: Case) -> Discrepancies:
    derivatives = {name: context.estimate_derivative(case, name) for name in ("alpha", "beta")}
    subject_gradient = (
        require_finite("the gradient", context.subject.gradient(*case.arguments), (2,))
        if context.has_capability("gradient")
        else None
    )
    for i, (name, (dof, squares)) in enumerate(certify_fixed_point_terms(context, case).items()):
        yield equal(f"the derivative of log Z in log {name}, and its formula", derivatives[name], (dof - squares) / 2)
        if subject_gradient is not None:
            error_bound = context.compute_error_bounds(case)
            # The derivative of each term of log Z is no more sensitive than twice the term.
            value = arb(subject_gradient[i], 2 * error_bound.log_evidence + error_bound.gamma)
            yield equal(f"the gradient in log {name}, and the derivative of log Z", value, derivatives[name])
            yield equal(f"the gradient in log {name}, and its formula", value, (dof - squares) / 2)


def certify_fixed_point_terms(context: CheckContext, case: Case) -> dict[str, tuple[Ball, Ball]]:
    """Return the certified sides of the two fixed-point equations: (γ, αmᵀm) and (n − γ, β‖t − Φm‖²)."""
    exact = context.oracles.certify(case)
    mean, residual = to_rounded_balls(exact.mean), to_rounded_balls(exact.residual)
    return {
        "alpha": (to_rounded_balls(exact.gamma), case.alpha * (mean @ mean)),
        "beta": (to_rounded_balls(exact.noise_dof), case.beta * (residual @ residual)),
    }


@checks.add("identity/reestimation", WITH_SIGNAL.with_large_designs(), EVERYDAY_FIXED, needs={"reestimate"})
@claim("One step of re-estimation gives α = γ/mᵀm and 1/β = ‖t − Φm‖²/(n − γ).")
def check_reestimation(context: CheckContext, case: Case) -> Discrepancies:
    step = context.subject.reestimate(*case.arguments)
    exact, error_bound = context.oracles.certify(case), context.compute_error_bounds(case)
    mean, gamma = to_balls(exact.mean, error_bound.mean), arb(exact.gamma, error_bound.gamma)
    residual = case.targets - case.design @ mean
    alpha, beta = require_finite("the new α and β", (step.alpha, step.beta), (2,)).tolist()
    yield equal("the new α times mᵀm, and γ", alpha * (mean @ mean), gamma)
    yield equal("the new β times ‖t − Φm‖², and n − γ", beta * (residual @ residual), case.shape[0] - gamma)


@checks.add("identity/convergence", STRONG_SIGNAL, needs={"reestimate"})
@claim("Re-estimation, repeated until it converges, reaches a stationary point of log Z.")
def check_convergence(context: CheckContext, case: Case) -> Discrepancies:
    """A step multiplies each precision by the ratio of the two sides of its equation, so a small step bounds it."""
    tolerance = CONVERGENCE_TOLERANCE + context.compute_tolerated_error(case)
    for _ in range(MAX_STEPS):
        step = context.subject.reestimate(*case.arguments)
        alpha, beta = require_finite("the new α and β", (step.alpha, step.beta), (2,)).tolist()
        if max(abs(alpha / case.alpha - 1), abs(beta / case.beta - 1)) < tolerance:
            break
        case = case.but(alpha=alpha, beta=beta)
    else:
        yield check_true(f"re-estimation converges within {MAX_STEPS} steps", False)
    for name, (dof, squares) in certify_fixed_point_terms(context, case).items():
        slack = arb(0, 2 * tolerance * float(dof) + 4 * context.compute_error_bounds(case).log_evidence)
        yield equal(f"twice the derivative of log Z in log {name} at convergence", dof - squares + slack, 0)


@checks.add("identity/stationary", MILD_FITS, witness=SCAN_ORACLE)
@claim("The gradient of log Z is zero at an interior maximum.")
def check_stationarity(context: CheckContext, case: Case) -> Discrepancies:
    scan_result = context.oracles.scan(case)
    if scan_result.interior:
        for name in ("alpha", "beta"):
            derivative = context.estimate_derivative(case.but(alpha=scan_result.alpha, beta=scan_result.beta), name)
            yield equal(
                f"the derivative of log Z in log {name} at the maximum",
                derivative,
                arb(0, _compute_residual_bound(context, case) / 2),
            )


@checks.add("identity/fixed-point", MILD_FITS, HARD_FITS, needs={"fit"})
@claim("At the fit, α = γ/mᵀm and 1/β = ‖t − Φm‖²/(n − γ). If α or β is infinite, its update would not decrease it.")
def check_fixed_point(context: CheckContext, case: Case) -> Discrepancies:
    if context.oracles.scan(case).log_evidence == math.inf:
        return
    fit = context.subject.fit(case.design, case.targets)
    point = _to_finite_case(context, case, fit.alpha, fit.beta)
    # The two equations' residuals sum to n − tᵀC⁻¹t, so rounding affects them as it affects log Z.
    slack = arb(0, _compute_residual_bound(context, case) + 4 * _compute_rounding_bound(context, point))
    for name, (dof, squares) in certify_fixed_point_terms(context, point).items():
        label = "αmᵀm and γ" if name == "alpha" else "β‖t − Φm‖² and n − γ"
        if getattr(fit, name) < math.inf:
            yield equal(f"{label} at the fit", squares + slack, dof)
        else:
            yield compare_at_most(f"the ratio of {label} as {name} → ∞, and 1", squares / dof + slack, 1)


@checks.add(
    "identity/global-maximum",
    MILD_FITS.with_large_designs(),
    EVERYDAY_FIXED,
    HARD_FITS,
    needs={"fit"},
    witness=SCAN_ORACLE,
)
@claim("The fit is the global maximum: no point of a dense scan exceeds its log Z by more than 1e-6 nat.")
def check_global_maximum(
    context: CheckContext, case: Case, design_unit: float = 1.0, target_unit: float = 1.0
) -> Discrepancies:
    """Fit the data multiplied by `design_unit` and `target_unit`, and evaluate the result in the original units."""
    scan_result, fit = (
        context.oracles.scan(case),
        context.subject.fit(case.design * design_unit, case.targets * target_unit),
    )
    if scan_result.log_evidence == math.inf:
        yield check_true("β = ∞ at an exact fit", fit.beta == math.inf)
        return
    point = _to_finite_case(context, case, fit.alpha * (target_unit / design_unit) ** 2, fit.beta * target_unit**2)
    rounding = _compute_rounding_bound(context, point) + _compute_rounding_bound(
        context, case.but(alpha=scan_result.alpha, beta=scan_result.beta)
    )
    attained = arb(context.oracles.certify(point).log_evidence, MAXIMUM_TOLERANCE + rounding)
    yield equal(
        f"log Z at the fit (α = {fit.alpha:.6g}, β = {fit.beta:.6g}) and maximum", attained, scan_result.log_evidence
    )
    if hasattr(fit, "log_evidence"):
        reported = float(require_finite("the fit's log Z", fit.log_evidence)) + case.shape[0] * arb(target_unit).log()
        yield equal("the fit's reported log Z, and the certified one at its α and β", reported, attained)


def _to_finite_case(context: CheckContext, case: Case, alpha: float, beta: float) -> Case:
    if not (alpha > 0 and beta > 0 and min(alpha, beta) < math.inf):
        raise InvalidResultError(f"the fit has α = {alpha} and β = {beta}")
    alpha, beta = context.oracles.scan(case).to_finite_precisions(float(alpha), float(beta))
    return case.but(alpha=alpha, beta=beta)


def _compute_rounding_bound(context: CheckContext, point: Case) -> float:
    """Return the backward-stable bound on log Z. The textbook bound diverges as β → ∞, and would accept any fit."""
    return context.oracles.compute_stable_bounds(point).log_evidence


def _compute_residual_bound(context: CheckContext, case: Case) -> float:
    """Return twice the largest derivative within `MAXIMUM_TOLERANCE` of a maximum whose curvature is at most n."""
    return math.sqrt(8 * case.shape[0] * (MAXIMUM_TOLERANCE + context.compute_tolerated_error(case)))
