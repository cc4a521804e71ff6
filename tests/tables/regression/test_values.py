"""The numbers, against least squares and a quadrature that share no code with the package."""

import math

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import special

from validation.tables import TableError, compare, fit
from validation.tables.formula import inputs
from validation.tables.regression import chunking


def compute_reference(matrix, y, scale=1.0, intercept=True):
    """Zellner–Siow by the trapezoid rule in log g (Liang and others, 2008). `matrix` has no column of ones."""
    n, k = matrix.shape
    dof, centre, level = n - intercept, matrix.mean(axis=0) * intercept, y.mean() * intercept
    inverse = np.linalg.pinv(matrix - centre)
    slopes, total = inverse @ (y - level), np.sum((y - level) ** 2)
    log_g, step = np.linspace(-15, 60, 6001, retstep=True)
    g, rate = np.exp(log_g), n * scale**2 / 2
    shrink = g / (1 + g)
    squares = total - shrink * np.sum(((matrix - centre) @ slopes) ** 2)
    log_mass = np.log(rate / g / np.pi) / 2 - rate / g - k / 2 * np.log1p(g) - dof / 2 * np.log(np.pi * squares)
    log_z = special.logsumexp(log_mass) + math.log(step) + math.lgamma(dof / 2) - intercept * math.log(n) / 2
    mass, variance = special.softmax(log_mass), squares / (dof - 2)
    mean = (mass @ shrink) * slopes
    spread = mass @ (shrink - mass @ shrink) ** 2
    covariance = (mass @ (shrink * variance)) * inverse @ inverse.T + spread * np.outer(slopes, slopes)
    means, sds = list(mean), list(np.sqrt(covariance.diagonal()))
    if intercept:
        means.insert(0, level - centre @ mean)
        sds.insert(0, math.sqrt(centre @ covariance @ centre + mass @ variance / n))
    return log_z, means, sds


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "x + z",
        "g:x",
        "x:z",
        "I(x**2) + I(x**3)",
        "I((x - 3)**2 / 7) + I(x - z) + I(-x * z)",
        "poly(x, 2):z",
        "bs(x, df=5) + scale(z)",
        "cr(x, df=4, constraints='center')",
    ],
)
def test_evidence_and_coefficients_match_formulaic_model_matrix(frame, terms):
    log_z, means, sds = compute_reference(
        formulaic.model_matrix(terms, frame).to_numpy(float)[:, 1:], frame.y.to_numpy()
    )
    result = fit(frame, f"y ~ {terms}")
    assert result.log_evidence == pytest.approx(log_z, abs=1e-8)
    assert [each.estimate for each in result.coefficients] == pytest.approx(means, rel=1e-7)
    assert [each.sd for each in result.coefficients] == pytest.approx(sds, rel=1e-7)


@pytest.mark.parametrize(
    "terms",
    [
        "g * x",
        "g + g:x",
        "g:h",
        "g * h * z",
        "poly(x, 3, raw=True) * h",
        "C(g, contr.sum) * x",
        "C(g, contr.helmert) + C(g, contr.helmert):x",
        "C(g, Treatment('b')) + I(x > 3) + np.sin(z)",
        "(x + z + g)**2",
    ],
)
def test_vague_prior_on_categories_gives_least_squares(frame, terms):
    inverse = np.linalg.pinv(matrix := formulaic.model_matrix(terms, frame).to_numpy(float))
    weights = inverse @ frame.y.to_numpy()
    sds = np.linalg.norm(inverse, axis=1) * math.sqrt(np.sum((frame.y - matrix @ weights) ** 2) / (len(frame) - 3))
    actual = fit(frame, f"y ~ {terms}", prior_scale=1e5).to_frame()
    assert actual.to_numpy() == pytest.approx(np.transpose([weights, sds]), rel=1e-6)


def test_a_fit_through_zero(frame):
    log_z, means, sds = compute_reference(frame[["x", "z"]].to_numpy(), frame.y.to_numpy(), intercept=False)
    result = fit(frame, "y ~ x + z - 1")
    assert not result.has_intercept
    assert result.log_evidence == pytest.approx(log_z, abs=1e-8)
    assert [(each.estimate, each.sd) for each in result.coefficients] == [
        pytest.approx(pair, rel=1e-7) for pair in zip(means, sds, strict=True)
    ]


def test_poly_is_reported_in_powers_of_the_column(frame):
    _, means, _ = compute_reference(np.vander(frame.x, 4, increasing=True)[:, 1:], frame.y.to_numpy())
    actual = {each.name: each.estimate for each in fit(frame, "y ~ poly(x, 3)").coefficients}
    assert actual == pytest.approx(dict(zip(["Intercept", "x", "x^2", "x^3"], means, strict=True)))


def test_the_maximum_is_the_empirical_bayes_g_prior(frame):
    result, n = fit(frame, "y ~ x + z"), len(frame)
    centred = (frame[["x", "z", "y"]] - frame[["x", "z", "y"]].mean()).to_numpy()
    residual, total = np.linalg.lstsq(centred[:, :2], centred[:, 2])[1][0], np.sum(centred[:, 2] ** 2)
    assert result.r_squared == pytest.approx(1 - residual / total)
    assert result.noise_sd == pytest.approx(math.sqrt(residual / (n - 3)))
    assert result.gamma == pytest.approx(2 * (1 - residual / (n - 3) / ((total - residual) / 2)))
    assert result.log_likelihood + result.log_occam_factor == pytest.approx(result.maximum_log_evidence)
    assert result.maximum_log_evidence > result.log_evidence


def test_a_comparison_under_three_priors(frame):
    columns = {"y ~ 1": [], "y ~ z": ["z"], "y ~ x + z": ["x", "z"]}
    result = compare(frame, *columns)
    actual = {
        scale: np.array(
            [
                compute_reference(frame[columns[m.formula]].to_numpy(), frame.y.to_numpy(), scale)[0]
                for m in result.models
            ]
        )
        for scale in (1, 0.1, 10)
    }
    assert list(actual[1]) == sorted(actual[1], reverse=True)
    assert [m.probability for m in result.models] == pytest.approx(special.softmax(actual[1]))
    assert [m.log_bayes_factor for m in result.models] == pytest.approx(actual[1] - actual[1][0], abs=1e-8)
    baseline = result.models[2]  # It shares no term with the best.
    factors = [baseline.log_bayes_factor_narrow, baseline.log_bayes_factor_wide]
    assert factors == pytest.approx([actual[scale][2] - actual[scale][0] for scale in (0.1, 10)], abs=1e-8)
    assert result["y ~ z"].log_evidence == fit(frame, "y ~ z").log_evidence


@pytest.mark.parametrize(("slope", "survives", "text"), [(0.3, False, "larger, y ~ 1 comes first"), (2, True, "stays")])
def test_wider_prior_reverses_a_marginal_ranking(slope, survives, text):
    x, noise = np.tile([1.0, -1], 40), np.tile([1.0, 1, -1, -1], 20)
    result = compare(pd.DataFrame({"x": x, "y": slope * x + noise}), "y ~ 1", "y ~ x")
    assert (result.best.formula, result.best_survives, result.ranking_survives) == ("y ~ x", survives, survives)
    assert text in " ".join(str(result).split())


def test_result_is_independent_of_chunk_size(frame, monkeypatch):
    formula = "y ~ g * poly(x, 2) + I(z - z.mean()) + bs(z, df=4):h"
    whole = fit(frame, formula)
    monkeypatch.setattr(inputs, "_CHUNK_CELLS", 1)
    monkeypatch.setattr(chunking, "_MAX_NONZEROS", 1)
    assert fit(frame, formula).log_evidence == pytest.approx(whole.log_evidence, abs=1e-9)


def test_every_model_has_the_same_rows(frame):
    frame.loc[[3, 5], "z"], frame.loc[[5, 8], "g"], frame["unused"] = np.nan, None, np.nan
    frame["x"] = np.where(frame.index == 20, 0, frame.x + 1)
    result = compare(frame, "y ~ z", "y ~ g", "y ~ log(x)")
    assert [(each.reason, each.count, each.first_rows) for each in result.left_out] == [
        ("'z' is missing", 2, (4, 6)),
        ("'g' is missing", 1, (9,)),
        ("'log(x)' is undefined", 1, (21,)),
    ]
    assert result.rows == 86
    for model in result.models:
        assert model.log_evidence == pytest.approx(fit(frame.drop([3, 5, 8, 20]), model.formula).log_evidence)


def test_incomplete_rows_set_no_knots_and_no_levels(frame):
    frame.loc[:19, "y"], frame.loc[:3, "g"] = np.nan, "A level of incomplete rows"
    formula = "y ~ bs(x, df=6) + center(z) + g"
    assert fit(frame, formula).coefficients == fit(frame.dropna(), formula).coefficients


def test_lag_of_a_missing_row_is_missing(frame):
    frame.loc[10, "y"], frame["before"] = np.nan, frame.z.shift()
    assert fit(frame, "y ~ lag(z)").log_evidence == pytest.approx(fit(frame, "y ~ before").log_evidence)


def test_an_exact_fit_is_reported_but_not_compared(frame):
    frame["y"] = 3 + 2 * frame.x
    result = fit(frame, "y ~ x")
    assert result.to_dict()["log_evidence"] == "inf"
    assert [each.estimate for each in result.coefficients] == pytest.approx([3, 2])
    assert "exactly" in str(result)
    with pytest.raises(TableError, match="fits every row exactly"):
        compare(frame, "y ~ x", "y ~ z")


def test_three_rows_give_an_infinite_sd():
    result = fit(pd.DataFrame({"x": [1, 2, 4], "y": [1, 3, 2]}), "y ~ x")
    assert result.log_evidence == pytest.approx(
        fit(pd.DataFrame({"x": [4, 2, 1], "y": [2, 3, 1]}), "y ~ x").log_evidence
    )
    assert [each.sd for each in result.coefficients] == [math.inf] * 2
    assert "∞" in str(result)


def test_the_callers_frame_is_unchanged(frame):
    before = frame.copy()
    fit(frame, "y ~ . + poly(z, 2)")
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("scale", [0.01, 30])
def test_the_prior_scale(frame, scale):
    log_z, means, _ = compute_reference(frame[["x", "z"]].to_numpy(), frame.y.to_numpy(), scale)
    result = fit(frame, "y ~ x + z", prior_scale=scale)
    assert result.log_evidence == pytest.approx(log_z, abs=1e-8)
    assert [each.estimate for each in result.coefficients] == pytest.approx(means, rel=1e-7)
    assert f"{scale} times the default" in str(result)


@pytest.mark.parametrize("scale", [0, -1, math.nan, math.inf, "2"])
def test_invalid_prior_scale_is_rejected(frame, scale):
    with pytest.raises(TableError, match="--prior-scale takes"):
        fit(frame, "y ~ x", prior_scale=scale)


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_weights_are_a_scaling_of_the_rows(frame, unit):
    roots = np.sqrt(weights := 1 + frame.x.to_numpy())
    log_z, means, sds = compute_reference(
        frame[["x", "z"]].to_numpy() * roots[:, None], frame.y.to_numpy() * roots, 1, False
    )
    result = fit(frame[["y", "x", "z"]].assign(w=weights * unit), "y ~ . - 1", weights="w")
    assert result.log_evidence == pytest.approx(log_z + np.log(roots).sum(), abs=1e-8)
    assert result.to_frame().to_numpy() == pytest.approx(np.transpose([means, sds]), rel=1e-7)


def test_weights_with_an_intercept_shrink_the_weighted_least_squares_slopes(frame):
    import statsmodels.formula.api as smf

    frame["w"] = np.exp(frame.z)
    result, peer = fit(frame, "y ~ x + z", weights="w"), smf.wls("y ~ x + z", frame, weights=frame.w).fit()
    estimates = result.to_frame().estimate
    assert result.r_squared == pytest.approx(peer.rsquared)
    assert estimates.x / peer.params.x == pytest.approx(estimates.z / peer.params.z)
    assert estimates @ np.average(peer.model.exog, 0, frame.w) == pytest.approx(np.average(frame.y, weights=frame.w))


def test_zero_missing_and_invalid_weights(frame):
    frame["w"] = [0, np.nan] + [2] * 88
    result = fit(frame, "y ~ x", weights="w")
    assert [each.reason for each in result.left_out] == ["'w' is missing", "the weight 'w' is zero"]
    assert result.log_evidence == pytest.approx(fit(frame[2:], "y ~ x").log_evidence)
    for weights, message in [("z", "negative in row"), ("g", "must be numbers"), ("ww", "Did you mean 'w'")]:
        with pytest.raises(TableError, match=message):
            fit(frame, "y ~ x", weights=weights)
