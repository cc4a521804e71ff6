"""A small suite for fast tests: one weight, one row, and a log Z known in closed form."""

import math
import os
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

from validation.checks.engine.check import Check
from validation.execution.runner import run_suite
from validation.execution.suite import Suite, build_standard_suite
from validation.records import Verdict
from validation.subjects import Fault, Subject


def compute_log_evidence(design, targets, alpha, beta):
    variance = design[0, 0] ** 2 / alpha + 1 / beta
    return -0.5 * (math.log(2 * math.pi * variance) + targets[0] ** 2 / variance)


def create_biased_subject(error, name="off"):
    return Subject(lambda *args: compute_log_evidence(*args) + error, name=name)


@dataclass(frozen=True, kw_only=True)
class ToleranceCheck(Check):
    id: str = "identity/near"
    claim: str = "Log Z is the density of the one target."
    problem: str = "one row"
    witness: str = "the normal density"
    tolerance: float = 1e-3

    def evaluate_subject(self, subject, observation):
        error = subject.log_evidence(np.ones((1, 1)), np.zeros(1), 2.0, 2.0) + 0.5 * math.log(2 * math.pi)
        verdict = Verdict.PASS if abs(error) < self.tolerance else Verdict.FAIL
        return [self.record(verdict, numbers={"error": np.float64(error)})]


@dataclass(frozen=True, kw_only=True)
class CrashingCheck(ToleranceCheck):
    def compute_reference(self):
        print("final output", flush=True)
        os._exit(7)


STRICT_CHECK = ToleranceCheck(id="accuracy/near", tier="digits", tolerance=1e-12)


def build_suite(**changes):
    parts = {
        "subject": Subject(compute_log_evidence),
        "checks": [ToleranceCheck(), STRICT_CHECK],
        "faults": [
            Fault("large", "A constant 0.03 nat.", create_biased_subject(0.03)),
            Fault("small", "Rounding.", create_biased_subject(1e-7)),
        ],
        "control": Subject(compute_log_evidence),
    }
    return Suite(**parts | changes)


def run_toy_suite(workers=1, timeout=60, **changes):
    return run_suite(
        lambda: build_suite(**changes), mode="quick", seed=0, workers=workers, timeout=timeout, progress=False
    )


def build_suite_for_subject(subject, *settings, **options):
    """Load `subject` as a real run does, with a shorter loading timeout, and pair it with the toy checks."""
    with (
        mock.patch("validation.checks.all_checks", return_value=[]),
        mock.patch("validation.timeout.LOADING_EXTRA_SECONDS", 2),
    ):
        real = build_standard_suite(subject, *settings, **options)
    return replace(
        real,
        checks=[ToleranceCheck(), STRICT_CHECK],
        faults=build_suite().faults,
        control=Subject(compute_log_evidence),
        experiments=(),
    )
