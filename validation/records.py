"""The results of a run: one record per check and per experiment."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from validation.payloads import Payload

Mode = Literal["quick", "default", "full"]
Kind = Literal["property", "interval", "bound", "experiment", "fault", "control"]
Tier = Literal["mathematics", "digits"]


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the most severe of `verdicts`. An empty sequence is inconclusive."""
    distinct = set(verdicts)
    if Verdict.FAIL in distinct:
        return Verdict.FAIL
    return Verdict.PASS if distinct == {Verdict.PASS} else Verdict.INCONCLUSIVE


@dataclass(frozen=True, kw_only=True)
class Record:
    """The result of testing one claim. The record of an experiment has no tier and no verdict.

    `id` is stable between runs, and its first segment names the group, as in "smc/sine-cubic/log-evidence". `witness`
    describes the test oracle. `kind` determines the type of `numbers`; see `validation.payloads`. It contains no
    timings, so that a seed always gives the same record.
    """

    id: str
    claim: str
    problem: str
    witness: str
    numbers: Payload = field(default_factory=dict)
    kind: Kind = "experiment"
    tier: Tier | None = None
    verdict: Verdict | None = None
    detail: str = ""
    counterexample: dict[str, Any] | None = None
    snippet: str = ""


class Cause(StrEnum):
    """The reason for a failure, stored as `numbers["cause"]`. A failure with no cause is an incorrect result."""

    IMPRECISION = "imprecision"
    CRASH = "crash"
    MEMORY = "memory"
    TIMEOUT = "timeout"
    DEATH = "death"

    @classmethod
    def from_exception(cls, error: BaseException) -> "Cause":
        return cls.MEMORY if isinstance(error, MemoryError) else cls.CRASH
