"""A statistical check fails a subject that returns NaN, but counts only a wrong number as a caught fault."""

import numpy as np
import pytest

from validation.checks.engine.sampler import SamplerCheck, SamplerResult, compare_with_limit
from validation.verdicts import Estimate, compare_with_estimate

COMPARISONS = {
    "interval": lambda value: compare_with_estimate(Estimate(0.0, 1e-3), value, 0.01),
    "bound": lambda value: compare_with_limit({"log Z": abs(value)}, 0.01, "nats"),
}


@pytest.mark.parametrize("kind", COMPARISONS)
@pytest.mark.parametrize(
    ("value", "verdict", "is_caught"), [(0.0, "pass", False), (1.0, "fail", True), (np.nan, "fail", False)]
)
def test_only_a_wrong_number_is_caught(kind, value, verdict, is_caught):
    def compare(subject, reference):
        yield SamplerResult(COMPARISONS[kind](subject.log_evidence(np.ones((1, 1)), np.zeros(1), 1.0, 1.0)))

    check = SamplerCheck(id="smc/toy", claim="", problem="", witness="", kind=kind, draw=int, statement=compare, seed=0)
    assert check.run(lambda *_: value)[0].verdict == verdict
    assert check.catches(lambda *_: value) == is_caught
