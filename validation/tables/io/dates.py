"""Parse a text column under each plausible date format."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from validation.tables.io.cells import MONTH, MONTH_ENDING, is_number, match_cells
from validation.tables.options import ReadOptions

_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+ ?(Z|[-+][\d:]+)?)?$"
_EPOCH = np.datetime64(0, "us")
_PART = rf"(\d{{1,4}}|{MONTH})(?:st|nd|rd|th|{MONTH_ENDING})?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)\pL*,? )?"
_DATE = rf"(?i)^{_WEEKDAY}{_PART}[-/., ]+{_PART}[-/., ]+{_PART}(?:[T, ]+(\d\d?:\d\d.*))?$"
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%b/%Y", "%b/%d/%Y", "%Y/%b/%d")
_SHORT_ORDERS = ("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d/%b/%y", "%b/%d/%y")
_LAST_SHORT_YEAR = 2039  # Python takes 55 for 2055, which in a table is at least as likely to be 1955.


def parse_dates(text: pa.Array, pattern: str) -> pd.Series:
    """Parse `text` as UTC times in microseconds, with NaT where a cell does not fit `pattern`."""
    if pattern == "ISO8601":
        with suppress(pa.ArrowInvalid):  # Arrow is faster, and unlike pandas 2 it is not limited to 1677–2262.
            return text.cast(pa.timestamp("us")).to_pandas()
    times = pd.to_datetime(text.to_pandas(), format=pattern, utc=True, errors="coerce")
    return times.dt.tz_localize(None).dt.as_unit("us")


def count_days(times: pd.Series) -> np.ndarray:
    return (times.to_numpy() - _EPOCH) / np.timedelta64(1, "D")


def classify_zone(text: pa.Array) -> str:
    """Return the unit of the times in `text`. It is empty for UTC, which is compatible with both other units."""
    offsets = text.filter(match_cells(text, r":\d\d.*[-+Z]"))
    return "a time zone" if match_cells(offsets, r":.*[-+][0:]*[1-9]").any() else "" if len(offsets) else "no time zone"


def parse_candidate_formats(
    text: pa.Array, requested_format: str | None, fitted_format: str | None
) -> dict[str, pd.Series]:
    """Parse `text` under each format that reads the most cells.

    `requested_format` takes precedence, and `fitted_format` breaks ties.
    """
    if requested_format and (times := parse_dates(text, requested_format)).count():
        return {requested_format: times}
    if match_cells(text.drop_null(), rf"{_ISO}|^\d{{4}}-\d\d$" if fitted_format else _ISO).all():
        return {"ISO8601": parse_dates(text, "ISO8601")}
    if not (is_date := match_cells(text, _DATE)).any():
        return {}
    text = pc.if_else(is_date, text, None)
    days = pc.replace_substring_regex(text, _DATE, r"\1/\2/\3")
    time_of_day = parse_dates(pc.replace_substring_regex(text, _DATE, r"1970-01-01 \4"), "mixed") - _EPOCH
    # With points, a short year is never written first.
    short_orders = [order for order in _SHORT_ORDERS if not (order[1] == "y" and match_cells(text, r"^\d+\.").any())]
    times_by_format = {order: parse_dates(days, order) + time_of_day for order in (*_ORDERS, *short_orders)}
    times_by_format |= {
        order: times_by_format[order].where(times_by_format[order].dt.year <= _LAST_SHORT_YEAR)
        for order in short_orders
    }
    max_parsed_count = max(times.count() for times in times_by_format.values())
    best = {order: times for order, times in times_by_format.items() if times.count() == max_parsed_count > 0}
    if chosen := next((order for order in (requested_format, fitted_format) if order in best), None):
        return {chosen: best[chosen]}
    # The column rules out the fitted order, which would give some cells another value.
    is_conflict = (
        not requested_format
        and fitted_format in times_by_format
        and any((times_by_format[fitted_format] - each).dropna().any() for each in best.values())
    )
    return best | {fitted_format: times_by_format[fitted_format]} if fitted_format and is_conflict else best


def has_numeric_date_format(options: ReadOptions) -> bool:
    """Return whether dates in `options.date_format` also parse as numbers, as 20240131 and 01.2024 do."""
    return is_number(pd.Timestamp(2000, 1, 1).strftime(options.date_format or ""))


def are_compact_dates(values: np.ndarray) -> bool:
    """Return whether all `values` are valid dates of the form YYYYMMDD."""
    in_range = 19000101 <= np.fmin.reduce(values) <= np.fmax.reduce(values) <= 21001231
    return (
        in_range and parse_dates(pa.array(values[~np.isnan(values)].astype(int)).cast("string"), "%Y%m%d").notna().all()
    )
