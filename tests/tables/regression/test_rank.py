"""The tables and the core agree on which columns are redundant."""

import numpy as np
import pandas as pd
import pytest

from evidence_core import LinearModel
from validation.tables import fit
from validation.tables.regression import fitting
from validation.tables.regression.span import Span, factorise_independent_columns


class _SpanComputedError(Exception):
    """Carries the span out of the fit, which may later reject a design that is this ill-conditioned."""


def build_columns(distance):
    """Return two columns whose entries differ by a relative `distance` × eps, for a margin of `distance`/√2."""
    rng = np.random.default_rng(0)
    first = rng.normal(size=400)
    return np.column_stack([first, first * (1 + distance * np.finfo(float).eps * rng.choice([-1, 1], 400))])


@pytest.mark.parametrize(("distance", "expected_rank"), [(0, 1), (20, 1), (55, 1), (70, 2), (90, 2), (1e6, 2)])
def test_rank_equals_that_of_the_core(distance, expected_rank, monkeypatch):
    def raise_span(*arguments):
        raise _SpanComputedError(Span(*arguments))

    columns, targets = build_columns(distance), np.sin(np.arange(400.0) ** 2)
    assert LinearModel(columns, targets, intercept=True).rank == expected_rank
    monkeypatch.setattr(fitting, "Span", raise_span)
    with pytest.raises(_SpanComputedError) as caught:
        fit(pd.DataFrame({"a": columns[:, 0], "b": columns[:, 1], "y": targets}), "y ~ a + b")
    assert len(caught.value.args[0].independent_columns) == expected_rank
    factor = np.linalg.qr(columns, mode="r")
    assert len(factorise_independent_columns(factor, np.linalg.norm(columns, axis=0))[1]) == expected_rank
