"""Hypothesis strategies that generate designs with a chosen structure.

Random entries nearly always give a well-conditioned design of full rank, so these strategies draw the shape, rank,
condition number and scales instead.
"""

from __future__ import annotations

from typing import Any, Literal, get_args

from hypothesis import strategies as st

from validation.strategies.case import Case
from validation.strategies.families import BUILDERS, EVERYDAY, HARD
from validation.strategies.recipe import Option, Recipe, Signal

__all__ = ["EVERYDAY", "HARD", "Case", "Recipe", "cases", "hard_bases", "recipes", "well_conditioned"]

Shape = Literal["tall", "square", "wide"]
Range = tuple[int, int]


@st.composite
def recipes(
    draw: st.DrawFn,
    *,
    shapes: tuple[Shape, ...] = get_args(Shape),
    size: int = 8,
    full_rank: bool = False,
    condition: Range = (0, 13),
    grading: Range = (0, 9),
    repeated: Range = (0, 2),
    zeros: Range = (0, 2),
    signals: tuple[Signal, ...] = ("present", "present", "absent", "orthogonal"),
    signal_to_noise: Range = (-1, 14),
    sharpness: Range = (-6, 30),
    beta_error: Range = (-3, 3),
    units: Range = (-12, 12),
    families: tuple[str, ...] = ("random",),
    options: tuple[Option, ...] = (),
    optional: tuple[Option, ...] = (),
    extra_rows: int = 0,
) -> Recipe:
    """Draw recipes. A range is a pair of integers, with both ends included.

    Parameters
    ----------
    shapes : tuple of {"tall", "square", "wide"}
    size, extra_rows : int
        The shorter side is at most `size`, and the longer at most twice that. Extra rows, repeated columns and
        zero columns are additional.
    full_rank : bool
        Whether to rule out columns that are combinations of others.
    condition, grading : range
        log₁₀ of the condition number before the columns are scaled, and of their largest scale.
    repeated, zeros : range
        How many copies of the largest column, and how many columns of zeros.
    signals : tuple of {"present", "absent", "orthogonal"}
    signal_to_noise, sharpness, beta_error, units : range
        log₁₀ of: that ratio; the largest λ/α; β over the noise's true precision; the units of Φ and of t.
    families : tuple of str
        "random", or names from `HARD` and `EVERYDAY`.
    options, optional : tuple of {"intercept", "noise_weights", "prior_mean", "diagonal", "matrix", "zellner"}
        The options that every case has, and those that each has half of the time.

    Returns
    -------
    SearchStrategy of Recipe

    Raises
    ------
    ValueError
        On drawing, if a name is unknown.

    Examples
    --------
    >>> from hypothesis import find, settings
    >>> thorough = settings(database=None, max_examples=2000)
    >>> find(recipes(), lambda recipe: recipe.rank == 2, settings=thorough).rank
    2
    """

    def draw_integer(bounds: Range) -> int:
        return draw(st.integers(*bounds))

    def draw_integer_or_minimum(bounds: Range) -> int:
        """Return the lower bound half of the time, so that each difficulty also occurs without the others."""
        return draw_integer(bounds) if draw(st.booleans()) else bounds[0]

    known = {*get_args(Shape), *get_args(Signal), *get_args(Option), *BUILDERS, "random"}
    if unknown := {*shapes, *signals, *options, *optional, *families} - known:
        raise ValueError(f"unknown shape, signal, option or family: {', '.join(sorted(unknown))}")
    short_side = draw_integer((1, size))
    shape = draw(st.sampled_from(sorted(shapes, key=lambda shape: shape != "square")))
    long_side = short_side + (shape != "square") * draw_integer((1, size))
    return Recipe(
        rows=extra_rows + (long_side if shape == "tall" else short_side),
        columns=long_side if shape == "wide" else short_side,
        lost_rank=0 if full_rank else min(draw_integer_or_minimum((0, size - 1)), short_side - 1),
        condition=draw_integer_or_minimum(condition),
        grading=draw_integer_or_minimum(grading),
        repeated=draw_integer_or_minimum(repeated),
        zeros=draw_integer_or_minimum(zeros),
        signal=draw(st.sampled_from(signals)),
        signal_to_noise=draw_integer(signal_to_noise),
        sharpness=draw_integer(sharpness),
        beta_error=draw_integer(beta_error),
        design_unit=draw_integer(units),
        target_unit=draw_integer(units),
        seed=draw_integer((0, 2**16)),
        family=draw(st.sampled_from(families)),
        options=(*options, *(option for option in optional if draw(st.booleans()))),
    )


def cases(**ranges: Any) -> st.SearchStrategy[Case]:
    """Draw cases of every shape, rank, condition number and scale.

    Parameters
    ----------
    **ranges
        The keywords of `recipes`, which restrict the cases.

    Returns
    -------
    SearchStrategy of Case

    Examples
    --------
    >>> from hypothesis import find, settings
    >>> find(cases(shapes=("wide",)), lambda case: True, settings=settings(database=None)).shape
    (1, 2)
    """
    return recipes(**ranges).map(Recipe.build)


def well_conditioned(**ranges: Any) -> st.SearchStrategy[Case]:
    """Draw cases on which any correct formula is accurate: without options, A's condition is at most 10,001.

    Parameters
    ----------
    **ranges
        The keywords of `recipes`.

    Returns
    -------
    SearchStrategy of Case

    Examples
    --------
    >>> from hypothesis import find, settings
    >>> find(well_conditioned(options=("intercept",)), lambda case: True, settings=settings(database=None)).options
    {'intercept': True}
    """
    defaults = {
        "condition": (0, 1),
        "grading": (0, 0),
        "signal_to_noise": (-1, 2),
        "sharpness": (-3, 4),
        "beta_error": (-1, 1),
        "units": (-4, 4),
    }
    return cases(**(defaults | ranges))


def hard_bases(**ranges: Any) -> st.SearchStrategy[Case]:
    """Draw graded rows, raw powers of skewed x and of years, wide Gaussians and sigmoids, and one-hot factors.

    Parameters
    ----------
    **ranges
        The keywords of `recipes`.

    Returns
    -------
    SearchStrategy of Case

    Examples
    --------
    >>> from hypothesis import find, settings
    >>> thorough = settings(database=None, max_examples=2000)
    >>> find(hard_bases(), lambda case: case.condition > 1e8, settings=thorough).condition > 1e8
    True
    """
    # Raw powers reach 1e40 and more, so even α = β = 1 is a very vague prior.
    defaults = {
        "families": HARD,
        "size": 12,
        "grading": (0, 0),
        "repeated": (0, 0),
        "zeros": (0, 0),
        "sharpness": (0, 80),
    }
    return cases(**(defaults | ranges))
