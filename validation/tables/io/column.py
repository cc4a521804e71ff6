"""Convert a column of cells to floats or a category, and reject ambiguous cells."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from validation.progress import ProgressCallback
from validation.rendering.formatting import format_count
from validation.tables.io import dates
from validation.tables.io.cells import (
    ANY_NUMBER_PATTERN,
    GROUP_SEPARATORS,
    NUMBER_PATTERNS,
    UNIT_PATTERN,
    has_unit,
    match_cells,
    normalise_label,
    normalise_text,
)
from validation.tables.io.table import ColumnSchema, ColumnValues, TableSource
from validation.tables.options import TableError, quote_text

_MAX_LEVELS_LISTED = 5
_SIMILAR_LEVELS_MESSAGE = "has both {!r} and {!r}. Spell them alike, or keep them apart with --exact-levels."


def read_columns(
    table: TableSource, requested_columns: dict[int, bool], progress: ProgressCallback
) -> tuple[dict[int, ColumnValues], np.ndarray]:
    """Return the values of each column in `requested_columns`, and the row numbers."""
    cells, rows = table.load_cells(requested_columns, progress)
    if not len(rows):
        raise TableError(f"{table.name} has column names but no rows of data.")
    return {
        i: ColumnConverter(table, table.names[i], rows, requested_columns[i]).convert(next(cells))
        for i in requested_columns
    }, rows


class ColumnConverter:
    """Convert the column `name` of `table`. `rows` holds the row number of each cell."""

    def __init__(self, table: TableSource, name: str, rows: np.ndarray, is_category: bool) -> None:
        self.table, self.name, self.rows, self.as_category = table, name, rows, is_category
        self.options, self.fitted = table.options, table.fitted_schemas.get(name)
        self.schema = table.schemas[name] = ColumnSchema(decimal=table.decimal)

    def convert(self, cells: pa.ChunkedArray) -> ColumnValues:
        """Return floats with NaN where missing, or a category. The labels of new rows are returned unparsed."""
        arrow_type, types = cells.type, pa.types
        if types.is_dictionary(arrow_type) and self.fitted:
            return self.convert(cells.cast(arrow_type.value_type))
        if types.is_dictionary(arrow_type):
            levels = cells.to_pandas().array
            missing = [level for level in levels.categories if str(level) in self.options.missing]
            return self._record_category(levels.remove_categories(missing))
        if types.is_duration(arrow_type):
            return self._convert_durations(cells.to_pandas())
        is_text = arrow_type in (pa.string(), pa.large_string(), pa.string_view())
        try:
            if self.fitted and self.as_category:
                self.schema.kind, self.schema.decimal = "labels", self.table.decimal if is_text else "."
                return cells.cast(pa.large_string()).dictionary_encode().to_pandas().array
            if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
                zone = {None: "no time zone", "UTC": ""}.get(getattr(arrow_type, "tz", None), "a time zone")
                return self._convert_to_days(cells.cast(pa.timestamp("us"), safe=False).to_pandas(), "ISO8601", zone)
            if (
                is_text
                or dates.has_numeric_date_format(self.options)
                or (self.as_category and types.is_integer(arrow_type))
            ):
                return self._convert_text(pc.utf8_trim_whitespace(cells.cast(pa.large_string())))
            return self._convert_numbers(cells)
        except pa.ArrowException:
            raise self._build_error(f"holds {arrow_type}, not numbers, dates or text.") from None

    def _convert_text(self, raw: pa.ChunkedArray) -> ColumnValues:
        text = self.table.mask_missing(raw)
        is_filled, is_numeric = np.asarray(text.is_valid()), match_cells(text, ANY_NUMBER_PATTERN)
        if self.as_category:
            return (
                self._convert_numeric_labels(text, raw)
                if (is_numeric == is_filled).all()
                else self._convert_labels(text, raw)
            )
        fitted_kind, fitted_format = (self.fitted.kind, self.fitted.date_format) if self.fitted else (None, None)
        if is_filled.any() and fitted_kind != "numbers" and dates.has_numeric_date_format(self.options):
            times = dates.parse_dates(text, pattern := str(self.options.date_format))
            if ((times.dt.strftime(pattern) == text.to_pandas()) == is_filled).all():
                return self._convert_to_days(times, pattern, "no time zone")
        if fitted_kind == "durations" and not is_numeric.any():
            with suppress(ValueError):
                return self._convert_durations(pd.to_timedelta(text.to_pandas()))
        if (is_numeric == is_filled).all():
            return self._convert_numbers(self._normalise_decimal_mark(text, self.table.decimal))
        if (amounts := self._convert_amounts(text, is_filled)) is not None:
            return amounts
        if is_numeric.any():
            raise self._build_error(
                f"has numbers, but also {self._describe_cell(text, is_filled & ~is_numeric)}. "
                "Correct the cell, or use --missing TEXT or --skip-rows ROW; C(name) makes a category."
            )
        if (match_cells(text, "^(?i:true|false)$") == is_filled).all():
            return self._convert_numbers(pc.equal(pc.utf8_lower(text), "true"))
        if parsed_by_format := dates.parse_candidate_formats(text, self.options.date_format, fitted_format):
            return self._convert_dates(text, is_filled, parsed_by_format)
        if fitted_kind:
            raise self._build_error(f"held {fitted_kind} in the fit, but has {self._describe_cell(text, is_filled)}.")
        if has_unit(text.unique().drop_null()).mean() >= 0.5:
            raise self._build_error(
                f"has {self._describe_cell(text, has_unit(text))}. Write numbers without "
                "units or with one sign throughout, describe dates as in --date-format %d/%m/%y, or use C(name)."
            )
        return self._convert_labels(text, raw)

    def _convert_numbers(self, cells: pa.ChunkedArray) -> np.ndarray:
        pa.default_memory_pool().release_unused()  # Return the previous column's chunks to the system.
        values = cells.cast(pa.float64(), safe=False).to_numpy()
        for marker in self.options.missing:
            number = pd.to_numeric(marker.replace(",", "."), errors="coerce")
            values = np.where(values == (np.float32(number) if cells.type == pa.float32() else number), np.nan, values)
        if not self.as_category and dates.are_compact_dates(values):
            self._add_note("is read as numbers. If it holds dates, use --date-format %Y%m%d.")
        return values

    def _convert_amounts(self, text: pa.ChunkedArray, is_filled: np.ndarray) -> np.ndarray | None:
        """Parse numbers that share one unit, such as $ or %, reading (5) as −5. Return None for any other column."""
        units = pc.struct_field(pc.extract_regex(text, UNIT_PATTERN), "sign").drop_null()
        if (
            0 < len(units) < is_filled.sum()
            or len(units.unique()) > 1
            or match_cells(text, rf"\d{UNIT_PATTERN}\d").any()
        ):
            return None
        unitless = pc.replace_substring_regex(text, UNIT_PATTERN, "", max_replacements=1)
        if not match_cells(unitless, "^[-−]").any() and match_cells(unitless, r"^\d").any():
            unitless = pc.replace_substring_regex(unitless, r"^\((.*)\)$", r"-\1")
        if (match_cells(unitless, ANY_NUMBER_PATTERN) != is_filled).any():
            return None
        self.schema.unit = units[0].as_py() if len(units) else ""
        self._add_note(f"is counted in {units[0]}." if len(units) else "has numbers in brackets, read as negative.")
        in_thousands = match_cells(text, r"^\PL*[$£¥] ?\d+,\d{3}\b").any()
        return self._convert_numbers(
            self._normalise_decimal_mark(unitless, self.table.decimal or ("." if in_thousands else None))
        )

    def _normalise_decimal_mark(self, text: pa.ChunkedArray, decimal: str | None) -> pa.Array:
        """Rewrite `text` with a decimal point and no grouping. `decimal` resolves ambiguous cells such as 1,250."""
        matches_by_mark = {mark: match_cells(text, pattern) for mark, pattern in NUMBER_PATTERNS.items()}
        mark = self.options.decimal or max(matches_by_mark, key=lambda mark: matches_by_mark[mark].sum())
        if (is_invalid := np.asarray(text.is_valid()) & ~matches_by_mark[mark]).any():
            raise self._build_error(
                f"has {self._describe_cell(text, is_invalid)}, but its decimal mark is '{mark}'. Write it one way."
            )
        if (matches_by_mark["."] == matches_by_mark[","]).all() and (has_mark := match_cells(text, "[.,]")).any():
            if not decimal and (not self.table.defaults_to_decimal_point or match_cells(text, ",").any()):
                raise self._build_error(
                    f"has {self._describe_cell(text, has_mark)}, where the mark may be decimal or may group "
                    "thousands. Name the decimal mark with --decimal . or --decimal ,"
                )
            mark = self.options.decimal or decimal or "."
            if match_cells(text, f"[{'.,'.strip(mark)}]").any():
                self._add_note(f"is read with '{'.,'.strip(mark)}' as grouping thousands.")
        self.schema.decimal = "," if mark == "," else self.schema.decimal
        text = pc.replace_substring_regex(text, f"[{'.,'.strip(mark)}{GROUP_SEPARATORS}]", "")
        return pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-")

    def _convert_dates(
        self, text: pa.ChunkedArray, is_filled: np.ndarray, parsed_by_format: dict[str, pd.Series]
    ) -> np.ndarray:
        times, *others = parsed_by_format.values()
        if (is_invalid := is_filled & times.isna().to_numpy()).any():
            raise self._build_error(
                f"has dates, but {self._describe_cell(text, is_invalid)} cannot be read as one. "
                "Correct it, or use --date-format FORMAT, --missing TEXT or --skip-rows ROW."
            )
        if not all(map(times.equals, others)):
            choices = " or ".join(f"--date-format {order}" for order in parsed_by_format)
            raise self._build_error(
                f"has dates, such as {self._describe_cell(text, is_filled)}, that fit several orders. Use {choices}."
            )
        return self._convert_to_days(
            times, next(iter(parsed_by_format)) if not others else "ISO8601", dates.classify_zone(text)
        )

    def _convert_to_days(self, times: pd.Series, date_format: str, zone: str) -> np.ndarray:
        self.schema.kind, self.schema.date_format, self.schema.unit = "dates", date_format, zone
        self._add_note(
            f"holds dates from {times.min().date()} to {times.max().date()}, counted in days since 1970-01-01."
        )
        return dates.count_days(times)

    def _convert_durations(self, durations: pd.Series) -> np.ndarray:
        self.schema.kind = "durations"
        self._add_note("holds durations, counted in days.")
        return durations.to_numpy() / np.timedelta64(1, "D")

    def _convert_numeric_labels(self, text: pa.ChunkedArray, raw: pa.ChunkedArray) -> ColumnValues:
        """Convert numeric labels to floats, or keep them as text if that would merge levels such as 1.1 and 1.10."""
        values = self._convert_numbers(self._normalise_decimal_mark(text, self.table.decimal))
        if (np.abs(values) >= 2**53).any():
            return self._convert_labels(text, raw)
        by_spelling = pd.Series(values, text.to_pandas()).groupby(level=0, sort=False).first().dropna()
        duplicates = by_spelling[by_spelling.duplicated(keep=False)].sort_values(kind="stable").index
        if len(duplicates) and not self.options.exact_levels:
            raise self._build_error(_SIMILAR_LEVELS_MESSAGE.format(*duplicates[:2]))
        return self._convert_labels(text, raw) if len(duplicates) else values

    def _convert_labels(self, text: pa.ChunkedArray, raw: pa.ChunkedArray) -> pd.Categorical:
        options, category = (
            self.options,
            pd.Categorical(text.dictionary_encode().to_pandas().map(normalise_text, "ignore")),
        )
        levels = sorted(category.categories)
        is_na_undeclared = "NA" not in (*options.missing, *options.not_missing)
        if (
            is_na_undeclared
            and all(re.fullmatch("[A-Z]{2,5}", level) for level in levels)
            and match_cells(raw, "^NA$").any()
        ):
            raise self._build_error(
                f"has {self._describe_cell(raw, match_cells(raw, '^NA$'))}, "
                f"among codes such as {quote_text(levels[0])}. "
                "Say which it is with --missing NA or --not-missing NA."
            )
        level_by_key: dict[str, str] = {}
        for level in () if options.exact_levels else levels:
            if (first := level_by_key.setdefault(normalise_label(level), level)) != level:
                raise self._build_error(_SIMILAR_LEVELS_MESSAGE.format(first[:40], level[:40]))
        return self._record_category(category.reorder_categories(levels))

    def _record_category(self, category: pd.Categorical) -> pd.Categorical:
        """Record `category` in the schema, and add a note if the formula did not declare it with C(...)."""
        self.schema.kind = "labels"
        if not self.as_category:
            levels = category.remove_unused_categories().categories
            listed_levels = ", ".join(map(quote_text, levels[:_MAX_LEVELS_LISTED])) + (
                ", …" if len(levels) > _MAX_LEVELS_LISTED else "."
            )
            self._add_note(f"is a category with {format_count(len(levels), 'level')}: {listed_levels}")
        return category

    def _describe_cell(self, text: pa.ChunkedArray, mask: np.ndarray) -> str:
        return f"{quote_text(text[int(mask.argmax())].as_py())} in row {self.rows[mask.argmax()]}"

    def _add_note(self, note: str) -> None:
        self.table.notes.append(f"{quote_text(self.name)} {note}")

    def _build_error(self, cause: str) -> TableError:
        return TableError(f"Column {quote_text(self.name)} {cause}")
