import math

import numpy as np
import pandas as pd
import pytest

from evidence_core import GPrior, LinearModel, NormalGamma, compare, integrate

X = np.arange(8.0)
TARGETS = np.array([1.0, 3, 2, 5, 4, 6, 8, 7])


def build_model(*columns, targets=TARGETS, intercept=True):
    return LinearModel(np.reshape(columns, (-1, len(targets))).T, targets, intercept=intercept)


MODELS = {"flat": build_model(), "line": build_model(X), "parabola": build_model(X, X**2, 2 * X)}


def test_the_ranking_follows_bayes_rule():
    weights = {"flat": 1, "line": 2, "parabola": 40}
    result = compare(MODELS, prior_probabilities=weights)
    log_z = {name: integrate(each).log_evidence for name, each in MODELS.items()}
    total = sum(weights[name] * math.exp(log_z[name]) for name in MODELS)
    assert [(line.name, line.rank) for line in result] == [("parabola", 2), ("line", 1), ("flat", 0)]
    assert (len(result), result.best.name) == (3, "parabola")
    for name in MODELS:
        assert result[name].probability == pytest.approx(weights[name] * math.exp(log_z[name]) / total)
        assert result[name].log_bayes_factor == pytest.approx(log_z[name] - log_z["parabola"])
    assert result.log_bayes_factor("line", against="flat") == pytest.approx(log_z["line"] - log_z["flat"])


def test_the_empty_model_can_win():
    targets = np.array([1.0, -1, -1, 1, 1, -1, -1, 1])
    assert compare({"line": build_model(X, targets=targets), "flat": build_model(targets=targets)}).best.name == "flat"


def test_huge_evidences_do_not_overflow():
    result = compare({name: build_model(X, targets=TARGETS * 1e-100) for name in "ab"})
    assert [line.probability for line in result] == [0.5, 0.5]


def test_a_model_may_bring_its_own_prior():
    result = compare({"narrow": integrate(build_model(X), GPrior(0.1)), "wide": build_model(X)}, GPrior(8))
    assert [line.evidence.prior for line in result] == [GPrior(8), GPrior(0.1)]


def test_the_table():
    assert str(compare(MODELS, GPrior(8))).splitlines() == [
        "model     rank  log_evidence  log_bayes_factor  probability",
        "line         1       -12.936             0.000       0.7384",
        "parabola     2       -14.027            -1.091        0.248",
        "flat         0       -16.927            -3.991      0.01364",
    ]


@pytest.mark.parametrize(
    ("rival", "message"),
    [
        (build_model(X, targets=TARGETS[::-1]), "different targets"),
        (build_model(X[1:], targets=TARGETS[1:]), r"'line' \(8 rows\) and 'rival' \(7 rows\)"),
        (build_model(X, intercept=False), "improper prior on the intercept, so"),
        (integrate(build_model(X), NormalGamma(1, 1)), "improper prior on the noise variance, so"),
        (build_model(*np.eye(8)), "'rival': the model is saturated"),
        (build_model(TARGETS), "'rival' fits the targets exactly"),
    ],
)
def test_meaningless_comparisons_are_refused(rival, message):
    with pytest.raises(ValueError, match=message):
        compare({"line": build_model(X), "rival": rival})


def test_bad_arguments():
    for models in ({}, [build_model(X)]):
        with pytest.raises(ValueError, match="must be a mapping"):
            compare(models)
    with pytest.raises(TypeError, match="'fit': model must be a LinearModel"):
        compare({"fit": build_model(X).fit()})
    with pytest.raises(ValueError, match="must name exactly"):
        compare(MODELS, prior_probabilities={"flat": 1})
    with pytest.raises(ValueError, match="prior probability of 'flat'"):
        compare(MODELS, prior_probabilities=dict.fromkeys(MODELS, 0))


def test_one_model_alone_and_odds_beyond_a_float():
    assert compare({"line": MODELS["line"]}).best.probability == 1
    x = np.arange(2000.0)
    models = {str(k): LinearModel(x[:, None][:, :k], x + np.sin(x), intercept=True) for k in (0, 1)}
    assert [line.probability for line in compare(models)] == [1, 0]


def test_prior_probabilities_may_be_a_series():
    weights = {"flat": 5.0, "line": 1.0, "parabola": 2.0}
    assert repr(compare(MODELS, prior_probabilities=pd.Series(weights))) == repr(
        compare(MODELS, prior_probabilities=weights)
    )
