import json
import pickle
from pathlib import Path

import pandas as pd
import pytest

from evidence_core import LinearModel
from validation.tables import compare, fit


def assert_contains(new, old):
    """Assert that `new` has each key of `old`, with the same value up to integration error."""
    if isinstance(old, dict):
        for key in old:
            assert_contains(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_contains(*pair)
    else:
        assert new == (pytest.approx(old, rel=1e-8, abs=1e-9) if isinstance(old, float) else old)


def test_stored_json_of_format_1_keeps_its_meaning(frame):
    stored = json.loads(Path(__file__).with_name("format-1.json").read_text(encoding="utf-8"))
    assert_contains(fit(frame, "y ~ poly(x, 2) + z").to_dict(), stored["fit"])
    assert_contains(compare(frame, "y ~ 1", "y ~ z").to_dict(), stored["compare"])


def test_results_convert_to_dataframes(frame):
    one = fit(frame, "y ~ x + z + I(2 * z)")
    assert one.to_frame().loc["x"].tolist() == [one.coefficients[1].estimate, one.coefficients[1].sd]
    assert one.to_frame().loc["z"].isna().all()
    both = compare(frame, "y ~ 1", "y ~ z")
    expected = pd.Series({model.formula: model.probability for model in both.models})
    assert both.to_frame().probability.to_dict() == expected.to_dict()


def test_notebook_html_escapes_names(frame):
    html = fit(frame.rename(columns={"x": "<b>"}), "y ~ `<b>`")._repr_html_()
    assert "<table>" in html
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


def test_result_can_be_pickled(frame):
    result = compare(frame, "y ~ bs(x, df=4)", "y ~ g + np.sin(z)")
    assert pickle.loads(pickle.dumps(result)) == result


def test_empirical_bayes_fit_is_lazy_and_cached(monkeypatch):
    calls, original = [], LinearModel.fit
    monkeypatch.setattr(LinearModel, "fit", lambda model: calls.append(model) or original(model))
    result = fit(pd.DataFrame({"x": [1, 2, 3, 5], "y": [2, 3, 7, 8]}), "y ~ x")
    assert "Log evidence" in str(result)
    assert not calls
    assert result.to_dict()["noise_sd"] == result.noise_sd > 0
    assert len(calls) == 1
