"""The context in which a claim is evaluated. It returns the subject's results as balls whose radii are error bounds.

Ball arithmetic propagates the bounds through an identity, so no property needs to define a tolerance.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from validation.checks.engine import error_bounds
from validation.checks.engine.discrepancy import Ball, Discrepancies, compare_close, require_finite
from validation.checks.engine.tolerance import compute_magnification
from validation.oracles import ball
from validation.oracles.scan import compute_rank_and_inverse_trace, scan
from validation.oracles.sensitivity import (
    RoundingTolerances,
    compute_stable_error_bounds,
    compute_textbook_error_bounds,
)
from validation.records import Tier
from validation.strategies import Case
from validation.subjects import Subject

to_balls: Callable[[Any, Any], Ball] = np.frompyfunc(arb, 2, 1)


class PosteriorBalls(NamedTuple):
    source: str
    mean: Ball
    covariance: Ball
    gamma: Ball


class OracleCache:
    """The oracles' results for each case, computed once for all the subjects that one check evaluates."""

    def __init__(self, tier: Tier) -> None:
        self.certify = cache(lambda case: ball.certify(*case.arguments, **case.options))
        self.evaluate = cache(lambda oracle, *arguments: oracle(*arguments))
        self.scan = cache(lambda case: scan(case.design, case.targets))
        self.rank_and_inverse_trace = cache(lambda case: compute_rank_and_inverse_trace(case.design))
        self.compute_stable_bounds = cache(
            lambda c: compute_stable_error_bounds(c.design, c.targets, c.alpha, c.beta, self.certify(c))
        )
        self.compute_textbook_bounds = cache(lambda case: compute_textbook_error_bounds(*case.arguments))
        self.compute_rounding_bounds = (
            self.compute_textbook_bounds if tier == "mathematics" else self.compute_stable_bounds
        )
        self.compute_magnification = cache(lambda case: compute_magnification(case, tier))
        self.default_rule = (
            error_bounds.compute_textbook_bounds if tier == "mathematics" else error_bounds.compute_perturbation_bounds
        )
        self.compute_field_bounds = cache(
            lambda rule, reference, case: rule(reference, case, self.evaluate(reference, case))
        )


@dataclass(frozen=True)
class CheckContext:
    subject: Subject
    oracles: OracleCache
    tolerance: float = 0.0
    coverage_counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # case counts by method and option

    def compute_tolerated_error(self, case: Case) -> float:
        """Return the error in nats that the subject's declared tolerance permits on `case`."""
        return self.tolerance and self.tolerance * self.oracles.compute_magnification(case)

    def compute_error_bounds(self, case: Case) -> RoundingTolerances:
        """Return the bounds on rounding error for `case`, widened by the declared tolerance."""
        rounding_bounds = self.oracles.compute_rounding_bounds(case)
        if not (tolerated_error := self.compute_tolerated_error(case)):
            return rounding_bounds
        sd = self.oracles.certify(case).sd
        return RoundingTolerances(
            log_evidence=rounding_bounds.log_evidence + tolerated_error,
            gamma=rounding_bounds.gamma + tolerated_error,
            mean=rounding_bounds.mean + tolerated_error * sd,
            covariance=rounding_bounds.covariance + tolerated_error * np.outer(sd, sd),
        )

    def has_capability(self, capability: str) -> bool:
        return hasattr(self.subject, capability)

    def compare_fields(
        self,
        reference: error_bounds.ReferenceFunction,
        case: Case,
        result: Any,
        rule: error_bounds.ErrorBoundRule | None = None,
    ) -> Discrepancies:
        """Compare each field of `result` with that of `reference(case)`, under `rule` or else the tier's default."""
        error_bound = self.oracles.compute_field_bounds(rule or self.oracles.default_rule, reference, case)
        for name, exact in self.oracles.evaluate(reference, case).items():
            if hasattr(result, name):
                yield compare_close(name, getattr(result, name), exact.value, error_bound[name], exact.unit)

    def log_evidence(self, case: Case) -> Ball:
        """Return the subject's log Z for `case`, as a ball whose radius is its error bound."""
        return self.to_log_evidence_ball("log Z", self.subject.log_evidence(*case.arguments), case)

    def to_log_evidence_ball(self, name: str, value: Any, case: Case) -> Ball:
        """Return `value` as a ball whose radius is the error bound of log Z."""
        return arb(float(require_finite(name, value)), self.compute_error_bounds(case).log_evidence)

    def evaluate_posterior(self, case: Case) -> PosteriorBalls:
        """Return the subject's posterior moments as balls. If it reports no γ, use k − α tr A⁻¹."""
        posterior, k = self.subject.posterior(*case.arguments), case.shape[1]
        error_bound = self.compute_error_bounds(case)
        mean = to_balls(require_finite("the mean", posterior.mean, (k,)), error_bound.mean)
        covariance = to_balls(require_finite("the covariance", posterior.covariance, (k, k)), error_bound.covariance)
        if hasattr(posterior, "gamma"):
            return PosteriorBalls(
                "the subject's", mean, covariance, arb(float(require_finite("γ", posterior.gamma)), error_bound.gamma)
            )
        return PosteriorBalls("the subject's", mean, covariance, k - case.alpha * sum(covariance.diagonal(), arb(0)))

    def certify_posterior(self, case: Case) -> PosteriorBalls:
        exact = self.oracles.certify(case)
        return PosteriorBalls(
            "the certified",
            to_rounded_balls(exact.mean),
            to_rounded_balls(exact.covariance),
            to_rounded_balls(exact.gamma),
        )

    def iter_posteriors(self, case: Case) -> Iterator[PosteriorBalls]:
        """Yield the certified posterior, with which log Z must be consistent, then the subject's if it has one."""
        yield self.certify_posterior(case)
        if self.has_capability("posterior"):
            yield self.evaluate_posterior(case)

    def estimate_derivative(self, case: Case, precision: str) -> Ball:
        """Estimate ∂log Z/∂log α or ∂log Z/∂log β, by a central difference.

        Each direction adds a softplus and a logistic curve to log Z, so its third derivative is at most half of
        min(n, k) + tᵀC⁻¹t. The step balances that error against rounding.
        """
        exact = self.oracles.certify(case)
        mahalanobis_squared = np.sum(case.beta * exact.residual**2) + np.sum(case.alpha * exact.mean**2)
        third_derivative_bound = (min(case.shape) + float(mahalanobis_squared)) / 2
        step = min(0.5, (3 * self.compute_error_bounds(case).log_evidence / third_derivative_bound) ** (1 / 3))
        upper_case, lower_case = (
            case.but(**{precision: getattr(case, precision) * math.exp(h)}) for h in (step, -step)
        )
        log_step = (arb(getattr(upper_case, precision)) / getattr(lower_case, precision)).log()
        truncation_error = arb(0, third_derivative_bound * math.exp(step) * step**2 / 6)
        return (self.log_evidence(upper_case) - self.log_evidence(lower_case)) / log_step + truncation_error


def to_rounded_balls(value: Any) -> Ball:
    """Return balls that enclose the exact values from which the float64 `value` was rounded."""
    return to_balls(value, np.spacing(np.abs(value)))
