"""Reject rows that are labelled as totals or summaries."""

import re
from collections.abc import Sequence

import numpy as np

from validation.tables.options import ReadOptions, TableError, quote_text

_TOTAL = r"(sub-?|grand )?totals?|totale|totaal|sum|summe|gesamt|insgesamt"
TOTAL_LABEL = rf"(?i)^({_TOTAL})( *[:(].*)?$|^(\S+ ){{1,4}}(sub)?total$"
_SUMMARY_LABEL = r"(?i)(mean|average|avg|median|mittelwert|moyenne|standard deviation|std?\.? ?dev\.?):?"
FOOTER_ROW_COUNT = 8


def reject_total_row(row: int, reason: str, options: ReadOptions, last_row: int = 0) -> None:
    """Raise `TableError` unless `options.keep_totals`. `last_row` is the table's last row if `row` is near it."""
    if not options.keep_totals:
        range_hint = f" ({row}-{last_row} with the rows below)" if row < last_row else ""
        raise TableError(
            f"Row {row} {reason}, so it looks like a total and not an observation. "
            f"Leave it out with --skip-rows {row}{range_hint}, or use --keep-totals."
        )


def reject_summary_rows(
    head: Sequence[Sequence[str]], tail: Sequence[Sequence[str]], rows: np.ndarray, options: ReadOptions
) -> None:
    """Reject a footer row labelled as a mean or SD. Outside the first column, a repeated label counts as data."""

    def is_repeated(label: str, column_index: int) -> bool:
        columns = (
            [cells[column_index].strip() for cells in part if column_index < len(cells)] for part in (head, tail)
        )
        return any(column.count(label) > 1 for column in columns)

    footer = tail[-FOOTER_ROW_COUNT:]
    for row, cells in zip(rows[len(rows) - len(footer) :], footer, strict=True):
        for column_index, cell in enumerate(cells):
            if re.fullmatch(_SUMMARY_LABEL, cell) and (column_index == 0 or not is_repeated(cell, column_index)):
                reject_total_row(row, f"is labelled {quote_text(cell)}", options, rows[-1])
