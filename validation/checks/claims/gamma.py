"""γ, the effective number of parameters."""

import numpy as np

from validation.checks.engine import Ball, CheckContext, Claims, Discrepancies, claim, compare_at_most, equal
from validation.checks.engine.domains import HARD, MILD
from validation.strategies import Case

LIMIT_DISTANCE = 1e-3  # the distance from each limit of γ at which it is tested
checks = Claims(MILD, HARD, uses={"posterior"})


def compute_gammas(context: CheckContext, case: Case) -> dict[str, Ball]:
    """Compute γ in each way that the subject supports. At t = 0 it is 2 ∂log Z/∂log α, so log Z alone suffices."""
    actual = {
        "γ from the derivative of log Z": 2
        * context.estimate_derivative(case.but(targets=np.zeros(case.shape[0])), "alpha")
    }
    if context.has_capability("posterior"):
        actual["the posterior's γ"] = context.evaluate_posterior(case).gamma
    return actual


@checks.add("identity/gamma-bounds")
@claim("The effective number of parameters satisfies 0 ≤ γ ≤ rank Φ ≤ min(n, k).")
def check_bounds(context: CheckContext, case: Case) -> Discrepancies:
    rank, _ = context.oracles.rank_and_inverse_trace(case)
    for name, gamma in compute_gammas(context, case).items():
        yield compare_at_most(f"0 ≤ {name}", 0, gamma)
        yield compare_at_most(f"{name} ≤ rank", gamma, rank)


@checks.add("identity/gamma-traces")
@claim("γ equals k − α tr A⁻¹, and the trace of the hat matrix.")
def check_traces(context: CheckContext, case: Case) -> Discrepancies:
    actual = compute_gammas(context, case)
    for moments in context.iter_posteriors(case):
        trace_formula = case.shape[1] - case.alpha * moments.covariance.trace()
        hat_trace = case.beta * (case.design @ moments.covariance * case.design).sum()
        for name, gamma in actual.items():
            yield equal(f"{name} and k − α tr A⁻¹, from {moments.source} covariance", gamma, trace_formula)
            yield equal(f"{name} and the hat matrix's trace, from {moments.source} covariance", gamma, hat_trace)


@checks.add("identity/gamma-monotone")
@claim("γ is non-increasing in α, and non-decreasing in β and in the number of rows.")
def check_monotonicity(context: CheckContext, case: Case) -> Discrepancies:
    baseline = compute_gammas(context, case)
    reduced_cases = {"a larger α": case.but(alpha=3 * case.alpha), "a smaller β": case.but(beta=case.beta / 3)}
    if case.shape[0] > 1:
        reduced_cases["a row fewer"] = case.head(case.shape[0] - 1)
    for change, other in reduced_cases.items():
        for name, gamma in compute_gammas(context, other).items():
            yield compare_at_most(f"{name} with {change}, and without", gamma, baseline[name])


@checks.add("identity/gamma-limits")
@claim("γ tends to 0 as α → ∞, and to the rank of Φ as α → 0.")
def check_limits(context: CheckContext, case: Case) -> Discrepancies:
    """Use the inequalities 1 − α/λ < λ/(α + λ) < λ/α."""
    rank, inverse_trace = context.oracles.rank_and_inverse_trace(case)
    for name, gamma in compute_gammas(
        context, case.but(alpha=case.beta * np.sum(case.design**2) / LIMIT_DISTANCE)
    ).items():
        yield compare_at_most(f"{name} ≤ Σλ/α, at large α", gamma, LIMIT_DISTANCE)
    for name, gamma in compute_gammas(context, case.but(alpha=case.beta * LIMIT_DISTANCE / inverse_trace)).items():
        yield compare_at_most(f"rank − Σα/λ ≤ {name}, at small α", rank - LIMIT_DISTANCE, gamma)
        yield compare_at_most(f"{name} ≤ rank, at small α", gamma, rank)
