import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.smc import applied_models as applied
from tests.smc.test_accuracy import assert_matches_reference
from validation import problems
from validation.smc import ladder
from validation.smc.budget import Budget
from validation.smc.diagnostics import ImplicatedVariables, describe_failed_diagnostics
from validation.smc.pilot import run_pilot
from validation.smc.target import Target
from validation.verdicts import Estimate, compute_critical_value

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def result():
    problem = problems.get("two-weights")
    return assert_matches_reference(problem.pymc_model(), problem.log_evidence, 0.01, method="smc")


def test_log_evidence_is_accurate_at_every_temperature(result):
    p, schedule = problems.get("two-weights"), result.ladder.to_frame()
    assert schedule["temperature"].iloc[[0, -1]].tolist() == [0, 1]
    assert schedule["log_evidence"].iloc[-1] == pytest.approx(result.log_evidence, abs=1e-12)
    for temperature, _, found in schedule.iloc[1:].to_numpy():
        beta = temperature * p.beta
        marginal = stats.multivariate_normal(cov=np.eye(p.rows) / beta + p.design @ p.design.T / p.alpha)
        constant = p.rows / 2 * (temperature * math.log(p.beta / math.tau) - math.log(beta / math.tau))
        # Each stage adds variance, so the last one's error bounds them all.
        assert (
            abs(found - marginal.logpdf(p.targets) - constant)
            < compute_critical_value(result.dof) * result.standard_error
        )


def test_method_describes_the_estimator(result):
    assert f"SMC from the prior ({result.dof + 1} replicates" in str(result)


def test_scattered_replicates_are_reported(result):
    (message,) = describe_failed_diagnostics(
        replace(result.diagnostics, replicate_scatter=0.8), result.log_evidence, ImplicatedVariables()
    )
    assert "scatter by 80%" in message


@pytest.mark.parametrize("name", ["eight-schools", "unequal-modes"])
def test_shapes_that_are_not_gaussian(name):
    assert_matches_reference(problems.get(name).pymc_model(), problems.get(name).log_evidence, 0.01, method="smc")


def test_prior_draws_that_overflow_still_count():
    assert_matches_reference(*applied.build_vague_variance(), 0.02, method="smc", standard_error=0.02)


def test_z_is_unbiased_with_so_few_particles_that_log_z_is_not(monkeypatch):
    problem, rng = problems.get("two-weights"), np.random.default_rng(0)
    target = Target(problem.pymc_model())
    schedule = run_pilot(target, rng, Budget(target, 10**6), 0.5, lambda temperature: None).schedule
    monkeypatch.setattr(ladder, "PARTICLE_COUNT", 4)
    logs = np.array([ladder.run_replicate(target, schedule, rng).log_evidences[-1] for _ in range(1000)])
    z = Estimate.from_log_replicates(logs)
    assert abs(z.value - problem.log_evidence) < 5 * z.standard_error < problem.log_evidence - logs.mean()
