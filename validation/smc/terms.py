"""Tensors whose elements are sparse sums of terms, each a constant weight × a coefficient × a column.

A coefficient is a scalar function of the sampled parameters, given by its index in a `CoefficientTable`. A column
is an index of the caller's, such as that of an integrated parameter, or `OFFSET`, which stands for 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

OFFSET = -1
#: Index of the coefficient that equals 1.
ONE = 0
#: Limit on the terms of one tensor. With its intermediate tensors, a regression takes about 400 bytes for each.
MAX_TERM_COUNT = 10_000_000


class UnsupportedGraphError(Exception):
    """The expression is not provably quadratic in the integrated parameters, or has too many terms."""


@dataclass(frozen=True)
class Terms:
    """A tensor of `shape`. `elements` holds each term's flat index in the tensor, in ascending order."""

    shape: tuple[int, ...]
    elements: NDArray
    columns: NDArray
    coefficients: NDArray
    weights: NDArray

    @classmethod
    def from_dense(cls, weights: NDArray, columns: Any = OFFSET, coefficients: Any = ONE) -> Self:
        """Return a tensor with one term in each element whose weight is not 0."""
        elements = np.flatnonzero(weights)
        fields = (np.broadcast_to(field, weights.shape).flat[elements] for field in (columns, coefficients, weights))
        columns, coefficients, nonzero_weights = fields
        return cls(weights.shape, elements, columns, coefficients, nonzero_weights.astype(float))

    @classmethod
    def from_sparse(cls, matrix: Any) -> Self:
        """Return a constant SciPy sparse `matrix`."""
        entries = sparse.coo_array(matrix, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        elements = np.ravel_multi_index(entries.coords, entries.shape)
        return replace(cls.from_dense(entries.data), shape=entries.shape, elements=elements).select(
            np.argsort(elements)
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def select(self, selection: NDArray) -> Self:
        """Keep the terms at `selection`, which is a mask or an array of term indices."""
        fields = self.elements, self.columns, self.coefficients, self.weights
        return type(self)(self.shape, *(field[selection] for field in fields))

    def gather(self, indices: NDArray) -> Self:
        """Return the tensor `self.ravel()[indices]`."""
        counts = np.bincount(self.elements, minlength=self.size)
        flat = indices.ravel()
        elements, term_indices = _expand_ranges((np.cumsum(counts) - counts)[flat], counts[flat])
        return replace(self.select(term_indices), shape=indices.shape, elements=elements)

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        return self if shape == self.shape else self.gather(np.broadcast_to(enumerate_elements(self.shape), shape))

    def scatter_add(self, destinations: NDArray, shape: tuple[int, ...]) -> Self:
        """Add each element into its flat index `destinations` of a tensor of `shape`, and merge like terms."""
        moved = replace(self, shape=shape, elements=destinations.ravel()[self.elements])
        moved = moved.select(np.lexsort((moved.coefficients, moved.columns, moved.elements)))
        starts = _find_run_starts(moved.elements, moved.columns, moved.coefficients)
        merged = replace(moved.select(starts), weights=np.add.reduceat(moved.weights, starts))
        return merged.select(merged.weights != 0)

    def accumulate(self, axis: int) -> Self:
        """Return the cumulative sum along `axis`, in time proportional to the terms that do not cancel."""
        length, stride = self.shape[axis], math.prod(self.shape[axis + 1 :])
        steps = self.elements // stride % length
        origins = self.elements - steps * stride
        order = np.lexsort((steps, self.coefficients, self.columns, origins))
        terms, steps = self.select(order), steps[order]
        starts = _find_run_starts(origins[order], terms.columns, terms.coefficients)
        totals = np.concatenate([np.cumsum(weights) for weights in np.split(terms.weights, starts[1:])])
        stops = np.roll(steps, -1)
        stops[starts - 1] = length
        sources, delays = _expand_ranges(np.zeros_like(steps), np.where(totals != 0, stops - steps, 0))
        result = replace(terms, weights=totals).select(sources)
        result = replace(result, elements=result.elements + delays * stride)
        return result.select(np.argsort(result.elements, kind="stable"))


def enumerate_elements(shape: tuple[int, ...]) -> NDArray:
    """Return the flat index of each element of a tensor of `shape`."""
    return np.arange(math.prod(shape)).reshape(shape)


def add_terms(addends: Sequence[Terms], shape: tuple[int, ...]) -> Terms:
    """Return the elementwise sum of tensors that broadcast to `shape`."""
    total = _concatenate_fields([addend.broadcast_to(shape) for addend in addends], shape)
    return total.select(np.argsort(total.elements, kind="stable"))


def concatenate_terms(parts: Sequence[Terms]) -> Terms:
    """Return the vector of all the elements of `parts`."""
    starts = np.cumsum([0, *(part.size for part in parts)])
    shifted = [replace(part, elements=part.elements + start) for part, start in zip(parts, starts, strict=False)]
    return _concatenate_fields(shifted, (int(starts[-1]),))


def require_term_count(term_count: int) -> None:
    if term_count > MAX_TERM_COUNT:
        raise UnsupportedGraphError(f"{term_count:,} terms exceed the limit of {MAX_TERM_COUNT:,}")


def _concatenate_fields(parts: Sequence[Terms], shape: tuple[int, ...]) -> Terms:
    require_term_count(sum(len(part.weights) for part in parts))
    fields = zip(*((part.elements, part.columns, part.coefficients, part.weights) for part in parts), strict=True)
    return Terms(shape, *map(np.concatenate, fields))


def _expand_ranges(starts: NDArray, counts: NDArray) -> tuple[NDArray, NDArray]:
    """Concatenate the ranges `start:start + count`. Return the index of each member's range, and the members."""
    require_term_count(int(counts.sum()))
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts - np.cumsum(counts) + counts)[owners]


def _find_run_starts(*keys: NDArray) -> NDArray:
    """Return the indices at which any of the sorted `keys` changes."""
    return np.flatnonzero(np.any([np.diff(key, prepend=OFFSET - 1) for key in keys], axis=0))


class CoefficientTable:
    """The coefficients: elements of symbolic tensors (`inputs`), and binary operations on earlier coefficients."""

    def __init__(self) -> None:
        self.inputs: list[Any] = []
        self.is_nonnegative = np.ones(1, dtype=bool)
        self._input_indices = np.empty(0, dtype=int)
        self._operations: list[tuple[NDArray, Callable[..., NDArray], NDArray, NDArray]] = []

    def __len__(self) -> int:
        return len(self.is_nonnegative)

    def add_input(self, tensor: Any, shape: tuple[int, ...], is_nonnegative: bool) -> NDArray:
        """Register each element of the symbolic `tensor`, and return their indices."""
        indices = self._allocate(np.full(math.prod(shape), is_nonnegative))
        self.inputs.append(tensor)
        self._input_indices = np.append(self._input_indices, indices)
        return indices.reshape(shape)

    def combine(self, operation: Callable[..., NDArray], left: NDArray, right: NDArray) -> NDArray:
        """Return the indices of `operation(left, right)`, which must equal `left` where `right` is `ONE`."""
        result = left.copy()
        is_new = right != ONE
        if is_new.any():
            pairs, inverse = np.unique(left[is_new] * len(self) + right[is_new], return_inverse=True)
            left, right = np.divmod(pairs, len(self))
            indices = self._allocate(self.is_nonnegative[left] & self.is_nonnegative[right])
            self._operations.append((indices, operation, left, right))
            result[is_new] = indices[inverse]
        return result

    def evaluate(self, input_values: NDArray) -> NDArray:
        """Return all coefficients as (coefficient, batch), from the flattened `inputs` as (batch, element)."""
        values = np.ones((len(self), len(input_values)))
        values[self._input_indices] = input_values.T
        for indices, operation, left, right in self._operations:
            values[indices] = operation(values[left], values[right])
        return values

    def _allocate(self, is_nonnegative: NDArray) -> NDArray:
        self.is_nonnegative = np.append(self.is_nonnegative, is_nonnegative)
        return np.arange(len(self) - len(is_nonnegative), len(self))
