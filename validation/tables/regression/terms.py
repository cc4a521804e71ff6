"""Terms: groups of columns, each with a scale of its own (Rouder and others, 2012).

    weights of a term ~ N(0, g σ² penalty⁻¹),   with the prior of g in `priors`

Each categorical term has independent effects on orthonormal sum-to-zero contrasts. All the terms that hold a number
share one Zellner–Siow prior. A number is centred before it is crossed with a category, so its origin cannot matter.
"""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial, reduce

import numpy as np
from scipy.linalg import qr, solve_triangular

from validation.tables.formula.expansion import AnovaComponent, TermExpansion
from validation.tables.formula.inputs import Input, InputRows
from validation.tables.formula.polynomials import (
    ONE,
    EchelonForm,
    Monomial,
    Polynomial,
    combine_linearly,
    multiply_polynomials,
)
from validation.tables.formula.sample import Sample
from validation.tables.regression.chunking import MatrixBuilder
from validation.tables.regression.design import Design
from validation.tables.regression.span import Span, factorise_independent_columns

# Empirical: far above rounding error and below any real difference, for columns of order 1.
_COLLINEARITY_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Term:
    """A group of columns with one prior scale. Non-numeric terms with equal `key` are the same across formulas.

    `to_working` maps its weights to those of the design's working columns, if it has any.
    `basis_size` is a smooth's number of knots.
    """

    name: str
    kind: str
    key: Hashable
    build_matrix: MatrixBuilder
    penalty: np.ndarray
    to_working: np.ndarray | None = None
    basis_size: int | None = None

    @property
    def column_count(self) -> int:
        return len(self.penalty)


@dataclass(frozen=True, eq=False)
class NumericColumns:
    """The numeric columns, for which `(independent - origin) @ whitening` is orthonormal over the fitted rows.

    In those rows, the `redundant` columns equal `independent @ weights + constants`.
    """

    design: Design
    independent: list[Polynomial]
    origin: np.ndarray
    whitening: np.ndarray
    redundant: list[Polynomial]
    weights: np.ndarray
    constants: np.ndarray

    def build_matrix(self, rows: InputRows) -> np.ndarray:
        return (self.design.build_matrix(self.independent, rows) - self.origin) @ self.whitening

    def is_undetermined(self, rows: InputRows) -> np.ndarray:
        """Flag the `rows` that violate a linear dependence of the fitted rows, and so are not estimable."""
        is_included, redundant = (
            self.design.build_matrix(self.independent, rows),
            self.design.build_matrix(self.redundant, rows),
        )
        tolerance = _COLLINEARITY_TOLERANCE * (1 + np.abs(is_included) @ np.abs(self.weights))
        is_violated = np.abs(redundant - is_included @ self.weights - self.constants) > tolerance
        return is_violated.any(axis=1) | self.design.is_outside_support(rows)


def add_numeric_input(code: str, role: str, sample: Sample) -> int:
    """Register the values of `code` as an input, and return its index. `role` names it in an error message."""
    factors = sample.factors
    return factors.add_input(Input(factors.format_name(code), code), factors.evaluate_numbers(code, role))


def build_categorical_terms(expansion: TermExpansion, design: Design) -> list[Term]:
    terms = []
    for (numeric, inputs), component in expansion.components.items():
        if inputs and not numeric:
            columns = _cross_with_contrasts(component, ONE)
            if len(inputs) == 1:  # The intercept absorbs the constants, and dropping them makes the columns sparse.
                columns = [{monomial: c for monomial, c in column.items() if monomial} for column in columns]
            name = ":".join(each.name for each in component.contrasts)
            penalty = reduce(np.kron, (each.gram for each in component.contrasts))
            build_matrix = partial(design.build_matrix, columns)
            terms.append(Term(name, "categorical", inputs, build_matrix, penalty, design.compute_coordinates(columns)))
    # Use a canonical order, so that the integration error does not depend on how the formula is written.
    return sorted(terms, key=lambda term: (term.column_count, sorted(term.key)))  # type: ignore[call-overload]


def build_numeric_term(
    expansion: TermExpansion, design: Design, span: Span, sample: Sample, has_categories: bool
) -> tuple[Term, NumericColumns]:
    if has_categories:
        simplest_first = sorted(_list_numeric_columns(expansion, design, sample), key=len)
        columns = EchelonForm([ONE, *simplest_first]).reduced[1:]
        to_working = design.compute_coordinates(columns)
        order, triangular_factor = factorise_independent_columns(
            span.factor @ to_working, span.uncentred_norms @ np.abs(to_working)
        )
    else:
        columns, to_working = design.working_columns, np.eye(len(design.working_columns))
        order, triangular_factor = span.order, span.triangular_factor
    rank, means = len(triangular_factor), (span.means @ to_working)[order]
    weights = solve_triangular(triangular_factor[:, :rank], triangular_factor[:, rank:])
    origin, gram_factor = means[:rank], triangular_factor[:, :rank] / np.sqrt(len(sample.rows))
    if not span.has_intercept:
        origin, gram_factor = np.zeros(rank), qr(np.vstack([origin, gram_factor]), mode="r")[0][:rank]
    whitening = solve_triangular(gram_factor, np.eye(rank))
    ordered = [columns[j] for j in order]
    constants = means[rank:] - means[:rank] @ weights
    numeric = NumericColumns(design, ordered[:rank], origin, whitening, ordered[rank:], weights, constants)
    # Subtracting `origin` makes each weight contribute to the constant too.
    to_working = (to_working[:, order[:rank]] - np.outer(span.constant_weights, origin)) @ whitening
    return Term("numeric terms", "numeric", "numeric", numeric.build_matrix, np.eye(rank), to_working), numeric


def _list_numeric_columns(expansion: TermExpansion, design: Design, sample: Sample) -> list[Polynomial]:
    """List the numeric columns in Newton's basis, centred only where the lower-order terms preserve the span."""
    uncentred = {
        numeric for numeric, inputs in expansion.components if (frozenset(), inputs) not in expansion.components
    }

    # Cache one rounded mean per basis polynomial, so that powers of a timestamp still cancel exactly.
    @cache
    def compute_mean(monomial: Monomial) -> Fraction:
        column = design.build_matrix([{monomial: Fraction(1)}], sample.rows)
        return Fraction(np.average(column, weights=sample.weights, axis=0).item())

    def centre_monomial(monomial: Monomial) -> Polynomial:
        """Subtract the product of the variables' means. With the lower terms, that spans (x − x̄)(z − z̄)."""
        offset = math.prod(compute_mean(tuple(power)) for _, power in itertools.groupby(monomial))
        return combine_linearly([(1, {monomial: Fraction(1)}), (-offset, ONE)])

    columns = []
    for (numeric, inputs), component in expansion.components.items():
        for factors in itertools.product(*component.numeric) if numeric else ():
            polynomial = design.rewrite_polynomial(multiply_polynomials(factors))
            if inputs and numeric not in uncentred:
                polynomial = combine_linearly(
                    (c, centre_monomial(monomial)) for monomial, c in polynomial.items() if monomial
                )
            columns += _cross_with_contrasts(component, polynomial)
    return columns


def _cross_with_contrasts(component: AnovaComponent, polynomial: Polynomial) -> list[Polynomial]:
    contrasts = itertools.product(*(each.columns for each in component.contrasts))
    return [multiply_polynomials([polynomial, *columns]) for columns in contrasts]
