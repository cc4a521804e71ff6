import numpy as np
import pandas as pd
import pytest

from validation.tables import TableError, compare, fit, options


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("body mass", "`body mass`"),
        ("body\nmass ", "Q('body mass')"),
        ("it's (kg)", "`it's (kg)`"),
        ("Sepal.Length", "Sepal.Length"),
        ("MASS", "mass"),
        ("yield", "yield"),
        ("exp", "exp"),
        ("C", "C"),
        ("e", "`e`"),
        ("µm", "µm"),
        ("体重", "体重"),
        (2024, "`2024`"),
    ],
)
def test_a_column_may_have_any_name(frame, name, spelling):
    formula = "y ~ {0} + exp({0}) + C(g):I({0}**2 - {0}.mean())"
    expected = fit(frame, formula.format("z")).log_evidence
    assert fit(frame.rename(columns={"z": name}), formula.format(spelling)).log_evidence == expected


def test_nothing_from_the_data_is_evaluated(frame, tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    hostile = frame.rename(columns={"x": code, "z": f"a` + {code} + `b", "h": "_column0_"}).replace({"a": f"a{code}"})
    assert fit(hostile, "y ~ .").log_evidence == pytest.approx(fit(frame, "y ~ .").log_evidence)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("short", "long"),
    [("g/x", "g + g:x"), ("C(x > 3)/z", "C(x > 3) * z"), ("x * z - z", "x + x:z"), ("x + log(x + 1) - log(x+1)", "x")],
)
def test_nesting_and_removing_terms(frame, short, long):
    assert fit(frame, f"y ~ {short}").log_evidence == pytest.approx(fit(frame, f"y ~ {long}").log_evidence)


@pytest.mark.parametrize("term", ["I(lag(x) > 3)", "C(3 < x.shift(1))", "np.where(lag(x) > 3, 1, 0)"])
def test_a_comparison_with_an_undefined_side_is_undefined(frame, term):
    result = fit(frame, f"y ~ {term}")
    expected = fit(frame.assign(high=frame.x.shift(1) > 3)[1:], "y ~ C(high)" if term[0] == "C" else "y ~ high")
    assert result.log_evidence == pytest.approx(expected.log_evidence)
    assert [each.first_rows for each in result.left_out] == [(1,)]


@pytest.mark.parametrize(
    ("formula", "is_circular"),
    [("y ~ I(z * y)", True), ("exp(y) ~ y", True), ("y ~ lag(y)", False), ("I(y - x) ~ x", False)],
)
def test_response_among_the_predictors_gives_a_warning(frame, formula, is_circular):
    assert any("response is also used" in each for each in fit(frame, formula).warnings) == is_circular


def test_a_sum_of_very_many_terms(frame):
    assert fit(frame, "y ~ " + " + ".join(["x", "z"] * 600)).rank == 2


def test_dot_expands_to_all_other_columns(frame):
    result = fit(frame.assign(y=np.exp(frame.y)), "log(y) ~ . - h")
    assert [each.name for each in result.coefficients] == ["Intercept", "x", "z", "g[b vs a]", "g[c vs a]"]
    assert result.log_evidence == pytest.approx(fit(frame, "y ~ x + z + g").log_evidence)


def test_dot_excludes_declared_categories(frame):
    aged = frame[["y", "x"]].assign(age=frame.g.map({"a": "5 yr", "b": "6 yr", "c": "7 yr"}))
    with pytest.raises(TableError, match=r"use C\(name\)"):
        fit(aged, "y ~ .")
    assert fit(aged, "y ~ . + C(age)").coefficients == fit(aged, "y ~ x + C(age)").coefficients


def test_ignored_contrasts_give_a_warning(frame):
    assert "are ignored" in fit(frame, "y ~ 0 + C(g, contr.sum)").warnings[0]
    assert not fit(frame, "y ~ C(g, contr.sum)").warnings


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ wieght", "no column 'wieght'.*Did you mean 'weight'"),
        ("y ~ log(wieght)", "Did you mean 'weight'"),
        ("y ~ . - wieght", "Did you mean 'weight'"),
        ("y ~ mass", "Did you mean 'body mass'"),
        ("y ~ body mass", "backticks.*`body mass`"),
        ("y ~ qqq", "It has 'y', 'x'"),
        ("y ~ sqroot(x)", "no function sqroot"),
        ("y ~ sqrt(x)", r"Write np\.sqrt"),
        ("y ~ factor(x)", r"Write C\("),
        ("y ~ poly(x, z)", "not a column"),
        *((f"y ~ poly({rest}", "one column and one degree") for rest in ("x, z, degree=2)", "x, 2, z)", "x, z, 2)")),
        *((f"y ~ poly({rest}", "one column and one degree") for rest in ("x, 2, degree=3)", "x, 2, z):h", "x, df=2)")),
        ("y ~ I(poly(x, 2, z) * 2)", "one column and one degree"),
        *((text, "takes one argument") for text in ("y ~ log(x, z)", "y ~ np.sqrt(x, out=z)", "y ~ np.square(x, z)")),
        ("y ~ np.maximum(x, z, weight)", "takes two arguments"),
        *((text, "bs takes one column") for text in ("y ~ bs(x, z)", "y ~ bs(x, df=0)")),
        ("y ~ bs(x, None, None, 1000)", "degree"),
        ("y ~ center(x, _spec=z)", "takes _spec"),
        ("y ~ C(g, h)", "C takes one column"),
        *((text, "cannot be computed") for text in ("y ~ I(x, z)", "y ~ center(x, z)", "y ~ cr(x, df=4, degree=2)")),
        ("y ~ C(z) + x", r"Is 'C\(z\)' a row identifier"),
        *((text, "does not divide") for text in ("y ~ 1/x", "y ~ g + x/z", "y ~ (x + z)/log(x)")),
        *((text, "z is not one") for text in ("y ~ x - z", "y ~ -z", "y ~ x + log(z) - z")),
        ("y ~ x + x^2", r"Write I\(x\*\*2\)"),
        ("y ~ x + x*x", r"Write I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"with \*\* and not \^"),
        ("y ~ I((x > 1) + (z > 0))", "would mean or"),
        ("y ~ log(g)", "g holds text"),
        ("y ~ poly(g, 2)", "g holds text"),
        ("y ~ I(g**2)", "g holds text"),
        ("y ~ poly(x, 0)", "degree"),
        ("y ~ poly(x, 1000000000)", "degree"),
        ("y ~ bs(x, df=1000000000)", "limit is 2,000"),
        ("y ~ bs(x, df=1)", "cannot be computed"),
        ("y ~ C(g, Treatment('q'))", "cannot be coded"),
        ("y ~ C(g, levels=['a', 'b'])", "lack 'c'"),
        ("y ~ I([1, 2])", "for each row"),
        ("y ~ log", "no column 'log'"),
        ("y ~ ``", "no column"),
        ("y ~ log(-x - 1)", "No row is complete"),
        ("y ~ C(z)", "90 coefficients for only 90 rows"),
        ("y ~ (x + z + g + h + weight)**30", "products at most"),
        ("y ~ poly(I(x * 1e100), 9)", "too large or too small"),
        ("g ~ x", "must be one column of numbers"),
        ("y + z ~ x", "one response"),
        ("weight ~ x", "same in every row"),
        ("y ~ 0", "no terms"),
        *((text, "needs a response") for text in ("", "y", "x + z", "~ x")),
        *((text, "formula|response") for text in ("y ~", "y = x", "y ~ x +", "y ~ (x", "y ~ x z", "y ~ `x", "y ~ 2*x")),
        *((text, "formula|response") for text in ("y ~ x | g", "y ~ x ~ z", "y ~ log(x,,)", "y ~ x $ z")),
    ],
)
def test_invalid_formula_raises_a_one_line_error(frame, formula, message):
    with pytest.raises(TableError, match=message) as caught:
        fit(frame.assign(weight=1.0, **{"body mass": 2.0}), formula)
    assert "\n" not in str(caught.value)
    assert "_column" not in str(caught.value)


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        (["y ~ x", "z ~ x"], "different responses, 'y' and 'z'"),
        (["y ~ x", "exp(y) ~ x"], "different responses"),
        (["y ~ x", "y ~ x - 1"], "intercept"),
        (["y ~ x", "y ~ x"], "twice"),
        (["y ~ x"], "two formulas"),
    ],
)
def test_incomparable_formulas_are_rejected(frame, formulas, message):
    with pytest.raises(TableError, match=message):
        compare(frame, *formulas)


@pytest.mark.parametrize(("terms", "columns"), [("C(i)", "199,999"), ("C(i % 400) * C(i // 500)", "159,999")])
def test_column_limit_is_checked_before_allocation(terms, columns):
    with pytest.raises(TableError, match=f"needs {columns} columns, and the limit is 2,000"):
        fit(pd.DataFrame({"i": np.arange(200_000), "y": np.arange(200_000) % 7}), f"y ~ {terms}")


def test_the_limit_on_cells_counts_expanded_columns(frame, monkeypatch):
    monkeypatch.setattr(options, "MAX_CELLS", 900)
    assert fit(frame, "y ~ poly(x, 10)").rank == 10
    with pytest.raises(TableError, match="90 rows × 11 columns"):
        fit(frame, "y ~ g * h * x")
