"""Exact polynomial algebra on design columns, so that their origin and units cause no cancellation.

In float64, the square and the cube of a timestamp are collinear to rounding. Each column is therefore stored as a
polynomial in its variables with rational coefficients, and raw powers are never evaluated. The polynomials are
rewritten in a Newton basis fitted to the data and reduced to echelon form. The result has exactly the span of the
formula, and is well conditioned.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import reduce

import numpy as np

from validation.tables.options import MAX_PRODUCTS, TableError

Monomial = tuple[int, ...]
"""The sorted indices of the variables in a product. An index that appears p times has degree p."""
Polynomial = dict[Monomial, Fraction]

ONE: Polynomial = {(): Fraction(1)}


def combine_linearly(summands: Iterable[tuple[Fraction | int, Polynomial]]) -> Polynomial:
    """Return the sum of coefficient × polynomial over `summands`."""
    total: Polynomial = defaultdict(Fraction)
    for multiple, polynomial in summands:
        for monomial, coefficient in polynomial.items():
            total[monomial] += multiple * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def multiply_polynomials(polynomials: Iterable[Polynomial]) -> Polynomial:
    def multiply_pair(first: Polynomial, second: Polynomial) -> Polynomial:
        if len(first) * len(second) > MAX_PRODUCTS // 10:
            raise TableError("A term multiplies too many columns together. Use fewer in each interaction.")
        return combine_linearly((a, {tuple(sorted(m + n)): b for n, b in second.items()}) for m, a in first.items())

    return reduce(multiply_pair, polynomials, ONE)


class NewtonBasis:
    """Newton's basis for the powers of one variable: N₀ = 1 and Nₚ₊₁ = (x − xₚ) Nₚ / sₚ.

    Each node xₚ is the datum at which Nₚ is largest (Leja's order), and sₚ scales that value to 1. This is
    Gaussian elimination with pivoting on the Vandermonde matrix, so it suits skewed data as well as even.
    """

    def __init__(self, values: np.ndarray, degree: int) -> None:
        subsample = np.sort(values[:: len(values) // 1000 + 1])
        node = float(subsample[len(subsample) // 2])
        basis = values - node
        pivot_index = max(basis.argmax(), basis.argmin(), key=lambda index: (abs(basis[index]), -index))
        centre, radius = node, float(abs(basis[pivot_index]))
        self.steps = [(centre, radius)]
        basis /= radius or 1.0
        # The ratio of the values' magnitude, and so of their rounding error, to their SD. Integers are exact.
        is_exact = abs(centre) + radius < 2**53 and (subsample == np.rint(subsample)).all()
        spread = radius * math.sqrt(np.einsum("i,i", basis, basis) / len(basis))
        self.rounding_factor = 0.0 if is_exact or not radius else abs(centre) / spread
        while len(self.steps) < degree:
            node = float(values[pivot_index])
            basis *= values - node
            pivot_index = np.abs(basis).argmax()
            self.steps.append((node, float(abs(basis[pivot_index]))))
            basis /= abs(basis[pivot_index]) or 1.0

    def expand_powers(self, variable: int) -> list[Polynomial]:
        """Return x⁰, x¹, … in this basis, using x Nₚ = xₚ Nₚ + sₚ Nₚ₊₁."""
        steps, powers = [(Fraction(node), Fraction(scale)) for node, scale in self.steps], [ONE]
        for _ in steps:
            summands = ((c, {m: steps[len(m)][0], (*m, variable): steps[len(m)][1]}) for m, c in powers[-1].items())
            powers.append(combine_linearly(summands))
        return powers

    def is_outside_support(self, values: np.ndarray) -> np.ndarray:
        """Flag `values` that are not nodes, if the data had too few distinct values for the degree."""
        is_complete = all(scale for _, scale in self.steps)
        return np.zeros(len(values), bool) if is_complete else ~np.isin(values, [node for node, _ in self.steps])

    def evaluate(self, values: np.ndarray, degree: int) -> np.ndarray:
        return reduce(np.multiply, ((values - node) / scale for node, scale in self.steps[:degree]))


def rewrite_in_basis(polynomial: Polynomial, powers: dict[int, list[Polynomial]]) -> Polynomial:
    """Replace each power of the variables in `expand_powers`. After this, degree p stands for Nₚ."""
    return combine_linearly(
        (
            c,
            multiply_polynomials(
                powers[v][p] if v in powers else {(v,): Fraction(1)} for v, p in Counter(monomial).items()
            ),
        )
        for monomial, c in polynomial.items()
    )


class EchelonForm:
    """Gaussian elimination of polynomial columns, in order.

    Each of `reduced` has a largest coefficient of 1, or is empty if the earlier columns span it. The matching entry of
    `combinations` holds its multiple of column j under the key (j,).
    """

    def __init__(self, columns: Iterable[Polynomial]) -> None:
        self.reduced: list[Polynomial] = []
        self.combinations: list[Polynomial] = []
        self._pivots: dict[Monomial, int] = {}
        for j, column in enumerate(columns):
            multiples, remainder = self.divide(column)
            combination: Polynomial = {(j,): Fraction(1)}
            for i, multiple in multiples.items():
                _subtract(combination, multiple, self.combinations[i])
            pivot_value = Fraction(1)
            if remainder:
                pivot, pivot_value = max(remainder.items(), key=lambda item: abs(item[1]))
                self._pivots[pivot] = j
            self.reduced.append(combine_linearly([(1 / pivot_value, remainder)]))
            self.combinations.append(combine_linearly([(1 / pivot_value, combination)]))

    def divide(self, column: Polynomial) -> tuple[dict[int, Fraction], Polynomial]:
        """Return the multiple of each reduced column in `column`, and the remainder."""
        multiples, remainder = {}, dict(column)
        while pivots := [(self._pivots[monomial], monomial) for monomial in remainder if monomial in self._pivots]:
            i, pivot = min(pivots)
            multiples[i] = remainder[pivot]
            _subtract(remainder, multiples[i], self.reduced[i])
        return multiples, remainder


def _subtract(total: Polynomial, multiple: Fraction, polynomial: Polynomial) -> None:
    for monomial, coefficient in polynomial.items():
        if difference := total.pop(monomial, 0) - multiple * coefficient:
            total[monomial] = difference
