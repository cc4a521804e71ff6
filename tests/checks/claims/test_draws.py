import numpy as np
import pytest

from validation.checks import all_checks
from validation.checks.claims.draws import build_calibration_checks
from validation.subjects import core_subject, list_injected_faults

pytestmark = pytest.mark.slow


def test_calibration_runs_only_in_full_mode():
    for mode, count in (("default", 0), ("full", 3)):
        assert sum(check.id.startswith("calibration/") for check in all_checks(mode, 0)) == count


def test_calibration_passes_the_core_and_fails_miscalibrated_subjects():
    ranks, frequencies, _ = build_calibration_checks(0, rank_draws=1000, model_draws=200)
    assert [check.run(core_subject())[0].verdict for check in (ranks, frequencies)] == ["pass"] * 2
    assert ranks.catches(next(fault.subject for fault in list_injected_faults() if fault.name == "draws-uncorrelated"))
    # 200 data sets detect only a gross error; the report's 2500 also detect the injected fault.
    reverse_probabilities = lambda models, weights: {"probabilities": np.array(weights[::-1])}  # noqa: E731
    assert frequencies.catches(core_subject().replace(name="backwards", model_probabilities=reverse_probabilities))


def test_integrated_intervals_are_calibrated_and_plug_in_ones_are_not():
    assert build_calibration_checks(0, draws=300)[-1].run(core_subject())[0].verdict == "pass"
    plug_in = next(fault.subject for fault in list_injected_faults() if fault.name == "plug-in")
    [record] = build_calibration_checks(0)[-1].run(plug_in)
    assert record.verdict == "fail"
    assert record.numbers["covered"]["new targets"] < record.numbers["stated"] - record.numbers["limit"]
