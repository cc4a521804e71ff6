"""The tempering stages of one run of our SMC sampler."""

import numpy as np
from matplotlib.axes import Axes

from validation.rendering.blocks import Figure
from validation.rendering.drawing import BLUE, GREY, draw_axes
from validation.rendering.formatting import format_count, format_number
from validation.report.sections.agreement import format_problem_label
from validation.report.sections.view import Blocks, Entry, ReportView, filter_by_key, find_largest_magnitude, to_floats

TEMPERATURE_AXIS: Entry = {"xscale": "log", "xlabel": "inverse temperature T"}


def build_figure(view: ReportView) -> Blocks:
    records = filter_by_key("ladder", view.get_checks("ladder"))
    if not records:
        return
    stages = {name: np.array(to_floats(values)) for name, values in records[0]["numbers"]["ladder"].items()}
    temperature = stages["temperature"]
    subject_name = "closed form" if view.is_core else "subject"

    def plot_evidence(ax: Axes) -> None:
        ax.plot(temperature, stages["subject"], "-", color=GREY, label=subject_name)
        ax.plot(temperature, stages["log_evidence"], "o", color=BLUE, label="our SMC")

    def plot_sample(ax: Axes) -> None:
        ax.set(**TEMPERATURE_AXIS, ylabel="effective sample size ÷ particles", ylim=(0, 1.05))
        ax.plot(temperature, stages["effective_share"], "o", color=BLUE)

    largest_difference = format_number(find_largest_magnitude(stages["log_evidence"] - stages["subject"]), 2)
    yield Figure(
        [
            draw_axes(
                "ladder-evidence",
                f"Our SMC’s running log Z, on the {subject_name}’s curve",
                plot_evidence,
                **TEMPERATURE_AXIS,
                ylabel="log Z(T)",
            ),
            draw_axes("ladder-sample", "The effective sample size at each tempering stage", plot_sample),
        ],
        f"The tempering schedule of {format_count(len(temperature), 'stage')} on “{format_problem_label(records[0])}”. "
        "Z(T) is the integral of prior × "
        "likelihood to the power T, so Z(0) = 1 and Z(1) is the evidence. The largest "
        f"difference from the {subject_name} at any "
        f"stage is {largest_difference} nat. A pilot run chose each step in T to keep the effective sample size high.",
    )
