"""Interpret the cells of new rows under the schema that the fit recorded, or refuse them by row and column."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from validation.tables.io import dates
from validation.tables.io.cells import GROUP_SEPARATORS, NUMBER_PATTERNS, is_number, normalise_label, normalise_text
from validation.tables.io.table import ColumnSchema, ColumnValues, TableSource
from validation.tables.options import ReadOptions, TableError, quote_text

_BOOLEANS = {"true": Decimal(1), "false": Decimal(0)}
_MIN_ROUNDED_IDENTIFIER = 10**11  # Spreadsheets round from here up. Smaller numbers, such as R's 1e+05, are exact.
_NUMBER_PATTERNS = {mark: re.compile(pattern) for mark, pattern in NUMBER_PATTERNS.items()}


class NewColumn(NamedTuple):
    """A column of a table of new rows, after `read_columns`. `rows` are the numbers of its cells."""

    table: TableSource
    name: str
    rows: np.ndarray

    @property
    def schema(self) -> ColumnSchema:
        return self.table.schemas[self.name]

    @property
    def fitted_schema(self) -> ColumnSchema:
        return self.table.fitted_schemas[self.name]


def require_same_kind_and_unit(column: NewColumn, values: ColumnValues) -> None:
    """Refuse `values` that have another kind or unit than the fitted column, unless all are missing."""
    fitted, actual, is_filled = column.fitted_schema, column.schema, pd.notna(values)
    if not is_filled.any():
        return
    location = f"row {column.rows[is_filled.argmax()]} of {column.table.name}"
    if actual.kind != fitted.kind:
        raise TableError(
            f"Column {quote_text(column.name)} held {fitted.kind} in the fit, but {location} has {actual.kind}."
        )
    if _are_incompatible_units(fitted.unit, actual.unit):
        raise TableError(
            f"Column {quote_text(column.name)} had {fitted.unit or 'no unit'} in the fit, but {location} has "
            f"{actual.unit or 'no unit'}, so its value is ambiguous. Write both tables in the same way."
            + " A workbook stores the cell 20% as the number 0.2."
            * ("%" in (fitted.unit, actual.unit))
        )


def _are_incompatible_units(first_unit: str, second_unit: str) -> bool:
    """A currency sign may be omitted, since it does not scale the number. 20% could be 20 or 0.2."""
    units = {first_unit, second_unit}
    return len(units) == 2 and ("%" in units or "" not in units)


def list_spellings(level: Any) -> list[str]:
    """Return the texts that identify `level` exactly: "3" for 3.0, and also "0.1" for the float32 nearest 0.1."""
    if not isinstance(level, float):
        return [str(level)]
    if level.is_integer():
        return [str(int(level))]
    return [str(level), str(np.float32(level))] if float(np.float32(level)) == level else [str(level)]


def match_levels(column: NewColumn, labels: pd.Categorical, levels: Sequence[Any]) -> list[Any]:
    """Return the value of each of `labels.categories`: one of the fitted `levels`, a new level, or None if missing.

    A label is compared by its spelling first, and then by the values that it can denote, so that `1.0` is `001`,
    `TRUE` is `True`, and `31/01/2024` is `2024-01-31`.
    """
    options = column.table.options
    if column.schema.kind == "durations":  # They are already in days.
        return list(labels.categories)
    texts = [normalise_text(label) for label in labels.categories]
    spellings = _index_spellings(levels, column.fitted_schema)
    known = dict.fromkeys(options.missing_markers) | spellings | {"": None}
    if known.keys() >= set(texts):
        return [known[text] for text in texts]

    # The marks of a missing value are compared by value too, so that -999.0 is missing where -999 is.
    candidates = dict.fromkeys(options.missing) | spellings
    level_values, label_values = _parse_values(column, list(candidates), texts)
    matches_by_value = defaultdict(list)
    for level, values in zip(candidates.values(), level_values, strict=True):
        if not (options.exact_levels and isinstance(level, str) and column.table.delimiter):
            for value in values:
                matches_by_value[value].append((level, len(values) == 1))
    matches_by_text = defaultdict(list)
    for spelling, level in () if options.exact_levels else spellings.items():
        for text in _list_decodings(spelling, options):
            matches_by_text[normalise_label(text)].append((level, True))
    level_zone = column.fitted_schema.unit or dates.classify_zone(pa.array(spellings, pa.string()))
    has_dates = any(map(_contains_dates, level_values))
    has_zone_conflict = has_dates and _are_incompatible_units(level_zone, dates.classify_zone(pa.array(texts)))

    def match_label(index: int, text: str, values: set[Hashable]) -> Any:
        if text in known:
            return known[text]
        matches = matches_by_text.get(normalise_label(text), [])
        if is_by_value := not matches:
            matches = [match for value in values for match in matches_by_value.get(value, ())]
        is_unique = len({level for level, _ in matches}) == 1 and not (is_by_value and len(values) > 1)
        if has_zone_conflict and _contains_dates(values):
            cause = "may be one of the fitted dates in another time zone"
        elif is_unique and all(is_certain for _, is_certain in matches):
            return matches[0][0]
        elif matches:
            cause = f"may or may not be the level {quote_text(matches[0][0])}"
        elif any(_is_rounded_from(value, matches_by_value) for value in values):
            cause = "may be a level that has lost digits"
        elif has_dates and is_number(text):
            cause = "may be one of the fitted dates as a serial number"
        else:
            return text
        row = column.rows[np.argmax(labels.codes == index)]
        raise TableError(
            f"Column {quote_text(column.name)} has {quote_text(text)} in row {row} "
            f"of {column.table.name}, which {cause}. Write it as in the fitted table."
        )

    return [match_label(index, *pair) for index, pair in enumerate(zip(texts, label_values, strict=True))]


def _contains_dates(values: set[Hashable]) -> bool:
    return any(isinstance(value, float) for value in values)


def _is_rounded_from(value: Hashable, level_values: Iterable[Hashable]) -> bool:
    """Whether `value` may be one of `level_values` in exponent notation, as 1.23457E+11 may be 123456789012."""
    if not isinstance(value, Decimal) or not value.is_finite() or int(value.as_tuple().exponent) <= 0:
        return False
    tolerance = max(Decimal(10) ** int(value.as_tuple().exponent), abs(value) / 2**52)
    is_near_level = any(isinstance(each, Decimal) and abs(each - value) < tolerance for each in level_values)
    return is_near_level and abs(value) >= _MIN_ROUNDED_IDENTIFIER


def _index_spellings(levels: Sequence[Any], schema: ColumnSchema) -> dict[str, Any]:
    if schema.kind == "dates":  # The levels are days since 1970.
        times = (np.array(levels) * 86_400e3).round().astype("M8[ms]")
        return dict(zip(np.datetime_as_string(times).tolist(), levels, strict=True))
    return {normalise_text(spelling): level for level in levels for spelling in list_spellings(level)}


def _list_decodings(text: str, options: ReadOptions) -> set[str]:
    """Return `text`, and what it becomes if only one of the two tables is UTF-8 and `options.encoding` read both."""
    misdecoded = text.encode(errors="replace").decode(options.encoding, errors="replace")
    repaired = text.encode(options.encoding, errors="replace").decode(errors="replace")
    return {text, misdecoded, repaired}


def _parse_values(column: NewColumn, spellings: list[str], labels: list[str]) -> list[list[set[Hashable]]]:
    """Return the values that each of `spellings` and of `labels` can denote: floats for dates, Decimals for numbers."""
    date_format = column.table.options.date_format
    parsed_by_format = [
        dates.parse_candidate_formats(pa.array(texts, pa.string()), date_format, "ISO8601")
        for texts in (spellings, labels)
    ]
    shared_formats = parsed_by_format[0].keys() & parsed_by_format[1].keys()
    fitted = column.fitted_schema
    marks = (fitted.decimal if fitted.kind == "labels" else ".", column.schema.decimal)
    parsed = []
    for texts, times, mark in zip((spellings, labels), parsed_by_format, marks, strict=True):
        days = [dates.count_days(times[order].dt.round("ms")) for order in shared_formats or times]
        date_values = ({each[index] for each in days if not np.isnan(each[index])} for index in range(len(texts)))
        parsed.append([each or _parse_numbers(text, mark) for each, text in zip(date_values, texts, strict=True)])
    return parsed


def _parse_numbers(text: str, decimal: str | None) -> set[Hashable]:
    """Return each number that `text` can denote. `decimal` is the mark that settles 1.250, if it is known."""
    if text.casefold() in _BOOLEANS:
        return {_BOOLEANS[text.casefold()]}
    if re.search(r"[eE][-+−]?\d{4}", text):  # A hexadecimal identifier, beyond the range of any float.
        return set()
    digits = text.strip("%$£€¥" + GROUP_SEPARATORS)
    marks = [mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.match(digits)]
    numbers = set()
    for mark in [decimal] if decimal in marks else marks:
        ungrouped = re.sub(f"[{'.,'.strip(mark)}{GROUP_SEPARATORS}]", "", digits)
        numbers.add(Decimal(ungrouped.replace(",", ".").replace("−", "-")))
    return {*numbers, *(number / 100 for number in numbers if "%" in text)}
