"""The orders of the rows in which to look for autocorrelation: by each time-like predictor, and as in the table."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from validation.tables.formula.parsing import Formula, find_column_indices
from validation.tables.formula.sample import Sample
from validation.tables.io.table import ColumnValues

_TIME_UNITS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second", "time")
_TIME_WORDS = {*_TIME_UNITS, *(f"{unit}s" for unit in _TIME_UNITS), "yr", "date", "datetime", "timestamp", "period"}
_GRID_TOLERANCE = 0.05  # In steps. Allows for fractional years that were saved to three decimals.


class Ordering(NamedTuple):
    """`next_rows` has the index of the row after each row of the subsample, or its own index if it is last.

    `column_name` is the predictor that sorts the rows, or None for the order of the table. `series_names` are
    the categories whose combinations are separate series.
    """

    column_name: str | None
    next_rows: np.ndarray
    series_names: tuple[str, ...] = ()


def split_words(name: str) -> list[str]:
    """Split a column name in snake case or camel case into lower-case words."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]


def generate_orderings(formula: Formula, sample: Sample) -> Iterator[Ordering]:
    """Yield the order of each time-like predictor of `formula`, and then that of the table."""
    uses = set(formula.iter_column_uses(response=False))
    # Sorting by the response orders the residuals of any model, so both kinds of ordering exclude it.
    response_columns = find_column_indices(formula.response)
    categories = {
        index for index, is_declared in uses if is_declared or isinstance(sample.columns[index], pd.Categorical)
    }
    for index in sorted({index for index, _ in uses} - response_columns):
        name, values = sample.table.names[index], sample.columns[index]
        if isinstance(values, np.ndarray) and _is_time_like(name, values, sample):
            series_indices = sorted(categories - {index})
            series_columns = [sample.columns[category] for category in series_indices]
            series_names = tuple(sample.table.names[category] for category in series_indices)
            yield Ordering(name, _find_next_rows(values, series_columns, sample), series_names)

    next_rows = np.minimum(sample.subsample_indices + 1, len(sample.rows) - 1)
    steps = sample.targets[next_rows] - sample.targets[sample.subsample_indices]
    if steps.min() < 0 < steps.max():
        yield Ordering(None, next_rows)


def _is_time_like(name: str, values: np.ndarray, sample: Sample) -> bool:
    """Test for dates, a name such as `year`, or distinct values that fill at least half of a regular grid."""
    if name in sample.table.date_columns or not _TIME_WORDS.isdisjoint(split_words(name)):
        return True
    row_count, subsample = len(sample.rows), values[sample.rows.index[sample.subsample_indices]]
    if len(np.unique(subsample)) < len(subsample):
        return False
    extent = np.ptp(values if len(values) == row_count else values[sample.rows.index])
    steps = [extent / (row_count - 1), *([1.0] if row_count - 1 <= extent <= 2 * row_count else [])]
    offsets = ((subsample - subsample[0]) / step for step in steps)
    return any(np.abs(offset - offset.round()).max() < _GRID_TOLERANCE for offset in offsets)


def _find_next_rows(time: np.ndarray, series_columns: list[ColumnValues], sample: Sample) -> np.ndarray:
    """Return the row after each subsampled row in order of `time`.

    Where times repeat, each combination of `series_columns` is a series of its own. Ties that remain are broken at
    random, since the order of the table may depend on the response.
    """
    time = time[sample.rows.index]
    order, series = np.argsort(time), np.zeros(len(time), int)
    if not np.diff(time[order]).all():
        for column in series_columns:
            codes, levels = pd.factorize(column[sample.rows.index])
            series, _ = pd.factorize(series * len(levels) + codes)
        time_ranks, times = pd.factorize(time, sort=True)
        order = np.argsort(series * len(times) + time_ranks + np.random.default_rng(0).random(len(time)))
    next_rows = np.arange(len(time))
    next_rows[order[:-1]] = order[1:]
    next_rows = next_rows[sample.subsample_indices]
    return np.where(series[next_rows] == series[sample.subsample_indices], next_rows, sample.subsample_indices)
