"""The named problems. A name always means the same numbers: add problems, never alter one."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from validation.problems.non_gaussian import NON_GAUSSIAN
from validation.problems.portable import centre_portably, evaluate_portably, generate_normals, multiply_portably
from validation.problems.problem import Problem, check_precisions


def gaussian(rows: int, columns: int, alpha: float = 1.0, beta: float = 4.0) -> Problem:
    """A random design of any size, with weights drawn from the prior and targets from the model.

    Parameters
    ----------
    rows, columns : int
        The size of the design, which also fixes its numbers.
    alpha, beta : float
        The precisions of the weights and of the noise.

    Returns
    -------
    Problem

    Raises
    ------
    ValueError
        If a precision is not positive and finite.

    Examples
    --------
    >>> gaussian(50, 3).design.shape
    (50, 3)
    """
    check_precisions(alpha, beta)
    name = f"gaussian-{rows}x{columns}"
    description = f"Random {rows} × {columns} design, α = {alpha:g}, β = {beta:g}"
    return _simulate_problem(name, description, generate_normals(name, rows, columns), alpha, beta)


def _simulate_problem(name: str, description: str, design: NDArray, alpha: float, beta: float) -> Problem:
    rows, columns = design.shape
    weights = generate_normals(f"{name} weights", columns) / math.sqrt(alpha)
    targets = multiply_portably(design, weights) + generate_normals(f"{name} noise", rows) / math.sqrt(beta)
    return Problem(name, description, design, targets, alpha, beta)


def _build_collinear() -> Problem:
    design = generate_normals("collinear common", 30, 1) + generate_normals("collinear", 30, 3) / 100
    return _simulate_problem("collinear", "30 × 3 design whose columns differ by 1%", design, 1.0, 1.0)


def _build_rank_deficient() -> Problem:
    # Multiples of 1/1024 add without rounding, so the rank is exactly 2.
    first, second = np.rint(1024 * generate_normals("rank-deficient", 2, 20)) / 1024
    design = np.column_stack([first, second, first + second, first])
    return _simulate_problem("rank-deficient", "20 × 4 design of rank 2", design, 1.0, 1.0)


def _build_sine(description: str, basis: Callable[[NDArray], NDArray], alpha: float) -> Problem:
    x = (np.arange(25) + 0.5) / 25
    targets = evaluate_portably(lambda angle: angle.sin_pi(), 2 * x) + 0.3 * generate_normals("sine", 25)
    return Problem("sine", f"25 points of a noisy sine, on {description}", basis(x), targets, alpha, 11.1)


def _build_cubic_basis(x: NDArray) -> NDArray:
    u = 2 * x - 1
    return np.column_stack([np.ones_like(u), u, u * u, u * u * u])


def _build_gaussian_basis(x: NDArray) -> NDArray:
    return evaluate_portably(lambda z: (-z * z / 2).exp(), (x[:, None] - np.arange(5) / 4) / 0.2)


def _build_rescaled(unit: float) -> Problem:
    base = gaussian(50, 3)
    description = f"Random 50 × 3 design, with weights and targets in units of {unit:g}"
    square = unit * unit
    return Problem("units", description, base.design, unit * base.targets, 1 / square, 4 / square)


def _build_mixed_units() -> Problem:
    design = generate_normals("mixed-units", 40, 5) * [1e-6, 1e-3, 1.0, 1e3, 1e6]
    return _simulate_problem("mixed-units", "40 × 5 design with column scales from 1e-6 to 1e6", design, 1.0, 4.0)


def _load_diabetes() -> Problem:
    from sklearn.datasets import load_diabetes

    raw, targets = load_diabetes(return_X_y=True, scaled=False)
    design = np.column_stack([c / math.sqrt(math.fsum(c * c)) for c in map(centre_portably, raw.T)])
    description = "Diabetes data (Efron and others, 2004): unit columns, centred target, α and β at the maximum"
    return Problem("diabetes", description, design, centre_portably(targets), 1.14623e-5, 3.41020e-4)


def _load_longley() -> Problem:
    from statsmodels.datasets import longley

    data = longley.load_pandas()
    # The data have one decimal. Rounding to it undoes any last-bit error of the CSV parser.
    design = np.column_stack([np.ones(16), np.rint(10 * data.exog.to_numpy()) / 10])
    description = "Longley's (1967) employment data in raw units, with a constant column"
    return Problem("longley", description, design, data.endog.to_numpy(), 1e-12, 1e-5)


_BUILDERS: dict[str, Callable[[], Problem]] = {
    "one-weight": partial(gaussian, 10, 1, beta=1.0),
    "weak-data": partial(gaussian, 12, 1, alpha=4.0, beta=0.5),
    "two-weights": partial(gaussian, 8, 2, beta=1.0),
    "well-conditioned": partial(gaussian, 50, 3),
    "collinear": _build_collinear,
    "wide": partial(gaussian, 2, 4, beta=1.0),
    "rank-deficient": _build_rank_deficient,
    "sine-polynomial": partial(_build_sine, "a cubic polynomial", _build_cubic_basis, 0.25),
    "sine-gaussian": partial(_build_sine, "five Gaussian bumps", _build_gaussian_basis, 1.0),
    "diabetes": _load_diabetes,
    "longley": _load_longley,
    "vague-prior": partial(gaussian, 100, 5, alpha=1e-16, beta=1.0),
    "tight-prior": partial(gaussian, 100, 5, alpha=1e16, beta=1.0),
    "tiny-units": partial(_build_rescaled, 1e-8),
    "huge-units": partial(_build_rescaled, 1e8),
    "mixed-units": _build_mixed_units,
    "wide-vague": partial(gaussian, 6, 12, alpha=1e-16, beta=1.0),
    "wide-30": partial(gaussian, 10, 30),
    "random-10": partial(gaussian, 100, 10),
    "random-30": partial(gaussian, 200, 30),
    "tall-30": partial(gaussian, 500, 30),
    "random-60": partial(gaussian, 200, 60),
    "random-100": partial(gaussian, 300, 100),
}


def names(kind: Literal["linear", "non-gaussian", "all"] = "linear") -> list[str]:
    """The names of the reference problems.

    Parameters
    ----------
    kind : {"linear", "non-gaussian", "all"}
        Only the linear problems have a design, α and β.

    Returns
    -------
    list of str

    Raises
    ------
    ValueError
        If there is no such kind.

    Examples
    --------
    >>> names("non-gaussian")[:2]
    ['funnel', 'eight-schools']
    """
    kinds = {"linear": [*_BUILDERS], "non-gaussian": [*NON_GAUSSIAN], "all": [*_BUILDERS, *NON_GAUSSIAN]}
    if kind not in kinds:
        raise ValueError(f'kind must be "linear", "non-gaussian" or "all", not {kind!r}')
    return kinds[kind]


@cache
def get(name: str) -> Any:
    """The reference problem of that name.

    Parameters
    ----------
    name : str
        One of ``names("all")``.

    Returns
    -------
    ReferenceProblem
        A `Problem`, if it is linear.

    Raises
    ------
    ValueError
        If there is no such problem. The message lists the names.

    Examples
    --------
    >>> round(get("eight-schools").log_evidence, 4)
    -31.3113
    """
    if name in NON_GAUSSIAN:
        return NON_GAUSSIAN[name]
    if name not in _BUILDERS:
        raise ValueError(f"there is no problem named {name!r}; the names are {', '.join(names('all'))}")
    return replace(_BUILDERS[name](), name=name)
