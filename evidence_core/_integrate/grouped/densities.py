"""Tabulated densities of one log ratio, and mixtures of their products, which serve as importance proposals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evidence_core._input_validation import Array

_INTERPOLATION_ERROR = 0.004  # nats, at a mode. It grows as the inverse root of the density.
_MAX_REFINEMENTS = 8
_MAX_KNOTS = 5000  # Only rounding noise in the log densities, as in an exact fit, calls for more.
_MAX_SUBDIVISIONS = 6  # of one cell in one refinement
_LOG_FLOOR = -200.0  # relative to a density's maximum


@dataclass(frozen=True)
class DensityTable:
    """Normalised densities of one variable, a row for each, whose logs are linear between shared `knots`."""

    knots: Array
    log_densities: Array

    @classmethod
    def from_unnormalised(cls, knots: Array, log_values: Array) -> Self:
        log_values = np.maximum(log_values - log_values.max(axis=1, keepdims=True), _LOG_FLOOR)
        totals = _integrate_cells(knots, log_values).sum(axis=1, keepdims=True)
        return cls(knots, log_values - np.log(totals))

    def select(self, rows: NDArray) -> Self:
        return type(self)(self.knots, self.log_densities[rows])

    def concatenate(self, other: "DensityTable") -> Self:
        """Stack the rows of both tables on the union of their knots, which changes no density."""
        knots = np.union1d(self.knots, other.knots)
        return type(self)(knots, np.vstack([self._interpolate(knots), other._interpolate(knots)]))

    def locate(self, points: Array) -> tuple[NDArray[np.intp], Array]:
        """Return the cell that holds each point, and the point's fractional position in it."""
        cells = np.searchsorted(self.knots[1:-1], points)
        return cells, (points - self.knots[cells]) / (self.knots[cells + 1] - self.knots[cells])

    def compute_quantiles(self, rows: NDArray[np.intp], probabilities: Array) -> Array:
        """Invert the distribution function of each of `rows` at the corresponding probability."""
        cell_count = len(self.knots) - 1
        # The rows' cumulative masses are laid end to end, so that one search serves them all.
        cumulative = self._cumulative_masses
        starts = cumulative[rows * cell_count]
        masses = starts + probabilities * (cumulative[(rows + 1) * cell_count] - starts)
        cells = np.clip(np.searchsorted(cumulative, masses) - 1 - rows * cell_count, 0, cell_count - 1)
        below, above = cumulative[rows * cell_count + cells], cumulative[rows * cell_count + cells + 1]
        fractions = np.clip((masses - below) / np.maximum(above - below, 1e-300), 0.0, 1 - 1e-12)
        rises = _avoid_zero(self.log_densities[rows, cells + 1] - self.log_densities[rows, cells])
        positions = np.log1p(fractions * np.expm1(rises)) / rises
        return self.knots[cells] + positions * (self.knots[cells + 1] - self.knots[cells])

    @cached_property
    def _cumulative_masses(self) -> Array:
        return np.append(0.0, np.cumsum(_integrate_cells(self.knots, self.log_densities)))

    def _interpolate(self, points: Array) -> Array:
        cells, fractions = self.locate(points)
        return self.log_densities[:, cells] * (1 - fractions) + self.log_densities[:, cells + 1] * fractions


@dataclass(frozen=True)
class ProductDensities:
    """Densities of all the log ratios. Component k is the product of row k of each group's table."""

    tables: Sequence[DensityTable]

    def __len__(self) -> int:
        return len(self.tables[0].log_densities)

    def select(self, components: NDArray) -> Self:
        return type(self)([table.select(components) for table in self.tables])

    def concatenate(self, other: "ProductDensities") -> Self:
        return type(self)([mine.concatenate(theirs) for mine, theirs in zip(self.tables, other.tables, strict=True)])

    def multiply_marginals(self, weights: Array, powers: Sequence[float]) -> Self:
        """Return the product of the marginals of the mixture with `weights`, raised to each of `powers`."""
        tables = []
        for table in self.tables:
            log_marginal = np.log(weights @ np.exp(table.log_densities))
            tables.append(DensityTable.from_unnormalised(table.knots, np.outer(powers, log_marginal)))
        return type(self)(tables)

    def compute_log_densities(self, points: Array) -> Array:
        """Evaluate every component, in the columns, at each row of `points`."""
        from scipy.sparse import csr_array  # Importing it is slow.

        indices = np.empty((*points.shape, 2), np.intp)
        coefficients = np.empty(indices.shape)
        offset = 0
        for group, table in enumerate(self.tables):
            cells, fractions = table.locate(points[:, group])
            indices[:, group] = offset + cells[:, None] + [0, 1]
            coefficients[:, group] = np.column_stack([1 - fractions, fractions])
            offset += len(table.knots)
        row_starts = 2 * len(self.tables) * np.arange(len(points) + 1)
        interpolation = csr_array((coefficients.ravel(), indices.ravel(), row_starts), shape=(len(points), offset))
        return interpolation @ self._stacked_log_densities

    def transform_uniforms(self, weights: Array, uniforms: Array) -> Array:
        """Map rows of `uniforms` to draws from the mixture with `weights`. The first column selects the component."""
        components = np.searchsorted(np.cumsum(weights)[:-1], uniforms[:, 0])
        pairs = zip(self.tables, uniforms[:, 1:].T, strict=True)
        return np.column_stack([table.compute_quantiles(components, column) for table, column in pairs])

    @cached_property
    def _stacked_log_densities(self) -> Array:
        return np.ascontiguousarray(np.hstack([table.log_densities for table in self.tables]).T)


def tabulate_adaptively(
    evaluate: Callable[[Array], Array], knots: Array, tolerance: float = _INTERPOLATION_ERROR
) -> DensityTable:
    """Refine `knots` until linear interpolation is accurate wherever one of the densities has mass.

    `evaluate` returns unnormalised log densities, with a row for each density and a column for each knot.
    """
    values = evaluate(knots)
    for _ in range(_MAX_REFINEMENTS):
        counts = _count_subdivisions(knots, values, tolerance)
        cells = np.repeat(np.arange(len(counts)), counts - 1)
        if not len(cells) or len(knots) + len(cells) > _MAX_KNOTS:
            break
        positions = np.arange(len(cells)) - np.searchsorted(cells, cells) + 1
        new_knots = knots[cells] + np.diff(knots)[cells] * positions / counts[cells]
        knots = np.insert(knots, cells + 1, new_knots)
        values = np.insert(values, cells + 1, evaluate(new_knots), axis=-1)
    return DensityTable.from_unnormalised(knots, values)


def _count_subdivisions(knots: Array, log_values: Array, tolerance: float) -> NDArray[np.intp]:
    """Estimate from second differences how many parts each cell needs."""
    widths = np.diff(knots)
    slopes = np.diff(log_values) / widths
    curvatures = np.zeros(log_values.shape)
    curvatures[:, 1:-1] = np.abs(np.diff(slopes)) * 2 / (widths[1:] + widths[:-1])
    errors = np.maximum(curvatures[:, 1:], curvatures[:, :-1]) * widths**2 / 8
    larger_ends = np.maximum(log_values[:, 1:], log_values[:, :-1]) - log_values.max(axis=1, keepdims=True)
    weighted_errors = errors * np.exp(np.clip(larger_ends + errors, _LOG_FLOOR, 0.0) / 2)
    counts = np.ceil(np.sqrt(weighted_errors.max(axis=0) / tolerance))
    return np.clip(counts, 1, _MAX_SUBDIVISIONS).astype(np.intp)


def _integrate_cells(knots: Array, log_values: Array) -> Array:
    drops = _avoid_zero(np.abs(np.diff(log_values)))
    return np.exp(np.maximum(log_values[:, 1:], log_values[:, :-1])) * -np.expm1(-drops) / drops * np.diff(knots)


def _avoid_zero(values: Array) -> Array:
    """Replace zeros by a number at which expm1(x)/x is 1 to rounding."""
    return np.where(values == 0, math.ulp(1.0), values)
