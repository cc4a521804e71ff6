"""Rank-1 lattice rules, built by the fast component-by-component method (Nuyens and Cools, 2006).

They replace Sobol points, which SciPy keeps in a module that takes longer to import than most integrals take.
"""

import math
from functools import lru_cache

import numpy as np

from evidence_core._input_validation import Array

# Primes near the powers of 2, each with a primitive root.
_PRIMITIVE_ROOTS = {
    3: 2,
    7: 3,
    17: 3,
    31: 3,
    61: 2,
    127: 3,
    257: 3,
    521: 3,
    1021: 10,
    2053: 2,
    4051: 10,
    8191: 17,
    16381: 2,
}
_PRIMITIVE_ROOTS |= {32401: 7, 65537: 3}


def choose_lattice_size(count: float) -> int:
    """Return the available lattice size that is nearest to `count` in ratio."""
    return min(_PRIMITIVE_ROOTS, key=lambda point_count: abs(math.log(point_count / count)))


def build_lattice(point_count: int, dimensions: int) -> Array:
    """Return points in the unit cube, one in each row. Shifted at random, modulo 1, they integrate without bias."""
    return (
        np.outer(np.arange(point_count), _build_generating_vector(point_count, dimensions)) % point_count / point_count
    )


@lru_cache(maxsize=256)
def _build_generating_vector(point_count: int, dimensions: int) -> tuple[int, ...]:
    """Choose each entry in turn to minimise the worst-case error on smooth periodic functions, by FFT."""
    powers = np.ones(1, np.int64)
    while len(powers) < point_count - 1:
        powers = np.concatenate(
            [powers, powers * pow(_PRIMITIVE_ROOTS[point_count], len(powers), point_count) % point_count]
        )
    powers = powers[: point_count - 1]
    fractions = powers / point_count
    kernel = 2 * math.pi**2 * (fractions * (fractions - 1) + 1 / 6) / dimensions**1.5
    transform = np.fft.rfft(kernel)
    products = 1 + kernel
    entries = [1]
    for _ in range(dimensions - 1):
        errors = np.fft.irfft(transform * np.fft.rfft(products).conj(), point_count - 1)
        best = int(np.argmax(errors <= errors.min() + 1e-9 * np.ptp(errors)))  # rounding must not break a tie
        entries.append(int(powers[best]))
        products *= 1 + np.roll(kernel, -best)
    return tuple(entries)
