"""Sparse QR factorisation by Givens rotations, of a batch of matrices that share one sparsity pattern.

Rows are rotated into R one at a time (George and Heath, 1980). The normal equations are never formed: as a prior
scale tends to 0 its rows outweigh the data's by any factor, and a Cholesky factorisation would lose every digit.
The batch is the last axis of each array, so that the innermost loops compile to SIMD instructions.
"""

import math
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

#: Limit on the sum of the squared row lengths of R, to which the time of one factorisation is proportional.
MAX_OPERATION_COUNT = 10**9

compile_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


class FillLimitError(Exception):
    """The triangular factor would exceed `MAX_OPERATION_COUNT`."""


@dataclass(frozen=True)
class SparseQR:
    """The symbolic factorisation of matrices whose entries are sums of weight × coefficient.

    The terms of row i are `row_pointers[i]:row_pointers[i + 1]` of `columns`, `coefficient_indices` and `weights`.
    `factor_pointers` and `factor_columns` are the pattern of R in CSR format, each row starting at its diagonal.
    """

    row_pointers: NDArray
    columns: NDArray
    coefficient_indices: NDArray
    weights: NDArray
    factor_pointers: NDArray
    factor_columns: NDArray

    @classmethod
    def from_terms(
        cls, rows: NDArray, columns: NDArray, coefficient_indices: NDArray, weights: NDArray, column_count: int
    ) -> Self:
        """Analyse the matrix with these terms, whose columns are already in elimination order."""
        first_columns = np.full(rows.max(initial=0) + 1, column_count)
        np.minimum.at(first_columns, rows, columns)
        # In this order a row of a banded matrix reaches an empty row of R within one bandwidth.
        order = np.lexsort((columns, rows, first_columns[rows]))
        row_pointers = np.append(np.flatnonzero(np.diff(rows[order], prepend=-1)), len(rows))
        pattern = _compute_factor_pattern(first_columns[rows], columns, column_count)
        return cls(row_pointers, columns[order], coefficient_indices[order], weights[order], *pattern)

    def factorise(self, coefficients: NDArray) -> NDArray:
        """Return the entries of R as (entry, batch), for `coefficients` given as (coefficient, batch)."""
        terms = self.row_pointers, self.columns, self.coefficient_indices, self.weights
        factor = np.zeros((len(self.factor_columns), coefficients.shape[1]))
        work = np.zeros((len(self.factor_pointers) + 1, coefficients.shape[1]))
        _rotate_rows(
            *terms, np.ascontiguousarray(coefficients), self.factor_pointers, self.factor_columns, factor, work
        )
        # The kernel skips NaN entries of a row, which therefore remain in `work`.
        factor[-1] = np.sqrt(factor[-1]) + work[:-2].sum(axis=0)
        return factor

    def solve(self, factor: NDArray, solution: NDArray) -> None:
        """Overwrite `solution[:-1]` with x such that R[:-1] @ (x, solution[-1]) = `solution[:-1]`."""
        _back_substitute(self.factor_pointers, self.factor_columns, factor, solution)


def compute_elimination_order(rows: NDArray, columns: NDArray, column_count: int) -> NDArray:
    """Return each column's index in a fill-reducing order: minimum degree, with the dense columns last."""
    shape = rows.max(initial=0) + 1, column_count
    pattern = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)
    if int(np.diff(pattern.indptr).max()) ** 3 > 3 * MAX_OPERATION_COUNT:
        raise FillLimitError
    gram = sparse.csr_array(pattern.T @ pattern)
    gram.data[:] = 1
    degrees = np.diff(gram.indptr)
    # Minimum degree takes quadratic time on dense columns. The threshold is that of the AMD library.
    is_sparse = degrees <= 10 * math.sqrt(column_count)
    keys = column_count + degrees
    if is_sparse.any():
        dominant = (gram + sparse.diags_array(degrees + 1.0))[is_sparse][:, is_sparse]
        keys[is_sparse] = splu(dominant.tocsc(), "MMD_AT_PLUS_A", options={"SymmetricMode": True}).perm_c
    return np.argsort(np.argsort(keys, kind="stable"))


def _compute_factor_pattern(first_columns: NDArray, columns: NDArray, column_count: int) -> tuple[NDArray, NDArray]:
    """Return the CSR pattern of R. Each row's pattern is merged into that of its parent in the elimination tree."""
    initial = sparse.csr_array((np.ones(len(columns)), (first_columns, columns)), shape=(column_count, column_count))
    patterns = [set(indices.tolist()) for indices in np.split(initial.indices, initial.indptr[1:-1])]
    factor_columns: list[int] = []
    pointers = [0]
    operation_count = 0
    for column, pattern in enumerate(patterns):
        later_columns = sorted(pattern - {column})
        if later_columns:
            patterns[later_columns[0]].update(later_columns)
        factor_columns += [column, *later_columns]
        pointers.append(len(factor_columns))
        operation_count += len(later_columns) ** 2
        if operation_count > MAX_OPERATION_COUNT:
            raise FillLimitError
    return np.array(pointers), np.array(factor_columns)


@compile_kernel
def _rotate_rows(
    row_pointers: NDArray,
    columns: NDArray,
    coefficient_indices: NDArray,
    weights: NDArray,
    coefficients: NDArray,
    factor_pointers: NDArray,
    factor_columns: NDArray,
    factor: NDArray,
    work: NDArray,
) -> None:
    """Accumulate R in `factor`, with its last entry squared. `work` has a row for each column, and two more."""
    column_count = len(factor_pointers) - 1
    batch_size = coefficients.shape[1]
    cosines, sines = work[-2], work[-1]
    is_empty = np.ones(column_count, dtype=np.bool_)
    for row in range(len(row_pointers) - 1):
        for term in range(row_pointers[row], row_pointers[row + 1]):
            column, index, weight = columns[term], coefficient_indices[term], weights[term]
            for lane in range(batch_size):
                work[column, lane] += weight * coefficients[index, lane]
        pivot = columns[row_pointers[row]]
        while pivot >= 0:
            start, stop = factor_pointers[pivot], factor_pointers[pivot + 1]
            if pivot == column_count - 1:
                for lane in range(batch_size):
                    factor[start, lane] += work[pivot, lane] ** 2
                    work[pivot, lane] = 0.0
                break
            if is_empty[pivot]:
                is_empty[pivot] = False
                for entry in range(start, stop):
                    column = factor_columns[entry]
                    for lane in range(batch_size):
                        factor[entry, lane] = work[column, lane]
                        work[column, lane] = 0.0
                break
            for lane in range(batch_size):
                upper, lower = factor[start, lane], work[pivot, lane]
                radius = math.sqrt(upper * upper + lower * lower)
                reciprocal = 1.0 / radius
                cosines[lane] = 1.0 if radius == 0 else upper * reciprocal
                sines[lane] = 0.0 if radius == 0 else lower * reciprocal
                factor[start, lane] = radius
                work[pivot, lane] = 0.0
            pivot = -1
            for entry in range(start + 1, stop):
                column = factor_columns[entry]
                for lane in range(batch_size):
                    upper, lower = factor[entry, lane], work[column, lane]
                    factor[entry, lane] = cosines[lane] * upper + sines[lane] * lower
                    work[column, lane] = cosines[lane] * lower - sines[lane] * upper
                if pivot < 0:
                    for lane in range(batch_size):
                        if abs(work[column, lane]) > 0:
                            pivot = column
                            break


@compile_kernel
def _back_substitute(factor_pointers: NDArray, factor_columns: NDArray, factor: NDArray, solution: NDArray) -> None:
    for row in range(len(factor_pointers) - 3, -1, -1):
        start = factor_pointers[row]
        for entry in range(start + 1, factor_pointers[row + 1]):
            column = factor_columns[entry]
            for lane in range(factor.shape[1]):
                solution[row, lane] -= factor[entry, lane] * solution[column, lane]
        for lane in range(factor.shape[1]):
            solution[row, lane] /= factor[start, lane]
