"""Read the cached cell values of a workbook with calamine. Spreadsheet formulas are never evaluated."""

import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from validation.tables.io.layout import HEAD_ROWS, RowBlock, TextTable, find_header
from validation.tables.options import MAX_WORKBOOK_BYTES, ReadOptions, TableError, quote_text


class WorkbookTable(TextTable):
    """The sheet whose header best matches `formula_words`. A visible sheet is preferred to a hidden one."""

    def __init__(self, path: Path, formula_words: Collection[str], options: ReadOptions) -> None:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                    raise TableError(f"{path.name} unpacks to over {MAX_WORKBOOK_BYTES:,} bytes. Save it as CSV.")
        self.options, self.has_merges = options, path.suffix.lower() != ".ods"  # calamine cannot report them for ods.
        scores, candidates = {}, {}
        with CalamineWorkbook.from_path(path) as book:
            visibilities = {
                each.name: each.visible for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet
            }
            if not visibilities or options.sheet not in (None, *visibilities):
                raise TableError(f"{path.name} has no such sheet. It has: {', '.join(map(quote_text, visibilities))}.")
            for name in [options.sheet] if options.sheet else visibilities:
                sheet = book.get_sheet_by_name(name, load_merged_cells=self.has_merges)
                rows = sheet.to_python(skip_empty_area=False, nrows=HEAD_ROWS + (options.header_row or 0))
                head = [list(map(self._format_cell, row)) for row in rows]
                header_row, word_count = find_header(head, formula_words, options.header_row)
                scores[name] = word_count, visibilities[name] == SheetVisibleEnum.Visible
                candidates[name] = sheet, head, header_row
        sheet_name, *tied_names = [name for name in scores if scores[name] == max(scores.values())]
        self.sheet, head, header_row = candidates[sheet_name]
        if tied_names and header_row:
            listed = ", ".join(map(quote_text, [sheet_name, *tied_names]))
            raise TableError(f"{path.name} has several sheets that could be meant: {listed}. Choose one with --sheet.")
        super().__init__(path.name, head, header_row, options)
        if len(scores) > 1:
            self.notes.append(f"The data are from the sheet {quote_text(sheet_name)}.")

    def iter_blocks(self, float_columns: Collection[int]) -> Iterator[RowBlock]:
        rows = self.sheet.to_python(skip_empty_area=False)
        # A cell merged down a column is stored once, but is seen in each of its rows.
        for (top, left), (bottom, right) in (self.has_merges and self.sheet.merged_cell_ranges) or ():
            if top + 1 >= self.first_row and left == right < len(self.names):
                for row in rows[top : bottom + 1]:
                    row[left] = rows[top][left]
        if body := rows[self.first_row - 1 :]:
            columns = [pa.chunked_array([list(map(self._format_cell, cells))]) for cells in zip(*body, strict=True)]
            yield self.first_row + np.arange(len(body)), columns, 1.0

    def _format_cell(self, cell: object) -> str:
        """Return text that reads back exactly, and in one way only: 1.25 stays, but 1.125 becomes 1.1250."""
        text = str(cell)
        if not isinstance(cell, float):
            return text
        text = text + "0" if text[-4:-3] == "." and "e" not in text else text.removesuffix(".0")
        return text.replace(".", self.options.decimal or ".")
