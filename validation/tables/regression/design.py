"""A formula's design matrix in a well-conditioned basis, evaluated in chunks of rows."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, reduce
from itertools import starmap

import numpy as np

from validation.tables.formula.factors import NamedColumns
from validation.tables.formula.inputs import InputRows, Variable
from validation.tables.formula.polynomials import EchelonForm, NewtonBasis, Polynomial, rewrite_in_basis
from validation.tables.options import TableError


class Design:
    """The `working_columns`, in Newton's basis. Weights on them are `to_formula @ weights` on the formula's columns.

    Both sets are in the order of `names`. `rounding` is each column's rounding error relative to eps times its norm.
    """

    def __init__(self, columns: NamedColumns, variables: list[Variable], rows: InputRows) -> None:
        self.names, self._variables = [name for name, _ in columns], variables
        polynomials = [polynomial for _, polynomial in columns]
        degrees = _find_max_degrees(polynomials, variables)

        def measure_complexity(j: int) -> tuple[int, int]:
            degree = max((sum(v in degrees for v in monomial) for monomial in polynomials[j]), default=0)
            return degree, len(polynomials[j])

        order = sorted(range(len(columns)), key=measure_complexity)
        try:
            with np.errstate(over="raise"):
                self._bases = {v: NewtonBasis(rows[variables[v].input_index], degree) for v, degree in degrees.items()}
            self._powers = {variable: basis.expand_powers(variable) for variable, basis in self._bases.items()}
            self._echelon = EchelonForm(self.rewrite_polynomial(polynomials[j]) for j in order)
            self.to_formula = np.zeros((len(order), len(order)))
            for j, combination in zip(order, self._echelon.combinations, strict=True):
                self.to_formula[[order[i] for (i,) in combination], j] = list(map(float, combination.values()))
            if np.abs(self.to_formula.diagonal()).min() < 1e-290:
                raise OverflowError
        except ArithmeticError:
            raise TableError("A term is too large or too small for a float. Give its columns other units.") from None
        self._order, self.working_columns = order, [self._echelon.reduced[j] for j in np.argsort(order)]
        self.varying = np.flatnonzero([any(column) for column in self.working_columns])
        self.constants = np.array([float(column.get((), 0)) for column in self.working_columns])
        self.is_linear = np.array([max(map(len, polynomial), default=0) <= 1 for polynomial in polynomials])
        self.rounding = np.array(list(map(self._compute_rounding_factor, self.working_columns)))

    def rewrite_polynomial(self, polynomial: Polynomial) -> Polynomial:
        """Rewrite `polynomial` in Newton's basis."""
        return rewrite_in_basis(polynomial, self._powers)

    @property
    def category_inputs(self) -> set[int]:
        """The indices of the categorical inputs."""
        used = {self._variables[index] for column in self.working_columns for monomial in column for index in monomial}
        return {variable.input_index for variable in used if variable.coding is not None}

    def compute_coordinates(self, polynomials: Sequence[Polynomial]) -> np.ndarray:
        """Express each of `polynomials`, given in Newton's basis, as weights on the working columns."""
        weights = np.zeros((len(self.working_columns), len(polynomials)))
        for column, polynomial in zip(weights.T, polynomials, strict=True):
            multiples, remainder = self._echelon.divide(polynomial)
            if remainder:
                raise TableError("So many dense contrasts need an intercept and the terms below them. Use contr.sum.")
            column[[self._order[i] for i in multiples]] = list(map(float, multiples.values()))
        return weights

    def is_outside_support(self, rows: InputRows) -> np.ndarray:
        """Flag the `rows` with a value at which Newton's basis is not valid."""
        is_beyond = np.zeros(len(rows), bool)
        for variable, basis in self._bases.items():
            is_beyond |= basis.is_outside_support(rows[self._variables[variable].input_index])
        return is_beyond

    def build_matrix(self, polynomials: Sequence[Polynomial], rows: InputRows) -> np.ndarray:
        """Evaluate `polynomials`, given in Newton's basis, at `rows`, with one column for each."""
        values = cache(rows.__getitem__)

        @cache
        def evaluate_factor(index: int, degree: int) -> np.ndarray:
            variable = self._variables[index]
            if variable.coding is None:
                return self._bases[index].evaluate(values(variable.input_index), degree)
            return variable.coding[values(variable.input_index)]

        matrix = np.zeros((len(rows), len(polynomials)), order="F")
        for column, polynomial in zip(matrix.T, polynomials, strict=True):
            for monomial, coefficient in polynomial.items():
                term = reduce(np.multiply, starmap(evaluate_factor, Counter(monomial).items())) if monomial else 1.0
                column += term if coefficient == 1 else float(coefficient) * term
        return matrix

    def _compute_rounding_factor(self, polynomial: Polynomial) -> float:
        factors = (
            (c, self._bases[v].rounding_factor)
            for monomial, c in polynomial.items()
            for v in monomial
            if v in self._bases
        )
        return 1 + sum(abs(c) * rounding_factor for c, rounding_factor in factors)


def _find_max_degrees(polynomials: list[Polynomial], variables: list[Variable]) -> dict[int, int]:
    """Return the highest power of each numeric variable."""
    degrees: Counter[int] = Counter()
    for monomial in {monomial for polynomial in polynomials for monomial in polynomial}:
        degrees |= Counter(variable for variable in monomial if variables[variable].coding is None)
    return degrees
