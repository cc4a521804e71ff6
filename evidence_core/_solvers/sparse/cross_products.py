"""Cross-products of the data, summed once, as linear functions of the noise structure's class weights."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from evidence_core._covariance.levels import Indices, find_distinct
from evidence_core._input_validation import Array

_PAIRS_PER_CHUNK = 2**18
_MAX_CACHED_PAIRS = 2**23  # Beyond it, the pairs are generated again for each pass, so memory stays linear in the rows.


class BinnedSums:
    """Sums of each of `values` within bins, with each entry weighted by its class. No bin is empty."""

    def __init__(
        self, values: Iterable[Array], bins: Indices, bin_count: int, classes: Indices | None, class_count: int
    ) -> None:
        self._is_weighted, self._class_count = classes is not None, class_count
        if classes is not None:
            cells, bins = find_distinct(bins * class_count + classes, bin_count * class_count)
            self._cell_bins, self._cell_classes = np.divmod(cells, class_count)
            self._bin_starts = np.searchsorted(self._cell_bins, np.arange(bin_count))
        self._sums = np.array([np.bincount(bins, each) for each in values])[:, None, :]
        self.size = self._sums.size

    def evaluate(self, weights: Array) -> Array:
        """Return the sums, in the shape (values, points, bins). Without classes, one point stands for all."""
        if not self._is_weighted:
            return self._sums
        return np.add.reduceat(self._sums * weights[:, self._cell_classes], self._bin_starts, axis=-1)

    def backpropagate(self, adjoints: Array) -> Array:
        """Convert a gradient by the result of `evaluate` into one by the weights."""
        by_cell = np.einsum("epc,ec->pc", adjoints[:, :, self._cell_bins], self._sums[:, 0])
        return np.array([np.bincount(self._cell_classes, row, self._class_count) for row in by_cell])


class _Pairs(NamedTuple):
    """Each of `entries` is paired with `counts` entries of its level, up to itself: its `partners`."""

    entries: slice
    counts: Indices
    offsets: Indices
    partners: Indices
    flat_indices: Indices  # of the pair's two columns, in the lower triangle of the remainder


class CrossedPattern:
    """The non-zero cross-products between the levels of one factor and the crossed terms' columns.

    Entry e belongs to `levels[e]` and `columns[e]`, in that sort order. A matrix B with this pattern is held as an
    array with a row for each of a level's effects and a column for each entry. `take` is faster with mode="clip".
    """

    def __init__(self, levels: Indices, columns: Indices, shape: tuple[int, int], remainder_order: int) -> None:
        self.levels, self.columns, self.shape = levels, columns, shape
        self._order = remainder_order
        self._level_starts = np.searchsorted(levels, np.arange(shape[0] + 1))
        self._partner_counts = np.arange(len(levels)) - self._level_starts[levels] + 1
        self.pair_count = int(self._partner_counts.sum())

    def build_matrix(self, values: Array) -> Any:
        """Return the sparse matrix, with a row for each level, that has one effect's `values`."""
        from scipy.sparse import csr_array  # Importing it is slow.

        return csr_array((values, self.columns, self._level_starts), shape=self.shape)

    def subtract_gram(self, values: Array, remainder: Array) -> None:
        """Subtract BᵀB from the lower triangle of `remainder`, in place."""
        for pairs in self._iterate_pairs():
            products = np.repeat(values[0, pairs.entries], pairs.counts)
            products *= values[0].take(pairs.partners, mode="clip")
            for row in values[1:]:
                products += np.repeat(row[pairs.entries], pairs.counts) * row.take(pairs.partners, mode="clip")
            np.subtract.at(remainder.reshape(-1), pairs.flat_indices, products)

    def multiply_on_pattern(self, values: Array, symmetric: Array) -> Array:
        """Return the entries of B·`symmetric` that lie on the pattern."""
        from scipy.sparse import csr_array

        products = -values * symmetric.diagonal()[self.columns]  # Both triangles below hold the diagonal.
        for pairs in self._iterate_pairs():
            entries = symmetric.reshape(-1).take(pairs.flat_indices, mode="clip")
            triangle = csr_array((entries, pairs.partners, pairs.offsets), shape=(len(pairs.counts), len(self.levels)))
            for product, row in zip(products, values, strict=True):
                product[pairs.entries] += triangle @ row
                product += row[pairs.entries] @ triangle
        return products

    def _iterate_pairs(self) -> Iterable[_Pairs]:
        return self._cached_pairs if self.pair_count <= _MAX_CACHED_PAIRS else self._generate_pairs()

    @cached_property
    def _cached_pairs(self) -> list[_Pairs]:
        return list(self._generate_pairs())

    def _generate_pairs(self) -> Iterator[_Pairs]:
        totals = np.cumsum(self._partner_counts)
        starts = np.unique(np.searchsorted(totals, np.arange(0, self.pair_count, _PAIRS_PER_CHUNK))).tolist()
        for start, stop in zip(starts, [*starts[1:], len(totals)], strict=True):
            entries = slice(start, stop)
            counts = self._partner_counts[entries]
            offsets = np.append(0, np.cumsum(counts))
            partners = np.repeat(self._level_starts[self.levels[entries]] - offsets[:-1], counts)
            partners += np.arange(len(partners))
            flat_indices = np.repeat(self.columns[entries] * self._order, counts)
            flat_indices += self.columns.take(partners)
            yield _Pairs(entries, counts, offsets, partners, flat_indices)
