import math

import numpy as np
import pytest
from scipy import stats

from validation.records import Verdict
from validation.verdicts import (
    POWER,
    SKEW_ALLOWANCE,
    Estimate,
    classify_interval,
    compare_with_estimate,
    compute_critical_value,
    compute_false_alarm_rate,
)


@pytest.mark.parametrize(
    ("estimate", "subject", "verdict"),
    [
        (Estimate(0.002, 0.001), 0.0, Verdict.PASS),
        (Estimate(0.006, 0.001), 0.0, Verdict.FAIL),
        (Estimate(0.0, 0.1), 0.0, Verdict.INCONCLUSIVE),
        (Estimate(5.0, 0.001, failure="tail"), 0.0, Verdict.INCONCLUSIVE),
        (Estimate(math.nan, math.inf), 0.0, Verdict.INCONCLUSIVE),
        (Estimate(0.0, 0.001), math.nan, Verdict.FAIL),
        (Estimate.from_replicates([0.0]), 0.0, Verdict.INCONCLUSIVE),
    ],
)
def test_the_three_verdicts(estimate, subject, verdict):
    assert compare_with_estimate(estimate, subject, 0.01).verdict == verdict


def test_replicates_are_averaged_as_z():
    assert Estimate.from_log_replicates(np.log([1, 3]) - 5000).value == pytest.approx(math.log(2) - 5000, abs=1e-11)


def simulate_verdicts(count, sigma, dof, margin, shift=0.0, level=1e-6, bias=0.0):
    """Return how many of `count` simulated intervals exclude 0, and how many pass."""
    rng, totals = np.random.default_rng(0), np.zeros(2, int)
    for _ in range(count // 10**6):
        measured = sigma * np.sqrt(rng.chisquare(dof, 10**6) / dof) if dof < math.inf else sigma
        half_width = compute_critical_value(dof, level) * measured + bias
        totals += np.count_nonzero(classify_interval(rng.normal(shift, sigma, 10**6), half_width, margin), axis=1)
    return totals


@pytest.mark.parametrize(
    ("sigma", "dof", "margin", "level"),
    [(0.001, math.inf, 0.01, 1e-6), (0.02, 23, 0.25, 1e-6), (0.02, 23, 0.25, 1e-3), (0.03, 7, 0.25, 1e-3)],
)
def test_simulation_confirms_the_false_alarm_rate(sigma, dof, margin, level):
    count = 2 * 10**7
    alarms = count - simulate_verdicts(count, sigma, dof, margin, level=level)[1]
    # For Gaussian errors the rate is exactly the reported one, divided by `SKEW_ALLOWANCE`.
    low, high = stats.binom.interval(
        1 - 1e-6, count, compute_false_alarm_rate(Estimate(0, sigma, dof), margin, level) / SKEW_ALLOWANCE
    )
    assert low <= alarms <= high


def test_the_stated_rate_covers_skewed_replicates_averaged_as_z():
    rng, count, level = np.random.default_rng(0), 10**6, 1e-4
    z = np.exp(rng.normal(-(0.08**2) / 2, 0.08, (count, 24)))
    half_width = compute_critical_value(23, level) * z.std(axis=1, ddof=1) / z.mean(axis=1) / 24**0.5
    alarms = count - classify_interval(np.log(z.mean(axis=1)), half_width, 0.25)[1].sum()
    assert 0 < alarms <= count * compute_false_alarm_rate(Estimate(0, 0.08 / 24**0.5, 23), 0.25, level)


def test_an_error_called_detectable_is_flagged():
    detectable_error = compare_with_estimate(Estimate(0, 0.001), 0, 0.01).numbers["detectable"]
    flagged = simulate_verdicts(10**6, 0.001, math.inf, 0.01, shift=detectable_error)[0]
    assert flagged >= stats.binom.ppf(1e-6, 10**6, POWER)
