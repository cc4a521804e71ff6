"""Arrays of dyadic rationals, m·2ᵉ. They include every float64, and their sums and products are exact."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evidence_core._linalg.exact import limbs
from evidence_core._linalg.exact.limbs import Integers

_MANTISSA_BITS = 53
_CONVERSION_BITS = 64  # an integer is truncated to this length before conversion to float64


def shift_bits(integers: Integers, bits: ArrayLike) -> Integers:
    """Return integers·2^bits, rounded down."""
    bits = np.asarray(bits)
    if bits.min(initial=0) >= 0:
        return integers << bits
    if bits.max() <= 0:
        return integers >> -bits
    return (integers << np.maximum(bits, 0)) >> np.maximum(-bits, 0)


def should_use_blas(rows: int, inner: int, columns: int) -> bool:
    """Return whether a matrix product of this shape is faster in limbs, by a measured cost model."""
    return rows * inner * columns > 2000 + 3 * (rows + columns) * inner + 6 * rows * columns


class Dyadic:
    """The array `integers`·2^`exponent`, with NumPy's indexing and operators."""

    def __init__(self, integers: Integers, exponent: int = 0, cached_limbs: limbs.Limbs | None = None) -> None:
        self.integers = np.asarray(integers, dtype=object)
        self.exponent = int(exponent)
        self._limbs = cached_limbs

    @classmethod
    def from_floats(cls, values: ArrayLike) -> "Dyadic":
        """Convert the finite `values` exactly, using the shortest possible integers."""
        fractions, exponents = np.frexp(np.asarray(values, dtype=float))
        mantissas = np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64)
        trailing_zeros = np.bitwise_count((mantissas & -mantissas) - (mantissas != 0)).astype(np.int64)
        exponents = exponents - _MANTISSA_BITS + trailing_zeros
        min_exponent = exponents[mantissas != 0].min() if mantissas.any() else 0
        odd_mantissas = np.asarray(mantissas >> trailing_zeros).astype(object)
        return cls(odd_mantissas << np.maximum(exponents - min_exponent, 0), min_exponent)

    @classmethod
    def zeros(cls, *shape: int) -> "Dyadic":
        return cls(np.zeros(shape, object))

    @classmethod
    def identity(cls, order: int) -> "Dyadic":
        return cls(np.eye(order, dtype=object))

    @classmethod
    def concatenate(cls, parts: Sequence["Dyadic"], axis: int = 0) -> "Dyadic":
        exponent = min((part.exponent for part in parts if part.integers.size), default=0)
        return cls(np.concatenate([part.to_fixed_point(exponent) for part in parts], axis=axis), exponent)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.integers.shape

    @property
    def ndim(self) -> int:
        return self.integers.ndim

    @property
    def T(self) -> "Dyadic":
        cached_limbs = None if self._limbs is None else self._limbs.transpose(0, 2, 1)
        return Dyadic(self.integers.T, self.exponent, cached_limbs)

    def diagonal(self) -> "Dyadic":
        return Dyadic(self.integers.diagonal(), self.exponent)

    def sum(self, axis: int) -> "Dyadic":
        return Dyadic(self.integers.sum(axis=axis, initial=0), self.exponent)

    def to_fixed_point(self, exponent: ArrayLike) -> Integers:
        """Return each entry divided by 2^exponent, rounded down."""
        bits = self.exponent - np.asarray(exponent)
        return shift_bits(self.integers, bits) if bits.any() else self.integers

    def truncate(self, bits: int) -> "Dyadic":
        """Discard the bits more than `bits` below the smallest non-zero entry."""
        lengths = limbs.compute_bit_lengths(self.integers)
        excess_bits = max(int(lengths[lengths > 0].min()) - bits, 0) if lengths.any() else 0
        return Dyadic(self.integers >> excess_bits, self.exponent + excess_bits)

    def ldexp(self, exponents: ArrayLike) -> "Dyadic":
        """Multiply by 2^exponents, which broadcast."""
        exponents = np.asarray(exponents, dtype=np.int64)
        min_exponent = exponents.min() if exponents.size else 0
        return Dyadic(self.integers << (exponents - min_exponent), self.exponent + min_exponent)

    def cache_limbs(self) -> "Dyadic":
        """Split the entries into limbs once, for repeated matrix products, and return `self`."""
        if self.integers.size:
            self._get_limbs()
        return self

    def compute_gram(self) -> "Dyadic":
        """Return self·selfᵀ, splitting the entries into limbs only once."""
        return self @ (self.cache_limbs() if should_use_blas(len(self), *self.T.shape) else self).T

    def to_floats(self) -> NDArray[np.float64]:
        """Round each entry to float64."""
        excess_bits = np.maximum(limbs.compute_bit_lengths(self.integers) - _CONVERSION_BITS, 0)
        with np.errstate(over="ignore", under="ignore"):
            return np.ldexp(np.asarray(self.integers >> excess_bits, dtype=float), excess_bits + self.exponent)

    def log2(self) -> NDArray[np.float64]:
        """Return log₂ of each entry's magnitude, which may be outside the range of float64."""
        logs = [math.log2(abs(value)) if value else -math.inf for value in self.integers.ravel().tolist()]
        return np.reshape(logs, self.shape) + self.exponent

    def __len__(self) -> int:
        return len(self.integers)

    def __getitem__(self, index: Any) -> "Dyadic":
        return Dyadic(self.integers[index], self.exponent)

    def __neg__(self) -> "Dyadic":
        return Dyadic(-self.integers, self.exponent)

    def __add__(self, other: "Dyadic") -> "Dyadic":
        exponent = min(self.exponent, other.exponent)
        return Dyadic(self.to_fixed_point(exponent) + other.to_fixed_point(exponent), exponent)

    def __sub__(self, other: "Dyadic") -> "Dyadic":
        exponent = min(self.exponent, other.exponent)
        return Dyadic(self.to_fixed_point(exponent) - other.to_fixed_point(exponent), exponent)

    def __mul__(self, other: "Dyadic") -> "Dyadic":
        return Dyadic(self.integers * other.integers, self.exponent + other.exponent)

    def __matmul__(self, other: "Dyadic") -> "Dyadic":
        """Return the product of two matrices."""
        exponent = self.exponent + other.exponent
        if not self.integers.size:
            return Dyadic.zeros(len(self), other.shape[1])
        if should_use_blas(len(self), *other.shape) or other._limbs is not None:
            return Dyadic(limbs.multiply(self._get_limbs(), other._get_limbs()), exponent)
        return Dyadic(self.integers.dot(other.integers), exponent)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dyadic, (self.integers, self.exponent)  # omit the cached limbs

    def _get_limbs(self) -> limbs.Limbs:
        if self._limbs is None:
            self._limbs = limbs.split(self.integers)
        return self._limbs
