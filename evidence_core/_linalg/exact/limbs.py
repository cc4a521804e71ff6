"""Arbitrary-precision integers as stacks of 16-bit digits (limbs), which BLAS multiplies and sums without rounding.

A product of two digits has 32 bits, so float64 sums 2²¹ of them exactly (Ozaki, Ogita, Oishi and Rump, 2012).
The first axis of a stack runs over the digits, the least significant first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evidence_core._linalg.blas import multiply_matrices

Integers = NDArray[Any]  # of Python ints
Limbs = NDArray[np.float64]

BITS = 16
_EXACT_TERMS = 2**21
_CARRY_LIMBS = 3  # a sum of products has at most 64 bits, so it carries into 3 more limbs

_bit_length = np.frompyfunc(int.bit_length, 1, 1)


def compute_bit_lengths(integers: Integers) -> NDArray[np.int64]:
    return np.asarray(_bit_length(integers), dtype=np.int64)


def split(integers: Integers, count: int | None = None) -> Limbs:
    """Return `count` two's complement limbs of `integers`, of which only the last is signed."""
    values = integers.ravel().tolist()
    count = count or max(map(int.bit_length, values), default=0) // BITS + 1
    buffer = b"".join([value.to_bytes(2 * count, "little", signed=True) for value in values])
    limbs = np.frombuffer(buffer, "<u2").reshape(-1, count).T.astype(float, order="C")
    limbs[-1] = np.frombuffer(buffer, "<i2")[count - 1 :: count]
    return limbs.reshape(count, *integers.shape)


def join(limbs: NDArray[np.int64], bits: int = BITS) -> Integers:
    """Return the integers whose digits in base 2^bits are `limbs`.

    The digits may have either sign. Their magnitude must be below 2⁶², or below 2⁴⁶ if `bits` is not `BITS`.
    """
    count, shape = -(-len(limbs) * bits // BITS) + _CARRY_LIMBS, limbs.shape[1:]
    digits = np.zeros((count, limbs[0].size), np.int64)
    for digit_index, limb in enumerate(limbs.reshape(len(limbs), -1)):
        digits[digit_index * bits // BITS] += limb << digit_index * bits % BITS
    for digit_index in range(count - 1):
        digits[digit_index + 1] += digits[digit_index] >> BITS
    words = digits.T.astype("<u2", order="C").view(f"V{2 * count}").ravel().tolist()
    integers = np.empty(len(words), object)
    integers[:] = [int.from_bytes(word, "little", signed=True) for word in words]
    return integers.reshape(shape)


def multiply(left: Limbs, right: Limbs, columns: slice | NDArray[Any] = slice(None)) -> Integers:
    """Return `columns` of the matrix product of the stacks `left` and `right`."""
    count, rows, inner = left.shape
    total = np.zeros((count + len(right) - 1, rows, right.shape[2]), np.int64)
    for start in range(0, inner, _EXACT_TERMS):
        terms = slice(start, start + _EXACT_TERMS)
        stacked = left[:, :, terms].reshape(count * rows, -1)
        for digit_index, digits in enumerate(right):
            total[digit_index : digit_index + count] += (
                multiply_matrices(digits[terms].T, stacked.T).T.astype(np.int64).reshape(count, rows, -1)
            )
    return join(total[:, :, columns])
