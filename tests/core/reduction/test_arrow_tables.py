"""Arrow and polars tables are matched by label, and their categories and times are refused."""

from datetime import date, time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from evidence_core import GroupedModel, LinearModel, Summary, all_subsets, fit_targets, integrate
from evidence_core.sklearn import EvidenceRegressor, RelevanceRegressor

COLUMNS = {"weight": [2.6, 2.9, 2.3, 3.2, 3.4, 1.8], "power": [110, 110, 93, 110, 175, 66]}
SWAPPED = {"power": COLUMNS["power"], "weight": COLUMNS["weight"]}
TARGETS = [21.0, 21.0, 22.8, 21.4, 18.7, 30.4]
TABLE_TYPES = [pa.table, pa.record_batch, pl.DataFrame, pd.DataFrame]
CODES = pa.array([1, 2, 3, 1, 2, 3]).dictionary_encode()
TIMES = [time(hour) for hour in range(6)]


@pytest.mark.parametrize("build_new", TABLE_TYPES)
@pytest.mark.parametrize("build_fitted", TABLE_TYPES)
def test_columns_are_matched_by_label(build_fitted, build_new):
    model = LinearModel(build_fitted(COLUMNS), TARGETS, intercept=True)
    assert model.names == ("weight", "power")
    rows = np.column_stack(list(COLUMNS.values()))
    for result in (model.fit(), integrate(model), all_subsets(model)):
        actual = result.predict(build_new({"note": list("abcdef")} | SWAPPED)).mean
        np.testing.assert_allclose(actual, result.predict(rows).mean, rtol=1e-12)
    with pytest.raises(ValueError, match="no entry for the column 'power'"):
        model.fit().predict(build_new({"weight": [1.0], "other": [2.0]}))


def test_arrow_labels_reach_summaries_groups_and_many_targets():
    summary = Summary.of(pa.table(COLUMNS), TARGETS, intercept=True)
    merged = summary + Summary.of(pa.table(SWAPPED), TARGETS, intercept=True)
    np.testing.assert_allclose(merged.means, summary.means, rtol=1e-14)
    assert GroupedModel(pa.table(COLUMNS), TARGETS, groups="each").groups == {"weight": [0], "power": [1]}
    assert fit_targets(pa.table(COLUMNS), pa.table({"economy": TARGETS})).target_names == ("economy",)


@pytest.mark.parametrize("regressor", [EvidenceRegressor, RelevanceRegressor])
def test_regressors_refuse_reordered_arrow_columns(regressor):
    fitted = regressor().fit(pa.table(COLUMNS), TARGETS)
    expected = regressor().fit(pd.DataFrame(COLUMNS), TARGETS).predict(pd.DataFrame(COLUMNS))
    np.testing.assert_allclose(fitted.predict(pa.table(COLUMNS)), expected, rtol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(pa.table(SWAPPED))


@pytest.mark.parametrize(
    ("build_table", "column", "message"),
    [
        (pa.table, CODES, "categories"),
        (pa.record_batch, CODES, "categories"),
        (pd.DataFrame, pd.Series(pd.arrays.ArrowExtensionArray(CODES)), "categories"),
        (pl.DataFrame, pl.Series(TIMES), "not times"),
        (pa.table, pa.array(TIMES), "not times"),
        (pd.DataFrame, pd.Series(pd.arrays.ArrowExtensionArray(pa.array(TIMES))), "not times"),
        (pa.table, pa.array([date(2020, 1, day) for day in range(1, 7)]), "not times"),
        (pa.table, pa.array(list("123456")), "not text"),
        (pa.table, pa.array([2**60 + index for index in range(6)]), "above 2"),
    ],
)
def test_columns_that_are_not_numbers_are_rejected(build_table, column, message):
    table = build_table(COLUMNS | {"other": column})
    for fit in (LinearModel, EvidenceRegressor().fit):
        with pytest.raises(ValueError, match=f"'other'.*{message}"):
            fit(table, TARGETS)
    with pytest.raises(ValueError, match=f"targets.*{message}"):
        LinearModel(pa.table(COLUMNS), column)


def test_arrow_nulls_are_rejected():
    with pytest.raises(ValueError, match="must be finite"):
        LinearModel(pa.table(COLUMNS | {"other": [1, 2, None, 4, 5, 6]}), TARGETS)
