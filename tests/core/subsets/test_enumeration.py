import itertools
import math

import numpy as np
import pytest

from evidence_core import GPrior, LinearModel, NormalGamma, Summary, ZellnerSiow, all_subsets, integrate
from evidence_core._subsets import enumeration, fits, shrinkage


def compute_subset_ranks(model):
    return fits.fit_subsets(model.summary)[1]


def generate_data(rows, columns, noise=1.0):
    rng = np.random.default_rng(rows)
    design = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return design, design[:, 0] - design[:, 1] / 2 + noise * rng.normal(size=rows)


def integrate_each_subset(design, targets, indices, prior, **options):
    chosen = [[j for j in range(design.shape[1]) if index >> j & 1] for index in [0, *indices]]
    empty, *rest = (integrate(LinearModel(design[:, c], targets, **options), prior).log_evidence for c in chosen)
    return np.array(rest) - empty


@pytest.mark.parametrize("inclusion", [None, 0.2])
@pytest.mark.parametrize("options", [{}, {"intercept": True, "noise_weights": np.arange(1, 16)}])
def test_every_subset_agrees_with_a_separate_model(inclusion, options):
    design, targets = generate_data(15, 3)
    design *= [1e-20, 1, 1e20]
    result = all_subsets(LinearModel(design, targets, **options), inclusion=inclusion)
    expected = integrate_each_subset(design, targets, range(8), ZellnerSiow(), **options)
    assert result.log_bayes_factors == pytest.approx(expected, abs=1e-11)
    has = np.arange(8)[:, None] >> np.arange(3) & 1
    priors = [0.2**size * 0.8 ** (3 - size) if inclusion else 1 / math.comb(3, size) for size in has.sum(axis=1)]
    odds = np.exp(expected) * priors
    assert result.probabilities == pytest.approx(odds / odds.sum())
    assert result.inclusion_probabilities == pytest.approx(odds / odds.sum() @ has)


@pytest.mark.parametrize(("rows", "noise", "prior"), [(12, 1e-5, ZellnerSiow()), (3000, 1.0, GPrior(50))])
def test_interpolation_and_batches_lose_nothing(rows, noise, prior, monkeypatch):
    monkeypatch.setattr(fits, "BATCH_SIZE", 16)
    design, targets = generate_data(rows, 8, noise)
    result, some = all_subsets(LinearModel(design, targets, intercept=True), prior), range(1, 256, 13)
    expected = integrate_each_subset(design, targets, some, prior, intercept=True)
    assert result.log_bayes_factors[some] == pytest.approx(expected, abs=1e-9, rel=0)


def test_huge_bayes_factors_and_close_fits():
    design, targets = generate_data(100, 2, noise=1e-9)
    result = all_subsets(LinearModel(design, targets))
    # A residual of 1e-9 is known to eps/1e-9 of itself, and log Z has n times that.
    assert result.log_bayes_factors[3] == pytest.approx(
        integrate_each_subset(design, targets, [3], ZellnerSiow())[0], abs=1e-4
    )
    assert result.probabilities.tolist() == [0, 0, 0, 1]


@pytest.mark.filterwarnings("error")
def test_interpolation_splits_until_it_is_right_and_no_further():
    asked = []

    def evaluate_exactly(x):
        asked.append(len(x))
        return np.tanh(x - 7)

    x = np.linspace(0, 60, 20_000)
    assert np.abs(shrinkage._interpolate(evaluate_exactly, x) - np.tanh(x - 7)).max() < 1e-12
    assert sum(asked) < 600
    sharp = shrinkage._interpolate(lambda x: np.tanh(50 * x), x / 60 - 0.5)
    assert np.abs(sharp - np.tanh(50 * (x / 60 - 0.5))).max() < 1e-12
    assert shrinkage._interpolate(evaluate_exactly, np.full(100, 7.5)) == pytest.approx(
        np.full(100, math.tanh(0.5)), abs=1e-14
    )


def test_redundant_columns_count_by_rank():
    design, targets = generate_data(15, 2)
    design = np.column_stack([np.zeros(15), design, design @ [3, 1e-3], np.full(15, 0.1)])
    result = all_subsets(LinearModel(design, targets, intercept=True), GPrior(9))
    assert result.log_bayes_factors == pytest.approx(
        integrate_each_subset(design, targets, range(32), GPrior(9), intercept=True)
    )


def test_nearly_dependent_columns_keep_their_rank():
    design, targets = generate_data(15, 2)
    design[:, 1] = design[:, 0] + 1e-11 * design[:, 1]
    assert compute_subset_ranks(LinearModel(design, targets)).tolist() == [0, 1, 1, 2]


def test_an_exact_fit_has_bayes_factors_under_a_g_prior_alone():
    model = LinearModel(*generate_data(15, 2, noise=0), intercept=True)
    assert all_subsets(model, GPrior(9))["x0", "x1"].log_bayes_factor == pytest.approx(6 * math.log(10))
    with pytest.raises(ValueError, match="fit the targets exactly"):
        all_subsets(model)


def test_reading_the_result():
    result = all_subsets(LinearModel(*generate_data(15, 3), intercept=True), names=["age", "bmi", "sex"])
    assert result["sex", "age", "age"] == (("age", "sex"), result.log_bayes_factors[5], result.probabilities[5])
    assert result["bmi"].columns == ("bmi",)
    ordered = sorted(result.probabilities, reverse=True)
    assert [[subset.probability for subset in result.best(n)] for n in (0, 2, 99)] == [[], ordered[:2], ordered]
    lines, best = [line.split() for line in str(result).splitlines()], result.best(1)[0]
    assert lines[1] == ["age", f"{result.inclusion_probabilities[0]:.4f}"]
    assert lines[6] == [*best.columns, f"{best.log_bayes_factor:.3f}", f"{best.probability:.4g}"]
    assert len(lines) == 11
    assert "(none)" in str(all_subsets(LinearModel(np.zeros((3, 0)), [1, 2, 4])))


def test_refusals(monkeypatch):
    model = LinearModel(*generate_data(15, 3))
    for arguments, message in [
        ({"prior": NormalGamma(1, 1)}, "needs a ZellnerSiow or GPrior"),
        ({"names": ["a", "b"]}, "3 different names"),
        ({"names": ["a", "b", "b"]}, "3 different names"),
        ({"inclusion": 1}, "below 1"),
        ({"inclusion": 0}, "inclusion must be a positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            all_subsets(model, **arguments)
    with pytest.raises(ValueError, match="no prior_mean"):
        all_subsets(model.with_prior(prior_mean=[1, 2, 3]))
    with pytest.raises(ValueError, match="saturated"):
        all_subsets(LinearModel(*generate_data(3, 3)))
    with pytest.raises(ValueError, match="the limit is 24 columns"):
        all_subsets(LinearModel(*generate_data(15, 25)))
    monkeypatch.setattr(enumeration, "MAX_COLUMNS", 3)
    assert all_subsets(model).names == ("x0", "x1", "x2")


@pytest.mark.parametrize("unit", [1e-30, 0.9, 1e30])
@pytest.mark.parametrize("apart", [1.0, 1e-9])
def test_rank_is_lost_only_where_columns_are_dependent(unit, apart):
    design, targets = generate_data(15, 3)
    a, b, c = design.T
    design = np.column_stack([a, b, a / 3 + b / 7, a + apart * c]) * unit
    ranks = compute_subset_ranks(LinearModel(design, targets))
    assert ranks.tolist() == [index.bit_count() - (index & 7 == 7) for index in range(16)]


def test_rank_is_not_gained_from_rounding_that_a_cancellation_enlarges():
    design, targets = generate_data(15, 3)
    a, b, c = design.T
    near = a + 1e-4 * b
    ranks = compute_subset_ranks(LinearModel(np.column_stack([a, near, near - a, c]), targets))
    assert ranks[[3, 7, 15]].tolist() == [2, 2, 3]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::3])
def test_timestamps_and_their_difference(order, intercept, monkeypatch):
    """Start, end, duration and elapsed time: each subset has the rank, and the evidence, that it has alone."""
    elapsed = np.arange(60.0)
    duration = elapsed**2 % 7
    design = np.column_stack([1.7e9 + elapsed, 1.7e9 + elapsed + duration, duration, elapsed])[:, order]
    targets = elapsed / 10 + np.sin(elapsed**2)
    alone = [
        LinearModel(design[:, [j for j in range(4) if i >> j & 1]], targets, intercept=intercept) for i in range(16)
    ]
    expected = np.array([integrate(model).log_evidence for model in alone])
    assert compute_subset_ranks(alone[-1]).tolist() == [model.rank for model in alone]
    with monkeypatch.context() as patch:
        # Start less elapsed time is a constant, for which the model with no intercept would be refused.
        patch.setattr(Summary, "spans_constant", False)
        result = all_subsets(alone[-1]).log_bayes_factors
    assert result == pytest.approx(expected - expected[0], abs=1e-10 * 60)


@pytest.mark.parametrize("dummies", [0, 3])
def test_powers_of_years_keep_each_direction_that_they_have_alone(dummies):
    year = 1990.0 + np.arange(310) % 31
    design = np.column_stack([year[:, None] ** np.arange(1, 6), np.eye(3)[np.arange(310) % 3, :dummies]])
    targets = np.sin(year / 5) + np.sin(np.arange(310.0) ** 2) / 7
    result = all_subsets(LinearModel(design, targets, intercept=True)).log_bayes_factors
    alone = [integrate(LinearModel(design[:, :k], targets, intercept=True)).log_evidence for k in range(6)]
    assert result[2 ** np.arange(6) - 1] == pytest.approx(np.subtract(alone, alone[0]), abs=1e-10 * 310)
