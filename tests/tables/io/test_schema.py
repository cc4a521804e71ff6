"""New rows are read under the schema of the fitted table, in any format."""

import json
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from validation.cli import main
from validation.tables import TableError, fit

pytestmark = pytest.mark.slow

DAYS = pd.to_datetime(["2024-01-02", "2024-02-01", "2024-03-31"])


@pytest.fixture
def write_csv(tmp_path):
    paths = (tmp_path / f"table{index}.csv" for index in count())

    def write(text, encoding="utf-8"):
        (path := next(paths)).write_text(text, encoding=encoding)
        return path

    return write


def build_groups(levels):
    """Three groups with means near 0, 10 and 20."""
    codes = np.arange(18) % 3
    return pd.DataFrame({"y": 10 * codes + np.sin(np.arange(18)), "site": pd.Series(levels).array.take(codes)})


def build_line(x):
    """A response near 1, 2, …, whatever `x` holds."""
    return pd.DataFrame({"x": x, "y": 1 + np.arange(len(x)) + 0.01 * (-1) ** np.arange(len(x))})


def predict_means(result, data, **options):
    return result.predict(data, **options)["mean"].tolist()


RATES = [0.05, 0.1, 0.15, 0.2, 0.25, 0.3]
PERCENTAGES = [f"{rate:.0%}" for rate in RATES]


@pytest.mark.parametrize(
    ("fitted", "cell", "message"),
    [
        (RATES, "20%", "had no unit in the fit, but row 3 of .* has %"),
        (PERCENTAGES, "0.2", "had % in the fit, but row 3 of .* has no unit"),
        ([f"${index}" for index in range(6)], "€3", r"had \$ in the fit, but row 3 of .* has €"),
        (RATES, "2024-01-31", "held numbers in the fit, but row 3 of .* has dates"),
        (RATES, "high", "held numbers in the fit, but has 'high' in row 3"),
        (pd.date_range("2024-01-01", periods=6), "45322", "held dates in the fit, but row 3 of .* has numbers"),
        (
            pd.date_range("2024-01-01", periods=6, tz="Asia/Tokyo"),
            "2024-01-03",
            "had a time zone in the fit, but row 3",
        ),
        (pd.to_timedelta(range(6), "h"), "3", "held durations in the fit, but row 3 of .* has numbers"),
    ],
)
def test_another_unit_or_kind_is_refused_by_row_and_column(write_csv, fitted, cell, message):
    with pytest.raises(TableError, match=f"Column 'x' {message}"):
        fit(build_line(fitted), "y ~ x").predict(write_csv(f"id,x\n1,\n2,{cell}\n"))


@pytest.mark.parametrize(
    ("fitted", "cell"),
    [
        (PERCENTAGES, "20 %"),
        ([f"${index}" for index in range(6)], "3"),
        (range(6), "$3.00"),
        (pd.to_timedelta(range(6), "h"), "0 days 03:00:00"),
        (pd.date_range("2024-01-01", periods=6, freq="h", tz="Asia/Tokyo"), "2023-12-31T18:00:00Z"),
        (pd.date_range("2024-01-30", periods=6).strftime("%d/%m/%Y"), "2024-02-02"),
        (pd.date_range("2024-01-31", periods=6).strftime("%d/%m/%Y"), "03/02/2024"),
        (pd.date_range("2024-01-31", periods=6).strftime("%m/%d/%Y"), "02/03/2024"),
    ],
)
def test_unambiguous_cell_matches_the_fitted_value(write_csv, fitted, cell):
    result = fit(table := build_line(fitted), "y ~ x")
    assert predict_means(result, write_csv(f"x,y\n{cell},\n")) == pytest.approx(predict_means(result, table)[3:4])


def test_percent_cells_of_a_workbook_are_not_mixed_with_percent_signs(tmp_path, write_csv):
    build_line(RATES).to_excel(path := tmp_path / "rates.xlsx", index=False)
    book = openpyxl.load_workbook(path)
    for cell in book.active["A"][1:]:
        cell.number_format = "0%"
    book.save(path)
    with pytest.raises(TableError, match=r"row 2 .* stores the cell 20% as the number 0\.2"):
        fit(path, "y ~ x").predict(write_csv("x\n35%\n"))
    with pytest.raises(TableError, match="had % in the fit"):
        fit(build_line(PERCENTAGES), "y ~ x").predict(path)


def test_the_unit_of_the_weights_is_checked():
    with pytest.raises(TableError, match="'w' had no unit"):
        fit(build_line(range(6)).assign(w=RATES), "y ~ x", weights="w").predict(pd.DataFrame({"x": [1], "w": "20%"}))


def test_other_rows_cannot_reverse_the_fitted_date_order(write_csv):
    result = fit(build_line(pd.date_range("2024-01-31", periods=6).strftime("%d/%m/%Y")), "y ~ x")
    path = write_csv("x\n02/03/2024\n02/13/2024\n")
    with pytest.raises(TableError, match=r"'02/03/2024' in row 2.*--date-format %m/%d/%Y"):
        result.predict(path)
    assert predict_means(result, path, date_format="%m/%d/%Y") == pytest.approx([4, 14], abs=0.1)


def test_fitted_decimal_mark_applies_to_a_file_of_the_same_dialect(write_csv):
    result = fit(write_csv(build_line(np.arange(6) + 1.25).to_csv(sep=";", decimal=",")), "y ~ x")
    expected = predict_means(result, pd.DataFrame({"x": [1250, 1.25]}))
    assert predict_means(result, write_csv("id;x\na;1.250\nb;1,250\n")) == pytest.approx(expected)
    with pytest.raises(TableError, match=r"'x' has '1\.250' in row 2.*--decimal"):
        result.predict(write_csv("x\n1.250\n"))


@pytest.mark.parametrize("is_parquet", [False, True])
def test_periods_are_dates(tmp_path, write_csv, is_parquet):
    months = pd.period_range("2024-01", periods=6, freq="M")
    build_line(months).to_parquet(tmp_path / "months.parquet")
    result = fit(tmp_path / "months.parquet" if is_parquet else build_line(months), "y ~ x")
    expected = predict_means(fit(build_line(months.to_timestamp()), "y ~ x"), pd.DataFrame({"x": ["2024-04-01"]}))
    assert predict_means(result, pd.DataFrame({"x": [pd.Period("2024-04-01", "D")]})) == pytest.approx(expected)
    assert predict_means(result, write_csv("x\n2024-04\n")) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("levels", "cells"),
    [
        (["001", "002", "003"], ["001", "003"]),
        (["001", "002", "003"], ["1", "3.0"]),
        (["001", "two", "003"], ["1.0", "3"]),
        ([1, 2, 3], ["1.0", "003"]),
        ([0.5, 1.5, 2.5], ['"0,5"', "2.50"]),
        (np.float32([0.1, 0.2, 0.3]), ["0.1", "0.3"]),
        ([2**60, 2**60 + 1, 2**60 + 2], [2**60, f"0{2**60 + 2}"]),
        (DAYS, ["2024-01-02", "2024-03-31"]),
        (DAYS, ["1/2/2024", "3/31/2024"]),
        (DAYS.strftime("%d.%m.%Y"), ["2024-01-02 00:00:00", "2024-03-31"]),
        (pd.Categorical(DAYS), ["2024-01-02", "31 March 2024"]),
        (pd.period_range("2024-01", periods=3, freq="M"), ["2024-01", "2024-03"]),
        (["True", "unknown", "False"], ["TRUE", "0"]),
        (["South", "North", "New  York"], ["south", "NEW YORK"]),
        (pd.Categorical(["NA", "EU", "AS"]), ["NA", "AS"]),
    ],
    ids=lambda value: str(list(value)),
)
def test_known_levels_are_matched_beside_a_new_one(write_csv, levels, cells):
    result = fit(table := build_groups(levels), "y ~ (1 | site)")
    actual = result.predict(write_csv("site,y\n" + "".join(f"{cell},\n" for cell in [*cells, "new"])))
    assert actual.remark.tolist() == ["", "", "a new level of 'C(site)'"]
    assert actual["mean"].tolist()[:2] == pytest.approx(predict_means(result, table[:3])[::2])
    assert actual["mean"].tolist() == pytest.approx([0, 20, 10], abs=1)


@pytest.mark.parametrize(
    ("levels", "cell", "message"),
    [
        (DAYS, "01/02/2024", "may or may not be the level"),
        ([0.05, 0.1, 0.2], "20%", "may or may not be the level"),
        (DAYS, "45293", "may be one of the fitted dates"),
        (DAYS.tz_localize("Asia/Tokyo"), "2024-01-02", "may be one of the fitted dates"),
        ([123456789012, 2, 3], "1.23457E+11", "may be a level that has lost digits"),
    ],
)
def test_an_ambiguous_label_is_refused_by_row_and_column(write_csv, levels, cell, message):
    with pytest.raises(TableError, match=f"Column 'site' has .* in row 3 of .*, which {message}"):
        fit(build_groups(levels), "y ~ (1 | site)").predict(write_csv(f"site\nnew\n{cell}\n"))


@pytest.mark.parametrize("label", ["1e+05", "3e81234567890123456789", "1.23456789013e+11"])
def test_a_label_in_exponent_notation_can_be_a_new_level(label):
    result = fit(build_groups([99_998, 99_999, 123456789012]), "y ~ (1 | site)")
    assert result.predict(pd.DataFrame({"site": [label]})).remark.tolist() == ["a new level of 'C(site)'"]


def test_exact_levels_keeps_other_spellings_apart():
    result = fit(build_groups(["7", "007", "South"]), "y ~ (1 | site)", exact_levels=True)
    new = pd.DataFrame({"site": ["7", "007", "south"]})
    assert predict_means(result, new) == pytest.approx([0, 10, 10], abs=1)
    with pytest.raises(TableError, match="may or may not be"):
        result.predict(pd.DataFrame({"site": ["7.0"]}))


def test_missing_marks_apply_to_new_labels(write_csv):
    result = fit(build_groups([1, 2, 3]), "y ~ (1 | site)", missing=["-999"])
    assert set(result.predict(write_csv("id,site\n1,NA\n2,-999.0\n3,\n")).remark) == {"'site' is missing"}


def test_a_float32_column_can_be_both_a_number_and_a_group():
    result = fit(build_groups(np.float32([0.1, 0.3, 0.2])), "y ~ site + (1 | site)")
    assert result.predict(pd.DataFrame({"site": [0.1, 0.3]})).remark.tolist() == ["", ""]


@pytest.mark.parametrize("encodings", [("cp1252", "utf-8"), ("utf-8", "cp1252")])
def test_levels_match_when_only_one_file_is_cp1252(write_csv, encodings):
    path = write_csv(build_groups(["Köln", "Bonn", "Münster"]).to_csv(), encodings[0])
    result = fit(path, "y ~ site", encoding="cp1252")
    assert predict_means(result, write_csv("site\nMünster\n", encodings[1])) == pytest.approx([20], abs=1)


def test_a_footnote_is_not_a_new_row(write_csv):
    result = fit(build_groups(["a", "b", "c"]), "y ~ site")
    assert result.predict(write_csv("site,y\na,\nc,\n\nFrom the register\nSource: us,\n")).index.tolist() == [2, 3]
    assert result.predict(write_csv("site,y\na,\n,\nc,\n")).index.tolist() == [2, 4]


def test_predict_options_apply_to_the_new_file_alone(write_csv, capsys):
    fitted, new = write_csv(build_line(range(6)).to_csv()), write_csv("x\nmetres\n3\n")
    arguments = ["fit", str(fitted), "y ~ x", "--predict", str(new), "--json"]
    assert main(arguments) == 2
    assert "--predict-options" in capsys.readouterr().err
    assert main([*arguments, "--predict-options=--skip-rows 2"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["rows"], [row["mean"] for row in document["predictions"]]) == (6, [pytest.approx(4, abs=0.1)])


def format_booleans(table):
    return table.replace({"flag": {True: "TRUE", False: "FALSE"}})


WRITERS = {
    "pandas.csv": lambda table, path: table.to_csv(path, index=False),
    "r.csv": lambda table, path: format_booleans(table).to_csv(path, quoting=2, na_rep="NA"),
    "german.csv": lambda table, path: table.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american.txt": lambda table, path: table.to_csv(path, sep="\t", date_format="%m/%d/%Y", encoding="utf-16"),
    "data.xlsx": lambda table, path: table.to_excel(path, index=False),
    "data.parquet": lambda table, path: table.to_parquet(path),
    "data.json": lambda table, path: table.to_json(path, orient="records", date_format="iso"),
    "DataFrame": None,
}
# A day above 12 and at most two decimals leave every cell one reading, so no example may be refused.
DATES = st.dates(pd.Timestamp("1950-01-01").date(), pd.Timestamp("2050-01-01").date()).map(
    lambda day: pd.Timestamp(day.replace(day=13 + day.day % 16))
)
DECIMALS = st.integers(-200_000, 200_000).map(lambda hundredths: hundredths / 100)
CODES = st.integers(0, 999)
LEVELS = st.one_of(
    st.lists(levels, min_size=4, max_size=4, unique=True)
    for levels in (
        CODES,
        CODES.map("{:03}".format),
        CODES.map(lambda code: f"{code:03}" if code % 2 else f"site {code}"),
        st.sampled_from(["Köln", "São Paulo", "1. < HS Grad", "a, b", 'say "no"', "x;y", "18-24", "北京"]),
        DECIMALS,
        DATES,
    )
)


@st.composite
def draw_split_table(draw):
    """Return the fitted rows and the new rows of one table. The fit lacks one site, and some cells are missing."""
    rng, sites = np.random.default_rng(draw(st.integers(0, 99))), draw(LEVELS)
    table = pd.DataFrame({"y": rng.normal(size=20).round(2), "flag": np.arange(20) % 2 == 0})
    table["x"] = np.r_[rng.normal(size=14).round(2), draw(st.lists(DECIMALS | st.just(np.nan), min_size=6, max_size=6))]
    table["day"] = draw(st.lists(DATES, min_size=20, max_size=20, unique=True))
    table["site"] = [sites[index % 3] for index in range(19)] + sites[3:]
    is_new = np.r_[np.zeros(12, bool), draw(st.lists(st.booleans(), min_size=8, max_size=8).filter(any))]
    return table[~is_new], table[is_new]


def save_table(table, name, directory):
    if WRITERS[name] is None:
        return table
    directory.mkdir()
    WRITERS[name](table, directory / name)
    return directory / name


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(draw_split_table(), st.sampled_from(list(WRITERS)), st.sampled_from(list(WRITERS)))
def test_predictions_do_not_depend_on_the_formats_or_the_split(tables, fitted_format, new_format):
    fitted, new = tables
    # The reference has only floats and integer codes, so it involves no parsing and no matching of spellings.
    whole = pd.concat(tables)
    reference = whole.assign(site=pd.factorize(whole.site)[0], flag=1.0 * whole.flag)
    reference["day"] = (whole.day - pd.Timestamp("1970-01-01")).dt.days
    # Each formula has one variance ratio, and so is integrated by quadrature. A sampled integral would amplify the
    # rounding that the order of the levels causes.
    for formula in ("y ~ x + day + flag", "y ~ (1 | site)"):
        expected = fit(reference[: len(fitted)], formula, keep_totals=True).predict(reference[len(fitted) :])
        with tempfile.TemporaryDirectory() as directory:
            result = fit(save_table(fitted, fitted_format, Path(directory, "fitted")), formula, keep_totals=True)
            actual = result.predict(save_table(new, new_format, Path(directory, "new")))
        pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected.reset_index(drop=True), rtol=1e-9)
