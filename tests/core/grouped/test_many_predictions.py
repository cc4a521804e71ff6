"""Predictions at many rows, from a compressed quadrature rule, against those at a few rows from the full rule."""

import pickle
import tracemalloc

import numpy as np
import pytest

from evidence_core import GroupedModel, integrate
from evidence_core._solvers import predictive

pytestmark = pytest.mark.slow

ROW_COUNT = 12_000
COMPARED = slice(-60, None)


def build_evidence(group_count, row_count):
    """Only every other group has an effect, so some ratios have wide posteriors. Column 0 is never observed."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(row_count, 5 * group_count))
    design[:, 0] = 0.0
    weights = rng.normal(size=design.shape[1]) * np.repeat(np.arange(group_count) % 2 == 0, 5)
    groups = {group: range(5 * group, 5 * group + 5) for group in range(group_count)}
    targets = design @ weights + rng.normal(size=row_count)
    return integrate(GroupedModel(design, targets, groups=groups, intercept=True))


def build_new_rows(column_count):
    """The last rows are unlike all the others: a far extrapolation along each column, and the origin."""
    rows = np.random.default_rng(1).normal(size=(ROW_COUNT, column_count))
    rows[:, 0] = 0.0
    rows[-column_count - 1 :] = 1000 * np.eye(column_count + 1, column_count)
    return rows


def assert_predictions_agree(many, few, tolerance):
    for name in ("mean", "function_sd", "sd"):
        unit = few.sd if name == "sd" else few.function_sd
        assert np.all(np.abs(getattr(many, name)[COMPARED] - getattr(few, name)) <= tolerance * unit), name
    for noise, unit in ((True, few.sd), (False, few.function_sd)):
        errors = np.array(many.interval(noise=noise))[:, COMPARED] - few.interval(noise=noise)
        assert np.all(np.abs(errors) <= tolerance * unit)


@pytest.mark.parametrize(("group_count", "row_count", "tolerance"), [(1, 150, 1e-4), (2, 150, 5e-3), (4, 150, 5e-3)])
def test_compressed_rule_is_within_the_documented_tolerance(group_count, row_count, tolerance):
    evidence = build_evidence(group_count, row_count)
    rows = build_new_rows(5 * group_count)
    many, few = evidence.predict(rows), evidence.predict(rows[COMPARED])
    [(_, compressed)], [(_, full)] = many._members, few._members
    assert compressed.count_components(coarse=True) < full.count_components(coarse=True) / 2
    assert_predictions_agree(many, few, tolerance)


@pytest.mark.parametrize("max_rule_nodes", [0, 400])
def test_densities_and_extreme_intervals_use_the_full_rule(monkeypatch, max_rule_nodes):
    evidence = build_evidence(2, 150)
    rows = build_new_rows(10)[-300:]
    targets, weights = np.linspace(-3, 3, len(rows)), np.linspace(0.5, 2, len(rows))
    expected = evidence.predict(rows, weights)
    monkeypatch.setattr(predictive, "MAX_TABLE_ENTRIES", 2**17)
    monkeypatch.setattr(predictive, "_MAX_RULE_NODES", max_rule_nodes)
    actual = evidence.predict(rows, weights)
    rows[:] = 0.0
    actual = pickle.loads(pickle.dumps(actual))
    np.testing.assert_allclose(actual.log_density(targets), expected.log_density(targets), rtol=1e-10)
    np.testing.assert_allclose(actual.interval(0.99999), expected.interval(0.99999), rtol=1e-8)
    if not max_rule_nodes:
        np.testing.assert_allclose([actual.mean, actual.sd], [expected.mean, expected.sd], rtol=1e-10)


def test_memory_does_not_grow_with_rows_times_nodes():
    evidence = build_evidence(2, 150)
    rows = np.random.default_rng(1).normal(size=(100_000, 10))
    tracemalloc.start()
    try:
        evidence.predict(rows)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 150e6  # One float64 for each row and node would take over 800 MB.
