from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from validation import problems, score_estimator
from validation.estimators import Score


def build_noisy_estimator(bias=0.0, claimed=0.1):
    return lambda problem, seed: (problem.log_evidence + np.random.default_rng(seed).normal(bias, 0.1), claimed)


@pytest.mark.parametrize(
    ("bias", "claimed", "biased", "honesty"),
    [
        (0, 0.1, False, "honest"),
        (0, 0.05, False, "too small"),
        (0, 0.2, False, "too large"),
        (0.2, 0.1, True, "too small"),
    ],
)
def test_bias_scatter_and_honesty(bias, claimed, biased, honesty):
    scores = score_estimator(build_noisy_estimator(bias, claimed), "wide", runs=400)
    score = scores["wide"]
    # Five standard errors of a mean and of an SD.
    assert score.bias == pytest.approx(bias, abs=5 * 0.1 / 400**0.5)
    assert score.scatter == pytest.approx(0.1, abs=5 * 0.1 / 800**0.5)
    assert (score.biased, score.honesty) == (biased, honesty)
    assert str(scores).endswith(f"| {honesty} |")


@pytest.mark.parametrize(
    ("errors", "bars", "honesty"),
    [([0, 0], [0, 0], "honest"), ([0, 1], [0, 0], "too small"), ([1, -1, 1], [1, 1, np.inf], "too large")],
)
def test_error_bars_of_zero_and_infinity(errors, bars, honesty):
    assert Score("any", np.array(errors, float), np.array(bars, float)).honesty == honesty


def test_each_form_of_result_is_read():
    bare = score_estimator(lambda p, seed: p.log_evidence + 1, runs=2)
    assert [(s.bias, s.honesty) for s in bare.values()] == [(pytest.approx(1), "not given")] * 4
    named = score_estimator(lambda p, seed: SimpleNamespace(log_evidence=p.log_evidence + 1, standard_error=1), runs=2)
    assert named["wide"].coverage == 1


@pytest.mark.parametrize("result", [np.nan, None, (1.0, -1.0), (1, 2, 3), "soon"])
def test_a_bad_result_names_the_problem_and_seed(result):
    with pytest.raises(ValueError, match=r"on wide with seed \d+"):
        score_estimator(lambda problem, seed: result, ["wide"])


def test_a_failure_costs_one_run():
    def flaky(problem, seed):
        if problem.name == "funnel" or seed % 3 == 0:
            raise RuntimeError("diverged")
        return build_noisy_estimator()(problem, seed)

    scores = score_estimator(flaky, ["funnel", "wide"], runs=30)
    wide = scores["wide"]
    assert len(wide.errors) + len(wide.failures) == len(scores["funnel"].failures) == 30
    assert {seed % 3 for seed in wide.failures} == {0}
    assert wide.honesty == "honest"
    assert f"On wide, seed {min(wide.failures)} failed: RuntimeError: diverged" in str(scores)
    assert scores.to_frame()["runs"].tolist() == [0, len(wide.errors)]


def test_the_error_bars_that_were_given_are_judged():
    score = Score("any", np.array([1.0, -1.0, 1.0, 0.0]), np.array([0.1, 0.1, np.nan, 0.1]))
    assert (score.honesty, score.coverage) == ("too small", pytest.approx(1 / 3))


def test_likelihood_calls_are_counted_and_drawn():
    def counted(problem, seed):
        assert isinstance(problem, problems.Problem)
        problem.log_likelihood(np.zeros((10, 3, problem.columns)))
        problem.log_likelihood(np.zeros(problem.columns))
        return problem.log_evidence + 0.5

    scores = score_estimator(counted, "wide", runs=2)
    ax = scores.plot(Figure().add_subplot(), label="mine")
    assert ax.lines[0].get_xydata().tolist() == [[31, pytest.approx(0.5)]]
    assert "<td>31</td>" in scores._repr_html_()
    assert "log_likelihood" not in vars(problems.get("wide"))

    reported = score_estimator(lambda p, seed: SimpleNamespace(log_evidence=0, evaluations=7), "wide", runs=2)
    assert reported["wide"].likelihood_calls.tolist() == [7, 7]
    uncounted = score_estimator(build_noisy_estimator(), "wide", runs=2)
    assert uncounted.plot(Figure().add_subplot()).get_xlabel() == "Seconds"
    with pytest.raises(ValueError, match="not counted"):
        uncounted.plot(ax)
