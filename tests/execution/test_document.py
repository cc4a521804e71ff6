import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from validation import Report
from validation.report.document import load_document, load_schema, serialise_document, strip_paths

HERE = Path(__file__).resolve().parent


def iter_schema_keys(node):
    for key, child in node.get("properties", {}).items():
        yield key
        yield from iter_schema_keys(child.get("items", child))


def test_the_schema_is_valid_and_the_manual_names_each_key(document):
    Draft202012Validator.check_schema(load_schema())
    assert set(document) == set(load_schema()["properties"])
    manual = (HERE.parents[1] / "docs/report-format.md").read_text(encoding="utf-8")
    assert [key for key in iter_schema_keys(load_schema()) if f"`{key}`" not in manual] == []


def test_stored_format_1_report_loads_and_renders(tmp_path):
    """The stored file is a real run, cut to a few records. It stands for users' files: never regenerate it."""
    report = Report.read(HERE / "format-1.json")
    assert report.verdict == "fail"
    assert report.failures[0].counterexample
    report.write(tmp_path)
    assert report.failures[0].id in (tmp_path / "index.html").read_text(encoding="utf-8")
    assert Report.read(tmp_path / "report.json") == report


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_report_loads_in_any_unicode_encoding(document, tmp_path, encoding):
    (tmp_path / "r.json").write_text(serialise_document(document | {"added": 1}), encoding=encoding, newline="\r\n")
    assert load_document(tmp_path / "r.json") == document | {"added": 1}


CORRUPTIONS = {
    "it is empty": lambda d: "",
    "it is not JSON": lambda d: serialise_document(d)[:500],
    "recursion": lambda d: "[" * 100_000,
    "NaN is not allowed": lambda d: json.dumps(d | {"seconds": float("nan")}),
    "no format_version": lambda d: "[1, 2]",
    "has format 2": lambda d: serialise_document(d | {"format_version": 2}),
    "'records' is a required": lambda d: serialise_document({key: d[key] for key in d if key != "records"}),
    r"\$.seed": lambda d: serialise_document(d | {"seed": "0; ls"}),
    r"\$.mode": lambda d: serialise_document(d | {"mode": "x" * 10_000}),
    "records imply pass": lambda d: serialise_document(d | {"verdict": "fail"}),
    "summary has checks = 2, but it lists 1": lambda d: serialise_document(d | {"records": d["records"][1:]}),
    "lists 'identity/near' 2 times": lambda d: serialise_document(d | {"records": d["records"][:1] + d["records"]}),
    "larger than": lambda d: " " * 50_000_001,
}


@pytest.mark.parametrize("cause", CORRUPTIONS)
def test_corruption_is_reported_in_one_short_line(document, tmp_path, cause):
    path = tmp_path / "r.json"
    path.write_text(CORRUPTIONS[cause](document))
    with pytest.raises(ValueError, match=cause) as error:
        load_document(path)
    assert "\n" not in str(error.value)
    assert len(str(error.value)) < len(str(path)) + 250


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No such file: '/home/ann/data/x.csv'", "No such file: 'x.csv'"),
        ("cannot import name 'f' from 'm' (/opt/env/lib/m.py)", "cannot import name 'f' from 'm' (m.py)"),
        (r"No such file: 'C:\\Users\\ann\\x.csv'", "No such file: 'x.csv'"),
        ("smc/sine/log-evidence: (k/2)/n / 2 and 1/β/α", "smc/sine/log-evidence: (k/2)/n / 2 and 1/β/α"),
    ],
)
def test_paths_are_stripped_and_other_slashes_preserved(text, expected):
    assert strip_paths(text) == expected


def test_working_directory_with_spaces_is_stripped(tmp_path, monkeypatch):
    (tmp_path / "Ann's own work").mkdir()
    monkeypatch.chdir(tmp_path / "Ann's own work")
    assert strip_paths(f"cannot read {Path.cwd() / 'x.csv'}") == "cannot read x.csv"


def test_summary_gives_condition_number_of_first_failure():
    assert "the first failure is at condition number 1e+04." in str(Report.read(HERE / "format-1.json"))


def test_missing_record_kind_is_inferred():
    kinds = {record.id.partition("/")[0]: record.kind for record in Report.read(HERE / "format-1.json").records}
    assert kinds == {"identity": "property", "accuracy": "property", "fault": "fault", "control": "control"}
