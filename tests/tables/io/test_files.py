"""A file as people save it gives the clean file's result, or a message that names the cause."""

import gzip
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest

from validation.tables import TableError, fit
from validation.tables.io import delimited

pytestmark = pytest.mark.slow

FORMULA = "y ~ x + town"
ROWS = [
    ["x", "town", "y"],
    [1200.5, "Köln", 3.1],
    [1350.25, "Bonn", 4.7],
    [990.0, "Köln", -2.2],
    [2100.75, "Bonn", 8.4],
    [1800.5, "Köln", 5.9],
    [1500.0, "Bonn", 6.3],
    [1010.5, "Bonn", 1.5],
]
FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def fit_text(tmp_path, text, formula=FORMULA, **options):
    path = tmp_path / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return fit(path, formula, **options)


def assert_clean(result):
    expected = fit(FRAME, FORMULA)
    assert (result.rows, result.log_evidence) == (7, pytest.approx(expected.log_evidence))
    assert [c.estimate for c in result.coefficients] == pytest.approx([c.estimate for c in expected.coefficients])


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "grouped thousands": GERMAN.replace("1200,5", "1.200,5"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n", 3) + ",,\n,,\n",
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "y;;\n;;\n" + GERMAN,
    "separator line": "sep=;\n" + GERMAN,
    "note below": CLEAN + "\nSource: the shop\n",
    "padding": CLEAN.replace(",", " , "),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "quotes after a space": CLEAN.replace(",Bonn", ', "Bonn"', 2).replace(",3.1", ', "3.1" '),
    "index column": FRAME.to_csv(),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "capital names": CLEAN.replace("x,town,y", "X,Town,Y"),
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
    "typeset minus": CLEAN.replace("-", "−"),
    "single spaces": CLEAN.replace(",", " "),
    "aligned with spaces": FRAME.to_string(index=False),
    "printed by pandas": FRAME.to_string(),
    "spaces and tabs": CLEAN.replace(",", "\t", 5).replace(",", " \t ", 4).replace(",", "   "),
    "trailing spaces": CLEAN.replace(",", " ").replace("\n", "  \n", 4),
    "aligned, with a note": FRAME.to_string(index=False) + "\n\nTaken from the shop's books\n",
    "quoted names with spaces": FRAME.assign(**{"shop name": "The  Inn"}).to_csv(sep=" ", index=False, quoting=2),
    "spaces, and an empty cell": FRAME.assign(note=[None, "a"] * 3 + [None]).iloc[:, [0, 3, 1, 2]].to_csv(sep=" "),
    "R's write.table": FRAME.set_axis(list("1245789")).to_csv(sep=" ", index_label=False, quoting=2),
    "R's, unquoted": FRAME.set_axis(list("1245789")).to_csv(sep="\t", index_label=False),
    "R's, with commas": FRAME.set_axis(list("1234567")).to_csv(index_label=False),
    "R's, with named rows": FRAME.set_axis(list("abcdefg")).to_csv(index_label=False),
    "a remark beside the table": CLEAN.replace("\n", ",\n").replace("3.1,", "3.1,check this"),
    "dollars": FRAME.assign(x=[f"${each:,.2f}" for each in FRAME.x]).to_csv(index=False),
    "accountants' dollars": FRAME.assign(y=[f"${v}" if v > 0 else f"(${-v})" for v in FRAME.y]).to_csv(index=False),
    "accountants' negatives": CLEAN.replace("-2.2", "(2.2)"),
    "euros": FRAME.assign(y=[f"{v} €" for v in FRAME.y]).to_csv(index=False, sep=";").replace(".", ","),
    "per cent": FRAME.assign(y=[f"{v}%" for v in FRAME.y]).to_csv(index=False),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_csv_dialects_give_the_same_fit(tmp_path, text):
    assert_clean(fit_text(tmp_path, text))


@pytest.mark.parametrize("mark", ["", "NA", "?", "NaN", "#DIV/0!"])
def test_missing_value_markers(tmp_path, mark):
    result = fit_text(tmp_path, CLEAN.replace("\n", f"\n{mark},Bonn,1\n", 1))
    assert_clean(result)
    assert [(each.reason, each.first_rows) for each in result.left_out] == [("'x' is missing", (2,))]


@pytest.mark.parametrize(
    ("text", "message", "resolved"),
    [
        (CLEAN + "12O0,Bonn,1\n", "'x' has numbers, but also '12O0' in row 9.*--missing", {"missing": ["12O0"]}),
        (CLEAN + "9952.5,Total,27.7\n", "Row 9 is labelled 'Total'.*--skip-rows 9", {"skip_rows": [9]}),
        (CLEAN + "9952.5,All,27.7\n", "Row 9 holds the sums.*--skip-rows 9", {"skip_rows": [9]}),
        (CLEAN + "9952.5,,3.957\n", "Row 9 holds the sums", {"skip_rows": [9]}),
        (CLEAN + "9952.5,,27.7\n1421.8,,3.957\n", "Row 9 holds the sums.*9-10", {"skip_rows": [9, 10]}),
        (CLEAN + "1422,Mean,4\n412,SD,3\n990,Min,-2\n2101,Max,8\n", "'Mean'.*9-12", {"skip_rows": range(9, 13)}),
        (CLEAN.replace("\n", "\n9952.5,All,27.7\n", 1), "Row 2 holds the sums of the rows below", {"skip_rows": [2]}),
        (CLEAN.replace("\n990", "\n2550.75,Subtotal,7.8\n990"), "Row 4 is labelled 'Subtotal'", {"skip_rows": [4]}),
        (CLEAN + "Total,,27.7\n", "Row 9 is labelled 'Total'", {"skip_rows": [9]}),
        (CLEAN + "1,Bonn,2,5\n", "Row 9 has 4 cells", {"skip_rows": [9]}),
        (CLEAN + "1;Bonn;2\n", "Row 9 has 1 cell", {"skip_rows": [9]}),
        (CLEAN + "1,bonn,2\n", "both 'Bonn' and 'bonn'", {"skip_rows": [9]}),
        (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    ],
)
def test_error_names_the_option_that_resolves_it(tmp_path, text, message, resolved):
    with pytest.raises(TableError, match=message):
        fit_text(tmp_path, text)
    assert_clean(fit_text(tmp_path, text, **resolved))


def test_a_total_in_a_dataframe():
    frame = pd.DataFrame([*ROWS[1:], [9952.5, "All", 27.7]], columns=ROWS[0])
    with pytest.raises(TableError, match="Row 8 holds the sums"):
        fit(frame, FORMULA)
    assert_clean(fit(frame, FORMULA, skip_rows=[8]))
    assert fit(frame, FORMULA, keep_totals=True).rows == 8


def test_small_counts_that_add_up_by_chance_are_data():
    assert fit(pd.DataFrame({"x": [0, 1, 0, 0, 0, 0, 1], "y": [1, 0, 0, 1, 0, 0, 2]}), "y ~ x").rows == 7


@pytest.mark.parametrize(("one", "other"), [("Average", "Good"), ("Market 1", "Decile 2")])
def test_levels_that_only_resemble_totals_or_dates(tmp_path, one, other):
    result = fit_text(tmp_path, CLEAN.replace("Köln", one).replace("Bonn", other))
    assert result.log_evidence == pytest.approx(fit(FRAME, FORMULA).log_evidence)


def test_a_column_read_as_a_category_is_named():
    assert fit(FRAME, FORMULA).notes == ("'town' is a category with 2 levels: 'Bonn', 'Köln'.",)
    assert fit(FRAME, "y ~ C(town)").notes == ()


@pytest.mark.parametrize(
    "cell", ["kr {}", "Rs. {}", "{} kg", "{}k$", "May {}", "{}. May", "{}. März 2021", "{}-Jan", "{}.-"]
)
def test_amounts_and_dates_make_no_category(cell):
    with pytest.raises(TableError, match="without units"):
        fit(FRAME.assign(x=[cell.format(each) for each in (3, 10, 3, 17, 10, 17, 3)]), "y ~ x")


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%d%m%Y", "%m.%Y", "%Y-%d-%m", "%Y-%m-%d %I:%M %p"])
def test_date_format_overrides_type_inference(tmp_path, pattern):
    days = pd.to_datetime([f"{year}-{month}-01" for year in (2023, 2024) for month in (2, 5, 10, 12)][:7])
    expected = fit(FRAME.assign(day=days), "y ~ x + day")
    text = FRAME.assign(day=days.strftime(pattern)).to_csv(index=False)
    assert fit_text(tmp_path, text, "y ~ x + day", date_format=pattern).coefficients == expected.coefficients


def test_whole_numbers_that_look_like_dates():
    frame = FRAME.assign(day=[20240130, 20240131, *range(20240201, 20240206)])
    assert "--date-format %Y%m%d" in fit(frame, "y ~ day").notes[0]
    expected = fit(FRAME.assign(day=range(7)), "y ~ day").log_evidence
    assert fit(frame, "y ~ day", date_format="%Y%m%d").log_evidence == pytest.approx(expected)


@pytest.mark.parametrize("options", [{"missing": [-999]}, {"not_missing": "NA"}, {"skip_rows": 3}, {"skip_rows": "3"}])
def test_an_option_of_the_wrong_type(options):
    with pytest.raises(TableError, match="takes a list"):
        fit(FRAME, FORMULA, **options)


def test_a_pandas_category_stays_one(frame, tmp_path):
    bands = pd.cut(frame.x, 4)
    numbered = frame.assign(band=bands.cat.rename_categories([1, 2, 3, 4]))
    numbered.to_parquet(tmp_path / "data.parquet")
    expected = fit(frame.assign(band=bands.cat.codes), "y ~ C(band)").log_evidence
    for data in (frame.assign(band=bands), numbered, tmp_path / "data.parquet"):
        assert fit(data, "y ~ band").log_evidence == pytest.approx(expected)
    assert fit(numbered, "y ~ band", missing=["4"]).rows == (numbered.band != 4).sum()


@pytest.mark.parametrize("delimiter", ";\t|")
def test_a_point_that_may_group_thousands_is_not_guessed(tmp_path, delimiter):
    text = "x;y\n950;1\n1.250;3\n800;2\n2.100;7\n1.900;6\n".replace(";", delimiter)
    with pytest.raises(TableError, match="--decimal"):
        fit_text(tmp_path, text, "y ~ x")
    expected = fit(pd.DataFrame({"x": [950, 1250, 800, 2100, 1900], "y": [1, 3, 2, 7, 6]}), "y ~ x")
    assert fit_text(tmp_path, text, "y ~ x", decimal=",").coefficients == expected.coefficients


def test_a_mark_that_may_group_thousands_is_not_guessed(tmp_path):
    text = "x;y\n1,250;1\n2,500;3\n3,125;2\n4,000;7\n5,500;6\n"
    with pytest.raises(TableError, match="--decimal"):
        fit_text(tmp_path, text, "y ~ x")
    small, large = (fit_text(tmp_path, text, "y ~ x", decimal=mark).coefficients[1].estimate for mark in ",.")
    assert small == pytest.approx(1000 * large)


@pytest.mark.parametrize(
    ("text", "mark"),
    [
        ('x,y,q\n"1,250",1,"1,2"\n"2,500",3,1\n"3,100",2,2\n950,7,3\n', "."),
        ("x;y;q\n1.250;1;1.2\n2.500;3;1\n3.100;2;2\n950;7;3\n", ","),
    ],
)
def test_unused_list_or_version_column_does_not_set_the_decimal_mark(tmp_path, text, mark):
    for formula in ("y ~ x", "y ~ x + C(q)"):
        with pytest.raises(TableError, match="--decimal"):
            fit_text(tmp_path, text, formula)
    expected = fit(pd.DataFrame({"x": [1250, 2500, 3100, 950], "y": [1, 3, 2, 7]}), "y ~ x")
    assert fit_text(tmp_path, text, "y ~ x", decimal=mark).coefficients == expected.coefficients


@pytest.mark.parametrize(
    "text",
    [
        'x,y,q\n1.250,1,"1,2"\n2.500,3,1\n3.100,2,2\n1.950,7,3\n',
        "x;y;q\n1,250;1;1,2\n2,500;3;1\n3,100;2;2\n1,950;7;3\n",
        "x\ty\tq\n1.250\t1\t1.2\n2.500\t3\t1\n3.100\t2\t2\n1.950\t7\t3\n",
    ],
)
def test_three_decimals_with_the_default_decimal_mark(tmp_path, text):
    expected = fit(pd.DataFrame({"x": [1.25, 2.5, 3.1, 1.95], "y": [1, 3, 2, 7]}), "y ~ x")
    assert fit_text(tmp_path, text, "y ~ x").coefficients == expected.coefficients


@pytest.mark.parametrize(("one", "other"), [("1.1", "1.10"), ("007", "7")])
def test_codes_that_are_the_same_number_are_not_merged(tmp_path, one, other):
    text = CLEAN.replace("Köln", one).replace("Bonn", other) + "1,,1\n2,NA,2\n"
    with pytest.raises(TableError, match=f"both '{one}' and '{other}'.*--exact-levels"):
        fit_text(tmp_path, text, "y ~ x + C(town)")
    result = fit_text(tmp_path, text, "y ~ x + C(town)", exact_levels=True)
    assert result.log_evidence == pytest.approx(fit(FRAME, FORMULA).log_evidence)


def test_rare_rating_in_the_last_rows_is_data(tmp_path, frame):
    rated = frame.assign(g=["Average"] * 20 + ["Good"] * 69 + ["Average"])
    assert fit_text(tmp_path, rated.to_csv(index=False), "y ~ g").rows == 90


def test_the_next_date_is_not_the_mean_of_those_before():
    growth = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=5), "y": [2, 3, 5, 10, 20]})
    assert fit(growth, "y ~ day").rows == 5


def test_a_comparison_with_an_undefined_constant(frame):
    frame.loc[3, "x"] = None
    with pytest.raises(TableError, match="nanmedian"):
        fit(frame, "y ~ np.where(x > np.median(x), x, z)")
    expected = fit(frame.dropna(), "y ~ I(x > np.median(x))").coefficients[1].estimate
    assert fit(frame, "y ~ I(x > x.median())").coefficients[1].estimate == pytest.approx(expected)


def test_the_order_of_day_and_month_is_not_guessed(tmp_path):
    text = "day,y\n" + "".join(f"0{day}/02/2024,{y}\n" for day, y in enumerate([1, 3, 2, 7, 6], 1))
    with pytest.raises(TableError, match="--date-format"):
        fit_text(tmp_path, text, "y ~ day")
    expected = fit(pd.DataFrame({"day": range(5), "y": [1, 3, 2, 7, 6]}), "y ~ day").coefficients[1].estimate
    assert fit_text(tmp_path, text, "y ~ day", date_format="%d/%m/%Y").coefficients[1].estimate == pytest.approx(
        expected
    )


def test_na_among_country_codes_is_not_guessed(tmp_path):
    text = CLEAN.replace("Bonn", "DE").replace("Köln", "NA")
    with pytest.raises(TableError, match="--not-missing NA"):
        fit_text(tmp_path, text)
    assert_clean(fit_text(tmp_path, text, not_missing=["NA"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column names"),
        ("x,town,y\n", "no rows"),
        (CLEAN.replace(".", ",").replace(",Bonn,", ",Bonn,0.").replace(",Köln,", ",Köln,0."), "Row 2 has 5 cells"),
        ("y,x,town\n1,5,2,a\n2,7,3,b\n4,1,3,a\n5,2,6,b\n", "Row 2 has 4 cells"),
        ("y,x,town,\n1,2,a,\n2,7,3,b\n4,3,a,\n5,6,b,\n", "Row 3 has 'b' in a column with no name"),
        ("town,y,x,,\na,2,9,2,7\nb,3,1,4,\na,4,3,,\nb,5,6,,\n", "Row 2 has '2' in a column with no name"),
        (CLEAN.replace("Bonn", '"Bonn', 1) + "1,Bonn,2\n" * 20_000, "Row 3 opens a quote"),
        ("1,2,3\n4,5,6\n", "add a row of column names"),
        (CLEAN.replace("town", "x,town").replace(",Bonn", ",1,Bonn").replace(",Köln", ",2,Köln"), "2 columns called"),
        (CLEAN.replace("Bonn", '"Bonn', 1), "Row 3"),
        (CLEAN.replace("\n1", "\n$1").replace("\n9", "\n$9").replace("\n2", "\n£2"), "one sign throughout"),
        (gzip.compress(CLEAN.encode(), mtime=0), "is not utf-8 text. Save it as CSV"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_files_that_cannot_be_used(tmp_path, text, message):
    with pytest.raises(TableError, match=message):
        fit_text(tmp_path, text)


def test_cell_parsing_does_not_depend_on_the_block(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 256)
    text = CLEAN + CLEAN.partition("\n")[2] * 60
    expected = fit_text(tmp_path, text + "1200.5,Bonn,1\n").log_evidence
    assert fit_text(tmp_path, text + '"1,200.5",Bonn,1\n').log_evidence == expected
    with pytest.raises(TableError, match="'oops' in row 429"):
        fit_text(tmp_path, text + "oops,Bonn,1\n")


def test_text_cell_in_a_numeric_dataframe_column_is_rejected():
    frame = FRAME.astype({"x": object})
    frame.loc[2, "x"] = "n.a"
    with pytest.raises(TableError, match=r"has numbers, but also 'n\.a'"):
        fit(frame, FORMULA)


def test_parquet(tmp_path):
    FRAME.astype({"town": "category"}).set_axis(list("abcdefg")).to_parquet(tmp_path / "data.parquet")
    assert_clean(fit(tmp_path / "data.parquet", "y ~ ."))


def write_workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    return tmp_path / "data.xlsx"


def test_workbooks(tmp_path):
    assert_clean(fit(write_workbook(tmp_path, notes=[["Read me"]], data=ROWS), FORMULA))
    assert_clean(fit(write_workbook(tmp_path, data=[["Sales"], [], *([None, *row] for row in ROWS)]), FORMULA))
    assert_clean(fit(write_workbook(tmp_path, data=[list(map(str, row)) for row in ROWS]), FORMULA))
    both = write_workbook(tmp_path, old=ROWS[:5], new=ROWS)
    with pytest.raises(TableError, match=r"'old', 'new'.*--sheet"):
        fit(both, FORMULA)
    assert_clean(fit(both, FORMULA, sheet="new"))


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_a_damaged_file(tmp_path, name):
    (tmp_path / name).write_text(CLEAN, encoding="utf-8")
    with pytest.raises(TableError, match="cannot be read"):
        fit(tmp_path / name, FORMULA)


@pytest.mark.parametrize(
    "bands",
    [
        ("18-24", "65+"),
        ("[50, 75)", "(75,100]"),
        ("<38", "≥ 38"),
        ("1995-1998", "1999–2002"),
        ("1998 Q1", "1998Q2"),
        ("$10k to $20k", "$20,000 or more"),
        ("1998/99", "2000s"),
        ("1st", "2nd class"),
        ("2.5-3.5 kg", "Unknown"),
        ("1. < HS Grad", "2. HS Grad"),
        ("1) No", "2) Maybe"),
        ("1 = poor", "5 = very good"),
        ("1 - Disagree", "2 - Agree"),
        ("1.Male", "2_female"),
    ],
)
def test_ranges_and_periods_are_categories(bands):
    result = fit(FRAME.replace({"Köln": bands[0], "Bonn": bands[1]}), FORMULA)
    assert result.log_evidence == pytest.approx(fit(FRAME, FORMULA).log_evidence)


def test_detection_limit_among_numbers_is_not_a_range_label():
    with pytest.raises(TableError, match="has numbers, but also '<38'"):
        fit(FRAME.assign(x=["<38", *"456789"]), FORMULA)


DAYS = pd.to_datetime(
    ["2016-07-02", "2016-07-21", "2016-05-05", "2017-01-01", "2016-12-31", "2017-09-09", "2018-03-04"]
)


@pytest.mark.parametrize(
    "pattern",
    [
        "{0.month}/{0.day}/{0.year}",
        "{:%d.%m.%Y}",
        "{0.day} {0:%b %Y}",
        "{:%A, %B %d, %Y}",
        "{0.day}th {0:%B %Y}",
        "{:%d-%b-%y}",
        "{:%m/%d/%y}",
        "{:%d.%m.%y}",
        "{0.year}/{0.month}/{0.day}",
        "{:%m/%d/%Y} 12:00 AM",
        "{:%d/%m/%Y} 01:00:00+01:00",
    ],
)
def test_unambiguous_dates_are_parsed(pattern):
    result = fit(FRAME.assign(day=[pattern.format(day) for day in DAYS]), "y ~ day")
    assert result.coefficients == fit(FRAME.assign(day=DAYS), "y ~ day").coefficients
    assert "from 2016-05-05 to 2018-03-04" in result.notes[0]


def test_the_format_that_a_message_suggests_works():
    frame = FRAME.assign(day=[f"0{day}.02.2024 18:00" for day in range(1, 8)])
    with pytest.raises(TableError, match="--date-format %d/%m/%Y or --date-format %m/%d/%Y"):
        fit(frame, "y ~ day")
    expected = fit(FRAME.assign(day=pd.date_range("2024-02-01 18:00", periods=7)), "y ~ day")
    assert fit(frame, "y ~ day", date_format="%d/%m/%Y").coefficients == expected.coefficients


@pytest.mark.parametrize(
    ("days", "message"),
    [
        (DAYS.strftime("%d/%m/%y"), "several orders"),
        ([*DAYS.strftime("%m/%d/%y")[1:], "7/21/55"], "'7/21/55' in row 7"),
    ],
)
def test_a_short_year_is_not_guessed(days, message):
    with pytest.raises(TableError, match=message):
        fit(FRAME.assign(day=days), "y ~ day")


def test_whole_dollars_are_grouped_in_thousands_and_the_sign_is_noted():
    amounts = [1250, 980, 2100, 1800, 15000, 700, 3300]
    result = fit(FRAME.assign(x=[f"${each:,}" for each in amounts]), "y ~ x")
    assert result.coefficients == fit(FRAME.assign(x=amounts), "y ~ x").coefficients
    assert "'x' is counted in $." in result.notes


def test_line_breaks_within_quotes_may_fall_on_the_end_of_a_block(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 40)
    assert_clean(fit_text(tmp_path, FRAME.assign(remark="one\ntwo\nthree\nfour").to_csv(index=False)))


def test_a_ragged_row_gives_status_2_and_no_arrow_thread_holds_a_python_object(tmp_path, monkeypatch):
    """A thread of Arrow's that released a callback or a Python buffer during exit would abort the process."""
    text, calls, read_csv = "y,x\n1,2\n2.9,2,7\n3,4\n5,5\n", set(), delimited.arrow.read_csv

    def record_call(source, reading, parsing, converting):
        calls.add((source.is_mutable, reading.encoding, reading.use_threads, parsing.invalid_row_handler is None))
        return read_csv(source, reading, parsing, converting)

    monkeypatch.setattr(delimited.arrow, "read_csv", record_call)
    with pytest.raises(TableError, match="Row 3 has 3 cells"):
        fit_text(tmp_path, text, "y ~ x")
    assert calls == {(True, "utf8", True, True), (True, "utf8", False, False)}
    command = [sys.executable, "-m", "validation", "fit", tmp_path / "data.csv", "y ~ x"]
    assert subprocess.run(command, capture_output=True).returncode == 2


@pytest.mark.parametrize(
    ("header", "formula"),
    [
        ("DOSE,town,YIELD", "yield ~ dose + town"),
        ("Scale,CLASS,Return", "I(return) ~ scale(scale) + C(class, Treatment('Bonn'))"),
        ("LAG,treatment,y", "y ~ lag + C(Treatment, Sum)"),
    ],
)
def test_reserved_words_match_column_names_in_another_case(tmp_path, header, formula):
    result = fit_text(tmp_path, CLEAN.replace("x,town,y", header), formula)
    assert result.log_evidence == pytest.approx(fit(FRAME, FORMULA).log_evidence)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_visible_sheet_is_preferred_to_a_hidden_one(tmp_path, state):
    book = openpyxl.load_workbook(path := write_workbook(tmp_path, old=ROWS[:6], new=ROWS))
    book["old"].sheet_state = state
    book.save(path)
    assert_clean(fit(path, FORMULA))
    assert fit(path, FORMULA, sheet="old").rows == 5


def test_a_decimal_comma_applies_to_the_text_cells_of_a_workbook_only(tmp_path):
    rows = [ROWS[0], *([x, town, str(y).replace(".", ",")] for x, town, y in ROWS[1:])]
    assert_clean(fit(write_workbook(tmp_path, data=rows), FORMULA, decimal=","))


def test_row_numbers_survive_ragged_rows(tmp_path):
    text = CLEAN.replace("\n990", "\n\n   \n,Bonn,1\n \n990") + '\n"Source, the shop"\nEnd\n'
    result = fit_text(tmp_path, text)
    assert_clean(result)
    assert result.left_out[0].first_rows == (6,)
    assert "Row 14, 'Source, the shop', is read as a note, not data." in result.notes


def test_levels_are_unified_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 20)
    result = fit_text(tmp_path, CLEAN.replace("ö", "o\u0308", 1))
    assert_clean(result)
    assert result.coefficients[2].name == "town[Köln vs Bonn]"
