from dataclasses import replace

import numpy as np
import pytest

from validation import problems
from validation.smc.regression import LocationScaleRegression
from validation.smc.target import Target
from validation.smc.warp import SinhTransform, select_warp

pytestmark = pytest.mark.slow


def test_a_warp_has_its_inverse_and_its_jacobian():
    target = Target(problems.get("eight-schools").pymc_model())
    draws = target.draw_prior(2000, np.random.default_rng(0))
    warp = select_warp(target, draws, 2000)
    assert warp.is_non_centred
    warp = replace(warp, layers=(*warp.layers, SinhTransform(target.hyperparameters, np.zeros(2), np.ones(2))))
    warped, log_jacobian = warp.forward(draws[:5])
    np.testing.assert_allclose(warp.inverse(warped), draws[:5], rtol=1e-10)
    steps = 1e-6 * np.eye(target.dimension)
    for point, claimed in zip(draws[:5], log_jacobian, strict=True):
        jacobian = (warp.forward(point + steps)[0] - warp.forward(point - steps)[0]) / 2e-6
        assert np.linalg.slogdet(jacobian)[1] == pytest.approx(claimed, abs=1e-6)


def test_effects_that_the_data_fix_are_followed_far_beyond_the_sample():
    rng = np.random.default_rng(0)

    def to_non_centred(log_sd):
        effects = np.arange(5, 13) + 0.1 * rng.normal(size=(len(log_sd), 8))
        return np.column_stack([log_sd, effects * np.exp(-log_sd)[:, None]])

    regression = LocationScaleRegression.fit(to_non_centred(0.3 * rng.normal(size=5000)), np.array([0]), 1, 5000)
    residuals, _ = regression.forward(to_non_centred(np.full(1000, 1.8)))
    # The effects are 50 to 120 of their SDs from zero, and this scale is six SDs out.
    assert np.abs(residuals[:, 1:].mean(axis=0)).max() < 1
