"""Algebra on many small matrices at once. The two matrix axes come first, so each operation runs over long arrays."""

import numpy as np

from evidence_core._input_validation import Array


def multiply_stacks(left: Array, right: Array) -> Array:
    """Return left·right."""
    if len(right) == 1:
        return left * right
    return np.einsum("ij...,jk...->ik...", left, right)


def transpose_stack(matrices: Array) -> Array:
    return matrices.swapaxes(0, 1)


def solve_by_cholesky(matrices: Array, right: Array) -> tuple[Array, Array]:
    """Return L⁻¹·`right` and the log determinant, where LLᵀ = I + `matrices`, which is overwritten."""
    size = len(matrices)
    solution = np.empty((*right.shape[:2], *matrices.shape[2:]))
    solution[...] = right
    log_determinants = np.log1p(matrices[0, 0])
    for index in range(size):
        if index:
            log_determinants += np.log1p(matrices[index, index])
        pivot = np.sqrt(1 + matrices[index, index])
        solution[index] /= pivot
        if index + 1 < size:
            column = matrices[index + 1 :, index] / pivot
            matrices[index + 1 :, index + 1 :] -= column[:, None] * column
            solution[index + 1 :] -= column[:, None] * solution[index]
    return solution, log_determinants
