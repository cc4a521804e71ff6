"""Reduce a design in chunks of rows, so that it is never held in memory as a dense matrix."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import reduce
from itertools import starmap
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from evidence_core import Summary
from validation.progress import ProgressCallback
from validation.tables.formula.inputs import InputRows
from validation.tables.formula.sample import Sample

_MAX_NONZEROS = 2**24

MatrixBuilder = Callable[[InputRows], np.ndarray]
"""A function that evaluates some design columns at the given rows."""


def summarise_design(
    build_matrix: MatrixBuilder, column_count: int, sample: Sample, intercept: bool, progress: ProgressCallback
) -> Summary:
    def summarise_chunk(row_slice: slice, design: Any) -> Summary:
        weights = None if sample.weights is None else sample.weights[row_slice]
        return Summary.of(design, sample.targets[row_slice], intercept=intercept, noise_weights=weights)

    def iter_chunks() -> Iterator[tuple[slice, Any]]:
        for row_slice in sample.rows.iter_chunks(column_count):
            progress("Fitting", row_slice.start / len(sample.rows))
            yield row_slice, build_matrix(sample.rows.select_rows(row_slice))

    has_categories = bool(sample.expander.canonical_inputs)
    return reduce(
        add,
        starmap(
            summarise_chunk, _merge_sparse_chunks(iter_chunks()) if has_categories and column_count else iter_chunks()
        ),
    )


def _merge_sparse_chunks(chunks: Iterator[tuple[slice, Any]]) -> Iterator[tuple[slice, Any]]:
    """Merge `chunks` up to `_MAX_NONZEROS`. A chunk that lacks some levels is singular, and slower to reduce."""
    start = 0
    buffered: list[sparse.csr_array] = []
    for row_slice, chunk in chunks:
        if sum(each.nnz for each in buffered) > _MAX_NONZEROS:
            yield slice(start, row_slice.start), sparse.vstack(buffered)
            start, buffered = row_slice.start, []
        buffered.append(sparse.csr_array(chunk))
    yield slice(start, None), sparse.vstack(buffered)


def compute_mean_products(
    matrices: Sequence[MatrixBuilder], pairs: Collection[tuple[int, int]], column_count: int, sample: Sample
) -> dict[tuple[int, int], np.ndarray]:
    """Return the weighted mean cross-product matrix of each of `pairs` of `matrices`."""
    totals: dict[tuple[int, int], Any] = dict.fromkeys(pairs, 0.0)
    for row_slice in sample.rows.iter_chunks(column_count):
        sqrt_weights = 1.0 if sample.weights is None else np.sqrt(sample.weights[row_slice, None])
        chunks = [build_matrix(sample.rows.select_rows(row_slice)) * sqrt_weights for build_matrix in matrices]
        for i, j in pairs:
            totals[i, j] += chunks[i].T @ chunks[j] / len(sample.rows)
    return totals
