"""Posterior predictions, with the coefficients and the precisions integrated out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import evidence_core
from validation.tables.formula.inputs import InputRows
from validation.tables.formula.new_rows import NewRowReader, PredictionRows
from validation.tables.formula.sample import Sample
from validation.tables.io.sources import Data
from validation.tables.options import TableError, quote_text
from validation.tables.regression.fitting import FormulaRegression
from validation.tables.regression.grouping import NEW_LEVEL
from validation.tables.regression.noise import AutoregressiveTerm, GroupedNoiseTerm

_CHUNK_CELLS = 2**24  # of the design. The core fits a quadrature rule to each chunk, so short ones are slow.
_MAX_CHUNK_ROWS = 2**18


class PlotAxis(NamedTuple):
    name: str
    values: np.ndarray
    is_date: bool


class Predictor:
    """Predict from `posteriors`, storing only the `subsample` of the fitted rows.

    `observed` is the response on the subsample. `axis` is the predictor, if the terms use just one and it is numeric.
    """

    def __init__(self, sample: Sample, regressions: Sequence[FormulaRegression]) -> None:
        self.posteriors = {each.formula.text: each.posterior for each in regressions}
        self._numeric_columns = [each.numeric for each in regressions]
        self._reader = NewRowReader(sample)
        index = sample.rows.index[sample.subsample_indices]
        self.subsample = InputRows([values[index] for values in sample.rows.values], np.arange(len(index)))
        self.observed = sample.targets[sample.subsample_indices]
        self.axis = None
        if len(predictors := sample.predictors) == 1 and isinstance(
            values := sample.columns[predictors[0]], np.ndarray
        ):
            name = sample.table.names[predictors[0]]
            self.axis = PlotAxis(name, values[index], name in sample.table.date_columns)

    def compute_credible_band(self, formula: str, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the credible interval of the mean under `formula`, without noise, at the subsample."""
        return self.posteriors[formula].predict(self.subsample).interval(level, noise=False)

    def predict(self, data: Data, level: float, **options: Any) -> pd.DataFrame:
        if not 0 < level < 1:
            raise TableError("The level of an interval lies between 0 and 1, such as 0.95.")
        fixed_inputs = {index for each in self._numeric_columns for index in each.design.category_inputs}
        for posterior in self.posteriors.values():
            if isinstance(noise := posterior.covariance.noise, GroupedNoiseTerm):
                fixed_inputs.update(noise.grouping.inputs)
        new_rows = self._reader.read(data, fixed_inputs, **options)
        if new_rows.is_usable.any():
            self._check_times_and_interactions(new_rows)
        predictions = np.full((3, len(new_rows.row_numbers)), np.nan)
        usable_rows = InputRows(new_rows.values, np.flatnonzero(new_rows.is_usable))
        is_undetermined = np.zeros(len(new_rows.row_numbers), bool)
        column_count = sum(len(each.evidence.mean) for each in self.posteriors.values())
        chunk_size = min(_CHUNK_CELLS // (column_count + 1) + 1, _MAX_CHUNK_ROWS)
        for start in range(0, len(usable_rows), chunk_size):
            rows = usable_rows.select_rows(slice(start, start + chunk_size))
            is_undetermined[rows.index] = np.any([each.is_undetermined(rows) for each in self._numeric_columns], axis=0)
            prediction = self._predict(rows, None if new_rows.weights is None else new_rows.weights[rows.index])
            predictions[:, rows.index] = prediction.mean, *prediction.interval(level)
        new_rows.exclude_rows(is_undetermined, "not estimable: it separates collinear columns")
        predictions[:, is_undetermined] = np.nan
        index = (
            data.index[new_rows.row_numbers - 1]
            if isinstance(data, pd.DataFrame)
            else pd.Index(new_rows.row_numbers, name="row")
        )
        return pd.DataFrame(
            {"mean": predictions[0], "low": predictions[1], "high": predictions[2], "remark": new_rows.remarks}, index
        )

    def _check_times_and_interactions(self, new_rows: PredictionRows) -> None:
        """Exclude rows whose time is off the grid of an ar1 term, and remark on new combinations of known levels."""
        rows = InputRows(new_rows.values, np.arange(len(new_rows.row_numbers)))
        for posterior in self.posteriors.values():
            if isinstance(noise := posterior.covariance.noise, AutoregressiveTerm):
                reason = f"the time is not a whole number of steps of {noise.grid.step:.4g}"
                new_rows.exclude_rows(~noise.grid.contains(rows[noise.time_input]), reason)
            for term in posterior.covariance.random_terms:
                is_new = new_rows.is_usable & (term.grouping.encode(rows) == NEW_LEVEL)
                is_reported = np.char.startswith(new_rows.remarks.astype(str), "a new level")
                new_rows.remarks[is_new & ~is_reported] = f"a new level of {quote_text(term.grouping.name)}"

    def _predict(self, rows: InputRows, weights: np.ndarray | None) -> Any:
        if len(self.posteriors) == 1:
            return next(iter(self.posteriors.values())).predict(rows, weights)
        designs, arguments = {}, defaultdict[str, dict[str, Any]](dict)
        for formula, posterior in self.posteriors.items():
            designs[formula] = posterior.build_matrix(rows)
            for keyword, value in posterior.covariance.build_arguments(rows).items():
                arguments[keyword][formula] = value
        comparison = evidence_core.compare({formula: each.evidence for formula, each in self.posteriors.items()})
        return comparison.predict(designs, noise_weights=weights, **arguments)
