"""A probabilistic test that a remainder of Gaussian elimination is exactly zero, by elimination modulo primes.

A remainder is a ratio of integers that are too long to compute, but its residues are cheap. Only tiny remainders are
tested. A false zero needs a numerator divisible by four primes, which has a probability of 2⁻⁸⁰.
"""

from collections.abc import Sequence

import numpy as np

from evidence_core._linalg.exact.dyadic import Dyadic

# The largest primes below 2²⁰, so that float64 sums 8,192 products of residues exactly.
_PRIMES = (1048573, 1048571, 1048559, 1048549, 1048517, 1048507, 1048447, 1048433, 1048423, 1048391, 1048387, 1048367)
_REQUIRED_PRIME_COUNT = 4


def are_dependent(
    diagonal: Dyadic, pivot_rows: Sequence[Dyadic], pivots: Sequence[int], candidates: Sequence[tuple[int, int]]
) -> bool:
    """Return whether, for each (step, column) in `candidates`, the first `step` pivots span that column."""
    if not candidates:
        return True
    steps, candidate_columns = np.array(candidates).T
    count = int(steps.max())
    columns = np.concatenate([pivots[:count], candidate_columns]).astype(int)
    matrix = Dyadic.concatenate([row[None, columns] for row in (diagonal, *pivot_rows[:count])]).integers
    confirmed_count = 0
    for prime in _PRIMES:
        residues = (matrix % prime).astype(float)
        remainders = _compute_remainders(residues[0], residues[1:], prime)
        if remainders is None:
            continue
        if remainders[steps, count + np.arange(len(steps))].any():
            return False
        confirmed_count += 1
        if confirmed_count == _REQUIRED_PRIME_COUNT:
            return True
    return False  # a pivot is zero modulo most primes, so it is spurious


def _compute_remainders(diagonal: np.ndarray, rows: np.ndarray, prime: int) -> np.ndarray | None:
    """Return the diagonal before each step of LDLᵀ and after the last, or None if `prime` divides a pivot."""
    multipliers = np.zeros_like(rows)
    for step in range(len(rows)):
        trailing = slice(step, None)
        row = (rows[step, trailing] - multipliers[:step, step] @ rows[:step, trailing]) % prime
        if not row[0]:
            return None
        rows[step, :step], rows[step, trailing] = 0.0, row
        multipliers[step, trailing] = row * pow(int(row[0]), -1, prime) % prime
    return np.cumsum(np.vstack([diagonal, -rows * multipliers]), axis=0) % prime
