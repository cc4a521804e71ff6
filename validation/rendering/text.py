"""Rendering of blocks as text for a terminal."""

import sys
import textwrap
from collections.abc import Iterable

from rich.cells import cell_len

from evidence_core._display import align_cells
from validation.rendering import blocks as b
from validation.rendering.formatting import escape_unprintable
from validation.rendering.transliteration import transliterate_for_stream

_LINE_WIDTH = 80
_SPACE_IN_FORMULA = "\0"
_ASCII_MINUS_AND_SPACE = str.maketrans("−\N{NO-BREAK SPACE}", "- ")  # So that numbers can be pasted into code.


def to_text(title: str, blocks: Iterable[b.Block]) -> str:
    text = _render_line(title)
    for block in blocks:
        text += "\n" * (1 if isinstance(block, b.Bullets) else 2) + render_block(block)
    return text


def render_block(block: b.Block) -> str:
    match block:
        case b.Heading(text):
            return _render_line(text)
        case b.Paragraph(text) | b.Banner(text):
            return _wrap_text(text)
        case b.Bullets(items):
            return "\n".join(_wrap_text(item, "- ") for item in items)
        case b.Table(header, rows):
            cells = [[_render_line(cell) for cell in row] for row in (header, *rows)]
            return "\n".join("  " + line for line in align_cells(cells, block.column_alignments, _measure_width))
    raise TypeError(f"{type(block).__name__} cannot be rendered as text")


def _render_line(text: b.Text) -> str:
    if not isinstance(text, str):
        text = "".join(inline if isinstance(inline, str) else inline.text for inline in b.list_inlines(text))
    text = text if text.isascii() else text.translate(_ASCII_MINUS_AND_SPACE)
    if text.isascii() and text.isprintable():  # as are nearly all the cells of a long table
        return text
    return transliterate_for_stream(escape_unprintable(text), sys.stdout)


def _measure_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _wrap_text(text: b.Text, bullet: str = "") -> str:
    """Wrap `text` to the line width. Code spans are quoted and never split across lines."""
    parts = (
        f'"{_render_line(inline)}"'.replace(" ", _SPACE_IN_FORMULA)
        if isinstance(inline, b.Code)
        else _render_line(inline)
        for inline in b.list_inlines(text)
    )
    wrapper = textwrap.TextWrapper(
        _LINE_WIDTH, bullet, " " * len(bullet), break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill("".join(parts)).replace(_SPACE_IN_FORMULA, " ")
