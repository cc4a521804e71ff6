"""Simulation-based calibration figures."""

import numpy as np
from matplotlib.axes import Axes

from validation.rendering.blocks import Figure, Image
from validation.rendering.drawing import BLUE, GREY, PALE, draw_axes
from validation.report.sections.view import Blocks, Entry, ReportView, filter_by_key, to_floats


def build_figure(view: ReportView) -> Blocks:
    panels = [
        _draw_ranks(record["numbers"]) for record in filter_by_key("counts", view.get_checks("calibration/ranks"))
    ]
    panels += [
        _draw_reliability_diagram(record["numbers"])
        for record in filter_by_key("predicted", view.get_checks("calibration/probabilities"))
    ]
    if panels:
        images, captions = zip(*panels, strict=True)
        yield Figure(images, " ".join([*captions, "The shaded band is the bound on sampling error."]))


def _draw_ranks(numbers: Entry) -> tuple[Image, str]:
    def plot_differences(ax: Axes) -> None:
        ax.set(xlabel="rank of the true value among draws", ylabel="empirical CDF − uniform CDF")
        ax.axhspan(-numbers["limit"], numbers["limit"], color=PALE, linewidth=0)
        ax.axhline(0, color=GREY, linestyle="-", linewidth=0.6)
        for name, counts in numbers["counts"].items():
            ax.plot(np.cumsum(counts) / numbers["draws"] - np.arange(1, len(counts) + 1) / len(counts), label=name)
        ax.locator_params(axis="x", integer=True)
        ax.margins(y=0.15)

    return draw_axes(
        "calibration-ranks", "The empirical CDF of the true value’s rank, minus the uniform CDF", plot_differences
    ), f"Simulation-based calibration: the rank of the true value, over {numbers['draws']:,} data sets."


def _draw_reliability_diagram(numbers: Entry) -> tuple[Image, str]:
    predicted, bounds = np.array(to_floats(numbers["predicted"])), np.array(to_floats(numbers["bounds"]))

    def plot_frequencies(ax: Axes) -> None:
        ax.set(xlabel="posterior probability", ylabel="observed frequency", xlim=(0, 1), ylim=(0, 1))
        ax.fill_between(predicted, predicted - bounds, predicted + bounds, color=PALE, linewidth=0)
        ax.plot([0, 1], [0, 1], "-", color=GREY, linewidth=0.6)
        ax.plot(predicted, numbers["observed"], "o", color=BLUE, clip_on=False)

    return draw_axes(
        "calibration-shares",
        "The observed frequency of true models against their posterior probability",
        plot_frequencies,
    ), f"Posterior model probabilities against observed frequencies, over {numbers['draws']:,} data sets."
