"""The manual is true: its examples run and print what it shows, and its links lead somewhere."""

import re
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    """Each Python block, padded so that a traceback gives its line, and the text block right after it, if any."""
    found = []
    for token, following in pairwise([*tokens(page), None]):
        if token.type == "fence" and token.info == "python":
            output = following.content if following and following.info == "text" else None
            found.append(("\n" * (token.map[0] + 1) + token.content, output))
    return found


def anchors(page):
    parsed = tokens(page)
    titles = [parsed[i + 1].content for i, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    namespace = {"__name__": "__main__"}
    for example, output in examples(page):
        exec(compile(example, page, "exec"), namespace)
        printed = capsys.readouterr().out
        assert output is None or printed.split() == output.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = [child.attrs.get("href") or child.attrs.get("src") for t in tokens(page) for child in t.children or ()]
    broken = []
    for target in targets:
        if target and "://" not in target:
            file, _, anchor = target.partition("#")
            path = page.parent / file if file else page
            if not path.exists() or (anchor and path.suffix == ".md" and anchor not in anchors(path)):
                broken.append(target)
    assert not broken


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
