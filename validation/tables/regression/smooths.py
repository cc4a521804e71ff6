"""Smooth terms: natural cubic splines with knots at quantiles of the distinct values of x.

The straight line of s(x) is a numeric term. The smooth term is the departure from that line, with a prior precision
proportional to ∫ f″², scaled so that its prior mean square over the rows is g σ².
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from validation.tables.formula.categories import Category
from validation.tables.formula.inputs import InputRows
from validation.tables.formula.sample import Sample
from validation.tables.formula.special_terms import SmoothTerm
from validation.tables.options import TableError, quote_text
from validation.tables.regression.splines import NaturalSplines
from validation.tables.regression.terms import Term, add_numeric_input

DEFAULT_BASIS_SIZE = 20
MAX_AUTOMATIC_BASIS_SIZE = 160
MAX_BY_LEVELS = 20  # Each level adds a dimension to the integral over the scales.

Level = tuple[int, int]
"""The input of a category, and the index of one of its levels."""


@dataclass(frozen=True, eq=False)
class Curve:
    """The data of one smooth term: all of s(x), or one `level` of s(x, by=g).

    `row_indices` selects its rows from the sample's, and `x` and `weights` are on those rows.
    """

    name: str
    input_index: int
    level: Level | None
    requested_size: int | None
    row_indices: np.ndarray
    x: np.ndarray
    weights: np.ndarray
    distinct_values: np.ndarray

    @property
    def initial_size(self) -> int:
        return min(self.requested_size or DEFAULT_BASIS_SIZE, len(self.distinct_values))

    @property
    def max_size(self) -> int:
        return min(self.requested_size or MAX_AUTOMATIC_BASIS_SIZE, len(self.distinct_values))

    def compute_knots(self, size: int) -> np.ndarray:
        """Return `size` quantiles of the distinct values, or fewer if rounding makes some equal."""
        last_index = len(self.distinct_values) - 1
        lower, remainders = np.divmod(np.arange(size) * last_index, size - 1)
        gaps = self.distinct_values[np.minimum(lower + 1, last_index)] - self.distinct_values[lower]
        return np.unique(self.distinct_values[lower] + gaps * (remainders / (size - 1)))


@dataclass(frozen=True, eq=False)
class _SmoothColumns:
    """The `splines` at one input, times `scale`, and zero on the rows of other levels.

    The last column is zero in the data. Its weight keeps its prior, and stands for the curvature beyond the knots.
    """

    input_index: int
    level: Level | None
    splines: NaturalSplines
    scale: float

    def __call__(self, rows: InputRows) -> np.ndarray:
        selection = _select_rows(rows, self.level)
        x, knots = rows[self.input_index][selection], self.splines.knots
        distances = np.abs(x - x.clip(knots[0], knots[-1])) / self.splines.extent
        matrix = np.zeros((len(rows), len(knots) - 1))
        matrix[selection, :-1] = self.splines.evaluate(x)
        # White noise in f″ integrates to a variance of d³/3 in f at a distance d.
        matrix[selection, -1] = distances * np.sqrt(distances / 3)
        matrix *= self.scale
        return matrix


def build_curves(smooth: SmoothTerm, sample: Sample) -> list[Curve]:
    """Return one curve, or one for each level of `smooth.by`."""
    input_index = add_numeric_input(smooth.argument, "The argument of a smooth", sample)
    weights = np.ones(len(sample.rows)) if sample.weights is None else sample.weights
    curves = []
    for suffix, level in _list_levels(smooth, sample):
        name = f"s({sample.factors.format_name(smooth.argument)}){suffix}"
        indices = np.arange(len(sample.rows))[_select_rows(sample.rows, level)]
        x = sample.rows[input_index][indices]
        distinct_values = np.unique(x)
        if len(distinct_values) < 3:
            raise TableError(
                f"{quote_text(name)} needs three different values or more, and has {len(distinct_values)}."
            )
        curves.append(Curve(name, input_index, level, smooth.basis_size, indices, x, weights[indices], distinct_values))
    return curves


def build_smooth_term(curve: Curve, size: int, sample: Sample) -> Term:
    """Build the term of `curve` on `size` knots."""
    splines = NaturalSplines.from_knots(curve.compute_knots(size))
    weights = curve.weights / curve.weights.sum()
    chunks = list(sample.rows.select_rows(curve.row_indices).iter_chunks(size))

    mean_x = weights @ curve.x
    centred_x = (curve.x - mean_x) / splines.extent
    projection = np.stack([weights, weights * centred_x / (weights @ centred_x**2)])
    intercepts, slopes = np.sum([projection[:, chunk] @ splines.evaluate(curve.x[chunk]) for chunk in chunks], axis=0)
    splines = splines.subtract(intercepts + np.outer((splines.knots - mean_x) / splines.extent, slopes))

    # A second pass, since a difference of sums of squares would cancel where x has an outlier.
    mean_square = sum((weights[chunk] @ splines.evaluate(curve.x[chunk]) ** 2).sum() for chunk in chunks)
    columns = _SmoothColumns(curve.input_index, curve.level, splines, 1 / math.sqrt(mean_square))
    key, knot_count = (curve.input_index, curve.level, curve.requested_size), len(splines.knots)
    return Term(curve.name, "smooth", key, columns, np.eye(knot_count - 1), basis_size=knot_count)


def _list_levels(smooth: SmoothTerm, sample: Sample) -> Iterator[tuple[str, Level | None]]:
    """Yield the suffix of each curve's name, and its level."""
    if smooth.by is None:
        yield "", None
        return
    category = sample.factors.evaluate_factor(smooth.by)
    if not isinstance(category, Category):
        name = sample.factors.format_name(smooth.by)
        raise TableError(
            f"In a smooth, by= takes a category, and {quote_text(name)} holds numbers. "
            "For a curve at each of its values, put it inside C(...)."
        )
    category = category.restrict_to_rows(sample.rows.index)
    if len(category.levels) > MAX_BY_LEVELS:
        raise TableError(
            f"In a smooth, by= takes up to {MAX_BY_LEVELS} levels, and {quote_text(category.name)} has "
            f"{len(category.levels):,}. Fit one curve with random terms, as in s(x) + (1 | g) + (0 + x | g)."
        )
    input_index, level_indices = sample.expander.register_grouping(category)
    for label, index in zip(category.levels, level_indices, strict=True):
        yield f":{category.name}[{label}]", (input_index, int(index))


def _select_rows(rows: InputRows, level: Level | None) -> slice | np.ndarray:
    if level is None:
        return slice(None)
    input_index, index = level
    return rows[input_index] == index
