"""Evaluate the factors of formulas as named polynomials in a shared list of variables."""

import ast
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from validation.tables.formula.categories import Category
from validation.tables.formula.inputs import Input, Variable
from validation.tables.formula.namespace import Namespace
from validation.tables.formula.parsing import Formula, restore_column_names
from validation.tables.formula.polynomials import ONE, Polynomial, combine_linearly, multiply_polynomials
from validation.tables.formula.transforms import CategoryDeclaration, parse_poly_arguments
from validation.tables.options import MAX_DEGREE, TableError, quote_text, require_size

NamedColumns = list[tuple[str, Polynomial]]


class _NotNumericError(Exception):
    """An expression does not evaluate to one number per row."""


class FactorEvaluator:
    """Evaluate and cache the factors of several formulas. `values` has an array for each of `inputs`."""

    def __init__(self, namespace: Namespace) -> None:
        self.namespace, self.row_count = namespace, len(namespace.complete)
        self.inputs: list[Input] = []
        self.values: list[np.ndarray] = []
        self.variables: list[Variable] = []
        self._input_indices: dict[Input, int] = {}
        self._polynomials: dict[str, Polynomial] = {}
        self._factors: dict[tuple[str, bool], NamedColumns | Category] = {}

    def evaluate_fixed_factors(self, formula: Formula) -> dict[str, NamedColumns | Category]:
        """Evaluate the factors of the terms of `formula` that are neither random nor smooth."""
        codes = dict.fromkeys(factor for term in formula.terms for factor in term)
        return {
            code: self.evaluate_factor(code, code.startswith("poly(") and formula.has_lower_order_terms(code))
            for code in codes
        }

    def evaluate_factor(self, code: str, as_powers: bool = False) -> NamedColumns | Category:
        if (code, as_powers) not in self._factors:
            self._factors[code, as_powers] = self._build_factor(ast.parse(code, mode="eval").body, as_powers)
        return self._factors[code, as_powers]

    def evaluate_numbers(self, code: str, role: str) -> np.ndarray:
        try:
            return self._check_numbers(self.namespace.evaluate(code), (self.row_count,))
        except _NotNumericError:
            raise TableError(f"{role}, {quote_text(self.format_name(code))}, must be one column of numbers.") from None

    def format_name(self, code: str | ast.expr) -> str:
        return restore_column_names(code if isinstance(code, str) else ast.unparse(code), self.namespace.names)

    def add_input(self, new_input: Input, values: np.ndarray) -> int:
        """Register `new_input` unless it is already registered, and return its index."""
        if self._input_indices.setdefault(new_input, len(self.inputs)) == len(self.inputs):
            self.inputs.append(new_input)
            self.values.append(values)
        return self._input_indices[new_input]

    def add_variable(self, input_index: int, coding: np.ndarray | None = None) -> Polynomial:
        self.variables.append(Variable(input_index, coding))
        return {(len(self.variables) - 1,): Fraction(1)}

    def _build_factor(self, node: ast.expr, as_powers: bool) -> NamedColumns | Category:
        code, name = ast.unparse(node), self.format_name(node)
        try:
            return self._expand_raw_powers(node, as_powers) or [(name, self._convert_to_polynomial(node))]
        except _NotNumericError:
            value = self._evaluate(node)
        if isinstance(value, CategoryDeclaration) and np.shape(value.data) == (self.row_count,):
            return Category.from_declaration(name, code, value)
        if np.shape(value) == (self.row_count,) and (_is_category(value) or np.asarray(value[:1]).dtype.kind in "OUT"):
            return Category.from_declaration(name, code, CategoryDeclaration(value))
        try:
            matrix = self._check_numbers(value, (self.row_count, *(np.shape(value)[1:2] or [1])))
        except _NotNumericError:
            raise TableError(f"{quote_text(name)} does not give a number or a category for each row.") from None
        require_size(quote_text(name), *matrix.shape)
        inputs = [self.add_input(Input(name, code, j), column) for j, column in enumerate(matrix.T)]
        return [(f"{name}[{j}]", self.add_variable(input_index)) for j, input_index in enumerate(inputs, 1)]

    def _expand_raw_powers(self, node: ast.expr, as_powers: bool) -> NamedColumns:
        """Expand poly(x, d) to x, x², … if `as_powers` or raw=True, so that coefficients have the data's units."""
        match node:
            case ast.Call(ast.Name("poly"), [base, *rest], keywords):
                options = {str(keyword.arg): self._evaluate(keyword.value) for keyword in keywords}
                degree, raw = parse_poly_arguments(*map(self._evaluate, rest), **options)
                if as_powers or raw:
                    x = self._convert_to_polynomial(base)
                    name = (
                        self.format_name(base)
                        if isinstance(base, ast.Name | ast.Call)
                        else f"({self.format_name(base)})"
                    )
                    return [
                        (f"{name}^{p}" if p > 1 else name, multiply_polynomials([x] * p)) for p in range(1, degree + 1)
                    ]
        return []

    def _convert_to_polynomial(self, node: ast.expr) -> Polynomial:
        if (code := ast.unparse(node)) not in self._polynomials:
            polynomial = self._expand_arithmetic(node)
            self._polynomials[code] = self._evaluate_atom(node) if polynomial is None else polynomial
        return self._polynomials[code]

    def _evaluate_atom(self, node: ast.expr) -> Polynomial:
        """Evaluate `node`, and return it as a constant or as a new variable."""
        value = self._evaluate(node)
        if isinstance(getattr(node, "op", None), ast.Add) and getattr(value, "dtype", None) == np.bool_:
            raise TableError(
                f"In {quote_text(self.format_name(node))}, + would mean or. Write |, or count with 1 * (...)."
            )
        if isinstance(value, Real) and np.isfinite(float(value)):
            return combine_linearly([(Fraction(float(value)), ONE)])
        values = self._check_numbers(value, (self.row_count,))
        return self.add_variable(self.add_input(Input(self.format_name(node), ast.unparse(node)), values))

    def _expand_arithmetic(self, node: ast.expr) -> Polynomial | None:
        match node:
            case ast.Call(ast.Name("I"), [inner], []):
                return self._convert_to_polynomial(inner)
            case ast.Call(ast.Attribute(ast.Name("np"), "square"), [base], []):
                return multiply_polynomials([self._convert_to_polynomial(base)] * 2)
            case ast.BinOp(base, ast.Pow(), exponent) | ast.Call(
                ast.Name("pow") | ast.Attribute(ast.Name("np"), "power" | "pow"), [base, exponent], []
            ):
                x, power = self._convert_to_polynomial(base), _get_constant(self._convert_to_polynomial(exponent))
                if power and power.denominator == 1 and 0 < power * max(map(len, x), default=0) <= MAX_DEGREE:
                    return multiply_polynomials([x] * int(power))
            case ast.UnaryOp(ast.USub(), inner):
                return combine_linearly([(-1, self._convert_to_polynomial(inner))])
            case ast.BinOp(left, ast.Mult(), right):
                return multiply_polynomials(map(self._convert_to_polynomial, (left, right)))
            case ast.BinOp(left, ast.Div(), right) if divisor := _get_constant(self._convert_to_polynomial(right)):
                return combine_linearly([(1 / divisor, self._convert_to_polynomial(left))])
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                signs = (1, 1 if isinstance(sign, ast.Add) else -1)
                total = combine_linearly(zip(signs, map(self._convert_to_polynomial, (left, right)), strict=True))
                # end − start stays one variable, since its powers would cancel if they were multiplied out.
                return total if len({variable for monomial in total for variable in monomial}) <= 1 else None
            case ast.BinOp(_, ast.BitXor(), ast.Constant()):
                raise TableError(f"Write a power with ** and not ^, in {quote_text(self.format_name(node))}.")
        return None

    def _evaluate(self, node: ast.expr) -> Any:
        return self.namespace.evaluate(ast.unparse(node))

    def _check_numbers(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        if _is_category(value) or np.shape(value) != shape or np.asarray(value).dtype.kind not in "biuf":
            raise _NotNumericError
        return np.asarray(value, dtype=float)


def _is_category(value: Any) -> bool:
    return isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)


def _get_constant(polynomial: Polynomial) -> Fraction | None:
    return polynomial[()] if list(polynomial) == [()] else None
