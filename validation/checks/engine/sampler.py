"""Statistical checks. Each hypothesis test has the significance level `verdicts.LEVEL`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from validation.checks.engine.check import Check, derive_seed
from validation.checks.engine.tolerance import compute_magnification, compute_max_decisive_bound
from validation.payloads import BoundNumbers
from validation.records import Cause, Kind, Record, Verdict
from validation.strategies import Case
from validation.subjects import Subject
from validation.subjects.capabilities import CAPABILITIES
from validation.verdicts import LEVEL, Decision, classify_interval


@dataclass(frozen=True)
class SamplerResult:
    """The content of one record. `name` replaces the last segment of the check's id, and `claim` its claim."""

    decision: Decision
    numbers: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    claim: str = ""


@dataclass(frozen=True, kw_only=True)
class SamplerCheck(Check):
    """`draw` runs the oracle from a seed derived for this check, and `statement` compares a subject with the result."""

    draw: Callable[[int], Any]
    statement: Callable[[Subject, Any], Iterable[SamplerResult]]
    seed: int
    kind: Kind = "interval"

    def compute_reference(self) -> Any:
        return self.draw(derive_seed(self.seed, self.id))

    def evaluate_subject(self, subject: Subject, reference: Any) -> list[Record]:
        results = (
            self._evaluate_with_tolerance(subject, reference) if self.tolerance else self.statement(subject, reference)
        )
        return [
            self.record(
                result.decision.verdict,
                id=f"{self.id.rpartition('/')[0]}/{result.name}" if result.name else self.id,
                claim=result.claim or self.claim,
                detail=result.decision.detail,
                numbers=result.decision.numbers | result.numbers | _get_cause(result.decision),
            )
            for result in results
        ] or [self.record(None, detail="This problem magnifies the declared tolerance too much for a verdict.")]

    def _evaluate_with_tolerance(self, subject: Subject, reference: Any) -> list[SamplerResult]:
        """Evaluate `subject`, with the tolerance magnified for the least favourable case on which it is called."""
        tolerated_errors = [self.tolerance]

        def record_tolerance(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
            tolerated_errors.append(self.tolerance * compute_magnification(Case(*args[:4], **options), self.tier))
            return function(*args, **options)

        fixed_precision_capabilities = [name for name in subject.capabilities if "beta" in CAPABILITIES[name].arguments]
        wrappers: dict[str, Any] = {
            name: partial(record_tolerance, getattr(subject, name)) for name in fixed_precision_capabilities
        }
        results = list(self.statement(subject.replace(name=subject.name, **wrappers), reference))
        results = [
            replace(result, decision=_widen_decision(result.decision, max(tolerated_errors))) for result in results
        ]
        if max(tolerated_errors) > compute_max_decisive_bound(self.tolerance):
            return [result for result in results if result.decision.verdict == Verdict.FAIL]
        return results


def _get_cause(decision: Decision) -> dict[str, Cause]:
    """Classify a result that is not finite as a crash, so that it does not count as a wrong number."""
    value = decision.numbers.get("subject", decision.numbers.get("error", 0))
    return {} if np.isfinite(value) else {"cause": Cause.CRASH}


def _widen_decision(decision: Decision, tolerated_error: float) -> Decision:
    """Recompute `decision`, permitting the subject an error of `tolerated_error`."""
    numbers = dict(decision.numbers)
    if "limit" in numbers:
        numbers["limit"] += tolerated_error
        is_different = not numbers["error"] <= numbers["limit"]
        is_equivalent = not is_different
    else:
        numbers |= {"low": numbers["low"] - tolerated_error, "high": numbers["high"] + tolerated_error}
        numbers |= {
            "margin": numbers["margin"] + 2 * tolerated_error,
            "detectable": numbers["detectable"] + 2 * tolerated_error,
        }
        is_different, is_equivalent = map(
            bool, classify_interval(numbers["difference"], numbers["high"] - numbers["difference"], numbers["margin"])
        )
    if decision.verdict == Verdict.FAIL and is_equivalent:
        return Decision(Verdict.PASS, "", numbers)
    if decision.verdict == Verdict.FAIL and not is_different and np.isfinite(numbers["difference"]):
        return Decision(
            Verdict.INCONCLUSIVE, "The interval is too wide to decide within the declared tolerance.", numbers
        )
    return replace(decision, numbers=numbers)


def compare_with_limit(errors: Mapping[str, float], limit: float, unit: str) -> Decision:
    """Pass if all `errors` are at most `limit`, a simultaneous bound at significance level `LEVEL`. NaN fails."""
    worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    numbers: BoundNumbers = {"error": errors[worst], "limit": limit, "unit": unit, "false_alarm": LEVEL}
    if errors[worst] <= limit:
        return Decision(Verdict.PASS, "", dict(numbers))
    detail = f"{worst} is off by {errors[worst]:.3g} {unit}, and the limit is {limit:.3g}."
    return Decision(Verdict.FAIL, detail, dict(numbers))
