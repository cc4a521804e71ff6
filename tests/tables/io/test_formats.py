"""Compressed text, JSON, the files of statistics packages, and the column types of a DataFrame."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from validation.tables import TableError, fit

FORMULA = "y ~ x + day + g"
WRITERS = {
    **{f"data.csv.{suffix}": lambda frame, path: frame.to_csv(path) for suffix in ("gz", "bz2", "xz", "zip")},
    "utf16.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16"),
    "data.json": lambda frame, path: frame.to_json(path, orient="records", date_format="iso", double_precision=15),
    "data.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "data.DTA": lambda frame, path: frame.to_stata(path, version=118, convert_dates={"day": "td"}),
    "data.sav": pyreadstat.write_sav,
    "data.zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "data.xpt": pyreadstat.write_xport,
}


@pytest.fixture
def table(frame):
    days = pd.date_range("2024-01-01", periods=90, freq="3D")
    return frame.assign(y=frame.y.round(6), x=frame.x.mask(frame.index == 4), day=days).replace({"g": {"a": "Köln"}})


def assert_same_fit(actual, expected):
    assert (actual.rows, actual.log_evidence) == (expected.rows, pytest.approx(expected.log_evidence))
    assert actual.to_frame().estimate.to_dict() == pytest.approx(expected.to_frame().estimate.to_dict())


@pytest.mark.parametrize("name", WRITERS)
def test_format_is_chosen_by_extension(table, tmp_path, name):
    WRITERS[name](table, tmp_path / name)
    assert_same_fit(fit(tmp_path / name, FORMULA), fit(table, FORMULA))


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.xz", "zip", "json", "dta", "sav", "por", "sas7bdat", "xpt"])
def test_damaged_file_is_refused_without_advice_on_encoding(tmp_path, suffix):
    (tmp_path / f"data.{suffix}").write_text("y,x\n1,2\n")
    with pytest.raises(TableError, match=f"data.{suffix} cannot be read") as error:
        fit(tmp_path / f"data.{suffix}", "y ~ x")
    assert "--encoding" not in str(error.value)


def test_truncated_gzip_is_refused(table, tmp_path):
    pd.concat([table] * 20).to_csv(path := tmp_path / "data.csv.gz")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(TableError, match="cannot be read"):
        fit(path, FORMULA)


def test_byte_order_mark_takes_precedence_over_the_encoding_option(table, tmp_path):
    table.to_csv(tmp_path / "data.csv", encoding="utf-8-sig")
    assert_same_fit(fit(tmp_path / "data.csv", FORMULA, encoding="cp1252"), fit(table, FORMULA))


@pytest.mark.parametrize(("name", "write"), [("data.sav", pyreadstat.write_sav), ("data.dta", pyreadstat.write_dta)])
def test_value_labels_make_a_category_only_if_every_value_has_one(frame, tmp_path, name, write):
    coded = frame.assign(g=frame.g.map({"a": 1, "b": 2, "c": 3}), age=np.r_[99, 20 + np.arange(89) % 7])
    write(coded, path := tmp_path / name, variable_value_labels={"g": {1: "a", 2: "b", 3: "c"}, "age": {99: "refused"}})
    assert_same_fit(fit(path, "y ~ g"), fit(frame, "y ~ g"))
    with pytest.raises(TableError, match="has numbers, but also 'refused' in row 1"):
        fit(path, "y ~ age")
    assert_same_fit(fit(path, "y ~ age", missing=["refused"]), fit(coded[1:], "y ~ age"))


def test_long_json_identifiers_beside_a_null_keep_their_digits(frame, tmp_path):
    records = [{"y": y, "g": 2**60 + (h == "u")} for y, h in zip(frame.y, frame.h, strict=True)]
    (tmp_path / "data.json").write_text(json.dumps([*records, {"y": 1, "g": None}, {"y": 2}]))
    assert fit(tmp_path / "data.json", "y ~ C(g)").log_evidence == pytest.approx(fit(frame, "y ~ h").log_evidence)


@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_missing_mark_matches_a_float32_column(frame, dtype):
    frame["z"] = frame.z.mask(frame.index < 5, -999.9).astype(dtype)
    assert_same_fit(fit(frame, "y ~ z", missing=["-999.9"]), fit(frame[5:], "y ~ z"))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "datetime64"])
def test_dates_outside_the_nanosecond_range(form):
    days = np.array(["1659-01-01", "1700-03-25", "2024-02-29", "9999-12-31", "0800-12-25"], "M8[D]")
    texts = [form.replace("%Y", day[:4]).replace("%m", day[5:7]).replace("%d", day[8:]) for day in days.astype(str)]
    table = pd.DataFrame({"y": [1, 3, 2, 7, 0], "day": days if form == "datetime64" else texts})
    if form == "%d/%m/%Y" and pd.__version__ < "3":
        with pytest.raises(TableError, match="'01/01/1659' in row 1 cannot be read"):
            fit(table, "y ~ day")
        return
    result = fit(table, "y ~ day")
    assert_same_fit(result, fit(table.assign(day=days.astype(int)), "y ~ day"))
    assert "from 0800-12-25 to 9999-12-31" in result.notes[0]


def test_a_column_with_no_dates_is_reported_as_missing(frame):
    with pytest.raises(TableError, match="No row is complete: 'day' is missing"):
        fit(frame.assign(day=pd.NaT), "y ~ day")
