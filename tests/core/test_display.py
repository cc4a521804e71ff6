"""Results show as tables and convert to DataFrames, and users' labels stay text."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from evidence_core import LinearModel, all_subsets, compare, fit_targets

LABELS = ["<script>alert(1)</script>", "a & b\n\x1b[2J", "$x$"]
RNG = np.random.default_rng(0)
DESIGN = pd.DataFrame(RNG.normal(size=(20, 3)), columns=LABELS)
TARGETS = DESIGN @ [1.0, 2.0, 0.0] + RNG.normal(size=20)
MODEL = LinearModel(DESIGN, TARGETS, intercept=True)
RESULTS = {
    "fit": MODEL.fit,
    "targets": lambda: fit_targets(DESIGN.to_numpy()[:, :1], DESIGN.add(TARGETS, axis=0)),
    "comparison": lambda: compare(dict.fromkeys(LABELS, MODEL)),
    "subsets": lambda: all_subsets(MODEL),
}


@pytest.mark.parametrize("make", RESULTS.values(), ids=RESULTS)
def test_labels_stay_text(make):
    result = make()
    page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    assert {element.tag for element in page.iter()} == {"div", "table", "thead", "tbody", "tr", "th", "td"}
    assert {LABELS[0], r"a & b\n\x1b[2J", "$x$"} <= {cell.text for cell in page.iter("th")}
    assert "\x1b" not in repr(result)
    assert result.to_frame().index.tolist()[-3:] == LABELS


def test_frame_has_every_digit_and_is_a_copy():
    fit = MODEL.fit()
    assert fit.to_frame().to_dict("list") == {"mean": [fit.intercept, *fit.mean], "sd": [fit.intercept_sd, *fit.sd]}
    path = MODEL.reestimate(alpha=1.0, beta=1.0)
    frame = path.to_frame()
    assert frame["log_evidence"].tolist() == path.log_evidence.tolist()
    frame.loc[0, "alpha"] = 5.0
    assert path.alpha[0] == 1.0


def test_long_table_is_truncated_only_for_display():
    posterior = LinearModel(np.ones((2, 1000)), [1.0, 2.0]).posterior(alpha=1.0, beta=1.0)
    lines = repr(posterior).splitlines()
    assert "… 960 more" in lines
    assert lines[-1].startswith("999 ")
    assert posterior.to_frame().shape == (1000, 2)


def test_model_with_no_columns_shows():
    fit = LinearModel(np.zeros((3, 0)), [1.0, 2.0, 4.0]).fit()
    assert "no_signal" in repr(fit)
    assert fit.to_frame().empty


def test_other_maxima_are_displayed():
    fit = LinearModel(np.diag([1.0, 1e4, 0.0, 0.0, 0.0])[:, :2], [10.0, 30.0, 1.0, -1.0, 1.0]).fit()
    assert repr(fit).splitlines()[-1].split()[-1] == f"{fit.other_peaks[-1].log_evidence:.6g}"
