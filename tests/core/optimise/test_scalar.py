import numpy as np
import pytest

from evidence_core import LinearModel
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._optimise import scalar
from evidence_core._solvers.spectral.spectrum import Spectrum
from tests.core import textbook
from tests.core.textbook import assert_close


@pytest.mark.parametrize("fixed", [(None, None), (0.3, None), (None, 2.0)])
def test_grid_meets_its_certificate(fixed):
    """On a far finer grid: |h″| ≤ 2, h has as many roots as the scan saw, and it has none beyond the ends."""
    rng = np.random.default_rng(0)
    for _ in range(10):
        values = np.sort(10 ** rng.uniform(-3, 3, 5))[::-1]
        z, residual = rng.normal(size=(20, 5)) * 10 ** rng.uniform(-1, 1, (20, 5)), rng.uniform(0.1, 2, 20)
        units = np.logspace(-12, 12, 20)
        z, residual = z * units[:, None], residual * units
        profile = scalar._Profile(
            Spectrum(7, values, z, residual, 0.0), np.hypot(compute_column_norms(z.T), residual), *fixed
        )
        x, h = scalar._scan(profile)
        assert_close(h, profile.evaluate(x)[0])
        fine = profile.evaluate(np.arange(x[0] - 20, x[-1] + 20, 0.02))[0]
        assert np.abs(np.diff(fine, 2)).max() <= 2 * 0.02**2
        assert np.array_equal(np.diff(fine > 0).sum(axis=1), np.diff(h > 0).sum(axis=1))
        width, rise = np.diff(x), np.abs(np.diff(h))
        crossing = np.diff(h > 0)
        clearance = np.where(crossing, 0.0, np.minimum(np.abs(h[:, 1:]), np.abs(h[:, :-1])))
        proved = ((rise >= 2 * width**2) | (clearance > width**2 / 4)).all(axis=0)
        weight = profile.evaluate(x[1:])[1]
        assert np.all(proved | (weight * 2 * width**3 <= 1e-8))
        assert len(x) < 2 * (x[-1] - x[0]) / 0.25


def test_profile_gives_the_evidence_for_many_ratios_and_targets():
    model = LinearModel(*textbook.build_data(12, 4))
    log_ratios = np.linspace(-3, 3, 6).reshape(2, 3)
    values = model.spectrum.compute_log_evidence(*model.spectrum.compute_profile(log_ratios), np.log(3))
    assert_close(values, model.log_evidence(alpha=3 * np.exp(log_ratios), beta=3))
