"""Sparse one-hot groups take the sparse solver, and give what the dense solver gives."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, hstack

from evidence_core import GroupedFit, GroupedModel, GroupScales, HalfCauchy, compare, integrate
from evidence_core._covariance import indicators

pytestmark = pytest.mark.slow


def build_arguments(level_count, row_count):
    rng = np.random.default_rng(0)
    rows, site, day = (
        np.arange(row_count),
        rng.integers(level_count - 1, size=row_count),
        rng.integers(6, size=row_count),
    )
    values = rng.uniform(1, 3, row_count) * (rows % 10 > 0)  # Some rows have no entry, and the last site has no rows.
    blocks = csr_array((values, (rows, site)), (row_count, level_count)), csr_array((np.ones(row_count), (rows, day)))
    design = hstack([csr_array(rng.normal(size=(row_count, 3))), *blocks], format="csr")
    targets = design @ rng.normal(size=design.shape[1]) + rng.normal(size=row_count)
    groups = {"site": range(3, 3 + level_count), "ridge": [1, 2], "day": slice(3 + level_count, None)}
    options = {"groups": groups, "flat": [0], "intercept": True, "noise_weights": rng.uniform(0.5, 2, row_count)}
    return design, targets, options


@pytest.fixture
def models(monkeypatch):
    monkeypatch.setattr(indicators, "MIN_INDICATOR_COLUMNS", 50)
    design, targets, options = build_arguments(50, 200)
    sparse, dense = GroupedModel(design, targets, **options), GroupedModel(design.toarray(), targets, **options)
    assert sparse._layout.names == ("site", "day")
    return sparse, dense, design


def test_fit_equals_the_dense_fit(models):
    sparse, dense, design = models
    actual, expected = pickle.loads(pickle.dumps(sparse.fit())), dense.fit()
    assert isinstance(actual, GroupedFit)
    assert "group" in repr(actual)
    assert "summary" not in vars(sparse), "the dense reduction ran"
    assert actual.log_evidence == pytest.approx(expected.log_evidence, abs=1e-8)
    assert (actual.status, actual.irrelevant, list(actual.alpha)) == ("interior", (), ["site", "ridge", "day"])
    for name in ("alpha", "gamma", "penalty", "beta", "intercept", "intercept_sd", "log_likelihood"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), rel=1e-5), name
    for name in ("mean", "sd", "covariance"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-5)
    for rows in (design[:20], np.ones((2, design.shape[1])), np.eye(design.shape[1])):
        assert_allclose(actual.predict(rows).to_frame(), expected.predict(rows).to_frame(), atol=1e-4)


@pytest.mark.parametrize("site_alpha", [0.7, np.inf, 1e-12])
def test_given_precisions_keep_the_dense_accuracy(models, site_alpha):
    sparse, dense, _ = models
    precisions = {"alpha": {"site": site_alpha, "ridge": 2.0, "day": 1e-12 if site_alpha < 1e-6 else 3.0}, "beta": 1.5}
    assert sparse.log_evidence(**precisions) == pytest.approx(dense.log_evidence(**precisions), rel=1e-10)
    for actual, expected in zip(sparse.gradient(**precisions), dense.gradient(**precisions), strict=True):
        assert actual == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("prior", [None, GroupScales({"site": HalfCauchy(0.3), "day": 0.5}, scale=1.5)])
def test_integral_equals_the_dense_integral(models, prior):
    sparse, dense, design = models
    actual, expected = integrate(sparse, prior), integrate(dense, prior)
    assert abs(actual.log_evidence - expected.log_evidence) <= actual.error + expected.error < 0.01
    # Each side's moments are good to about a hundredth of a posterior SD.
    assert_allclose((actual.mean - expected.mean) / expected.sd, 0, atol=0.02)
    assert_allclose(actual.sd, expected.sd, rtol=0.02)
    assert actual.group_sd == pytest.approx(expected.group_sd, rel=0.02)
    assert actual.group_sd_quantile(0.9) == pytest.approx(expected.group_sd_quantile(0.9), rel=0.02)
    assert_allclose(actual.predict(design[:5]).interval(), expected.predict(design[:5]).interval(), atol=0.03)
    assert "site" in repr(actual)
    assert compare({"sparse": actual, "dense": expected})["sparse"].probability == pytest.approx(0.5, abs=0.01)


def test_indicator_columns_do_not_count_against_the_column_limit():
    design, targets, options = build_arguments(20_000, 40_000)
    model = GroupedModel(design, targets, **options)
    fit = model.fit()
    assert fit.mean.shape == (model.columns,) == (20_009,)
    assert (fit.alpha["site"], fit.beta) == pytest.approx((1, 1 / 1.25), rel=0.1)  # The mean noise weight is 1.25.
    with pytest.raises(ValueError, match="at most 5,000"):
        _ = fit.covariance
