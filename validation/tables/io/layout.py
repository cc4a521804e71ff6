"""Locate the header and the data in a grid of text, between titles above and footnotes or totals below."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from validation.progress import ProgressCallback
from validation.tables.io.cells import NUMBER_PATTERNS, is_number, match_cells, normalise_column_name
from validation.tables.io.dates import has_numeric_date_format
from validation.tables.io.table import TableSource
from validation.tables.io.totals import FOOTER_ROW_COUNT, TOTAL_LABEL, reject_summary_rows, reject_total_row
from validation.tables.options import ReadOptions, TableError, quote_text, require_size

HEAD_ROWS = 200
_TAIL_ROWS = 20

# Row numbers, the cells of each column, and the fraction of the file read.
RowBlock = tuple[np.ndarray, list[pa.Array], float]


def find_header(
    head: Sequence[Sequence[str]], formula_words: Collection[str], header_row: int | None
) -> tuple[int, int]:
    """Find the first row with the most `formula_words` and about the table's width.

    Return its number, or 0 if there is none, and its count of matching words.
    """
    filled_cells = [[normalise_column_name(cell).casefold() for cell in cells if cell.strip()] for cells in head]
    width = max(map(len, filled_cells), default=0)
    candidates = [(row, cells) for row, cells in enumerate(filled_cells, 1) if cells and header_row in (None, row)]
    scores = [(len(set(cells).intersection(formula_words)), 2 * len(cells) > width, -row) for row, cells in candidates]
    word_count, _, negated_row = max(scores, default=(-1, False, 0))
    return -negated_row, word_count


class TextTable(TableSource):
    """A table of text under a header: a delimited file, or one sheet of a workbook."""

    def __init__(self, name: str, head: Sequence[Sequence[str]], header_row: int, options: ReadOptions) -> None:
        if not header_row:
            raise TableError(f"{name} has no column names: row {options.header_row or 1} is empty.")
        super().__init__(name, head[header_row - 1], options)
        self.body, self.first_row = head[header_row:], header_row + 1
        if any(cell.strip() for cells in head[: header_row - 1] for cell in cells):
            self.notes.append(f"The column names are in row {header_row}; the text above is not read.")

    def iter_blocks(self, float_columns: Collection[int]) -> Iterator[RowBlock]:
        """Yield the rows in blocks. The columns in `float_columns` may already be parsed as floats."""
        raise NotImplementedError

    def load_cells(
        self, requested_columns: dict[int, bool], progress: ProgressCallback
    ) -> tuple[Iterator[pa.Array], np.ndarray]:
        self.decimal = self.options.decimal or self._detect_decimal_mark(requested_columns) or self.decimal
        # Convert numeric columns block by block, so that their text is never in memory at once.
        has_decimal_point = (
            self.decimal == "." if self.decimal else self.defaults_to_decimal_point
        ) and not has_numeric_date_format(self.options)
        float_columns = {
            index for index, is_category in requested_columns.items() if has_decimal_point and not is_category
        }
        chunks, rows, tail = self._collect_chunks(requested_columns, float_columns, progress)
        if mixed_columns := [index for index in requested_columns if len({chunk.type for chunk in chunks[index]}) > 1]:
            chunks |= self._collect_chunks(mixed_columns, set(), progress)[
                0
            ]  # Text followed numbers, so reread all as text.
        while tail and self._is_footnote(tail[-1], rows):
            self.notes.append(f"Row {rows[-1]}, {quote_text(''.join(tail.pop()))}, is read as a note, not data.")
            rows = rows[:-1]
        reject_summary_rows(self.body, tail, rows, self.options)
        return (pa.chunked_array(chunks.pop(index))[: len(rows)] for index in requested_columns), rows

    def _is_footnote(self, cells: list[str], rows: np.ndarray) -> bool:
        """Test for a row with one text cell. In a predictor of new rows, also require a colon or a gap above."""
        is_predictor = any(cell and name in self.fitted_schemas for cell, name in zip(cells, self.names, strict=True))
        is_lone_text = len(cells) > 1 and sum(map(bool, cells)) == 1 and not is_number(text := "".join(cells))
        return is_lone_text and (not is_predictor or ": " in text or (" " in text and bool(np.ptp(rows[-2:]) > 1)))

    def _detect_decimal_mark(self, requested_columns: dict[int, bool]) -> str | None:
        """Return the decimal mark if the first rows show exactly one. An unused column may hold lists or versions."""
        cells = pa.array([cell.strip() for row in self.body for cell in row], pa.string())
        in_use = np.array(
            [not requested_columns.get(index, True) for row in self.body for index in range(len(row))], bool
        )
        matches_by_mark = {mark: match_cells(cells, pattern) for mark, pattern in NUMBER_PATTERNS.items()}
        is_unambiguous = matches_by_mark["."] != matches_by_mark[","]  # 12,5 fits the comma alone; 1,250 both.
        unlikely_mark = {"": ",", ",": ",", ";": "."}.get(
            self.delimiter
        )  # Only the columns in use can prove this mark.
        marks = [
            mark
            for mark in matches_by_mark
            if (matches_by_mark[mark] & is_unambiguous & (in_use | (mark != unlikely_mark))).any()
        ]
        return marks.pop() if len(marks) == 1 else None

    def _collect_chunks(
        self, requested_columns: Collection[int], float_columns: set[int], progress: ProgressCallback
    ) -> tuple[dict[int, list[pa.Array]], np.ndarray, list[list[str]]]:
        """Return the chunks of `requested_columns`, the non-empty rows' numbers, and the text of the last rows."""
        chunks: dict[int, list[pa.Array]] = {index: [] for index in requested_columns}
        row_numbers, totals = [np.empty(0, int)], []
        tail: list[list[str]] = []
        text_columns = {
            column_index
            for cells in self.body
            for column_index, cell in enumerate(cells)
            if cell and not is_number(cell)
        }
        for rows, columns, fraction_complete in self.iter_blocks(float_columns):
            has_floats = any(cells.type == pa.float64() for cells in columns)  # Then no row is empty.
            columns = [pc.utf8_trim_whitespace(cells) if cells.type == pa.string() else cells for cells in columns]
            is_filled = has_floats or np.any([np.asarray(pc.binary_length(cells)) for cells in columns], axis=0)
            if not (is_included := ~np.isin(rows, list(self.options.skip_rows)) & is_filled).all():
                rows, columns = rows[is_included], [cells.filter(is_included) for cells in columns]
            row_numbers.append(rows)
            require_size(self.name, sum(map(len, row_numbers)), len(requested_columns))
            for column_index, cells in enumerate(columns):
                if (column_index == 0 or column_index in text_columns) and cells.type == pa.string():
                    totals += [(rows[i], cells[i].as_py()) for i in np.flatnonzero(match_cells(cells, TOTAL_LABEL))[:1]]
            last_rows = zip(*(column[-_TAIL_ROWS:].cast("string").to_pylist() for column in columns), strict=True)
            tail = [*tail, *map(list, last_rows)][-_TAIL_ROWS:]
            for index in requested_columns:
                if index in float_columns and (cells := columns[index]).type == pa.string():
                    with suppress(pa.ArrowInvalid):
                        columns[index] = self.mask_missing(cells).cast(pa.float64())
                chunks[index] += columns[index].chunks
            float_columns -= {index for index in float_columns if columns[index].type == pa.string()}
            progress("Reading", fraction_complete)
        rows = np.concatenate(row_numbers)
        for row, label in sorted(totals)[:1]:
            reject_total_row(
                row, f"is labelled {quote_text(label)}", self.options, rows[-1] * (row in rows[-FOOTER_ROW_COUNT:])
            )
        return chunks, rows, tail
