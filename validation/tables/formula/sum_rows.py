"""Detect a row of the sample whose values are the sums of the other rows."""

from collections.abc import Iterable

import numpy as np

from validation.tables.io.totals import FOOTER_ROW_COUNT, reject_total_row
from validation.tables.options import ReadOptions

_RELATIVE_TOLERANCE = 1e-3  # Empirical: the rounding of a total that was saved as displayed.


def reject_sum_rows(columns: Iterable[object], rows: np.ndarray, options: ReadOptions) -> None:
    """Reject the first row, or a footer row, if its values are the totals of the other rows."""
    numeric_columns = [column for column in columns if isinstance(column, np.ndarray)]
    for index in range(max(4, len(rows) - FOOTER_ROW_COUNT), len(rows)):
        if _is_total([(column[index], column[:index]) for column in numeric_columns], is_last=index == len(rows) - 1):
            reject_total_row(rows[index], "holds the sums of the rows above it", options, rows[-1])
    if len(rows) > 4 and _is_total([(column[0], column[1:]) for column in numeric_columns], is_last=False):
        reject_total_row(rows[0], "holds the sums of the rows below it", options)


@np.errstate(all="ignore")
def _is_total(cells: list[tuple[float, np.ndarray]], is_last: bool) -> bool:
    """Return whether each value in `cells` is the sum or the mean of its addends, to `_RELATIVE_TOLERANCE`.

    Sums also arise by chance, so single digits are ignored, and one sum must exceed all its addends unless the row is
    the last and holds only sums.
    """
    cells = [(value, addends) for value, addends in cells if np.isfinite(value)]
    sums = []
    for value, addends in cells:
        total = addends.sum()
        if not np.isfinite(total):
            addends = addends[np.isfinite(addends)]
            total = addends.sum()
        is_sum = np.isclose(total, value, rtol=_RELATIVE_TOLERANCE, atol=0)
        is_near_mean = np.isclose(total / len(addends), value, rtol=_RELATIVE_TOLERANCE, atol=0)
        if is_sum:
            sums.append((abs(value), np.abs(addends).max(initial=0)))
        # The next year or date is within 0.1% of the mean of those before it, but is not among them.
        elif not (is_near_mean and addends.min() <= value <= addends.max()):
            return False
    is_final_sum_row = is_last and len(sums) == len(cells)
    return any(total not in range(10) and (is_final_sum_row or total > largest) for total, largest in sums)
