"""Predictions with the precisions integrated out, against direct sums over a grid and against Bayes' rule."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evidence_core import (
    Gamma,
    GammaPriors,
    GPrior,
    LinearModel,
    Mixture,
    NormalGamma,
    ZellnerSiow,
    bases,
    compare,
    integrate,
)
from evidence_core._student_mixture import TabulatedPredictive

pytestmark = pytest.mark.slow

PROPER = [
    NormalGamma(2, 3, 0.5),
    GammaPriors(alpha=Gamma(2, 1), beta=Gamma(3, 1)),
    GammaPriors(alpha=Gamma(1e-3, 1e-3), beta=Gamma(1e-3, 1e-3)),
    GammaPriors(alpha=0.7, beta=Gamma(3, 1)),
    GammaPriors(alpha=Gamma(2, 1), beta=4.0),
    GammaPriors(alpha=0.7, beta=4.0),
]


def generate_data(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(rows + 4, columns)) * np.logspace(0, 1, columns) + 1
    targets = design @ rng.normal(size=columns) / 4 + rng.normal(size=rows + 4)
    return design[:rows], targets[:rows], design[rows:], targets[rows:]


@pytest.mark.parametrize("prior", PROPER)
@pytest.mark.parametrize("shape", [(10, 3), (6, 9), (600, 4)])
@pytest.mark.parametrize("intercept", [False, True])
def test_the_density_is_a_ratio_of_evidences(prior, shape, intercept):
    design, targets, new, new_targets = generate_data(*shape)
    new_targets[0] += 30
    weights, new_weights = np.linspace(0.5, 2, len(targets)), np.array([1.0, 0.1, 3.0, 1.0])
    options = {"intercept": intercept, "prior_mean": np.full(shape[1], 0.1)}
    before = integrate(LinearModel(design, targets, noise_weights=weights, **options), prior)
    result = before.predict(new, new_weights).log_density(new_targets)
    for row, target, weight, density in zip(new, new_targets, new_weights, result, strict=True):
        longer = np.vstack([design, row]), np.append(targets, target)
        after = integrate(LinearModel(*longer, noise_weights=np.append(weights, weight), **options), prior)
        assert density == pytest.approx(after.log_evidence - before.log_evidence, abs=1e-7)


def predict_zellner_siow_on_grid(design, targets, new):
    """Weights over log g, and for each g the t distribution's locations, function scales and noise scale."""
    n, k = design.shape
    centred, new = design - design.mean(axis=0), new - design.mean(axis=0)
    slopes = np.linalg.lstsq(centred, targets)[0]
    g = np.exp(np.arange(-15, 70, 0.05))
    shrinkage = g / (1 + g)
    misfit = np.sum((targets - targets.mean()) ** 2) - shrinkage * np.sum((centred @ slopes) ** 2)
    logs = -k / 2 * np.log1p(g) - (n - 1) / 2 * np.log(misfit) - np.log(g) / 2 - n / (2 * g)
    weights = np.exp(logs - logs.max())
    leverage = np.sum(new * np.linalg.solve(centred.T @ centred, new.T).T, axis=1)
    noise = np.sqrt(misfit / (n - 1))
    scales = noise * np.sqrt(1 / n + np.outer(leverage, shrinkage))
    return weights / weights.sum(), targets.mean() + np.outer(new @ slopes, shrinkage), scales, noise


@pytest.mark.parametrize("shape", [(5, 1), (10, 3), (10, 8), (700, 5)])
@pytest.mark.parametrize("level", [0.1, 0.95, 1 - 1e-7])
@pytest.mark.parametrize("noise", [True, False])
def test_zellner_siow_against_a_grid(shape, level, noise):
    design, targets, new, _ = generate_data(*shape)
    weights, locations, scales, noise_scales = predict_zellner_siow_on_grid(design, targets, new)
    scales, dof = np.hypot(scales, noise * noise_scales), shape[0] - 1
    result = integrate(LinearModel(design, targets, intercept=True)).predict(new)
    mean = locations @ weights
    variance = (scales**2 * dof / (dof - 2) + (locations - mean[:, None]) ** 2) @ weights
    assert result.mean == pytest.approx(mean, rel=1e-9)
    assert (result.sd if noise else result.function_sd) == pytest.approx(np.sqrt(variance), rel=1e-9)
    low, high = result.interval(level, noise=noise)
    assert stats.t.cdf(low[:, None], dof, locations, scales) @ weights == pytest.approx((1 - level) / 2, rel=1e-6)
    assert stats.t.sf(high[:, None], dof, locations, scales) @ weights == pytest.approx((1 - level) / 2, rel=1e-6)


def test_fixed_precisions_give_the_gaussian_prediction():
    design, targets, new, _ = generate_data(6, 9)
    model = LinearModel(design, targets, intercept=True)
    result = integrate(model, GammaPriors(alpha=0.7, beta=4.0)).predict(new)
    expected = model.posterior(alpha=0.7, beta=4.0).predict(new)
    assert result.interval(0.9)[1] == pytest.approx(stats.norm.ppf(0.95, expected.mean, expected.sd), rel=1e-12)
    assert result.function_sd == pytest.approx(expected.function_sd, rel=1e-12)


def test_powers_of_calendar_years_predict_as_their_centred_powers_do():
    years = np.arange(1990.0, 2021.0)
    targets = np.sin(years / 3) + np.random.default_rng(0).normal(size=31) / 5
    # Up to the fourth, the powers are exact, so the two designs have the same span.
    designs = [bases.polynomial(x, 4)[:, 1:] for x in (years, years - 2005)]
    raw, centred = (integrate(LinearModel(design, targets, intercept=True)).predict(design) for design in designs)
    assert np.abs((raw.mean - centred.mean) / centred.function_sd).max() < 1e-6
    assert raw.function_sd == pytest.approx(centred.function_sd, rel=1e-6)
    assert np.abs((raw.interval()[0] - centred.interval()[0]) / centred.sd).max() < 1e-6


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_units_of_the_targets_carry_through(unit):
    design, targets, new, _ = generate_data(10, 3)
    reference, scaled = (integrate(LinearModel(design, targets * each)).predict(new) for each in (1, unit))
    assert scaled.sd / unit == pytest.approx(reference.sd, rel=1e-9)
    assert scaled.interval()[0] / unit == pytest.approx(reference.interval()[0], rel=1e-7)


def test_an_exact_fit_and_a_row_of_zeros_have_no_spread():
    design, targets, new, _ = generate_data(10, 2)
    exact = integrate(LinearModel(design, design @ [1.0, 2.0])).predict(new)
    assert np.array(exact.interval()) == pytest.approx(np.tile(new @ [1.0, 2.0], (2, 1)), rel=1e-12)
    assert not exact.sd.any()
    assert not np.any(integrate(LinearModel(design, targets)).predict(np.zeros((1, 2))).interval(noise=False))


def test_three_rows_have_an_interval_but_no_sd():
    result = integrate(LinearModel([[0.0], [1.0], [3.0]], [0.0, 2.0, 3.0], intercept=True), GPrior(3)).predict(
        [[4 / 3]]
    )
    assert result.sd == math.inf
    misfit = 14 / 3 - 0.75 * (13 / 3) ** 2 / (14 / 3)
    assert result.interval()[1] == pytest.approx(stats.t.ppf(0.975, 2, 5 / 3, math.sqrt(misfit / 2 * 4 / 3)))


def test_no_columns_and_no_new_rows():
    _, targets, _, _ = generate_data(10, 1)
    evidence = integrate(LinearModel(np.zeros((10, 0)), targets, intercept=True))
    expected = stats.t.interval(0.95, 9, targets.mean(), targets.std(ddof=1) * math.sqrt(1.1))
    assert np.ravel(evidence.predict(np.zeros((1, 0))).interval()) == pytest.approx(expected, rel=1e-9)
    assert evidence.predict(np.zeros((0, 0))).interval()[0].shape == (0,)


@pytest.mark.parametrize("dof", [99.0, 100.0, 3000.0, 1e9])
@pytest.mark.parametrize("level", [0.3, 0.95, 1 - 2.0**-30])
def test_intervals_are_accurate_where_hills_series_replaces_students_t(dof, level):
    locations, scales, weights = np.array([[0.0, 1.0]]), np.array([[1.0, 2.0]]), np.array([0.7, 0.3])
    low, _ = Mixture.from_predictive(TabulatedPredictive(weights, dof, locations, scales, np.zeros(2))).interval(level)
    assert stats.t.cdf(low, dof, locations, scales) @ weights == pytest.approx((1 - level) / 2, rel=1e-9, abs=0)


def test_far_apart_components():
    locations, scales = np.array([[0.0, 1e6, -1e12]]), np.array([[1.0, 1e-3, 1e9]])
    weights = np.array([0.9, 0.08, 0.02])
    mixture = Mixture.from_predictive(TabulatedPredictive(weights, 3.0, locations, scales, np.zeros(3)))
    for level in (0.5, 0.9, 0.99):
        low, high = mixture.interval(level)
        # The ends are rounded at the size of the mean, 2e10, which is 4e-3 of the narrowest scale.
        assert stats.t.cdf(low, 3, locations, scales) @ weights == pytest.approx((1 - level) / 2, abs=2e-4)
        assert stats.t.sf(high, 3, locations, scales) @ weights == pytest.approx((1 - level) / 2, abs=2e-4)


def test_a_comparison_averages_its_models():
    design, targets, new, new_targets = generate_data(10, 3)
    columns = {"one": [0], "two": [0, 2], "all": [0, 1, 2]}
    ranking = compare({name: LinearModel(design[:, each], targets, intercept=True) for name, each in columns.items()})
    result = pickle.loads(pickle.dumps(ranking)).predict({name: new[:, each] for name, each in columns.items()})
    result = pickle.loads(pickle.dumps(result))
    low, _ = result.interval(0.9)
    below = density = mean = square = 0.0
    for line in ranking:
        chosen = columns[line.name]
        weights, locations, scales, noise = predict_zellner_siow_on_grid(design[:, chosen], targets, new[:, chosen])
        weights, each = weights * line.probability, stats.t(9, locations, np.hypot(scales, noise))
        below += each.cdf(low[:, None]) @ weights
        density += each.pdf(new_targets[:, None]) @ weights
        mean += locations @ weights
        square += (each.var() + locations**2) @ weights
    assert below == pytest.approx(0.05, rel=1e-7)
    assert result.log_density(new_targets) == pytest.approx(np.log(density), abs=1e-9)
    assert result.mean == pytest.approx(mean, rel=1e-9)
    assert result.sd == pytest.approx(np.sqrt(square - mean**2), rel=1e-9)


def test_labels_are_matched_and_bad_input_is_named():
    design, targets, new, _ = generate_data(10, 2)
    model = LinearModel(pd.DataFrame(design, columns=["a", "b"]), targets, intercept=True)
    evidence, frame = integrate(model, ZellnerSiow()), pd.DataFrame(new, columns=["a", "b"])
    assert np.array_equal(evidence.predict(frame[["b", "a"]]).mean, evidence.predict(new).mean)
    with pytest.raises(ValueError, match="label their rows differently"):
        evidence.predict(frame).log_density(pd.Series(np.zeros(4), index=[3, 2, 1, 0]))
    with pytest.raises(ValueError, match="level must lie between 0 and 1"):
        evidence.predict(new).interval(95)
    with pytest.raises(ValueError, match="design must be finite"):
        evidence.predict([[0.0, math.nan]])
    ranking = compare({"first": model, "second": model})
    with pytest.raises(ValueError, match="designs must map each of these models"):
        ranking.predict({"first": new})
    with pytest.raises(ValueError, match="the same new rows"):
        ranking.predict({"first": new, "second": new[:1]})
    with pytest.raises(ValueError, match="'second': design has no entry for the column 'b'"):
        ranking.predict({"first": frame, "second": frame[["a"]]})


@pytest.mark.parametrize("alpha", [1.0, 1e14, Gamma(2, 1)])
@pytest.mark.parametrize("beta", [1e10, 1e13, 1e16, 1e30])
def test_a_huge_log_evidence_does_not_round_the_moments(alpha, beta):
    """β is fixed far above what the residual allows. With a gamma prior, α is then too small to matter."""
    design, targets, new, _ = generate_data(50, 2)
    model = LinearModel(design, targets)
    result = integrate(model, GammaPriors(alpha=alpha, beta=beta))
    expected = model.posterior(alpha=1.0 if isinstance(alpha, Gamma) else alpha, beta=beta)
    assert result.sd == pytest.approx(expected.sd, rel=1e-8, abs=0)
    assert result.noise_variance == pytest.approx(1 / beta, rel=1e-8, abs=0)
    assert result.predict(new).sd == pytest.approx(expected.predict(new).sd, rel=1e-8, abs=0)


def test_results_show_as_tables():
    design, targets, new, _ = generate_data(10, 2)
    model = LinearModel(pd.DataFrame(design, columns=["a", "<b>"]), targets, intercept=True)
    evidence, rows = integrate(model), pd.DataFrame(new, columns=["a", "<b>"], index=list("wxyz"))
    assert evidence.to_frame()["sd"].to_dict() == {
        "(intercept)": evidence.intercept_sd,
        "a": evidence.sd[0],
        "<b>": evidence.sd[1],
    }
    assert "ZellnerSiow(scale=1.0)" in repr(evidence)
    assert "&lt;b&gt;" in compare({"only": model}).coefficients._repr_html_()
    for prediction in (evidence.predict(rows), model.fit().predict(rows)):
        assert prediction.to_frame().loc["y"].tolist() == [
            prediction.mean[2],
            prediction.sd[2],
            prediction.function_sd[2],
        ]


@pytest.mark.parametrize("beta", [1e40, 3e200])
def test_fixed_precisions_are_not_rounded(beta):
    """The mean is many SDs from zero and half shrunk, so it moves with the last digits of α/β."""
    design, targets, _, _ = generate_data(10, 2)
    model = LinearModel(design, targets)
    result = integrate(model, GammaPriors(alpha=7 * beta, beta=beta))
    assert result.mean == pytest.approx(model.posterior(alpha=7 * beta, beta=beta).mean, rel=2**-51, abs=0)


def test_one_row_and_a_vague_prior_leave_a_huge_or_unbounded_interval():
    model = LinearModel([[1.0]], [2.0], intercept=True)
    # With no degrees of freedom left, the level is Student t under the prior on β alone.
    result = integrate(model, GammaPriors(alpha=1.0, beta=Gamma(0.02, 1.0))).predict([[1.0]])
    assert result.interval(0.5, noise=False)[1] == pytest.approx(stats.t.ppf(0.75, 0.04, 2.0, 0.02**-0.5), rel=1e-6)
    result = integrate(model, NormalGamma(1e-3, 1e-3)).predict([[1.0]])
    assert np.ravel(result.interval()).tolist() == [-math.inf, math.inf]


def compute_tail_probability(end, *parts):
    """P(|z|·√(Σ size²/precision) > end), for a standard normal z, and one or two of (size, prior on the precision).

    So far out, size²/precision exceeds v with the probability c·v^−shape. By the Laplace transform, the sum of two has
    the sum of their tails less a multiple of their product. The mean over z is a moment of |z|.
    """

    def tail(parts):
        shapes = [prior.shape for _, prior in parts]
        logs = [prior.shape * (math.log(prior.rate) + 2 * (math.log(size) - math.log(end))) for size, prior in parts]
        ratios = [math.gamma(1 - shape) / math.gamma(1 + shape) for shape in shapes]
        moment = 2 ** sum(shapes) * math.gamma(sum(shapes) + 0.5) / math.sqrt(math.pi)
        return math.exp(sum(logs)) * math.prod(ratios) * moment / math.gamma(1 - sum(shapes))

    return sum(tail([part]) for part in parts) - (tail(parts) if len(parts) == 2 else 0.0)


@pytest.mark.parametrize("level", [0.02, 0.1, 0.3, 0.5])
@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("unit", [1.0, 1e-60])
def test_an_interval_from_vague_priors_alone_is_accurate_within_the_float64_range(level, noise, unit):
    """One row fixes the level and nothing else, so a prediction is the sum of two independent Student t variables."""
    alpha, beta = Gamma(1e-3, 1e-3), Gamma(1e-3, 0.2 * unit**2)
    model = LinearModel([[1.0]], [0.0], intercept=True)
    result = integrate(model, GammaPriors(alpha=alpha, beta=beta)).predict([[1.5]])
    [low], [high] = result.interval(level, noise)
    assert low == -high
    assert compute_tail_probability(high, (0.5, alpha), (math.sqrt(1 + noise), beta)) == pytest.approx(
        1 - level, abs=2e-8
    )
    assert np.ravel(result.interval(0.95, noise)).tolist() == [-math.inf, math.inf]


@pytest.mark.parametrize("level", [0.2, 0.5, 0.7])
@pytest.mark.parametrize("beta", [Gamma(1e-3, 1e-3), 2.0])
def test_a_column_that_never_varied_has_the_interval_of_its_vague_prior(level, beta):
    alpha = Gamma(1e-3, 1e-3)
    model = LinearModel(np.zeros((30, 1)), np.sin(np.arange(30)))
    [high] = integrate(model, GammaPriors(alpha=alpha, beta=beta)).predict([[3.0]]).interval(level, noise=False)[1]
    assert compute_tail_probability(high, (3.0, alpha)) == pytest.approx(1 - level, abs=2e-8)


@pytest.mark.parametrize(
    "prior",
    [ZellnerSiow(0.003), GammaPriors(alpha=50.0, beta=Gamma(0.02, 0.01)), GammaPriors(alpha=Gamma(0.3, 90), beta=4)],
)
@pytest.mark.parametrize("shape", [(1, 0), (4, 2), (12, 2)])
def test_short_rules_hold_where_the_posterior_of_the_ratio_has_long_tails(prior, shape, monkeypatch):
    design, targets, new, _ = generate_data(*shape)
    result = integrate(LinearModel(design, targets), prior).predict(new)
    tails = np.array([5e-4 - 1e-8, 5e-4 + 1e-8])
    low, high = result.interval(0.999)
    monkeypatch.setattr("evidence_core.prediction._MIN_COARSE_TAIL", 1.0)
    (outer_low, outer_high), (inner_low, inner_high) = (result.interval(1 - 2 * tail) for tail in tails)
    assert np.all((outer_low <= low) & (low <= inner_low) & (inner_high <= high) & (high <= outer_high))
