"""Property-based checks: a claim that must be true on fixed cases and on those that Hypothesis generates."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from hypothesis.strategies import SearchStrategy

from validation.checks.engine import examples
from validation.checks.engine.check import Check, describe_exception
from validation.checks.engine.context import CheckContext, OracleCache
from validation.checks.engine.discrepancy import Discrepancies, Discrepancy, InvalidResultError
from validation.checks.engine.tolerance import compute_max_decisive_bound
from validation.payloads import PropertyNumbers
from validation.records import Cause, Record, Verdict
from validation.strategies import Case
from validation.subjects import Subject
from validation.subjects.base import UnsupportedInputError

Statement = Callable[[CheckContext, Case], Discrepancies]
MAX_PRINTED_ENTRIES = 2000  # of a design; a larger counterexample is rebuilt from the seed


class PropertyReference(NamedTuple):
    cases: list[Case]
    oracles: OracleCache


@dataclass(frozen=True)
class CaseOutcome:
    case: Case
    discrepancies: list[Discrepancy]
    crash: str = ""
    cause: Cause = Cause.CRASH
    declined: str = ""

    @property
    def error_ratio(self) -> float:
        return (
            math.inf
            if self.crash
            else max((discrepancy.error_ratio for discrepancy in self.discrepancies), default=0.0)
        )

    @property
    def reason(self) -> str:
        return self.crash or str(max(self.discrepancies, key=lambda discrepancy: discrepancy.error_ratio))


@dataclass(frozen=True, kw_only=True)
class Property(Check):
    """A deterministic check. `statement` yields the discrepancies between the two sides of the claim on one case."""

    statement: Statement
    witness: str = "A mathematical identity"
    fixed: Callable[[], Iterable[Case]] = tuple
    strategy: SearchStrategy[Case] | None = None
    count: int = 0
    seed: int = 0
    threshold: float = 1.0  # the reported ratio when an error equals its bound
    varies_condition: bool = False  # whether only the condition number varies, and so explains a failure
    resolves_log_evidence: bool = False  # whether each discrepancy is an error in log Z itself

    def on(self, *cases: Case) -> "Property":
        """Return a copy of this check that tests only `cases`."""
        return replace(self, fixed=lambda: cases, strategy=None)

    def compute_reference(self) -> PropertyReference:
        drawn = [] if self.strategy is None else examples.draw_cases(self.strategy, self.count, self.seed)
        return PropertyReference([*self.fixed(), *drawn], OracleCache(self.tier))

    def evaluate_subject(self, subject: Subject, reference: PropertyReference) -> list[Record]:
        context = CheckContext(subject, reference.oracles, self.tolerance)
        outcomes = [self._evaluate_case(context, case) for case in reference.cases]
        failed = [outcome for outcome in outcomes if outcome.error_ratio > 1]
        if outcomes and all(outcome.declined for outcome in outcomes):
            return [self.record(None, detail=f"{outcomes[0].declined}.")]
        numbers = self._summarise_outcomes(outcomes, len(failed))
        if self.resolves_log_evidence and self.varies_condition:
            numbers["curve"] = _compute_digits_curve(context, [outcome for outcome in outcomes if not outcome.declined])
        if context.coverage_counts:
            numbers["coverage"] = [[*pair, count] for pair, count in sorted(context.coverage_counts.items())]
        if failed:
            return [self._build_failure_record(subject, context, failed, numbers)]
        if self.tolerance and numbers["undecided"] and not numbers["comparisons"]:
            return [self.record(None, detail="The cases magnify the declared tolerance too much for a verdict.")]
        if not numbers["comparisons"]:
            return [
                self.record(
                    Verdict.INCONCLUSIVE,
                    numbers=numbers,
                    detail="No case had an error bound small enough to test the claim.",
                )
            ]
        return [self.record(Verdict.PASS, numbers=numbers)]

    def rejects(self, subject: Subject, reference: PropertyReference) -> bool:
        context = CheckContext(subject, reference.oracles, self.tolerance)
        outcomes = (self._evaluate_case(context, case) for case in reference.cases)
        return any(outcome.error_ratio > 1 and not outcome.crash for outcome in outcomes)

    def _evaluate_case(self, context: CheckContext, case: Case) -> CaseOutcome:
        try:
            discrepancies = list(self.statement(context, case))
        except UnsupportedInputError as declined:
            if declined.capability in self.needs:
                return CaseOutcome(case, [], declined=str(declined))
            return self._evaluate_case(replace(context, subject=context.subject.without(declined.capability)), case)
        except InvalidResultError as error:
            return CaseOutcome(case, [], str(error))
        except Exception as error:
            return CaseOutcome(case, [], describe_exception(error), Cause.from_exception(error))
        # Apply the declared tolerance to claims that set their bounds without `context.compute_error_bounds`.
        return CaseOutcome(
            case, [discrepancy.with_min_bound(context.compute_tolerated_error(case)) for discrepancy in discrepancies]
        )

    def _summarise_outcomes(self, outcomes: list[CaseOutcome], failure_count: int) -> PropertyNumbers:
        discrepancies = [discrepancy for outcome in outcomes for discrepancy in outcome.discrepancies]
        decided = [
            discrepancy
            for discrepancy in discrepancies
            if discrepancy.scaled_bound <= compute_max_decisive_bound(self.tolerance) or discrepancy.error_ratio > 1
        ]
        declined = sum(bool(outcome.declined) for outcome in outcomes)
        numbers: PropertyNumbers = {
            "examples": len(outcomes) - declined,
            "comparisons": len(decided),
            "undecided": len(discrepancies) - len(decided),
            "failures": failure_count,
            "ratio": max((outcome.error_ratio for outcome in outcomes), default=0.0) * self.threshold,
            "threshold": self.threshold,
        }
        if declined:
            numbers["declined"] = declined
        if decided:
            median, ninetieth = (
                np.quantile([discrepancy.error_ratio for discrepancy in decided], [0.5, 0.9], method="higher")
                * self.threshold
            )
            numbers |= {
                "median_ratio": median,
                "ninetieth_ratio": ninetieth,
                "widest": max(discrepancy.scaled_bound for discrepancy in decided),
            }
        if self.resolves_log_evidence and decided:
            error_bound = [discrepancy.error_bound for discrepancy in decided]
            # The subject's error may equal its bound in one direction before a fault is added in the other.
            numbers |= {"detectable": 2 * min(error_bound), "detectable_in_any_case": 2 * max(error_bound)}
            numbers["median_allowed"] = float(np.median(error_bound))
        return numbers

    def _build_failure_record(
        self, subject: Subject, context: CheckContext, failed: list[CaseOutcome], numbers: PropertyNumbers
    ) -> Record:
        smallest = min(failed, key=lambda outcome: outcome.case.design.size)
        if self.strategy is not None:
            shrunk = examples.shrink_failure(
                self.strategy, self.count, self.seed, lambda c: self._evaluate_case(context, c).error_ratio > 1
            )
            if shrunk is not None and shrunk.design.size <= smallest.case.design.size:
                shrunk_outcome = self._evaluate_case(context, shrunk)
                smallest = shrunk_outcome if shrunk_outcome.error_ratio > 1 else smallest
        detail = f"Failed on {len(failed)} of {numbers['examples']} cases."
        if violations := [
            (discrepancy, each.case)
            for each in [*failed, smallest]
            for discrepancy in each.discrepancies
            if discrepancy.error_ratio > 1
        ]:
            discrepancy, case = max(violations, key=lambda pair: pair[0].scaled_error)
            numbers["worst_error"] = discrepancy.scaled_error
            if discrepancy.scaled_error and case is not smallest.case:
                detail += " At worst, on {} × {}, {}.".format(*case.shape, discrepancy)
        else:
            numbers["cause"] = smallest.cause
        detail += f" On the smallest found, {smallest.reason}."
        if self.tier == "digits":
            best_conditioned = min((outcome.case for outcome in [*failed, smallest]), key=lambda case: case.condition)
            sharpness = best_conditioned.beta / best_conditioned.alpha * float((best_conditioned.design**2).sum())
            numbers |= {
                "design_condition": best_conditioned.condition,
                "scaled_condition": best_conditioned.scaled_condition,
            }
            if self.varies_condition:
                numbers["condition"] = best_conditioned.condition
            detail += (
                f" The best-conditioned design that failed has condition number {best_conditioned.condition:.2g}"
                f" ({best_conditioned.scaled_condition:.2g} with its columns scaled), at Σλ/α = {sharpness:.2g}."
            )
        if smallest.case.design.size > MAX_PRINTED_ENTRIES:
            detail += " At {} × {}, it is too large to print.".format(*smallest.case.shape)
            return self.record(Verdict.FAIL, numbers=numbers, detail=detail)
        snippet, arrays = self.build_snippet(subject, smallest.case), smallest.case.as_lists()
        return self.record(Verdict.FAIL, numbers=numbers, detail=detail, counterexample=arrays, snippet=snippet)


def _compute_digits_curve(context: CheckContext, outcomes: list[CaseOutcome]) -> dict[str, list[float]]:
    """Return the correct and the required digits of log Z at each condition number. A crash has 0 correct digits."""

    def count_digits(error: float, case: Case) -> float:
        magnitude = max(abs(context.oracles.certify(case).log_evidence), 1.0)
        return float(np.log10(np.clip(magnitude / error if error else math.inf, 1.0, 1e16)))

    return {
        "condition": [each.case.condition for each in outcomes],
        "digits": [
            count_digits(each.discrepancies[0].error if each.discrepancies else math.inf, each.case)
            for each in outcomes
        ],
        "asked": [count_digits(context.compute_error_bounds(each.case).log_evidence, each.case) for each in outcomes],
    }
