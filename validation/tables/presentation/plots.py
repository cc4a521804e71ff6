"""The figures of a page."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from validation.rendering.blocks import Block, Figure, Image
from validation.rendering.drawing import BLUE, GREEN, GREY, HALF_WIDTH, INK, ORANGE, draw_axes
from validation.rendering.formatting import escape_unprintable
from validation.tables.regression.prediction import PlotAxis, Predictor
from validation.tables.regression.records import ModelRecord, RandomEffectEstimates, RankedModel, ResultRecord

_MAX_CURVES = 4
_BAND_PROBABILITY = 0.95
_MAX_MODELS = 15
_MAX_LABELLED_LEVELS = 30
_MAX_PLOTTED_LEVELS = 150
_NORMAL_QUANTILE = 1.96  # for a 95% interval
_DATE_RANGE = (-719_162, 2_932_896)  # Matplotlib draws the years 1 to 9999.


def plot_fit(result: ResultRecord, predictor: Predictor, models: Sequence[ModelRecord]) -> Block:
    """Plot the data with the fitted values of `models`, and the residuals of the first model."""
    observed, axis, response = predictor.observed, predictor.axis, _format_label(result.response)
    formulas = [model.formula for model in models[: _MAX_CURVES if axis else 1]]
    curves = [predictor.posteriors[formula].compute_fitted_values(predictor.subsample) for formula in formulas]
    fitted = curves[0]
    x_axis = axis or PlotAxis(f"fitted {response}", fitted, is_date=False)
    scatter_style: dict[str, Any] = {
        "s": 14 if len(observed) < 200 else 6,
        "color": GREY,
        "alpha": 0.6,
        "linewidths": 0,
    }

    def draw_data(axes: Axes) -> None:
        axes.scatter(x_axis.values, observed, **scatter_style)
        order = np.argsort(x_axis.values)
        for formula, curve in zip(formulas, curves, strict=True):
            # The space keeps Matplotlib from hiding a label that starts with an underscore.
            label = " " + _format_label(formula.partition("~")[2].strip(), 44)
            [line] = axes.plot(x_axis.values[order], curve[order], label=label)
            if axis:
                low, high = predictor.compute_credible_band(formula, _BAND_PROBABILITY)
                axes.fill_between(axis.values[order], low[order], high[order], color=line.get_color(), alpha=0.2, lw=0)
        if len(curves) > 1:  # One to a line, since formulas are too long to stand side by side.
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
        if x_axis.is_date:  # Matplotlib also counts days since 1970.
            axes.set_xlim(*np.clip(axes.get_xlim(), *_DATE_RANGE))
            axes.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=3, maxticks=7))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
        else:
            axes.locator_params(axis="x", nbins=6)

    def draw_residuals(axes: Axes) -> None:
        axes.scatter(fitted, observed - fitted, **scatter_style)
        axes.axhline(0, color=BLUE)
        axes.locator_params(axis="x", nbins=6)

    figure_size = (HALF_WIDTH[0], HALF_WIDTH[1] + 0.18 * (len(curves) - 1))
    difference = "observed − fitted"
    images = (
        draw_axes(
            "data",
            f"Observed {response}, and the fit",
            draw_data,
            figure_size,
            xlabel=_format_label(x_axis.name),
            ylabel=response,
        ),
        draw_axes(
            "residuals",
            "Residuals against fitted values",
            draw_residuals,
            figure_size,
            xlabel=f"fitted {response}",
            ylabel=difference,
        ),
    )
    subsample_note = (
        f" {len(observed):,} of the rows are shown, chosen at random." if len(observed) < result.rows else ""
    )
    subject = "the best model's residuals" if len(models) > 1 else "its residuals"
    band = f" and its {_BAND_PROBABILITY:.0%} band" if axis else ""
    return Figure(
        images,
        f"The data (dots) with the fit{band}, and {subject}. The residuals should form an even band around zero: "
        f"a curve or a funnel means that the model leaves something out.{subsample_note}",
    )


def plot_ranking(models: Sequence[RankedModel]) -> Block:
    """Plot the log Bayes factor of each of `models` under three priors."""
    plotted_models = models[:_MAX_MODELS]
    positions = np.arange(len(plotted_models))

    def draw_ranking(axes: Axes) -> None:
        axes.axvline(0, color=INK, linewidth=0.6)
        for field, label, marker, colour, shift in (
            ("log_bayes_factor_narrow", "prior SD ÷ 10", "v", ORANGE, -0.17),
            ("log_bayes_factor", "default prior", "o", BLUE, 0.0),
            ("log_bayes_factor_wide", "prior SD × 10", "^", GREEN, 0.17),
        ):
            values = [getattr(model, field) for model in plotted_models]
            axes.plot(values, positions + shift, marker=marker, color=colour, linestyle="", markersize=5, label=label)
        axes.set_yticks(positions, [textwrap.fill(_format_label(model.formula, 52), 28) for model in plotted_models])
        axes.set_ylim(len(plotted_models) - 0.5, -0.5)
        axes.set_yticks(positions[1:] - 0.5, minor=True)
        axes.tick_params(axis="y", which="both", length=0)
        axes.grid(axis="y", which="minor", linewidth=0.4)

    figure_size = (HALF_WIDTH[0] + 0.5, 1.2 + 0.42 * len(plotted_models))
    image = draw_axes(
        "ranking", "Log Bayes factors under three priors", draw_ranking, figure_size, xlabel="log Bayes factor"
    )
    truncation_note = f" The first {_MAX_MODELS} are shown." * (len(models) > _MAX_MODELS)
    return Figure(
        [image],
        f"Each model against the best, with the prior varied where the two differ. "
        f"Further right is better, and a gap of 3 is odds of 20 to 1.{truncation_note}",
    )


def plot_random_effects(model: ModelRecord) -> list[Block]:
    """Return a figure with a caterpillar plot of each random effect of `model`, or nothing if it has none."""
    if not model.random_effects:
        return []
    images = [_draw_caterpillar(f"effects-{index}", each) for index, each in enumerate(model.random_effects)]
    caption = (
        f"The random effects of {model.formula}, by level and in order of size: each posterior mean, with a 95% "
        f"interval of ± {_NORMAL_QUANTILE} SD."
    )
    if any(len(each.levels) > _MAX_PLOTTED_LEVELS for each in model.random_effects):
        caption += f" Of over {_MAX_PLOTTED_LEVELS} levels, that many are shown, at evenly spaced ranks."
    return [Figure(images, caption)]


def _draw_caterpillar(name: str, effects: RandomEffectEstimates) -> Image:
    level_count = len(effects.levels)
    is_labelled = level_count <= _MAX_LABELLED_LEVELS
    ranks = np.linspace(1, level_count, min(level_count, _MAX_PLOTTED_LEVELS)).round().astype(int)
    indices = np.argsort(effects.estimates, kind="stable")[ranks - 1]
    estimates = np.array(effects.estimates)[indices]
    half_widths = _NORMAL_QUANTILE * np.array(effects.sds)[indices]

    def draw_effects(axes: Axes) -> None:
        axes.axvline(0, color=INK, linewidth=0.6)
        axes.hlines(ranks, estimates - half_widths, estimates + half_widths, GREY, linewidth=1 if is_labelled else 0.5)
        axes.plot(estimates, ranks, "o", color=BLUE, markersize=3.5 if is_labelled else 1)
        axes.locator_params(axis="x", nbins=6)
        if is_labelled:
            axes.set_yticks(ranks, [_format_label(effects.levels[index], 16) for index in indices], fontsize=8)
            axes.set_ylim(0.4, level_count + 0.6)
        else:
            axes.set_ylabel(f"rank among {level_count:,} levels")

    figure_size = (HALF_WIDTH[0], max(HALF_WIDTH[1], 0.9 + 0.13 * level_count * is_labelled))
    description = f"The effect {effects.effect} at each level of {effects.term}"
    label = "random intercept" if effects.effect == "Intercept" else f"random slope on {effects.effect}"
    labels = {"title": _format_label(effects.term, 36), "xlabel": _format_label(label)}
    return draw_axes(name, description, draw_effects, figure_size, **labels)


def _format_label(text: str, length: int = 40) -> str:
    text = escape_unprintable(text)
    return text if len(text) <= length else text[: length - 1] + "…"
