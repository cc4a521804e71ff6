"""Select the rows that every formula can use, and record why the others are excluded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from validation.progress import ProgressCallback
from validation.tables.formula.categories import Category
from validation.tables.formula.expansion import FormulaExpander
from validation.tables.formula.factors import FactorEvaluator
from validation.tables.formula.inputs import InputRows
from validation.tables.formula.namespace import Namespace
from validation.tables.formula.parsing import (
    Formula,
    extract_words,
    format_alias,
    get_column_index,
    restore_column_names,
)
from validation.tables.formula.sum_rows import reject_sum_rows
from validation.tables.io.column import read_columns
from validation.tables.io.sources import Data, open_table
from validation.tables.io.table import TableSource
from validation.tables.options import NoiseOptions, ReadOptions, TableError, quote_text

_MAX_ROWS_LISTED = 10
_SUBSAMPLE_SIZE = 2000


@dataclass(frozen=True)
class ExcludedRows:
    """The rows excluded for one `reason`. A row with several reasons is counted under the first."""

    reason: str
    count: int
    first_rows: tuple[int, ...]


class Sample:
    """The data of a fit. `columns` are as read; `rows`, `targets` and the noise `weights` cover the usable rows.

    The weights are divided by `mean_weight`, so their unit has no effect. If `has_known_variances`, they are the
    reciprocals of the variances. `subsample_indices` selects rows for plots and residual diagnostics.
    """

    def __init__(
        self,
        data: Data,
        formula_texts: Sequence[str],
        noise: NoiseOptions,
        options: ReadOptions,
        progress: ProgressCallback,
    ) -> None:
        formula_words = set().union(*map(extract_words, formula_texts))
        self.noise_options, self.has_known_variances = noise, noise.variances is not None
        weights = noise.variances if self.has_known_variances else noise.weights
        with open_table(data, formula_words, options) as table:
            self.table = table
            self.weight_column = None if weights is None else get_column_index(weights, table)
            self.formulas = [
                Formula.parse(text, table, reserved_columns=[self.weight_column]) for text in formula_texts
            ]
            if noise.noise_by is not None:
                noise_group = f"C({format_alias(get_column_index(noise.noise_by, table))})"
                self.formulas = [replace(formula, noise_group=noise_group) for formula in self.formulas]
            _require_one_response(self.formulas, table)
            self.requested_columns = _list_requested_columns(self.formulas, self.weight_column, table)
            self.columns, self.row_numbers = read_columns(table, self.requested_columns, progress)
        reject_sum_rows(self.columns.values(), self.row_numbers, options)
        for formula in self.formulas:
            formula.reject_ratios({index for index, each in self.columns.items() if isinstance(each, pd.Categorical)})

        self.left_out: list[ExcludedRows] = []
        self._is_usable = np.ones(len(self.row_numbers), dtype=bool)
        self._exclude_incomplete_rows()
        all_weights = self._read_weights()
        self.factors = FactorEvaluator(Namespace(table.names, self.columns, self._is_usable.copy()))
        self.response = self.factors.format_name(self.formulas[0].response)
        targets = self.factors.evaluate_numbers(self.formulas[0].response, "The response")
        self._exclude_rows(~np.isfinite(targets), f"{quote_text(self.response)} is undefined")
        self._exclude_undefined_rows()

        index = np.flatnonzero(self._is_usable)
        self.rows, self.targets = InputRows(self.factors.values, index), targets[index]
        self.expander = FormulaExpander(self.factors, index)
        self.mean_weight = 1.0 if all_weights is None else float(all_weights[index].mean())
        self.weights = None if all_weights is None else all_weights[index] / self.mean_weight
        # Sample at random, since a fixed stride can alias with a periodic pattern in the file.
        self.subsample_indices = np.sort(
            np.random.default_rng(0).choice(len(index), min(len(index), _SUBSAMPLE_SIZE), replace=False)
        )

    @property
    def predictors(self) -> list[int]:
        """The indices of the columns that the terms use."""
        return sorted({index for formula in self.formulas for index, _ in formula.iter_column_uses(response=False)})

    def _read_weights(self) -> np.ndarray | None:
        if self.weight_column is None:
            return None
        weights, name = self.columns[self.weight_column], self.table.names[self.weight_column]
        if isinstance(weights, pd.Categorical) or name in self.table.date_columns:
            role = "variances" if self.has_known_variances else "weights"
            raise TableError(f"The {role}, {quote_text(name)}, must be numbers.")
        if self.has_known_variances:
            if (is_invalid := self._is_usable & (weights <= 0)).any():
                row_number = self.row_numbers[is_invalid.argmax()]
                raise TableError(f"The variance {quote_text(name)} is not positive in row {row_number}.")
            self.table.notes.append(f"The noise variance of each row is known, and is {quote_text(name)}.")
            return 1 / np.where(self._is_usable, weights, np.nan)
        if (is_negative := self._is_usable & (weights < 0)).any():
            raise TableError(
                f"The weight {quote_text(name)} is negative in row {self.row_numbers[is_negative.argmax()]}."
            )
        self._exclude_rows(weights == 0, f"the weight {quote_text(name)} is zero")
        self.table.notes.append(f"The noise variance of each row is in inverse proportion to {quote_text(name)}.")
        return weights

    def _exclude_incomplete_rows(self) -> None:
        for index, values in self.columns.items():
            if isinstance(values, np.ndarray) and np.isfinite(values).all():
                continue
            self._exclude_rows(pd.isna(values), f"{quote_text(self.table.names[index])} is missing")
            if isinstance(values, np.ndarray):
                self._exclude_rows(np.isinf(values), f"{quote_text(self.table.names[index])} is infinite")

    def _exclude_undefined_rows(self) -> None:
        factors = self.factors
        evaluated = [factor for formula in self.formulas for factor in factors.evaluate_fixed_factors(formula).values()]
        evaluated += [factors.evaluate_factor(code) for formula in self.formulas for code in formula.covariance_codes]
        polynomials = [polynomial for factor in evaluated if isinstance(factor, list) for _, polynomial in factor]
        variables = {variable for polynomial in polynomials for monomial in polynomial for variable in monomial}
        for input_index in sorted(factors.variables[variable].input_index for variable in variables):
            self._exclude_rows(
                ~np.isfinite(factors.values[input_index]),
                f"{quote_text(factors.inputs[input_index].name)} is undefined",
            )
        for category in (factor for factor in evaluated if isinstance(factor, Category)):
            self._exclude_rows(category.codes < 0, f"{quote_text(category.name)} is undefined")
        for name, is_undefined in factors.namespace.undefined.items():
            self._exclude_rows(is_undefined, f"{quote_text(name)} is undefined")

    def _exclude_rows(self, is_excluded: np.ndarray, reason: str) -> None:
        if not is_excluded.any() or not len(excluded := self.row_numbers[is_excluded & self._is_usable]):
            return
        self.left_out.append(ExcludedRows(reason, len(excluded), tuple(excluded[:_MAX_ROWS_LISTED].tolist())))
        self._is_usable &= ~is_excluded
        if not self._is_usable.any():
            most_frequent = max(self.left_out, key=lambda each: each.count)
            raise TableError(
                f"No row is complete: {most_frequent.reason} in {most_frequent.count:,} of {len(is_excluded):,} rows."
            )


def _require_one_response(formulas: Sequence[Formula], table: TableSource) -> None:
    responses = [
        quote_text(restore_column_names(code, table.names))
        for code in dict.fromkeys(each.response for each in formulas)
    ]
    if len(responses) > 1:
        raise TableError(
            f"The formulas have different responses, {responses[0]} and {responses[1]}. "
            "Evidences can be compared only for the same response."
        )


def _list_requested_columns(
    formulas: Sequence[Formula], weight_column: int | None, table: TableSource
) -> dict[int, bool]:
    """Map the index of each column to read to whether it is used only as a declared category."""
    requested_columns: dict[int, bool] = {}
    for formula in formulas:
        for index, is_category in formula.iter_column_uses():
            requested_columns[index] = requested_columns.get(index, True) and is_category
    if not requested_columns:
        raise TableError(f"{quote_text(formulas[0].text)} names no column of {table.name}.")
    if weight_column is not None:
        requested_columns[weight_column] = False
    for index in requested_columns:
        get_column_index(table.names[index], table)
    return requested_columns
