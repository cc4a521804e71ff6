import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from validation.report import output

PAGES = {"index.html": "<p>α</p>\n", "README.md": "# A\n", "figures/a.svg": "<svg/>"}


@pytest.fixture(autouse=True)
def pages(monkeypatch):
    rendered = dict(PAGES)
    monkeypatch.setattr(output, "render_report", lambda document: rendered)
    return rendered


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def test_a_report_replaces_the_earlier_one_and_nothing_else(document, pages, tmp_path):
    output.write_report(document, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "figures/photo.png").write_text("mine")
    pages["figures/b.svg"] = pages.pop("figures/a.svg")
    output.write_report(document | {"seed": 5}, tmp_path)
    actual = read_files(tmp_path)
    assert set(actual) == {"report.json", *pages, "notes.txt", "figures/photo.png"}
    assert b'"seed": 5' in actual["report.json"]


@pytest.mark.parametrize("name", ["report.json", *PAGES])
@pytest.mark.parametrize("beside_a_report", [False, True])
def test_unrelated_file_with_same_name_is_not_replaced(document, tmp_path, name, beside_a_report):
    if beside_a_report:
        output.write_report(document, tmp_path)
    (tmp_path / "figures").mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"format_version": 1, "verdict": "pass"}')
    before = read_files(tmp_path)
    with pytest.raises(ValueError, match=f"Refusing to replace .*{Path(name).name}"):
        output.write_report(document, tmp_path)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("edit", [lambda page: page + b"My note.\n", lambda page: b"My note.\n" + page])
def test_edited_page_is_not_replaced(document, tmp_path, edit):
    output.write_report(document, tmp_path)
    (tmp_path / "README.md").write_bytes(edit((tmp_path / "README.md").read_bytes()))
    with pytest.raises(ValueError, match="edited"):
        output.FILES.reserve(tmp_path)


def test_pages_are_recognised_with_crlf_or_without_json(document, tmp_path):
    output.write_report(document, tmp_path)
    for name, data in read_files(tmp_path).items():
        (tmp_path / name).write_bytes(data.replace(b"\n", b"\r\n"))
    assert len(output.FILES.reserve(tmp_path)) == 4
    (tmp_path / "report.json").unlink()
    assert len(output.FILES.reserve(tmp_path)) == 3


@pytest.mark.parametrize("directory", ["file", "file/below"])
def test_file_as_output_directory_is_rejected(tmp_path, directory):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="file is a file, but a directory is required"):
        output.FILES.reserve(tmp_path / directory)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, OSError])
def test_an_interrupted_write_leaves_the_earlier_report_whole(document, pages, tmp_path, monkeypatch, stop):
    output.write_report(document, tmp_path)
    before, write_bytes = read_files(tmp_path), Path.write_bytes

    def fail_on_last_file(path, data):
        if data.startswith(b"{"):
            raise stop
        write_bytes(path, data)

    pages["README.md"] = "# B\n"
    monkeypatch.setattr(Path, "write_bytes", fail_on_last_file)
    with pytest.raises(stop):
        output.write_report(document, tmp_path)
    assert read_files(tmp_path) == before


def test_a_second_writer_waits_for_the_first_so_reports_never_mix(document, pages, tmp_path, monkeypatch):
    output.write_report(document, tmp_path / "alone")
    second_alone, move, second, ended = read_files(tmp_path / "alone"), Path.replace, [], threading.Event()

    def start_second_writer(staged, target):
        move(staged, target)
        if not second:
            second.append(threads.submit(output.write_report, document, tmp_path / "both"))
            second[0].add_done_callback(lambda _: ended.set())
            ended.wait(0.5)

    monkeypatch.setattr(Path, "replace", start_second_writer)
    with ThreadPoolExecutor(1) as threads:
        first = {"index.html": "1", "README.md": "1", "figures/b.svg": "1"}
        output.FILES.write(
            tmp_path / "both", first | {"report.json": output.serialise_document(document | {"seed": 1})}
        )
    second[0].result()
    assert read_files(tmp_path / "both") == second_alone


def test_json_is_saved_when_rendering_fails(document, tmp_path, monkeypatch):
    output.write_report(document, tmp_path)
    monkeypatch.setattr(output, "render_report", lambda document: 1 / 0)
    with pytest.raises(RuntimeError, match="results were saved"):
        output.write_report(document, tmp_path)
    assert set(read_files(tmp_path)) == {"report.json"}


def test_page_of_another_command_is_not_replaced(tmp_path):
    other = replace(output.FILES, maker="evidence-tables")
    other.write(tmp_path, {"index.html": "<p>A fit.</p>"})
    assert other.is_stamped(tmp_path / "index.html")
    with pytest.raises(ValueError, match="Refusing"):
        output.FILES.reserve(tmp_path)
