"""Comparisons between the two sides of a claim. Each returns the error together with its error bound."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from flint import arb

Ball = Any  # an arb, or an array of them
#: An error bound above this many nats or posterior SDs could hide an error that changes a conclusion. Empirical.
MAX_DECISIVE_BOUND = 0.1


class InvalidResultError(Exception):
    """The subject returned a value with the wrong shape, or outside the valid range."""


class Discrepancy(NamedTuple):
    """The result of one comparison. `scaled_bound` is the largest `error_bound` in nats or posterior SDs."""

    label: str
    actual: float
    expected: float
    error: float
    error_bound: float
    scaled_bound: float = 0.0

    @property
    def error_ratio(self) -> float:
        """The error divided by its bound. Above 1, the claim is false."""
        if self.error <= 0 or self.error_bound == math.inf:
            return 0.0
        return self.error / self.error_bound if self.error_bound and self.error < math.inf else math.inf

    @property
    def scaled_error(self) -> float:
        """The error in nats or in posterior SDs."""
        return self.error_ratio * self.scaled_bound if 0 < self.scaled_bound < math.inf else 0.0

    def with_min_bound(self, scaled_bound: float) -> "Discrepancy":
        """Return a copy whose bound is at least `scaled_bound` nats or posterior SDs."""
        if not 0 < self.scaled_bound < scaled_bound:
            return self
        return self._replace(error_bound=self.error_bound * scaled_bound / self.scaled_bound, scaled_bound=scaled_bound)

    def __str__(self) -> str:
        return (
            f"{self.label}: {self.actual!r} against {self.expected!r}, "
            f"off by {self.error:.3g} where {self.error_bound:.3g} is the bound"
        )


Discrepancies = Iterator[Discrepancy]


def equal(label: str, actual: Ball, expected: Ball, unit: Any = 1.0) -> Discrepancy:
    """Compare two balls, with the sum of their radii as the bound. `unit` is the size of one nat or posterior SD."""
    pairs = np.broadcast(np.asarray(actual), np.asarray(expected, object))
    table = np.array([compare_at_most(label, a, b)[1:5] for a, b in pairs]).reshape(*pairs.shape, 4)
    return _select_worst_entry(label, *np.moveaxis(table, -1, 0), unit)


def compare_close(label: str, actual: Any, expected: Any, error_bound: Any, unit: Any = 1.0) -> Discrepancy:
    """Compare the subject's float64 values `actual` with the oracle's `expected`, to within `error_bound`."""
    actual = require_finite(label, actual, np.shape(expected))
    return _select_worst_entry(label, actual, expected, actual - expected, error_bound, unit)


def compare_at_most(label: str, actual: Ball, limit: Ball) -> Discrepancy:
    """Check that the ball `actual` does not exceed the ball `limit`."""
    difference = arb(actual) - arb(limit)
    # The subject's numbers are finite, so only a ball too wide to divide by can have no finite value.
    error_bound = float(difference.rad()) if difference.is_finite() else math.inf
    return Discrepancy(label, float(actual), float(limit), float(difference), error_bound, error_bound)


def check_true(label: str, condition: bool) -> Discrepancy:
    """Express the boolean `condition` as a discrepancy with a bound of zero."""
    return Discrepancy(label, float(condition), 1.0, float(not condition), 0.0)


def require_finite(name: str, value: Any, shape: tuple[int, ...] = ()) -> np.ndarray:
    """Return `value` as a float array. Raise InvalidResultError unless it is finite and has the given `shape`."""
    array = np.asarray(value, dtype=float)
    if array.shape != shape:
        raise InvalidResultError(f"{name} has shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        raise InvalidResultError(f"{name} {'contains' if shape else 'is'} {array[~np.isfinite(array)].flat[0]}")
    return array


@np.errstate(all="ignore")
def _select_worst_entry(label: str, *arrays: Any) -> Discrepancy:
    """Return the discrepancy of the array entry with the largest ratio of error to bound."""
    actual, expected, difference, error_bound, unit = map(np.ravel, np.broadcast_arrays(*arrays))
    if not actual.size:
        return Discrepancy(label, 0.0, 0.0, 0.0, 0.0)
    error = np.abs(difference)
    index = np.where((error == 0) | (error_bound == math.inf), 0, error / error_bound).argmax()
    scaled_bound = np.where(unit > 0, error_bound / unit, 0).max()
    return Discrepancy(
        label, *(float(x) for x in (actual[index], expected[index], error[index], error_bound[index], scaled_bound))
    )
