"""The bias of `pm.sample_smc`. This experiment does not affect the verdict."""

import math
from functools import partial

from matplotlib.axes import Axes

from validation.rendering.blocks import Figure, Image, Paragraph, Strong
from validation.rendering.drawing import BLUE, GREY, ORANGE, draw_axes
from validation.rendering.formatting import format_fixed, format_list, format_number
from validation.report.sections.view import Blocks, Entry, ReportView, to_floats

# For each experiment: the key of the varied parameter, its name, and a template for one of its values.
SWEEPS = {
    "dimension": ("columns", "number of weights", "k = {}"),
    "prior-width": ("prior_sd", "ratio of prior SD to noise SD", "a ratio of {}"),
}


def build_section(view: ReportView) -> Blocks:
    sweeps = {
        name: numbers["points"]
        for name, numbers in view.get_experiment_numbers("stock-smc", "points").items()
        if name in SWEEPS
    }
    if not sweeps:
        return
    descriptions = " ".join(_describe_sweep(name, points) for name, points in sweeps.items())
    explanation = (
        " That sampler is an oracle for small problems only, as this comparison with certified "
        f"values shows. {descriptions}"
    )
    yield Paragraph((Strong("This experiment on pm.sample_smc does not affect the verdict."), explanation))
    yield Figure(
        [_draw_sweep(name, points) for name, points in sweeps.items()],
        "PyMC’s SMC estimate of log Z minus the certified value, with bars of two standard "
        "errors from the variation between "
        "chains. That variation cannot reveal a bias. A cross on the top edge marks a run that gave no estimate within "
        "its computational budget.",
    )


def _select_finished(points: list[Entry]) -> list[Entry]:
    return [point for point in points if point["finished"] and math.isfinite(float(point["error"]))]


def _describe_sweep(name: str, points: list[Entry]) -> str:
    key, varied, value_template = SWEEPS[name]
    sentences = []
    if finished_points := _select_finished(points):
        worst = max(finished_points, key=lambda point: abs(point["error"]))
        sentences.append(
            f"As the {varied} grows, its largest error is "
            f"{format_fixed(worst['error'], 2, '+')} ± {format_fixed(worst['standard_error'], 2)} nat, at "
            f"{value_template.format(format_number(worst[key]))}."
        )
    if unfinished := [format_number(point[key]) for point in points if point not in finished_points]:
        sentences.append(f"It gave no estimate at {value_template.format(format_list(unfinished))}.")
    return " ".join(sentences)


def _draw_sweep(name: str, points: list[Entry]) -> Image:
    key, axis, _ = SWEEPS[name]
    plot = partial(_plot_errors, key, points)
    return draw_axes(
        f"stock-{name}",
        f"The error of PyMC’s SMC against {axis}",
        plot,
        xscale="log",
        xlabel=axis,
        ylabel="error in log Z (nats)",
    )


def _plot_errors(key: str, points: list[Entry], ax: Axes) -> None:
    finished_points = _select_finished(points)
    values, error, standard_errors = (
        to_floats(point[name] for point in finished_points) for name in (key, "error", "standard_error")
    )
    ax.set_xticks([point[key] for point in points])
    ax.axhline(0, color=GREY, linewidth=0.6)
    ax.errorbar(values, error, [2 * each for each in standard_errors], fmt="o-", color=BLUE, label="finished")
    ax.margins(y=0.15)
    if unfinished := [point[key] for point in points if point not in finished_points]:
        ax.plot(
            unfinished,
            [1] * len(unfinished),
            "x",
            clip_on=False,
            color=ORANGE,
            markersize=7,
            label="no estimate",
            transform=ax.get_xaxis_transform(),
        )
