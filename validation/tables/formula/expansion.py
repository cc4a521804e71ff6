"""Expand terms to named columns. formulaic decides where a category is coded with reduced rank."""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import formulaic
import numpy as np
import pandas as pd

from validation.tables.formula.categories import Category
from validation.tables.formula.factors import FactorEvaluator, NamedColumns
from validation.tables.formula.inputs import Input
from validation.tables.formula.parsing import Formula
from validation.tables.formula.polynomials import ONE, Polynomial, combine_linearly, multiply_polynomials
from validation.tables.options import TableError, quote_text, require_size

_MAX_CATEGORIES_IN_TERM = 11
_MAX_EXACT_CONTRASTS = 4000  # Exact elimination of a dense matrix of contrasts takes cubic time.


@dataclass(frozen=True, eq=False)
class Contrasts:
    """A basis of the sum-to-zero contrasts of the category at `input_index`.

    Weights w on `columns` give level effects whose sum of squares is wᵀ·gram·w.
    """

    name: str
    input_index: int
    columns: list[Polynomial]
    gram: np.ndarray


class AnovaComponent(NamedTuple):
    """A product of numeric columns and contrasts: one row of an analysis of variance table."""

    numeric: tuple[tuple[Polynomial, ...], ...]
    contrasts: tuple[Contrasts, ...]


class TermExpansion(NamedTuple):
    """The formula's `columns`, and `components` that have the same span however the formula is written.

    A component's key is the codes of its numeric factors and the input indices of its categories. Both are empty for
    the intercept.
    """

    columns: NamedColumns
    components: dict[tuple[frozenset[str], frozenset[int]], AnovaComponent]
    warnings: list[str]


class _Coding(NamedTuple):
    """The columns of one factor. They span `contrasts` (None if numeric), and a constant too if `spans_constant`."""

    columns: NamedColumns
    contrasts: Contrasts | None = None
    spans_constant: bool = False


class FormulaExpander:
    """Expand formulas over `rows`. `canonical_inputs` maps categories that partition the rows alike to one input."""

    def __init__(self, factors: FactorEvaluator, rows: np.ndarray) -> None:
        self.factors, self.rows = factors, rows
        self.canonical_inputs: dict[int, int] = {}
        self._groupings: dict[bytes, int] = {}
        self._indicators: dict[int, list[Polynomial]] = {}

    def expand(self, formula: Formula) -> TermExpansion:
        require_size(quote_text(formula.text), len(self.rows), sum(map(bool, formula.terms)))
        factors = self.factors.evaluate_fixed_factors(formula)
        categories = {
            code: each.restrict_to_rows(self.rows) for code, each in factors.items() if isinstance(each, Category)
        }
        advice = " It has a column for each different value, so it may be an identifier. To group by it, write (1 | g)."
        for category in categories.values():
            require_size(quote_text(category.name), len(self.rows), len(category.levels) - 1, advice)
        if any(sum(code in categories for code in term) > _MAX_CATEGORIES_IN_TERM for term in formula.terms):
            raise TableError(f"A term of {quote_text(formula.text)} crosses over {_MAX_CATEGORIES_IN_TERM} categories.")
        codings = {(code, False): _Coding(each) for code, each in factors.items() if isinstance(each, list)}
        for code, category in categories.items():
            codings[code, False], codings[code, True] = self._encode_category(category)
        factor_products = _list_factor_products(formula, list(factors), set(categories))
        column_count = sum(
            math.prod(len(codings[key].columns) for key in factor_product)
            for factor_product in factor_products
            if factor_product
        )
        require_size(quote_text(formula.text), len(self.rows), column_count)

        expansion = TermExpansion([], {}, [])
        for factor_product in factor_products:
            for reversed_columns in itertools.product(*(codings[key].columns for key in reversed(factor_product))):
                name = ":".join(name for name, _ in reversed(reversed_columns)) or "Intercept"
                expansion.columns.append((name, multiply_polynomials(polynomial for _, polynomial in reversed_columns)))
            _add_components(expansion, {key[0]: codings[key] for key in factor_product})
        expansion.warnings.extend(
            f"{quote_text(category.name)} has a column for each level here, so its contrasts are ignored."
            for code, category in categories.items()
            if category.contrasts is not None
            and not any((code, True) in factor_product for factor_product in factor_products)
        )
        return expansion

    def register_grouping(self, category: Category) -> tuple[int, np.ndarray]:
        """Register `category` with its levels in order of first occurrence. Return its input and each level's index."""
        _, order = pd.factorize(category.codes[self.rows])
        level_indices = np.argsort(order).astype(np.int32)
        codes = np.where(category.codes < 0, 0, level_indices[category.codes])
        levels = tuple(category.levels[index] for index in order)
        input_index = self.factors.add_input(Input(category.name, category.code, levels=levels), codes)
        self.canonical_inputs[input_index] = self._groupings.setdefault(codes.tobytes(), input_index)
        return self.canonical_inputs[input_index], level_indices

    def _encode_category(self, category: Category) -> tuple[_Coding, _Coding]:
        """Return the full-rank and reduced-rank codings, in the same variables so that they cancel exactly."""
        labels, matrix = category.encode_contrasts()
        (input_index, level_indices), level_count = self.register_grouping(category), len(category.levels)
        if input_index not in self._indicators:
            self._indicators[input_index] = [
                self.factors.add_variable(input_index, each) for each in np.eye(level_count)[1:]
            ]
        # Write the first level as 1 minus the others, so that the levels span the intercept symbolically.
        others = self._indicators[input_index]
        indicators = [combine_linearly([(1, ONE), *((-1, each) for each in others)]), *others]
        levels = [indicators[index] for index in level_indices]
        centred = [combine_linearly([(1, each), (Fraction(-1, level_count), ONE)]) for each in others]
        contrasts = Contrasts(category.name, input_index, centred, np.eye(level_count - 1) - 1 / level_count)
        names = [f"{category.name}[{level}]" for level in category.levels]
        full = _Coding(list(zip(names, levels, strict=True)), contrasts, spans_constant=True)

        deviations = matrix - matrix.mean(axis=0)
        is_complete = (
            category.contrasts is None or level_count == 1 or np.linalg.matrix_rank(deviations) == level_count - 1
        )
        if np.count_nonzero(matrix) <= _MAX_EXACT_CONTRASTS:
            columns = [
                combine_linearly((Fraction(each[i]), levels[i]) for i in np.flatnonzero(each)) for each in matrix.T
            ]
        else:
            columns = [self.factors.add_variable(input_index, each[np.argsort(level_indices)]) for each in matrix.T]
            means = map(Fraction, matrix.mean(axis=0))
            centred = [combine_linearly([(1, each), (-mean, ONE)]) for each, mean in zip(columns, means, strict=True)]
            contrasts = Contrasts(category.name, input_index, centred, deviations.T @ deviations)
        names = [f"{category.name}[{label}]" for label in labels]
        # Fewer contrasts than the levels allow are scores: numbers that the user has given to the levels.
        return full, _Coding(list(zip(names, columns, strict=True)), contrasts if is_complete else None)


def _add_components(expansion: TermExpansion, factor_product: dict[str, _Coding]) -> None:
    """Add the components of `factor_product`. A full-rank factor gives one with its contrasts and one without."""
    numeric = {
        code: tuple(each for _, each in coding.columns)
        for code, coding in factor_product.items()
        if not coding.contrasts
    }
    choices = [
        (coding.contrasts, None) if coding.spans_constant else (coding.contrasts,) for coding in factor_product.values()
    ]
    for choice in itertools.product(*choices):
        contrasts = {each.input_index: each for each in choice if each}
        if all(each.columns for each in contrasts.values()):
            component = AnovaComponent(tuple(numeric.values()), tuple(contrasts.values()))
            expansion.components.setdefault((frozenset(numeric), frozenset(contrasts)), component)


def _list_factor_products(formula: Formula, codes: list[str], categories: set[str]) -> list[list[tuple[str, bool]]]:
    """List each term's factors as (code, is_reduced_rank), from formulaic's model matrix of two dummy rows."""
    if not categories:
        return [[(code, False) for code in term] for term in formula.terms]
    names = {code: f"f{index}" for index, code in enumerate(codes)}
    frame = pd.DataFrame({names[code]: pd.Categorical([0, 1]) if code in categories else [0.0, 1.0] for code in codes})
    terms = formulaic.Formula([":".join(names[code] for code in term) or "1" for term in formula.terms])
    return [
        [(codes[int(scoped_factor.factor.expr[1:])], scoped_factor.reduced) for scoped_factor in scoped.factors]
        for term in terms.get_model_matrix(frame, output="numpy").model_spec.structure  # type: ignore[union-attr]
        for scoped in term.scoped_terms
    ]
