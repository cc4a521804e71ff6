"""A recoding that preserves the span of each kind of term preserves the evidence."""

from fractions import Fraction

import flint
import numpy as np
import pandas as pd
import pytest

from validation.tables import compare, fit

pytestmark = pytest.mark.slow

# Rounding moves log Z by about n·eps times a small condition number, and the quadrature is good to 1e-11.
TOLERANCE = 1e-9


def compute_log_evidence(frame, terms):
    return fit(frame, f"y ~ {terms}").log_evidence


def list_unidentified(frame, terms):
    return [each.name for each in fit(frame, f"y ~ {terms}").coefficients if each.estimate is None]


@pytest.mark.parametrize(("origin", "unit"), [(2000, 1), (1.7e9, 1), (1e15, 8), (-3e6, 2.0**-20), (0, 2.0**100)])
@pytest.mark.parametrize(
    "terms",
    [
        "poly(x, 6)",
        "poly(x, 6, raw=True)",
        "x + I(x**2) + I(x*x*x) + np.power(x, 4) + {(x / 4)**5}",
        "g * poly(x, 4, raw=True)",
        "g / (x + np.square(x) + I(x**3))",
        "0 + g + g:x + g:I(x**2)",
        "C(g, contr.sum) / poly(x, 4)",
        "C(g, contr.poly) + C(g, levels=['c', 'a', 'b']):poly(x, 4, raw=True)",
        "x * z * h",
        "poly(x, 3):z",
        "bs(x, df=6)",
        "cr(x, df=5)",
    ],
)
def test_evidence_is_invariant_to_shift_and_scale(frame, terms, origin, unit):
    shifted = frame.assign(x=origin + unit * frame.x)
    assert ((shifted.x - origin) / unit == frame.x).all()
    assert compute_log_evidence(shifted, terms) == pytest.approx(compute_log_evidence(frame, terms), abs=TOLERANCE)


@pytest.mark.parametrize(
    "spellings",
    [
        ["g", "0 + g", "C(g, Treatment('c'))", "C(g, contr.poly)", "g + C(g)"],
        ["a + b", "a + b + c", "a + b + c - 1"],
        ["g * h", "g:h", "h / g", "0 + g:h", "h * g"],
        ["x", "x + kelvin", "kelvin", "x + kelvin - 1", "x + I(2 * x + 1)", "x + one", "0 + one + x", "scale(x)"],
        ["x + z", "x + z + total", "total + I(x - z)", "x + z + I(x + z)"],
        ["poly(few, 3)", "poly(few, 9)", "bs(few, df=8)"],
        ["1", "one", "C(one)", "0 + one", "poly(one, 2)", "noisy_one", "zero"],
    ],
    ids=lambda spellings: spellings[0],
)
def test_equivalent_formulas_have_equal_evidence(frame, spellings):
    frame = frame.join(pd.get_dummies(frame.g)).assign(one=1.0, zero=0.0, few=frame.x // 2)
    frame["kelvin"], frame["noisy_one"] = frame.x / 3 + 273.15, (frame.z + 1) - frame.z
    frame["total"] = [float(f"{value:.15g}") for value in frame.x + frame.z]  # as a spreadsheet saves it
    result = compare(frame, *(f"y ~ {terms}" for terms in spellings))
    assert len({model.rank for model in result.models}) == 1
    assert result.models[-1].log_bayes_factor == pytest.approx(0, abs=TOLERANCE)
    assert result.ranking_survives
    assert "same evidence" in str(result)


def test_dates_are_numbers_with_another_origin(frame):
    frame["when"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(frame.x * 3, unit="h")
    frame["text"] = frame.when.astype(str)
    expected = pytest.approx(compute_log_evidence(frame, "poly(x, 5)"), abs=TOLERANCE)
    assert compute_log_evidence(frame, "poly(when, 5, raw=True)") == expected
    assert compute_log_evidence(frame, "poly(text, 5)") == expected


@pytest.mark.parametrize("powers", [range(1, 13), [2, 3, 5]])
@pytest.mark.parametrize("kind", ["timestamps", "skewed"])
def test_against_least_squares_in_rational_arithmetic(frame, kind, powers):
    frame["x"] = 1.7e9 + 1000 * frame.z if kind == "timestamps" else np.exp(2 * frame.z)
    x, y = ([flint.fmpq(*Fraction(value).as_integer_ratio()) for value in frame[name]] for name in "xy")
    matrix, targets = flint.fmpq_mat([[value**p for p in (0, *powers)] for value in x]), flint.fmpq_mat(len(y), 1, y)
    weights = (matrix.transpose() * matrix).solve(matrix.transpose() * targets)
    residual = sum(float(value) ** 2 for value in (targets - matrix * weights).entries())
    result = fit(frame, "y ~ " + " + ".join(f"I(x**{p})" for p in powers))
    assert result.rank == len(powers)
    assert 1 - result.r_squared == pytest.approx(residual / frame.y.var(ddof=0) / len(y), rel=1e-11)
    # The prior shrinks every slope by one factor.
    shrinkage = [c.estimate / float(w) for c, w in zip(result.coefficients[1:], weights.entries()[1:], strict=True)]
    assert shrinkage == pytest.approx([shrinkage[0]] * len(powers), rel=1e-7)


def test_unidentified_coefficients_are_listed(frame):
    frame = frame.join(pd.get_dummies(frame.g)).assign(one=1.0, twice=2 * frame.x, kelvin=frame.x + 273.15)
    frame["t"] = 1.7e9 + frame.x
    assert list_unidentified(frame, "x + z + twice") == ["x", "twice"]
    assert list_unidentified(frame, "x + z + kelvin") == ["Intercept", "x", "kelvin"]
    assert list_unidentified(frame, "x + a + b + c") == ["Intercept", "a", "b", "c"]
    assert list_unidentified(frame, "x + a + b + c - 1") == []
    assert list_unidentified(frame, "x + one") == ["Intercept", "one"]
    assert list_unidentified(frame, "poly(t, 4) + z + I(z / 3)") == ["z", "I(z / 3)"]
    assert list_unidentified(frame, "poly(t, 3) + I(t**2)") == ["t^2", "I(t ** 2)"]
    assert list_unidentified(frame[(frame.g != "c") | (frame.h != "v")], "g * h") == ["g[c vs a]:h[v vs u]"]
    text = " ".join(str(fit(frame, "y ~ x + z + twice")).split())
    assert "twice not determined" in text
    assert "cannot determine 'x' and 'twice'" in text


def test_redundant_column_does_not_change_other_coefficients(frame):
    reference, padded = (
        fit(frame.assign(w=frame.x / 3 + 7), f"y ~ z + x{more}").coefficients[1] for more in ("", " + w")
    )
    assert (padded.estimate, padded.sd) == pytest.approx((reference.estimate, reference.sd))


def test_rounded_copy_adds_rank_and_gives_a_warning(frame):
    result = fit(frame.assign(copy=(frame.z * 2.54).round(3)), "y ~ x + z + copy")
    assert result.rank == 3
    assert "nearly collinear with 'z' and 'copy'" in result.warnings[0]
