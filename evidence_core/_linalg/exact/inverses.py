"""Inverses of triangular factors and of square roots, to any number of bits."""

import math

import numpy as np

from evidence_core._linalg.exact import limbs
from evidence_core._linalg.exact.dyadic import Dyadic
from evidence_core._linalg.exact.elimination import Elimination, LazyGram, eliminate

_MAX_UNBLOCKED_ORDER = 16  # larger systems are split recursively, so that BLAS does most of the work


def invert_factor(elimination: Elimination, bits: int) -> Dyadic:
    """Return X with R·X = I, using only the pivot columns of R. Each row has at least `bits` correct bits."""
    pivots, scales = elimination.pivots, elimination.scales
    exponent = -bits - int(np.ptp(scales[pivots])) - len(pivots).bit_length() if pivots else 0
    inverse = np.zeros((len(scales), len(pivots)), object)
    inverse[pivots] = solve_upper(
        elimination.get_scaled_rows()[:, pivots], Dyadic.identity(len(pivots)), exponent
    ).integers
    return Dyadic(inverse, exponent).ldexp(-scales[:, None])


def compute_inverse_root(matrix: Dyadic, bits: int) -> Dyadic:
    """Return X with Xᵀ·matrix·X = I to `bits` bits. Its column count is the rank of the semidefinite `matrix`."""
    elimination, _ = eliminate(
        LazyGram.from_matrix(matrix), lambda state: state.pivot_by_norm(slice(None), state.scales), bits
    )
    return invert_factor(elimination, bits)


def compute_inverse_square_roots(values: Dyadic, bits: int) -> Dyadic:
    """Return 1/√value for each entry of the positive vector `values`, to `bits` bits."""
    half_exponent = (int(limbs.compute_bit_lengths(values.integers).max(initial=0)) + values.exponent) // 2 + bits + 1
    numerator = 1 << (2 * half_exponent - values.exponent)
    return Dyadic(np.array([math.isqrt(numerator // value) for value in values.integers], object), -half_exponent)


def solve_upper(factor: Dyadic, right: Dyadic, exponent: int) -> Dyadic:
    """Return factor⁻¹·right in multiples of 2^exponent, by back substitution."""
    order = len(factor)
    if order > _MAX_UNBLOCKED_ORDER:
        top, bottom = slice(order // 2), slice(order // 2, None)
        bottom_solution = solve_upper(factor[bottom, bottom], right[bottom], exponent)
        top_solution = solve_upper(factor[top, top], right[top] - factor[top, bottom] @ bottom_solution, exponent)
        return Dyadic.concatenate([top_solution, bottom_solution])
    solution = right.to_fixed_point(factor.exponent + exponent).copy()
    for i in reversed(range(order)):
        if i + 1 < order:
            solution[i] -= factor.integers[i, i + 1 :].dot(solution[i + 1 :])
        solution[i] //= factor.integers[i, i]
    return Dyadic(solution, exponent)
