import io
import sys

import pytest

from validation.progress import show_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def capture_progress(monkeypatch, stream, *args, **options):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    with show_progress(*args, **options) as update:
        for done in range(101):
            update("[red]Reading", done / 100)
    return stream.getvalue()


def test_a_terminal_gets_a_bar_whose_label_stays_text(monkeypatch):
    assert "[red]Reading" in capture_progress(monkeypatch, Terminal())


@pytest.mark.parametrize(
    ("stream", "options"), [(Terminal, {"show": False}), (Terminal, {"delay": 60}), (io.StringIO, {})]
)
def test_no_output_when_disabled_or_delayed_or_not_a_terminal(monkeypatch, stream, options):
    assert capture_progress(monkeypatch, stream(), **options) == ""


def test_a_log_gets_a_few_lines_if_it_asks(monkeypatch):
    lines = capture_progress(monkeypatch, io.StringIO(), lines=True).splitlines()
    assert [line.split()[0] for line in lines] == ["0%", "20%", "40%", "60%", "80%", "100%"]
