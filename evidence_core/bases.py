"""Design matrices for a function of one variable. Each has one row for each entry of x."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._accuracy import EPSILON
from evidence_core._error_state import isolate_error_state
from evidence_core._input_validation import Array, check_count, check_finite_array, check_positive_array
from evidence_core._limits import check_array_size


def polynomial(x: ArrayLike, degree: int) -> Array:
    """The powers 1, x, …, x^degree.

    Parameters
    ----------
    x : array_like, shape (n,)
    degree : int
        The highest power.

    Returns
    -------
    ndarray, shape (n, degree + 1)

    Raises
    ------
    ValueError
        If an argument is not finite, or `degree` is not a whole number, zero or more.

    Examples
    --------
    >>> from evidence_core import bases
    >>> bases.polynomial([2.0, 3.0], 2)
    array([[1., 2., 4.],
           [1., 3., 9.]])
    """
    points = _check_points(x, check_count(degree, "degree") + 1)
    return np.vander(points, degree + 1, increasing=True)


def legendre(x: ArrayLike, degree: int, domain: tuple[float, float] = (-1.0, 1.0)) -> Array:
    """The Legendre polynomials P₀, …, P_degree. They span what `polynomial` does, with nearly orthogonal columns.

    Parameters
    ----------
    x : array_like, shape (n,)
    degree : int
        The highest degree.
    domain : (float, float), default (-1, 1)
        The interval that is mapped to [−1, 1]. Give the same one when you predict.

    Returns
    -------
    ndarray, shape (n, degree + 1)

    Raises
    ------
    ValueError
        If an argument is not finite, or `degree` is not a whole number, or the domain does not run from low to high.

    Examples
    --------
    >>> from evidence_core import bases
    >>> bases.legendre([1995, 2000], 2, domain=(1990, 2000))
    array([[ 1. ,  0. , -0.5],
           [ 1. ,  1. ,  1. ]])
    """
    low, high = _check_domain(domain)
    points = _check_points(x, check_count(degree, "degree") + 1)
    mapped = (2 * points - (low + high)) / (high - low)
    return np.asarray(np.polynomial.legendre.legvander(mapped, int(degree)), dtype=float)


def gaussian(x: ArrayLike, centres: ArrayLike, width: float) -> Array:
    """A Gaussian, exp(−(x − centre)²/(2·width²)), at each centre (Bishop 3.4). There is no constant column.

    Parameters
    ----------
    x : array_like, shape (n,)
    centres : array_like, shape (k,)
    width : float
        The SD of each Gaussian, in the units of x.

    Returns
    -------
    ndarray, shape (n, k)

    Raises
    ------
    ValueError
        If an argument is not finite, or `width` is not positive.

    Examples
    --------
    >>> from evidence_core import bases
    >>> bases.gaussian([0.0], centres=[0, 1, 2], width=1).round(3)
    array([[1.   , 0.607, 0.135]])
    """
    return np.exp(-(_compute_scaled_distances(x, centres, width) ** 2) / 2)


def sigmoidal(x: ArrayLike, centres: ArrayLike, width: float) -> Array:
    """A step, the logistic function of (x − centre)/width, at each centre (Bishop 3.5). There is no constant column.

    Parameters
    ----------
    x : array_like, shape (n,)
    centres : array_like, shape (k,)
    width : float
        The scale of each step, in the units of x.

    Returns
    -------
    ndarray, shape (n, k)

    Raises
    ------
    ValueError
        If an argument is not finite, or `width` is not positive.

    Examples
    --------
    >>> from evidence_core import bases
    >>> bases.sigmoidal([0.0], centres=[-1, 0, 1], width=1).round(3)
    array([[0.731, 0.5  , 0.269]])
    """
    return np.exp(-np.logaddexp(0.0, -_compute_scaled_distances(x, centres, width)))


def fourier(x: ArrayLike, harmonics: int, period: float = 1.0) -> Array:
    """1, then cos(2πjx/period) and sin(2πjx/period) for j = 1, …, harmonics.

    A wave that is sampled only at its zeros gives a column that is exactly zero.

    Parameters
    ----------
    x : array_like, shape (n,)
    harmonics : int
        The highest multiple of the basic frequency.
    period : float, default 1
        In the units of x.

    Returns
    -------
    ndarray, shape (n, 2·harmonics + 1)

    Raises
    ------
    ValueError
        If an argument is not finite, or `harmonics` is not a whole number, or `period` is not positive.

    Examples
    --------
    >>> from evidence_core import bases
    >>> bases.fourier([2.0], 1, period=12).round(3)
    array([[1.   , 0.5  , 0.866]])
    """
    length = check_positive_array(period, "period", ())
    points = _check_points(x, 2 * check_count(harmonics, "harmonics") + 1)
    rates = 2 * np.pi * np.arange(1, harmonics + 1)
    angles = np.outer(np.fmod(points, length) / length, rates)  # fmod is exact, so a far x loses nothing
    design = np.ones((len(points), 2 * harmonics + 1))
    # A wave sampled only at its zeros is a column of rounding errors, which a scale-free prior would take for a signal.
    rounding = np.minimum(2 * EPSILON * rates * np.abs(points).max(initial=0.0) / length, np.sqrt(EPSILON))
    for first, wave in enumerate([np.cos(angles), np.sin(angles)], start=1):
        design[:, first::2] = wave * (np.abs(wave) > rounding).any(axis=0)
    return design


def bspline(
    x: ArrayLike, count: int, domain: tuple[float, float], degree: int = 3, *, extrapolate: bool = False
) -> Array:
    """B-splines on evenly spaced knots, which extend past both ends (Eilers and Marx, 1996). Each row sums to 1.

    Parameters
    ----------
    x : array_like, shape (n,)
    count : int
        The number of columns, which is above `degree`.
    domain : (float, float)
        The interval that the knots cut into `count − degree` intervals. Give the same one when you predict.
    degree : int, default 3
    extrapolate : bool, default False
        Whether to extrapolate linearly outside the domain.

    Returns
    -------
    ndarray, shape (n, count)

    Raises
    ------
    ValueError
        If x leaves the domain and `extrapolate` is false.

    Examples
    --------
    >>> from evidence_core import bases
    >>> 6 * bases.bspline([0.0, 1.0], 5, domain=(0, 2))
    array([[1., 4., 1., 0., 0.],
           [0., 1., 4., 1., 0.]])
    """
    points = _check_points(x, check_count(count, "count"))
    low, high = _check_domain(domain)
    interval_count = check_count(count, "count") - check_count(degree, "degree")
    if interval_count < 1:
        raise ValueError(f"count must be above the degree, {degree}, but is {count}")
    clipped = np.clip(points, low, high)
    if not extrapolate and np.any(clipped != points):
        raise ValueError(
            f"x holds {points[clipped != points][0]}, outside the domain from {low} to {high}: widen the domain, or "
            "give extrapolate=True"
        )
    positions = (clipped - low) / (high - low) * interval_count
    first = np.minimum(positions.astype(int), interval_count - 1)
    fractions = positions - first
    excess = (points - clipped) / (high - low) * interval_count
    values = np.ones((1, len(points)))
    for order in range(1, degree + 1):  # de Boor's recursion, on the splines that are not zero at each point
        if order == degree:  # this step is linear in the fraction, and stretching it gives the tangent
            fractions = fractions + degree * excess
        rising_terms = values * (fractions + np.arange(order - 1, -1, -1)[:, None]) / order
        values = np.vstack([values - rising_terms, rising_terms[-1]])
        values[1:-1] += rising_terms[:-1]
    design = np.zeros((len(points), count))
    starts = first + count * np.arange(len(points))
    for offset, column in enumerate(values):
        design.reshape(-1)[starts + offset] = column
    return design


def difference_penalty(count: int, order: int = 2) -> Array:
    """The penalty P for which wᵀPw sums the squared differences of neighbouring weights. It is for `GroupedModel`.

    Parameters
    ----------
    count : int
        The number of weights, which is above `order`.
    order : int, default 2
        How often they are differenced. Polynomials of a lower degree are not penalised.

    Returns
    -------
    ndarray, shape (count, count)
        Of rank `count − order`.

    Raises
    ------
    ValueError
        If `count` is not above `order`.

    Examples
    --------
    >>> from evidence_core import bases
    >>> bases.difference_penalty(3, order=1)
    array([[ 1., -1.,  0.],
           [-1.,  2., -1.],
           [ 0., -1.,  1.]])
    """
    if check_count(count, "count") <= check_count(order, "order"):
        raise ValueError(f"count must be above the order, {order}, but is {count}")
    check_array_size("the penalty", {"rows": count, "columns": count}, "use a smaller count")
    differences = np.diff(np.eye(count), order, axis=0)
    return differences.T @ differences


def _check_points(x: ArrayLike, column_count: int) -> Array:
    """Return `x` as a finite vector, if a basis of `column_count` columns at those points is within the size limit."""
    points = check_finite_array(x, "x", (None,))
    dimensions = {"rows": max(len(points), 1), "columns": column_count}
    check_array_size("the basis", dimensions, "use fewer columns, or add up a Summary of each chunk of x")
    return points


def _check_domain(domain: tuple[float, float]) -> tuple[float, float]:
    low, high = check_finite_array(domain, "domain", (2,))
    if low >= high:
        raise ValueError(f"domain must run from low to high, not from {low} to {high}")
    return low, high


def _compute_scaled_distances(x: ArrayLike, centres: ArrayLike, width: float) -> Array:
    locations = check_finite_array(centres, "centres", (None,))
    distances = _check_points(x, len(locations))[:, None] - locations
    return distances / check_positive_array(width, "width", ())


isolate_error_state(__name__)
