"""Fit a mixture to weighted particles, by expectation–maximisation and by splitting components.

Each update uses coordinates whitened by the previous fit. The covariance to be factorised is then near the identity,
whatever the units and conditioning of the particles, and every constant is dimensionless.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from validation.smc.mixture import Component, ProposalMixture, compute_standard_t_log_density, sum_in_log_space
from validation.smc.target import Target
from validation.smc.warp import Warp, can_warp, select_warp

MAX_COMPONENTS = 16
MAX_WARP_SAMPLE = 6000
EXTREME_FRACTION = 0.06
#: A split seldom raises the mean log density by more nats than this, so none is tried if it would have to. Empirical.
MAX_PLAUSIBLE_GAIN = 4.0
_DOFS = np.array([[2.0], [4.0], [8.0], [16.0], [40.0], [150.0], [1e4]])
#: Neighbouring states of a chain are alike, so about this many particles count as one.
_CORRELATION = 3


def compute_effective_size(weights: NDArray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def resample(weights: NDArray, count: int, offset: float) -> NDArray:
    """Return `count` indices by systematic resampling. `offset` is in [0, 1)."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges[:-1], (np.arange(count) + offset) * (edges[-1] / count), side="right")


def fit(target: Target, points: NDArray, weights: NDArray) -> ProposalMixture:
    """Fit a mixture of one component to the weighted `points`."""
    start = _initialise_from_quartiles(Warp(target), points[resample(weights, 1000, 0.5)])
    return refit(ProposalMixture((start,)), points, weights, rounds=6)


def fit_non_centred_component(target: Target, points: NDArray) -> Component:
    """Fit a non-centred component to the third of `points` in which the first scale is smallest."""
    if len(target.hyperparameters):
        points = points[np.argsort(points[:, target.hyperparameters[0]])[: len(points) // 3]]
    return _fit_component(Warp(target, target.is_centred), points, np.ones(len(points)), len(points) / _CORRELATION)


def fit_tail_components(target: Target, points: NDArray) -> list[Component]:
    """Return fits that stay valid beyond the range of `points`, where a regression does not.

    A non-centred fit holds as a scale falls to zero. A fit in the model's own coordinates holds as a scale grows,
    since the data then fix the variable. Without the second, the reference can omit the upper tail of a scale.
    """
    if not can_warp(target):
        return []
    unwarped = _fit_component(Warp(target), points, np.ones(len(points)), len(points) / _CORRELATION)
    return [fit_non_centred_component(target, points), unwarped]


def fit_extreme_components(global_component: Component, points: NDArray, weights: NDArray) -> list[Component]:
    """Fit a component to each end of each scale's range, where a global regression is least accurate."""
    target = global_component.warp.target
    sample = points[resample(weights, 2000, 0.5)]
    extremes = []
    for column in target.hyperparameters[: max(target.scales, 1)]:
        low, high = np.quantile(sample[:, column], [EXTREME_FRACTION, 1 - EXTREME_FRACTION])
        upper_rows = points[:, column] >= high
        for rows in (points[:, column] <= low, upper_rows):
            # The square root prevents a few large weights from dominating the fit.
            extremes.append(_update_component(global_component, points[rows], np.sqrt(weights[rows])))
        upper_weights = np.sqrt(weights[upper_rows])
        if target.is_centred and compute_effective_size(upper_weights) > 10 * target.dimension:
            # Where the data fix a centred variable, only its own coordinates hold along the upper tail of its scale.
            count = compute_effective_size(upper_weights)
            extremes.append(_fit_component(Warp(target), points[upper_rows], upper_weights, count))
    return extremes


def get_max_components(target: Target) -> int:
    """Return the limit on components. Warped components are more flexible and more costly, so fewer are allowed."""
    return int(np.clip(160 // target.dimension, 3, MAX_COMPONENTS)) if can_warp(target) else MAX_COMPONENTS


def refit(mixture: ProposalMixture, points: NDArray, weights: NDArray, rounds: int) -> ProposalMixture:
    """Apply `rounds` EM iterations to `mixture`, dropping components with negligible support."""
    if can_warp(mixture.target) and len(mixture.components) == 1:
        rounds = 1  # The update ignores the previous fit, so it is idempotent.
    for _ in range(rounds):
        responsibilities = _compute_responsibilities(mixture, points, weights)
        has_support = [row.sum() > 1e-9 * weights.sum() and compute_effective_size(row) > 2 for row in responsibilities]
        first, *others = np.argsort(-responsibilities.sum(axis=1))
        dominant = _update_component(mixture.components[first], points, responsibilities[first])
        updated = [dominant]
        updated += [
            _update_component(mixture.components[index], points, responsibilities[index], dominant)
            for index in others
            if has_support[index]
        ]
        total = sum(component.weight for component in updated)
        mixture = ProposalMixture(tuple(replace(component, weight=component.weight / total) for component in updated))
    return mixture


def split_components(mixture: ProposalMixture, points: NDArray, weights: NDArray) -> ProposalMixture:
    """Split components in two while the mean log density improves by more than sampling noise."""
    dimension = points.shape[1]
    rounds = 3 if can_warp(mixture.target) else 5
    noise_level = _CORRELATION * (dimension + 2) * (dimension + 1) / 2 / compute_effective_size(weights)
    if noise_level > MAX_PLAUSIBLE_GAIN:
        return mixture
    score = _compute_mean_log_density(mixture, points, weights)
    max_count = get_max_components(mixture.target)
    while (count := len(mixture.components)) < max_count:
        responsibilities = _compute_responsibilities(mixture, points, weights)
        largest = np.argsort(-responsibilities.sum(axis=1))[: max_count - count]
        parts: list[Component] = []
        for index, component in enumerate(mixture.components):
            parts += _split_component(component, points, responsibilities[index]) if index in largest else [component]
        larger = refit(ProposalMixture(tuple(parts)), points, weights, rounds)
        added = len(larger.components) - count
        gain = _compute_mean_log_density(larger, points, weights) - score
        if added <= 0 or not gain > 0.01 + added * noise_level:
            break
        mixture = larger
        score += gain
    return mixture


def cover_outliers(
    mixture: ProposalMixture, points: NDArray, weights: NDArray, log_density: NDArray
) -> ProposalMixture:
    """Add components where `log_density` far exceeds that of `mixture`, for modes too small to find by splitting."""
    sample = resample(weights, 2000, 0.5)
    while len(mixture.components) < 5 * get_max_components(mixture.target) // 4:
        parts = mixture.compute_component_log_densities(points[sample])
        excess = log_density[sample] - sum_in_log_space(parts)
        low, middle, high = np.quantile(excess, [0.25, 0.5, 0.75])
        outliers = np.flatnonzero(excess > middle + 2 + 2 * (high - low))
        if len(outliers) < 2:
            break
        worst = outliers[excess[outliers].argmax()]
        nearest = mixture.components[parts[:, worst].argmax()]
        (centre,), _ = nearest.warp.forward(points[sample[[worst]]])
        added = replace(nearest, weight=len(outliers) / len(sample), centre=centre, dof=40.0)
        larger = refit(ProposalMixture((*mixture.components, added)), points, weights, rounds=3)
        gain = np.mean(
            sum_in_log_space(larger.compute_component_log_densities(points[sample])) - sum_in_log_space(parts)
        )
        if len(larger.components) <= len(mixture.components) or not gain > 0:
            break
        mixture = larger
    return mixture


def _compute_mean_log_density(mixture: ProposalMixture, points: NDArray, weights: NDArray) -> float:
    return float(np.average(sum_in_log_space(mixture.compute_component_log_densities(points)), weights=weights))


def _compute_responsibilities(mixture: ProposalMixture, points: NDArray, weights: NDArray) -> NDArray:
    if len(mixture.components) == 1:
        return weights[None] / weights.sum()
    parts = mixture.compute_component_log_densities(points)
    return np.exp(parts - sum_in_log_space(parts)) * (weights / weights.sum())


def _update_component(
    component: Component, points: NDArray, weights: NDArray, dominant: Component | None = None
) -> Component:
    """The maximisation step for one component, given each point's weight in it."""
    # A rejected move repeats a point, so only distinct points count.
    _, distinct = np.unique(points[:, 0], return_inverse=True)
    count = compute_effective_size(np.bincount(distinct, weights)) / 2
    if count < 2 * points.shape[1] + 4:
        return _translate_component(dominant or component, points, weights, count)
    target = component.warp.target
    if not can_warp(target):
        return _update_shape(component, points, weights, count, damping=0.5)
    size = int(min(4 * count, MAX_WARP_SAMPLE))
    warp = select_warp(target, points[resample(weights, size, 0.5)], min(count, size))
    return _fit_component(warp, points, weights, count)


def _initialise_from_quartiles(warp: Warp, warped: NDArray) -> Component:
    """Return a diagonal component from the quartiles of `warped`, which are robust to outliers."""
    low, centre, high = np.quantile(warped, [0.25, 0.5, 0.75], axis=0)
    spread = np.maximum(high - low, np.spacing(np.abs(centre)))
    return Component(1.0, centre, np.diag(spread), 4.0, warp)


def _fit_component(warp: Warp, points: NDArray, weights: NDArray, count: float) -> Component:
    """Fit a component under `warp` from a diagonal start, since a shape fitted under another warp does not apply."""
    has_weight = weights > 1e-4 * weights.mean()
    warped, _ = warp.forward(points[has_weight])
    is_finite = np.isfinite(np.vecdot(warped, warped))
    warped, weights = warped[is_finite], weights[has_weight][is_finite]
    component = _initialise_from_quartiles(warp, warped[resample(weights, 2000, 0.5)])
    for _ in range(2):
        component = _update_shape(component, warped, weights, count, damping=1.0)
    return component


def _translate_component(component: Component, points: NDArray, weights: NDArray, count: float) -> Component:
    """Recentre and rescale `component` but retain its shape, which too few `points` would make singular."""
    has_weight = weights > 0
    warped = np.nan_to_num(component.warp.forward(points[has_weight])[0])
    moved = replace(component, centre=np.average(warped, axis=0, weights=weights[has_weight]))
    variance = np.average(moved.whiten(warped) ** 2, axis=0, weights=weights[has_weight]).mean() * (1 + 1 / count)
    stretch = np.clip(np.nan_to_num(np.sqrt(variance)), 0.5, 2)
    return replace(moved, weight=float(weights.sum()), factor=stretch * component.factor, dof=40.0)


def _update_shape(component: Component, warped: NDArray, weights: NDArray, count: float, damping: float) -> Component:
    # Clip, since the square of a draw from a vague prior can overflow.
    whitened = np.fmin(np.fmax(component.whiten(warped), -1e100), 1e100)
    squares = np.vecdot(whitened, whitened)
    dof, scale = _fit_dof(squares[resample(weights, 500, 0.5)], whitened.shape[1])
    # A t is a Gaussian with a latent precision for each point, whose expectation weights that point.
    robust_weights = weights / (dof + squares / scale)
    robust_weights /= robust_weights.sum()
    shift = robust_weights @ whitened
    whitened -= shift
    whitened *= np.sqrt(robust_weights)[:, None]
    factor = component.factor @ np.linalg.cholesky(_shrink_covariance(whitened.T @ whitened, count, damping))
    return Component(float(weights.sum()), component.centre + component.factor @ shift, factor, dof, component.warp)


def _shrink_covariance(covariance: NDArray, count: float, damping: float) -> NDArray:
    """Remove the fraction `damping` of the anisotropy that sampling noise in `count` points would cause."""
    dimension = len(covariance)
    values, vectors = np.linalg.eigh(covariance)
    # The floor is relative, and shapes only the proposal: the weights correct for whatever it is.
    logs = np.log(np.maximum(values, 1e-12 * max(values[-1], 1e-12)))
    # The half-width of the band of eigenvalues that noise fills (Marchenko and Pastur).
    noise_level = 2 * np.sqrt(dimension / count)
    logs -= damping * np.clip(logs - np.median(logs), -noise_level, noise_level)
    return (vectors * (np.exp(logs) * (values.sum() / np.exp(logs).sum() or 1))) @ vectors.T


def _fit_dof(squares: NDArray, dimension: int) -> tuple[float, float]:
    """Return the maximum-likelihood degrees of freedom and squared scale for the squared norms `squares`."""
    squares = np.maximum(squares, 1e-100)
    scales = np.full_like(_DOFS, np.median(squares) / dimension)
    for _ in range(4):
        robust_weights = 1 / (_DOFS + squares / scales)
        scales = (robust_weights @ squares / robust_weights.sum(axis=1) / dimension)[:, None]
    scores = (compute_standard_t_log_density(squares / scales, _DOFS, dimension) - dimension / 2 * np.log(scales)).mean(
        axis=1
    )
    best = int(scores.argmax())
    return float(_DOFS[best, 0]), float(scales[best, 0])


def _split_component(component: Component, points: NDArray, weights: NDArray) -> list[Component]:
    """Split `component` at its centre, along the coordinate that most reduces the variances within the halves."""
    if not weights.sum() > 0 or compute_effective_size(weights) < 6 * _CORRELATION * (points.shape[1] + 2):
        return [component]
    warped, _ = component.warp.forward(points)
    offsets = warped[resample(weights, 2000, 0.5)] - component.centre
    above = offsets > 0
    cost = np.zeros(points.shape[1])
    for side in (above, ~above):
        count = side.sum(axis=0)
        means = side.T @ offsets / count[:, None]
        cost += count * np.log(side.T @ offsets**2 / count[:, None] - means**2).sum(axis=1)
    if not np.isfinite(cost).any():
        return [component]
    axis = int(np.where(np.isfinite(cost), cost, np.inf).argmin())
    upper = warped[:, axis] > component.centre[axis]
    return [_update_component(component, points, weights * side) for side in (upper, ~upper)]
