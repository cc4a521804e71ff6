"""The report marginalises the weights only in the checks of marginalisation."""

import numpy as np
import pytest

from validation import smc
from validation.checks import all_checks, checks_for
from validation.experiments import nonlinear
from validation.records import Verdict
from validation.smc.gaussian_layer import GaussianLayer
from validation.subjects import core_subject
from validation.subjects.capabilities import CAPABILITIES

pytestmark = pytest.mark.slow


def find_marginalised_checks():
    return [check for check in checks_for(core_subject(), groups="extended") if "/marginalised-" in check.id]


def get_verdicts(check):
    return {record.id.rpartition("/")[2]: record.verdict for record in check.run(core_subject())}


@pytest.mark.parametrize("check", find_marginalised_checks(), ids=str)
def test_the_core_passes_and_a_constant_error_fails(check):
    core = core_subject()
    assert get_verdicts(check) == dict.fromkeys(["log-evidence", "grid", "draws"], Verdict.PASS)

    def integrate_with_error(*arguments):
        result = core.integrated(*arguments)
        fields = {name: getattr(result, name) for name in CAPABILITIES["integrated"].fields}
        return fields | {"log_evidence": result.log_evidence + 0.03}

    assert check.catches(core.replace(name="off", integrated=integrate_with_error))


def test_a_wrong_marginal_likelihood_and_wrong_draws_fail(monkeypatch):
    compute, split = GaussianLayer.compute_log_likelihood, GaussianLayer.split_draws
    monkeypatch.setattr(GaussianLayer, "compute_log_likelihood", lambda *arguments: compute(*arguments) + 0.03)
    monkeypatch.setattr(GaussianLayer, "split_draws", lambda layer, draws: split(layer, 1.1 * draws))
    for check in find_marginalised_checks()[1:]:
        assert get_verdicts(check) == dict.fromkeys(["log-evidence", "grid", "draws"], Verdict.FAIL)


def test_every_other_sampler_of_the_report_samples_the_weights(monkeypatch):
    settings = []

    def record_setting(model, marginalise=True, **options):
        settings.append(marginalise)
        raise StopIteration

    monkeypatch.setattr(smc, "estimate_evidence", record_setting)
    checks = [check for check in all_checks("full") if check.witness.startswith("Tempered pilot runs")]
    assert {check.id.partition("/")[0] for check in checks} == {"smc", "ladder", "extended", "grouped", "mixed"}
    for check in checks:
        with pytest.raises(StopIteration):
            check.compute_reference()
    with pytest.raises(StopIteration):
        nonlinear.estimate_by_sampling(np.tanh, np.ones(2), np.ones(2), seed=0)
    assert settings == [False] * (len(checks) + 1)
