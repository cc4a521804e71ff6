"""The common style of all figures, and deterministic SVG output."""

import io
import math
import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, NullLocator

from validation.rendering.blocks import Image
from validation.rendering.formatting import format_number, format_power_of_ten

# The Okabe–Ito palette, which is colour-blind safe. Line styles distinguish the series in greyscale.
BLUE, ORANGE, GREEN, PURPLE = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
INK, GREY, PALE = "#1f2328", "#7a828b", "#e6edf3"

HALF_WIDTH = (3.9, 2.9)  # In inches. Two fit across a page, and one across a phone screen.

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STYLE: dict[str, Any] = {
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # A label with dollar signs in it stays text.
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PURPLE], linestyle=["-", "--", "-.", ":"]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.formatter.useoffset": False,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markeredgewidth": 1.2,
    "lines.markersize": 4,
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
    "svg.fonttype": "none",  # The viewer renders text in any script, in fonts no wider than DejaVu Sans.
    "svg.hashsalt": "evidence",
}


def draw_figure(name: str, description: str, plot: Callable[[Figure], object], size: tuple[float, float]) -> Image:
    """Call `plot` on an empty figure of `size` inches and return it as SVG. `description` is the alt text."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        figure = Figure(figsize=size, dpi=72, layout="constrained")
        plot(figure)
        for axes in figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                if axis.get_scale() == "log":
                    low, high = sorted(axis.get_view_interval())
                    axis.set_major_formatter(FuncFormatter(partial(_format_log_tick, low > 1e-4 and high < 1e5)))
                    axis.set_minor_locator(NullLocator())
        # Run the layout once here, so that savefig does not draw the figure twice.
        FigureCanvasSVG(figure)
        ConstrainedLayoutEngine(w_pad=0.07, h_pad=0.07).execute(figure)
        figure.set_layout_engine(None)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Image(name, description, _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", svg.getvalue()))


def draw_axes(
    name: str,
    description: str,
    plot: Callable[[Axes], object],
    size: tuple[float, float] = HALF_WIDTH,
    **settings: Any,
) -> Image:
    """Call `plot` on one Axes created with `settings`. Labelled lines get a legend above the axes."""

    def plot_figure(figure: Figure) -> None:
        axes = figure.add_subplot(**settings)
        plot(axes)
        labels = axes.get_legend_handles_labels()[1]
        if labels and not axes.get_legend():
            fits_one_line = sum(len(label) + 5 for label in labels) <= 14 * size[0]
            figure.legend(loc="outside upper center", ncols=len(labels) if fits_one_line else 2, columnspacing=1.2)

    return draw_figure(name, description, plot_figure, size)


def _format_log_tick(is_positional: bool, value: float, _: int) -> str:
    exponent = 0 if is_positional else round(math.log10(value))
    return (
        format_power_of_ten(exponent)
        if exponent not in (0, 1) and math.isclose(value, 10.0**exponent)
        else format_number(value)
    )
