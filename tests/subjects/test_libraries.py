"""Real libraries pass under the tolerance that the manual gives, and fail with 0.01 nat added.

This tries two checks. tests/benchmarks/libraries.py tries them all.
"""

from pathlib import Path

import pytest

from validation import checks_for

pytestmark = pytest.mark.slow

TOLERANCES = {
    "scipy": None,
    "sklearn_gp": 1e-7,
    "ridge_score": None,
    "pymc": 1e-3,
    "statsmodels": 1e-11,
    "tinygp": 1e-3,
}


@pytest.mark.parametrize(("name", "tolerance"), TOLERANCES.items())
def test_a_correct_formula_passes_and_a_hundredth_of_a_nat_fails(name, tolerance, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks/adapters")
    adapter = pytest.importorskip(f"with_{name}", exc_type=ModuleNotFoundError)
    direct, units = checks_for(
        adapter, tolerance=tolerance, groups=("accuracy/well-conditioned", "identity/units/well-conditioned")
    )
    direct(adapter)
    # A drawn case can have units small enough to meet the Kalman filter's real defect, which the manual describes.
    (units.on(*units.fixed()) if name == "statsmodels" else units)(adapter)
    assert direct.catches(lambda *case: adapter.log_evidence(*case) + 0.01)
