"""Read delimited text: `csv` locates the header in the first rows, and Arrow parses the data."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice, pairwise
from pathlib import Path
from statistics import mode
from typing import Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa
from pandas.io.common import get_handle, infer_compression
from pyarrow import csv as arrow

from validation.tables.io.cells import is_number, match_cells
from validation.tables.io.layout import HEAD_ROWS, RowBlock, TextTable, find_header
from validation.tables.options import ReadOptions, TableError, quote_text

_BLOCK_CHARACTERS = 1 << 23
_ALIGNED = "  "  # A dialect is a delimiter, or this, in which any run of spaces and tabs is one delimiter.
_OPEN_QUOTE = 'Row {} opens a quote (") that runs on over other rows. Close it.'


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[tuple[TextIO, BinaryIO]]:
    """Yield the decompressed text and the underlying file. A byte-order mark takes precedence over `encoding`."""
    compression = infer_compression(path, "infer")
    with path.open("rb") as raw, get_handle(raw, "rb", compression=compression, is_text=False) as handles:
        stream = io.BufferedReader(handles.handle)
        marked_encoding = json.detect_encoding(stream.peek(4)[:4])
        yield io.TextIOWrapper(stream, encoding if marked_encoding == "utf-8" else marked_encoding), raw


class DelimitedTable(TextTable):
    def __init__(self, path: Path, formula_words: Collection[str], options: ReadOptions) -> None:
        with open_text(path, options.encoding) as (file, _):
            lines = iter(lambda: file.readline(_BLOCK_CHARACTERS), "")
            text = "".join(islice(lines, HEAD_ROWS + (options.header_row or 0)))
        dialects = {None: [*",;\t| ", _ALIGNED], " ": [" ", _ALIGNED]}.get(options.delimiter) or [options.delimiter]
        self.dialect = max(
            dialects, key=lambda dialect: _score_dialect(dialect, text, formula_words, options.header_row)
        )
        head = list(_split_rows(text, self.dialect))
        super().__init__(path.name, head, find_header(head, formula_words, options.header_row)[0], options)
        self.path, self.delimiter, self.defaults_to_decimal_point = path, self.dialect[0], self.dialect[0] in ", "
        list(islice(records := _split_rows(text, self.dialect), self.first_row - 1))
        self.header_line_count = records.line_num

        # Some programs end the header with a delimiter and not the rows, or the rows and not the header.
        width, name_count = _find_modal_width(self.body), len(self.names)
        if not any(self.names[width:]) and not any("".join(cells[name_count:]).strip() for cells in self.body):
            self.names = (self.names + [""] * width)[:width]
        elif width == name_count + 1 and self._has_row_names(width, text.split("\n")[self.header_line_count]):
            self.names.insert(0, "")
            self.notes.append("The header is one cell short, as R writes it: the first cell of a row is its name.")

    def iter_blocks(self, float_columns: Collection[int]) -> Iterator[RowBlock]:
        start = self.first_row
        with open_text(self.path, self.options.encoding) as (file, raw):
            list(islice(file, self.header_line_count))
            while text := file.read(_BLOCK_CHARACTERS):
                text += file.readline()
                # Extend the block past line breaks within quotes, by at most HEAD_ROWS lines in case a quote is
                # unclosed.
                for _ in range(HEAD_ROWS if '"' in text and text.count('"') % 2 else 0):
                    text += (line := file.readline())
                    if line.count('"') % 2:
                        break
                # `_reject_shifted_cells` needs the text of the cells if a column has no name.
                columns = self._parse_block(text, float_columns if all(self.names[1:]) else (), start)
                rows = start + np.arange(len(columns[0]))
                start += len(rows)
                self._reject_shifted_cells(rows, columns, has_line_breaks='"' in text and text.count("\n") > len(rows))
                yield rows, columns, raw.tell() / self.path.stat().st_size

    def _has_row_names(self, width: int, line: str) -> bool:
        """Detect R's row names: unique values that are quoted, non-numeric or increasing integers.

        An unquoted decimal comma also gives increasing integers, so a comma-delimited file needs consecutive ones.
        """
        names = [cells[0] for cells in self.body if len(cells) == width]
        if line.startswith('"') or not any(map(is_number, names)):
            return len(set(names)) == len(names)
        steps = {int(b) - int(a) for a, b in pairwise(names)} if all(map(str.isdecimal, names)) else {0}
        return (steps, names[0] in "01") == ({1}, True) if self.delimiter == "," else min(steps, default=0) > 0

    def _parse_block(self, text: str, float_columns: Collection[int], first_row: int) -> list[pa.Array]:
        """Parse `text` into columns. A row of the wrong width that holds no number becomes one cell of text."""
        (buffer := pa.BufferOutputStream()).write(_normalise_spaces(text, self.dialect).encode())
        source, delimiter = buffer.getvalue(), self.delimiter
        read_options = arrow.ReadOptions(column_names=list(map(str, range(len(self.names)))))
        parse_options = arrow.ParseOptions(
            delimiter=delimiter, newlines_in_values='"' in text, ignore_empty_lines=False
        )
        for floats in (float_columns, ()):
            types = {str(index): pa.float64() if index in floats else pa.string() for index in range(len(self.names))}
            convert_options = arrow.ConvertOptions(column_types=types, null_values=[], check_utf8=False)
            with suppress(pa.ArrowInvalid):
                return arrow.read_csv(source, read_options, parse_options, convert_options).columns
        # The read with a callback is serial: an Arrow thread that holds a Python object can abort an exiting process.
        read_options.use_threads, read_options.block_size = False, source.size + 1
        ragged: list[arrow.InvalidRow] = []
        parse_options.invalid_row_handler = lambda row: ragged.append(row) or "skip"  # type: ignore[func-returns-value]
        columns = arrow.read_csv(source, read_options, parse_options, convert_options).columns
        for row, cell_count, line in ((first_row + each.number - 1, each.actual_columns, each.text) for each in ragged):
            if "\n" in line:
                raise TableError(_OPEN_QUOTE.format(row))
            if row not in self.options.skip_rows and any(map(is_number, re.split(f'[{delimiter},;\t|"]', line))):
                raise TableError(
                    f"Row {row} has {cell_count} cells where the header has {len(self.names)}. "
                    f"Correct it (a {delimiter!r} within a cell needs quotes), or use --skip-rows {row}."
                )
        notes = [[each.text.strip(f'{delimiter}" ') for each in ragged]] + [[""] * len(ragged)] * (len(columns) - 1)
        is_ragged = np.isin(np.arange(len(columns[0]) + len(ragged)), [each.number - 1 for each in ragged])
        order = is_ragged.argsort(kind="stable").argsort()
        return [pa.chunked_array([*cells.chunks, note]).take(order) for cells, note in zip(columns, notes, strict=True)]

    def _reject_shifted_cells(self, rows: np.ndarray, columns: list[pa.Array], has_line_breaks: bool) -> None:
        """Reject two errors that leave the cell count correct: an unclosed quote, and an unquoted decimal comma."""
        whole_row = rf"\n([^\n]*[{self.delimiter}]){{{min(len(columns) - 1, 100)}}}"
        is_included = ~np.isin(rows, list(self.options.skip_rows))
        for index, cells in enumerate(columns):
            may_span_rows = has_line_breaks and self.delimiter != " " and cells.type == pa.string()
            if may_span_rows and (spans_rows := is_included & match_cells(cells, whole_row)).any():
                raise TableError(_OPEN_QUOTE.format(rows[spans_rows.argmax()]))
            is_unnamed = self.delimiter == "," and not self.names[index] and any(self.names[:index])
            if is_unnamed and (is_filled := is_included & match_cells(cells, r"\S")).any():
                digits = np.array(
                    [match_cells(each, r"^-?[\d.]+$") & ~match_cells(each, r"\.\d\d?$") for each in columns]
                )
                if (split := is_filled & (digits[:-1] & digits[1:]).any(axis=0)).any():
                    raise TableError(
                        f"Row {rows[split.argmax()]} has {quote_text(cells[int(split.argmax())])} in a column with no "
                        "name. If a comma within a number has shifted the cells, quote the numbers. If not, name it."
                    )


def _normalise_spaces(text: str, dialect: str) -> str:
    """Collapse the padding of aligned text. Otherwise remove spaces before an opening quote, which Arrow would keep."""
    if dialect == _ALIGNED:
        return "\n".join(" ".join(line.split()) for line in text.split("\n"))
    is_padded = dialect != " " and '"' in text and f'{dialect} "' in text
    return re.sub(rf'(?m)(^|{re.escape(dialect)}) *("[^"]*(?:""[^"]*)*")', r"\1\2", text) if is_padded else text


def _split_rows(text: str, dialect: str) -> Any:
    return csv.reader(io.StringIO(_normalise_spaces(text, dialect)), delimiter=dialect[0])


def _score_dialect(
    dialect: str, text: str, formula_words: Collection[str], requested_row: int | None
) -> tuple[Any, ...]:
    """Return a key that is greater for the likelier dialect. Spaces count only if they split the rows evenly."""
    header_row, word_count = find_header(head := list(_split_rows(text, dialect)), formula_words, requested_row)
    body = [cells for cells in head[header_row:] if re.search(r"\d", "".join(cells))]
    width, modal_width, is_space = len(head[header_row - 1]) if head else 0, _find_modal_width(body), dialect[0] == " "
    modal_fraction = (
        np.mean([len(cells) == modal_width for cells in body]) if 1 < width <= modal_width <= width + 1 else 0.0
    )
    word_count = -1 if is_space and modal_fraction <= 0.5 else word_count
    return word_count, modal_fraction, modal_width == width, not is_space, dialect == _ALIGNED, width


def _find_modal_width(rows: Sequence[Sequence[str]]) -> int:
    return mode([len(cells) for cells in rows if "".join(cells).strip()] or [0])
