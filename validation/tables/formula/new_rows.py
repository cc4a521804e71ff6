"""Evaluate the inputs of fitted formulas on the rows of another table."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from validation.progress import ignore_progress
from validation.tables.formula.inputs import Input
from validation.tables.formula.namespace import Namespace
from validation.tables.formula.parsing import get_column_index
from validation.tables.formula.sample import Sample
from validation.tables.formula.schema import NewColumn, list_spellings, match_levels, require_same_kind_and_unit
from validation.tables.formula.transforms import CategoryDeclaration
from validation.tables.io.column import read_columns
from validation.tables.io.sources import Data, open_table
from validation.tables.io.table import ColumnValues, TableSource
from validation.tables.options import TableError, quote_text


class PredictionRows(NamedTuple):
    """Rows to predict. `values` has an array for each input, in which a new level has the index `len(levels)`.

    `remarks` has a message for each row. Where `is_usable` is false, it gives the reason.
    """

    row_numbers: np.ndarray
    values: list[np.ndarray]
    weights: np.ndarray | None
    is_usable: np.ndarray
    remarks: np.ndarray

    def exclude_rows(self, is_excluded: np.ndarray, reason: str) -> None:
        self.remarks[is_excluded & self.is_usable] = reason
        self.is_usable[is_excluded] = False


class NewRowReader:
    """Read new rows with the schema and transform state of `sample`, of whose rows only the subsample is stored."""

    def __init__(self, sample: Sample) -> None:
        index, factors = sample.rows.index[sample.subsample_indices], sample.factors
        self.columns = {column: sample.columns[column][index] for column in sample.predictors}
        self.names, self._schemas = sample.table.names, sample.table.schemas
        self._delimiter, self._decimal = sample.table.delimiter, sample.table.decimal
        self._levels = {
            column: pd.Categorical(sample.columns[column]).categories.tolist()
            for column, values in self.columns.items()
            if sample.requested_columns[column] or isinstance(values, pd.Categorical)
        }
        self._weights = None if sample.weight_column is None else self.names[sample.weight_column]
        self._mean_weight, self._has_known_variances = sample.mean_weight, sample.has_known_variances
        # The options for layout apply to one file only.
        self._options = replace(sample.table.options, sheet=None, header_row=None, skip_rows=())
        self._inputs, self._canonical_inputs, self._state = (
            factors.inputs,
            sample.expander.canonical_inputs,
            factors.namespace.state,
        )

    def read(self, data: Data, fixed_inputs: Collection[int], **options: Any) -> PredictionRows:
        """Read and evaluate `data`. A new level in one of `fixed_inputs` is an error."""
        columns, weights, row_numbers = self._read_columns(data, options)
        new_rows = PredictionRows(
            row_numbers, [], weights, np.ones(len(row_numbers), bool), np.full(len(row_numbers), "", object)
        )
        role = "variance" if self._has_known_variances else "weight"
        for column, values in columns.items():
            is_missing = pd.isna(values) if isinstance(values, pd.Categorical) else ~np.isfinite(values)
            new_rows.exclude_rows(is_missing, f"{quote_text(self.names[column])} is missing")
        if weights is not None:
            new_rows.exclude_rows(
                ~((weights > 0) & (weights < np.inf)), f"the {role} {quote_text(self._weights)} is not positive"
            )
        elif self._weights:
            new_rows.remarks[new_rows.is_usable] = (
                "at the harmonic mean of the variances" if self._has_known_variances else "at the average weight"
            )
        if new_rows.is_usable.any():
            self._evaluate(columns, new_rows)
            self._check_levels(new_rows, fixed_inputs)
        return new_rows

    def _read_columns(
        self, data: Data, options: dict[str, Any]
    ) -> tuple[dict[int, ColumnValues], np.ndarray | None, np.ndarray]:
        formula_words = {self.names[column].casefold() for column in self.columns}
        with open_table(data, formula_words, replace(self._options, **options)) as table:
            indices = {column: get_column_index(self.names[column], table) for column in self.columns}
            is_category = {index: column in self._levels for column, index in indices.items()}
            fitted_names = {index: self.names[column] for column, index in indices.items()}
            weight_index = table.find_column(self._weights) if self._weights else None
            if self._weights and weight_index is not None:
                is_category[weight_index], fitted_names[weight_index] = False, self._weights
            table.fitted_schemas = {table.names[index]: self._schemas[name] for index, name in fitted_names.items()}
            self._inherit_decimal_mark(table)
            values, rows = read_columns(table, is_category, ignore_progress)
        new_columns = {index: NewColumn(table, table.names[index], rows) for index in values}
        for index, new_column in new_columns.items():
            if not is_category[index] or "durations" in (new_column.schema.kind, new_column.fitted_schema.kind):
                require_same_kind_and_unit(new_column, values[index])
        columns = {
            column: self._encode_levels(column, new_columns[index], values[index])
            if is_category[index]
            else values[index]
            for column, index in indices.items()
        }
        if weight_index is None:
            return columns, None, rows
        with np.errstate(divide="ignore"):
            weights = 1 / values[weight_index] if self._has_known_variances else values[weight_index]
        return columns, weights / self._mean_weight, rows

    def _inherit_decimal_mark(self, table: TableSource) -> None:
        """Let the fitted file's mark settle 1,250 if the delimiters are equal, and otherwise rule out a default."""
        if self._delimiter == table.delimiter:
            table.decimal = self._decimal
        table.defaults_to_decimal_point &= all(schema.decimal != "," for schema in self._schemas.values())

    def _encode_levels(self, column: int, new_column: NewColumn, values: ColumnValues) -> pd.Categorical:
        """Return `values` as a category that has the fitted levels first, and then any new ones."""
        labels, fitted_levels = pd.Categorical(values), self._levels[column]
        levels = match_levels(new_column, labels, fitted_levels)
        categories = list(dict.fromkeys([*fitted_levels, *(level for level in levels if level is not None)]))
        positions = {level: position for position, level in enumerate(categories)}
        codes = np.array([*(positions.get(level, -1) for level in levels), -1])[labels.codes]
        return pd.Categorical.from_codes(codes, categories, ordered=getattr(self.columns[column], "ordered", False))

    def _evaluate(self, columns: dict[int, ColumnValues], new_rows: PredictionRows) -> None:
        """Evaluate each input alone and appended to fitted rows, and reject it if the two results differ."""
        stacked = {
            column: pd.concat(map(pd.Series, (self.columns[column], values))).astype(values.dtype).array
            if isinstance(values, pd.Categorical)
            else np.concatenate([self.columns[column], values])
            for column, values in columns.items()
        }
        fitted_row_count = max(map(len, self.columns.values()), default=0)
        new_namespace = Namespace(self.names, columns, new_rows.is_usable.copy(), self._state)
        stacked_namespace = Namespace(
            self.names, stacked, np.append(np.ones(fitted_row_count, bool), new_rows.is_usable), self._state
        )
        for model_input in self._inputs:
            values = _evaluate_input(model_input, new_namespace)
            new_rows.exclude_rows(
                values < 0 if model_input.levels else ~np.isfinite(values),
                f"{quote_text(model_input.name)} is undefined",
            )
            for name, is_undefined in new_namespace.undefined.items():
                new_rows.exclude_rows(is_undefined, f"{quote_text(name)} is undefined")
            stacked_values = _evaluate_input(model_input, stacked_namespace)[fitted_row_count:]
            if not np.allclose(values[new_rows.is_usable], stacked_values[new_rows.is_usable], rtol=1e-9, atol=1e-12):
                raise TableError(
                    f"{quote_text(model_input.name)} depends on the other rows of its table, "
                    "so it would mean something else for new ones. Make it a column of both tables."
                )
            new_rows.values.append(values)

    def _check_levels(self, new_rows: PredictionRows, fixed_inputs: Collection[int]) -> None:
        for input_index, canonical_index in self._canonical_inputs.items():
            model_input, values = self._inputs[input_index], new_rows.values[input_index]
            new_rows.exclude_rows(
                values != new_rows.values[canonical_index],
                f"{quote_text(model_input.name)} is confounded with {quote_text(self._inputs[canonical_index].name)}",
            )
            is_new = new_rows.is_usable & (values == len(model_input.levels or ()))
            if canonical_index in fixed_inputs and is_new.any():
                raise TableError(
                    f"Row {new_rows.row_numbers[is_new.argmax()]} has a level of {quote_text(model_input.name)} "
                    "that the fit has not seen. Only a random term, (1 | g), can predict for a new level."
                )
            new_rows.remarks[is_new] = f"a new level of {quote_text(model_input.name)}"


def _evaluate_input(model_input: Input, namespace: Namespace) -> np.ndarray:
    value = namespace.evaluate(model_input.code)
    if model_input.levels is None:
        return (
            np.asarray(value, dtype=float)
            if model_input.column is None
            else np.asarray(value, dtype=float)[:, model_input.column]
        )
    labels = pd.Categorical(value.data if isinstance(value, CategoryDeclaration) else value)
    positions = {
        spelling: index for index, level in enumerate(model_input.levels) for spelling in list_spellings(level)
    }
    matches = ([positions[each] for each in list_spellings(level) if each in positions] for level in labels.categories)
    return np.array([*(match[0] if match else len(model_input.levels) for match in matches), -1])[labels.codes]
