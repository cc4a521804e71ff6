"""A mixed model's predictions at many rows, from a compressed rule, against those at a few from the full rule."""

import numpy as np
import pytest

from evidence_core import AR1Noise, GroupedModel, GroupedNoise, RandomEffects, integrate

pytestmark = pytest.mark.slow

LEVEL_COUNT, ROW_COUNT, NEW_ROW_COUNT = 12, 240, 12_000
NOISE_BUILDERS = {
    "independent": lambda levels, times: None,
    "grouped": lambda levels, times: GroupedNoise(times % 2),
    "autoregressive": lambda levels, times: AR1Noise(times, levels),
}


@pytest.mark.parametrize("noise_name", NOISE_BUILDERS)
def test_compressed_rule_is_within_the_documented_tolerance(noise_name):
    rng, build_noise = np.random.default_rng(0), NOISE_BUILDERS[noise_name]
    times, levels = np.divmod(np.arange(ROW_COUNT), LEVEL_COUNT)
    design = rng.normal(size=(ROW_COUNT, 2))
    targets = design[:, 0] + rng.normal(size=LEVEL_COUNT)[levels] + rng.normal(size=ROW_COUNT)
    model = GroupedModel(
        design,
        targets,
        groups={"slopes": [0, 1]},
        intercept=True,
        random_effects={"site": RandomEffects(levels)},
        noise=build_noise(levels, times),
    )
    evidence = integrate(model)
    new_design = rng.normal(size=(NEW_ROW_COUNT, 2))
    new_levels, new_times = rng.integers(LEVEL_COUNT, size=NEW_ROW_COUNT), rng.integers(20, 24, NEW_ROW_COUNT)
    new_levels[-1] = LEVEL_COUNT  # the only row of a new level

    def predict(rows):
        random_effects = {"site": RandomEffects(new_levels[rows])}
        noise = build_noise(new_levels[rows], new_times[rows])
        return evidence.predict(new_design[rows], random_effects=random_effects, noise=noise)

    compared = slice(-40, None)
    many, few = predict(slice(None)), predict(compared)
    assert many._members[0][1].count_components(coarse=True) < few._members[0][1].count_components(coarse=True) / 4
    for name in ("mean", "function_sd", "sd"):
        errors = getattr(many, name)[compared] - getattr(few, name)
        assert np.all(np.abs(errors) <= 5e-3 * (few.sd if name == "sd" else few.function_sd)), name
    for noise, unit in ((True, few.sd), (False, few.function_sd)):
        errors = np.array(many.interval(noise=noise))[:, compared] - few.interval(noise=noise)
        assert np.all(np.abs(errors) <= 5e-3 * unit)
