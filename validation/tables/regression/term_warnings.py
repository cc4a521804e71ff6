"""Warnings about terms that may not be what the formula's author intended."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from validation.rendering.formatting import format_list
from validation.tables.formula.parsing import format_alias
from validation.tables.options import quote_column, quote_text
from validation.tables.regression.fitting import FormulaRegression
from validation.tables.regression.orderings import split_words

_MAX_NAMES_LISTED = 6
_IDENTIFIER_WORDS = {"id", "subject", "subj", "participant", "patient", "person", "school", "site", "batch", "plot"}
_IDENTIFIER_WORDS |= {"block", "group", "code", "zip", "zipcode", "postcode", "animal", "store", "firm", "county"}
_IDENTIFIER_WORDS |= {"state", "region"}


def generate_term_warnings(regression: FormulaRegression) -> Iterator[str]:
    formula, names, span, sample = regression.formula, regression.design.names, regression.span, regression.sample

    def format_names(columns: np.ndarray) -> str:
        more = [f"{len(columns) - _MAX_NAMES_LISTED:,} more"] if len(columns) > _MAX_NAMES_LISTED else []
        return format_list([*(quote_text(names[j]) for j in columns[:_MAX_NAMES_LISTED]), *more])

    if formula.reuses_response:
        yield "The response is also used in the terms, so the evidence is not that of a prediction."
    if len(unidentified := np.flatnonzero(~span.identified)):
        yield f"The data cannot determine {format_names(unidentified)}: some terms are collinear or constant."
    if len(span.nearly_redundant):
        yield (
            f"Other terms are nearly collinear with {format_names(span.nearly_redundant)}, which inflates the SDs. "
            "If a column is a rounded copy of others, leave it out: it counts as a term of its own."
        )
    if regression.is_nearly_exact and not regression.is_exact:
        yield (
            "The fit is exact to within rounding, so the evidence measures rounding error. "
            "Was the response computed from these columns?"
        )
    if not span.has_intercept:
        yield "There is no intercept, so the fit is forced through zero."
    for term in regression.limited_smooths:
        yield (
            f"The {term.basis_size} knots of {quote_text(term.name)} may limit the fit. "
            f"Compare it with k={2 * (term.basis_size or 0)}."
        )
    factors = {code for term in formula.terms for code in term}
    for index, values in sample.columns.items():
        name = sample.table.names[index]
        is_slope = (
            format_alias(index) in factors and isinstance(values, np.ndarray) and name not in sample.table.date_columns
        )
        if is_slope and _is_identifier_like(name, np.asarray(values), sample.rows.index):
            spelling = quote_column(name)
            yield f"{quote_text(name)} is fitted as a slope. If its numbers are only labels, write C({spelling})."


def _is_identifier_like(name: str, values: np.ndarray, index: np.ndarray) -> bool:
    """Test for integers with a name such as `id`, or for many unevenly spaced ones that each fill one run of rows."""
    if (values[index[:1000]] % 1).any():
        return False
    values = values[index]
    name_words = split_words(name)
    if name_words and name_words[-1] in _IDENTIFIER_WORDS:
        return len(pd.unique(values)) > 2
    runs = values[np.diff(values, prepend=np.nan) != 0]
    if not 10 <= len(runs) <= len(values) / 3:
        return False
    return len(distinct := np.unique(runs)) == len(runs) and np.ptp(np.diff(distinct)) > 0
