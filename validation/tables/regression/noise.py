"""Noise that is not white: the term ar1(time | g), and the option `noise_by`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evidence_core import AR1Noise, GroupedNoise
from validation.tables.formula.inputs import InputRows
from validation.tables.formula.parsing import Formula
from validation.tables.formula.sample import Sample
from validation.tables.formula.special_terms import ParsedAutoregression
from validation.tables.options import MAX_NOISE_LEVELS, TableError, quote_text
from validation.tables.regression.grouping import Grouping, build_grouping
from validation.tables.regression.terms import add_numeric_input

_GRID_TOLERANCE = 0.1  # In steps. The starts of months lie within 0.09 of a regular grid.
_MIN_MONTH_DAYS = 28
_MAX_STEP_COUNT = 2**50


@dataclass(frozen=True)
class TimeGrid:
    """The times `origin` + k·`step` for whole k. A time may miss its grid point by `tolerance` steps."""

    origin: float
    step: float
    tolerance: float

    def count_steps(self, times: np.ndarray) -> np.ndarray:
        return np.rint((times - self.origin) / self.step)

    def contains(self, times: np.ndarray) -> np.ndarray:
        steps = self.count_steps(times)
        is_near = np.abs((times - self.origin) / self.step - steps) <= self.tolerance
        return is_near & (np.abs(steps) < _MAX_STEP_COUNT)


@dataclass(frozen=True, eq=False)
class AutoregressiveTerm:
    """AR(1) noise in the input `time_input`, within each level of `series`. φ is the correlation over one step."""

    name: str
    time_input: int
    grid: TimeGrid
    series: Grouping | None

    def encode(self, rows: InputRows) -> tuple[np.ndarray, np.ndarray]:
        """Return the time in steps, and the index of the series, for each of `rows`."""
        series = self.series.encode(rows) if self.series else np.zeros(len(rows), int)
        return self.grid.count_steps(rows[self.time_input]), series

    def build_specification(self, rows: InputRows) -> AR1Noise:
        return AR1Noise(*self.encode(rows))


@dataclass(frozen=True, eq=False)
class GroupedNoiseTerm:
    """A noise SD for each level of `grouping`."""

    grouping: Grouping

    def build_specification(self, rows: InputRows) -> GroupedNoise:
        return GroupedNoise(self.grouping.encode(rows))


def build_noise_term(formula: Formula, sample: Sample) -> AutoregressiveTerm | GroupedNoiseTerm | None:
    if formula.autoregression and formula.noise_group:
        raise TableError(
            "ar1(...) cannot be combined with --noise-by. If the variances' ratios are known, use --weights."
        )
    if formula.autoregression:
        return _build_autoregressive_term(formula.autoregression, sample)
    if not formula.noise_group:
        return None
    grouping = build_grouping([formula.noise_group], sample)
    if not 2 <= len(grouping.labels) <= MAX_NOISE_LEVELS:
        raise TableError(
            f"--noise-by takes a category of 2 to {MAX_NOISE_LEVELS} levels, and {quote_text(grouping.name)} has "
            f"{len(grouping.labels):,}."
        )
    return GroupedNoiseTerm(grouping)


def _build_autoregressive_term(parsed: ParsedAutoregression, sample: Sample) -> AutoregressiveTerm:
    time_input = add_numeric_input(parsed.time, "The time of ar1", sample)
    time_name = sample.factors.format_name(parsed.time)
    series = build_grouping(parsed.groups, sample) if parsed.groups else None
    name = f"ar1({time_name} | {series.name})" if series else f"ar1({time_name})"
    grid = find_time_grid(sample.rows[time_input], is_date=time_name in sample.table.date_columns)
    if grid is None:
        raise TableError(
            f"{quote_text(name)} needs two times or more that are whole numbers or evenly spaced, with any gaps. "
            f"Round {quote_text(time_name)}, or add a column that numbers the observations."
        )
    term = AutoregressiveTerm(name, time_input, grid, series)
    steps, series_indices = term.encode(sample.rows)
    if (is_repeated := pd.MultiIndex.from_arrays([steps, series_indices]).duplicated()).any():
        row_number = sample.row_numbers[sample.rows.index[is_repeated.argmax()]]
        advice = "Each series needs distinct times." if series else f"For several series, write ar1({time_name} | g)."
        raise TableError(f"In {quote_text(name)}, row {row_number} repeats an earlier time. {advice}")
    if series and len(series.labels) == len(sample.rows):
        raise TableError(f"{quote_text(name)} needs a series with two rows or more.")
    return term


def find_time_grid(times: np.ndarray, is_date: bool) -> TimeGrid | None:
    """Return the coarsest regular grid that holds `times`, so that their unit has no effect, or None if none does.

    Whole numbers use the greatest common divisor of their gaps. Fractions, and dates a month or more apart, use the
    smallest gap, since rounding and the calendar make such grids slightly uneven.
    """
    distinct = np.unique(times)
    gaps = np.diff(distinct)
    if not len(gaps):
        return None
    origin, extent = float(distinct[0]), float(np.ptp(distinct))
    is_whole = not (gaps % 1).any() and extent < _MAX_STEP_COUNT
    if not is_whole or (is_date and gaps.min() >= _MIN_MONTH_DAYS):
        step_count = np.rint(gaps / gaps[gaps < 1.5 * gaps.min()].mean()).sum()
        grid = TimeGrid(origin, float(extent / step_count), _GRID_TOLERANCE)
        if grid.contains(distinct).all():
            return grid
    return TimeGrid(origin, float(np.gcd.reduce(gaps.astype(np.int64))), 0.0) if is_whole else None
