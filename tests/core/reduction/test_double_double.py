"""The double-double reduction of many ill-conditioned rows, and the validity of its error bound."""

import pickle
import tracemalloc

import numpy as np
import pytest
from flint import arb_mat, ctx
from scipy import sparse

from evidence_core import LinearModel, Summary, fit_targets
from validation.oracles.ball import certify

KINDS = ["plain", "repeated", "outlier", "sorted", "whole numbers", "close fit"]


def build_ill_conditioned_data(kind, rows=14_000, columns=5, condition=1e7, seed=0):
    """Offset columns in unlike units."""
    rng = np.random.default_rng(seed)
    latent, noise = rng.normal(size=(rows, columns)), rng.normal(size=rows)
    if kind == "repeated":
        which = np.arange(rows) * 3 * columns // rows
        latent, noise = latent[which], noise[which]
    if kind == "outlier":
        latent[1] *= 100
    if kind == "sorted":
        latent.sort(axis=0)
    values = np.geomspace(1, 1 / (1 if kind == "close fit" else condition), columns)
    design = latent * values @ np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    targets = design @ rng.normal(size=columns) + noise / (condition if kind == "close fit" else 3)
    if kind == "whole numbers":
        return np.rint(design * 100 * condition), targets
    return (design + rng.uniform(-3, 3, columns) * (kind != "close fit")) * 10 ** rng.uniform(-3, 3, columns), targets


def compute_true_error(summary, design, targets, weights):
    """The largest eigenvalue of G⁻¹Ĝ − I, from above. It is the relative error in the worst direction."""
    columns = np.column_stack([np.ones((len(targets), int(summary.intercept))), design, targets])
    stored = summary.accumulator.products.matrix
    with ctx.workprec(600):
        table = arb_mat(columns.tolist())
        weighted = table
        if weights is not None:
            weighted = arb_mat([[x * w for x in row] for row, w in zip(table.tolist(), weights.tolist(), strict=True)])
        gram = table.transpose() * weighted
        actual = arb_mat(stored.integers.tolist()) * arb_mat([[2]])[0, 0] ** stored.exponent
        change = gram.solve(actual - gram)
        return float((change**32).trace().abs_upper().root(32))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_stated_error_bounds_the_true_one(kind, intercept, weighted):
    design, targets = build_ill_conditioned_data(kind, condition=1e6)
    weights = 10 ** np.random.default_rng(1).uniform(-2, 2, len(targets)) if weighted else None
    summary = Summary.of(design, targets, intercept=intercept, noise_weights=weights)
    assert summary.accumulator.reduction.route == "gram split"
    assert 0 < compute_true_error(summary, design, targets, weights) <= summary.accumulator.error <= 5e-11


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csr_array])
def test_any_layout_meets_the_guarantee_along_every_direction(form):
    design, targets = build_ill_conditioned_data("plain")
    given = form(design)
    model = LinearModel(given, targets, intercept=True)
    assert model.routes == {"gram split"}
    assert np.array_equal(given.toarray() if sparse.issparse(given) else given, design)
    assert model.rank == 5
    for alpha in 9 * model.spectrum.singular_values**2:
        actual, exact = model.posterior(alpha=alpha, beta=9), certify(design, targets, alpha, 9, intercept=True)
        assert abs(actual.log_evidence - exact.log_evidence) <= 1e-10 * (len(targets) + abs(exact.log_evidence))
        assert abs(actual.gamma - exact.gamma) <= 1e-9
        mean, sd, _ = exact.predict(design[:5])
        assert np.all(np.abs(actual.predict(design[:5]).mean - mean) <= 1e-6 * sd)


def test_summary_can_be_pickled_merged_and_selected():
    design, targets = build_ill_conditioned_data("plain", rows=30_100)
    parts = [Summary.of(design[i : i + 15_000], targets[i : i + 15_000], intercept=True) for i in (0, 15_000, 30_000)]
    assert len(pickle.dumps(parts[0])) < 5000
    first, second, third = pickle.loads(pickle.dumps(parts))
    whole = first + third + second
    order = np.r_[:15_000, 30_000:30_100, 15_000:30_000]
    for summary, rows, columns in [(whole, order, slice(None)), (first.select([4, 0, 2]), slice(15_000), [4, 0, 2])]:
        exact = certify(design[rows][:, columns], targets[rows], 1e-14, 9, intercept=True).log_evidence
        actual = LinearModel.from_summary(summary).log_evidence(alpha=1e-14, beta=9)
        assert abs(actual - exact) <= 1e-10 * (summary.rows + abs(exact))


def test_each_of_many_targets_is_accurate():
    design, targets = build_ill_conditioned_data("plain", condition=1e6)
    columns = np.column_stack([targets, 1e6 * targets[::-1], design[:, 0] + 1e-5 * design[:, 0].std() * targets[::-1]])
    fits = fit_targets(design, columns, intercept=True)
    for i, each in enumerate(columns.T):
        exact = certify(design, each, min(fits.alpha[i], 1e300), fits.beta[i], intercept=True).log_evidence
        assert abs(fits.log_evidence[i] - exact) <= 1e-10 * (len(each) + abs(exact))


def test_many_columns_need_no_exact_arithmetic(monkeypatch):
    monkeypatch.setattr("evidence_core._linalg.exact.products.MAX_ORDER", 3)
    design, targets = build_ill_conditioned_data("plain", rows=2000, columns=40, condition=1e8)
    model = LinearModel(design, targets, intercept=True)
    for alpha in model.spectrum.singular_values[[0, 20, -1]] ** 2:
        exact = certify(design, targets, alpha, 1, intercept=True)
        assert abs(model.log_evidence(alpha=alpha, beta=1) - exact.log_evidence) <= 1e-10 * 2000
        assert abs(model.gamma(alpha=alpha, beta=1) - exact.gamma) <= 1e-9


def test_rows_are_never_copied_whole():
    design, targets = build_ill_conditioned_data("plain", rows=600_000)
    tracemalloc.start()
    routes = LinearModel(design, targets, intercept=True).routes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert routes == {"gram split"}
    assert peak < design.nbytes / 3
