import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

from tests.tables.regression.dense import (
    DenseReference,
    HalfCauchy,
    build_contrasts,
    build_indicators,
    build_zellner_columns,
)
from validation.cli import main
from validation.tables import TableError, compare, fit

NEW = pd.DataFrame({"x": [0.5, 4.0, 12.0], "z": [0.0, -2.0, 1.0], "g": ["c", "a", "c"], "h": "u"}, index=[7, 5, 9])
INTEGRAL_ERROR = 1e-3  # The error of the integral bounds that of a probability.


def assert_predicts(actual, models, weights=(1, 1, 1), level=0.95):
    """The new rows follow the 90 old ones in each dense model."""
    probabilities = special.softmax([model.log_evidence for model in models])
    for index, (mean, low, high, _), weight in zip(range(90, 93), actual.to_numpy(), weights, strict=True):
        assert mean == pytest.approx(
            probabilities @ [each.mean(index) for each in models], abs=INTEGRAL_ERROR * (high - low)
        )
        tails = [probabilities @ [each.compute_cdf(index, bound, weight) for each in models] for bound in (low, high)]
        assert tails == pytest.approx([(1 - level) / 2, (1 + level) / 2], abs=INTEGRAL_ERROR)


def test_one_model_and_an_average_of_several(frame):
    every, old = pd.concat([frame, NEW]), slice(90)
    numeric = build_zellner_columns(every.x, every.x**2, every.z, rows=old)
    reference, grouped = (
        DenseReference(frame.y, [(numeric, 1), *more]) for more in ([], [(build_contrasts(every.h), 0.5)])
    )
    actual = fit(frame, "y ~ poly(x, 2) + z").predict(NEW[["z", "x"]], level=0.8)
    assert actual.index.tolist() == [7, 5, 9]
    assert_predicts(actual, [reference], level=0.8)
    assert_predicts(fit(frame, "y ~ poly(x, 2) + z + h").predict(NEW), [grouped])
    assert_predicts(compare(frame, "y ~ poly(x, 2) + z", "y ~ poly(x, 2) + z + h").predict(NEW), [reference, grouped])


def test_a_new_level_is_a_new_draw_or_an_error(frame):
    new = NEW.assign(g=["c", "q", "a"])
    actual = fit(frame, "y ~ z + (1 | g)").predict(new)
    every = pd.concat([frame, new])
    assert_predicts(
        actual,
        [
            DenseReference(
                frame.y,
                [(build_zellner_columns(every.z, rows=slice(90)), 1), (build_indicators(every.g), HalfCauchy())],
            )
        ],
    )
    assert actual.remark.tolist() == ["", "a new level of 'C(g)'", ""]
    with pytest.raises(TableError, match="Row 2 has a level of 'g' that the fit has not seen"):
        fit(frame, "y ~ z + g").predict(new)


def test_weights_of_new_rows(frame):
    frame["w"] = 10 + frame.x
    result, mean = fit(frame, "y ~ z", weights="w"), frame.w.mean()
    dense = DenseReference(
        frame.y, [(build_zellner_columns(np.r_[frame.z, NEW.z], rows=slice(90), weights=frame.w), 1)], frame.w / mean
    )
    assert_predicts(result.predict(NEW.assign(w=[1, 10, 100])), [dense], np.array([1, 10, 100]) / mean)
    assert_predicts(result.predict(NEW), [dense])
    assert set(result.predict(NEW).remark) == {"at the average weight"}


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "bs(x, df=5) + scale(z)",
        "cr(x, df=4, constraints='center') + center(z)",
        "poly(x, 3):z",
        "I((x - x.mean())**2) + I(z > np.median(z)) + np.exp(z / z.std())",
        "g * x + I(h == 'u')",
        "C(x > 3) + C(g, contr.sum)",
        "s(x) + (0 + z | g)",
    ],
)
def test_transform_state_is_reused_for_new_rows(frame, terms):
    result = fit(frame, f"y ~ {terms}")
    whole = result.predict(frame)
    pd.testing.assert_frame_equal(result.predict(frame.iloc[[40, 3]]), whole.iloc[[40, 3]])
    assert whole["mean"].mean() == pytest.approx(frame.y.mean())


@pytest.mark.parametrize("term", ["x.rank()", "np.cumsum(x)", "np.abs(x - x[0])", "I(x.groupby(g).transform('mean'))"])
def test_a_term_that_depends_on_other_rows_is_refused(frame, term):
    with pytest.raises(TableError, match="depends on the other rows"):
        fit(frame, f"y ~ {term}").predict(NEW)


def test_timestamps_lose_no_digits(frame):
    shifted = fit(frame.assign(x=frame.x + 1.7e9), "y ~ g * poly(x, 4)").predict(NEW.assign(x=NEW.x + 1.7e9))
    pd.testing.assert_frame_equal(shifted, fit(frame, "y ~ g * poly(x, 4)").predict(NEW), rtol=1e-6)


def test_unpredictable_row_has_a_remark(frame):
    result = fit(frame.assign(twice=2 * frame.z, one=1), "y ~ log(x + 1) + z + twice + one")
    new = pd.DataFrame({"x": [1, None, -5, 1, 1], "z": 1, "twice": [2, 2, 2, 3, 2], "one": [1, 1, 1, 1, 2]})
    actual = result.predict(new)
    never = "not estimable: it separates collinear columns"
    assert actual.remark.tolist() == ["", "'x' is missing", "'log(x + 1)' is undefined", never, never]
    assert actual["mean"].notna().tolist() == [True, False, False, False, False]
    assert result.predict(new[1:2]).remark.tolist() == ["'x' is missing"]


def test_smooth_interval_widens_beyond_the_last_knot(frame):
    actual = fit(frame, "y ~ s(x)").predict(pd.DataFrame({"x": frame.x.max() + np.array([0, 1e-9, 100, 400])}))
    widths = (actual.high - actual.low).to_numpy()
    assert actual.iloc[1, :3].tolist() == pytest.approx(actual.iloc[0, :3].tolist())
    assert 7 < widths[3] / widths[2] < 8  # as the distance to the power 3/2, where a line alone would give 4


def test_levels_are_matched_whatever_their_type(frame, tmp_path):
    coded = frame.assign(
        g=frame.g.map({"a": "007", "b": "x", "c": "2"}), h=(frame.h == "u").astype(int).astype("category")
    )
    (tmp_path / "new.csv").write_text("h;g\n1;007\n0;2\n")
    actual = fit(coded, "y ~ (1 | g) + I(h == 1)").predict(tmp_path / "new.csv")
    expected = fit(frame, "y ~ (1 | g) + I(h == 'u')").predict(pd.DataFrame({"g": ["a", "c"], "h": ["u", "v"]}))
    assert actual["mean"].to_dict() == pytest.approx(dict(zip([2, 3], expected["mean"], strict=True)))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (NEW.drop(columns="x"), "no column 'x'"),
        (NEW.assign(x="high"), "'x' held numbers"),
        (NEW.assign(x="2024-01-31"), "'x' held numbers"),
    ],
)
def test_new_columns_must_match_the_fitted_kinds(frame, new, message):
    with pytest.raises(TableError, match=message):
        fit(frame, "y ~ x").predict(new)


def test_predict_option_of_the_command(frame, tmp_path, capsys):
    frame.to_csv(tmp_path / "old.csv")
    NEW.assign(z=[0, None, 1]).to_csv(tmp_path / "new.csv")
    arguments = ["compare", str(tmp_path / "old.csv"), "y ~ z", "y ~ z + g", "--predict", str(tmp_path / "new.csv")]
    assert main([*arguments, "--json"]) == 0
    first, second, _ = json.loads(capsys.readouterr().out)["predictions"]
    expected = compare(frame, "y ~ z", "y ~ z + g").predict(NEW).iloc[0].to_dict()
    assert first == pytest.approx({"row": 2, **expected})
    assert (second["mean"], second["remark"]) == ("nan", "'z' is missing")
    assert main(arguments) == 0
    assert f"2 {first['mean']:.1f} {first['low']:.1f} {first['high']:.1f}" in " ".join(capsys.readouterr().out.split())
