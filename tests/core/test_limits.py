"""Sizes that would exhaust memory are refused before anything of that size is allocated."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from evidence_core import (
    Gamma,
    GammaPriors,
    GroupedModel,
    LinearModel,
    RandomEffects,
    Summary,
    _limits,
    bases,
    fit_targets,
    integrate,
)
from evidence_core.sklearn import EvidenceRegressor

GAMMA_PRIORS = GammaPriors(alpha=Gamma(1, 1), beta=Gamma(1, 1))


def build_sparse_problem(row_count, column_count):
    return sparse.eye_array(row_count, column_count, format="csr"), np.cos(np.arange(row_count))


def build_model(row_count, column_count):
    rng = np.random.default_rng(0)
    return LinearModel(rng.normal(size=(row_count, column_count)), rng.normal(size=row_count))


def build_sparse_frame():
    column = pd.arrays.SparseArray(np.zeros(1_000_000), fill_value=0.0)
    return pd.DataFrame(dict.fromkeys(range(600), column))


OVERSIZED_CALLS = {
    "100,000 × 30,000": (lambda: LinearModel(*build_sparse_problem(100_000, 30_000)), "30,000 rows × 30,000 columns"),
    "2,000 × 500,000": (lambda: LinearModel(*build_sparse_problem(2000, 500_000)), "2,000 rows × 500,000 columns"),
    "regressor": (lambda: EvidenceRegressor().fit(*build_sparse_problem(100_000, 30_000)), "factor of the design"),
    "sparse frame": (lambda: LinearModel(build_sparse_frame(), np.zeros(1_000_000)), "to_coo"),
    "covariance": (lambda: build_model(5, 40_000).fit().covariance, "covariance would have 40,000 rows"),
    "integrated covariance": (
        lambda: integrate(build_model(5, 40_000), GAMMA_PRIORS).covariance,
        "covariance would have",
    ),
    "draws": (lambda: build_model(20, 10).fit().sample(10**8), "100,000,000 draws × 10 weights"),
    "NumPy count": (lambda: build_model(20, 10).fit().sample(np.int64(2**62)), "draws × 10 weights"),
    "grid": (
        lambda: build_model(20, 3).log_evidence(alpha=np.ones((10**5, 1)), beta=np.ones(10**5)),
        "10,000,000,000 points",
    ),
    "targets": (
        lambda: fit_targets(build_sparse_problem(5, 100_000)[0], np.ones((5, 10_000))),
        "10,000 targets × 100,000 columns",
    ),
    "new rows": (
        lambda: integrate(build_model(400, 300)).predict(sparse.csr_array((2_000_000, 300))),
        "2,000,000 new rows × 300 axes",
    ),
    "polynomial": (lambda: bases.polynomial(np.zeros(10), 10**9), "the basis"),
    "legendre": (lambda: bases.legendre(np.zeros(10), 10**9), "the basis"),
    "fourier": (lambda: bases.fourier([], 10**9), "the basis"),
    "gaussian": (lambda: bases.gaussian(np.zeros(10**5), np.zeros(10**5), 1.0), "the basis"),
    "sigmoidal": (lambda: bases.sigmoidal(np.zeros(10**5), np.zeros(10**5), 1.0), "the basis"),
    "bspline": (lambda: bases.bspline(np.zeros(10**5), 10**5, (0, 1)), "the basis"),
    "penalty": (lambda: bases.difference_penalty(10**5), "the penalty"),
}


@pytest.mark.parametrize("name", OVERSIZED_CALLS)
def test_oversized_call_is_refused_before_allocation(name):
    call, message = OVERSIZED_CALLS[name]
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit is 500,000,000 entries") as raised:
            call()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert message in str(raised.value)
    assert peak_bytes < 200e6


def test_limit_is_inclusive_and_applies_to_merged_summaries(monkeypatch):
    monkeypatch.setattr(_limits, "MAX_ENTRIES", 1000)
    chunk = Summary.of(*build_sparse_problem(5, 100))
    at_limit = chunk + chunk
    assert at_limit.rows == 10
    with pytest.raises(ValueError, match="11 rows × 100 columns"):
        at_limit + Summary.of(*build_sparse_problem(1, 100))


def test_dense_design_of_a_mixed_model_is_limited(monkeypatch):
    monkeypatch.setattr(_limits, "MAX_ENTRIES", 100)
    design, targets = np.random.default_rng(0).normal(size=(60, 2)), np.cos(np.arange(60))
    random_effects = {"site": RandomEffects(np.arange(60) % 6)}
    with pytest.raises(ValueError, match="60 rows × 2 columns"):
        GroupedModel(design, targets, flat=[0, 1], random_effects=random_effects).fit()


def test_row_count_of_a_tall_design_is_not_limited(monkeypatch):
    monkeypatch.setattr(_limits, "MAX_ENTRIES", 100)
    assert build_model(1000, 10).rows == 1000
