import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from validation.report.output import FILES
from validation.tables import TableError, compare, fit
from validation.tables.presentation import plots


def test_column_names_are_escaped(frame, tmp_path):
    name = "<script>alert(1)</script> $x^$ \x1b[31m"
    result = compare(frame.rename(columns={"x": name}).replace({"a": "a<b>"}), f"y ~ `{name}`", "y ~ g")
    page = result.save(tmp_path).read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>" not in page
    assert page.count("<img") == 3
    assert "\x1b" not in str(result) + page + result._repr_html_()


def test_dates_are_plotted_as_dates(frame, tmp_path, monkeypatch):
    draw, callbacks = plots.draw_axes, []
    monkeypatch.setattr(plots, "draw_axes", lambda *args, **labels: callbacks.append(args[2]) or draw(*args, **labels))
    fit(frame.assign(day=pd.date_range("2020-01-01", periods=90, freq="14D")), "y ~ day").save(tmp_path)
    callbacks[0](axes := Figure().subplots())
    assert {"2021", "2022"} <= {label.get_text() for label in axes.get_xticklabels()}


def test_only_an_unedited_generated_page_is_overwritten(frame, tmp_path):
    page = fit(frame, "y ~ x").save(tmp_path)
    result = fit(frame, "y ~ z")
    assert "y ~ z" in result.save(tmp_path).read_text(encoding="utf-8")
    for other in (b"mine", page.read_bytes().replace(b"y ~ z", b"My title"), FILES.add_stamp("a validation report")):
        page.write_bytes(other)
        with pytest.raises(TableError, match="Refusing to replace"):
            result.save(tmp_path)
        assert page.read_bytes() == other
    assert list(tmp_path.iterdir()) == [page]


def test_a_curve_has_the_band_of_its_posterior(frame, tmp_path, monkeypatch):
    draw, callbacks = plots.draw_axes, []
    monkeypatch.setattr(plots, "draw_axes", lambda *args, **labels: callbacks.append(args[2]) or draw(*args, **labels))
    result = fit(frame, "y ~ x")
    result.save(tmp_path)
    callbacks[0](axes := Figure().subplots())
    corners = axes.collections[1].get_paths()[0].vertices
    assert frame.x.min() == 0  # There the curve is the intercept, whose posterior is close to a t on 89 degrees.
    intercept, edges = result.coefficients[0], corners[corners[:, 0] == 0, 1]
    expected = stats.t.interval(0.95, 89, intercept.estimate, intercept.sd * (87 / 89) ** 0.5)
    assert (edges.min(), edges.max()) == pytest.approx(expected, abs=0.05 * intercept.sd)
