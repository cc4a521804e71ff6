"""Adaptive quadrature of exp(f) over the whole real line, carried out in log space.

The integrands here have modes of any width, sometimes several, and values far outside the range of a float.
Their logarithm f is smooth on a scale of 1, so a mode too narrow for the nodes still shows as a local
maximum of f, and that drives the refinement. Several integrands can share one set of nodes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evidence_core._input_validation import Array

TOLERANCE = 1e-11  # of a panel, relative to the integral: a hundred stay well within the guaranteed 1e-8
MAX_PANELS = 4000  # a guard against endless refinement, far above the few dozen that are needed
PANEL_WIDTH = 4.0  # f is analytic within π of the real line, so 33 nodes on this width reach rounding
# Represents log 0, so that differences of log values are never NaN.
LOG_ZERO = -1e300


def build_clenshaw_curtis_rule(order: int) -> tuple[Array, Array]:
    """Return nodes and weights on [0, 1] that integrate the Chebyshev polynomials up to `order` exactly."""
    angles = np.linspace(np.pi, 0, order + 1)
    degrees = np.arange(order + 1)
    integrals = np.zeros(order + 1)
    integrals[::2] = 1 / (1 - degrees[::2] ** 2)
    return (1 + np.cos(angles)) / 2, np.linalg.solve(np.cos(np.outer(degrees, angles)), integrals)


NODES, WEIGHTS = build_clenshaw_curtis_rule(32)
COARSE_WEIGHTS = build_clenshaw_curtis_rule(16)[1]  # its nodes are every other one of NODES


class LogIntegrals(NamedTuple):
    """For each integrand: log ∫ exp(f), its estimated error in nats, and each node's fraction of the integral."""

    log_values: Array
    errors: Array
    node_weights: Array
    nodes: Array


def integrate_log_functions(
    log_integrand: Callable[[Array], Array],
    low: float,
    high: float,
    rounding_error: float = 0.0,
    dense_within: float = 0.0,
) -> LogIntegrals:
    """Integrate exp(f), where f = `log_integrand` returns a row of values for each integrand.

    [low, high] is where f may have fine structure; mass outside it is found too. `rounding` is the error
    of f near its modes, below which refinement stops. Within ±`dense_within`, every wide panel that holds mass of the
    first integrand is split, so that the nodes also integrate its product with any other smooth function.
    """

    def evaluate(x: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.maximum(log_integrand(x.ravel()), LOG_ZERO).reshape(-1, *x.shape)

    edges = _build_panel_edges(evaluate, low, high)
    starts = edges[:-1]
    widths = np.diff(edges)
    values = evaluate(_build_nodes(starts, widths))  # integrand × panel × node
    while True:
        max_values = values.max(axis=(1, 2))[:, None]
        scaled_values = np.exp(values - max_values[..., None]) * widths[:, None]
        masses = scaled_values @ WEIGHTS
        total = masses.sum(axis=1, keepdims=True)
        unresolved_mass = widths * np.exp(np.minimum(_bound_unresolved_maxima(values) - max_values, 0))
        errors = np.maximum(np.abs(masses - scaled_values[..., ::2] @ COARSE_WEIGHTS), unresolved_mass) / total
        rounding_floor = rounding_error + np.spacing(np.abs(max_values))
        needs_split = (errors > TOLERANCE + rounding_floor * masses / total).any(axis=0)
        if dense_within:
            is_within = (starts < dense_within) & (starts + widths > -dense_within)
            needs_split |= is_within & (widths > 3 * PANEL_WIDTH) & (masses[0] > TOLERANCE * total[0])
        if not needs_split.any() or starts.size > MAX_PANELS:
            node_weights = (scaled_values * WEIGHTS).reshape(len(total), -1) / total
            error = errors.sum(axis=1) + rounding_floor.ravel()
            return LogIntegrals(
                (max_values + np.log(total)).ravel(), error, node_weights, _build_nodes(starts, widths).ravel()
            )
        new_widths = np.tile(widths[needs_split] / 2, 2)
        new_starts = np.concatenate([starts[needs_split], starts[needs_split] + widths[needs_split] / 2])
        starts = np.concatenate([starts[~needs_split], new_starts])
        widths = np.concatenate([widths[~needs_split], new_widths])
        values = np.concatenate([values[:, ~needs_split], evaluate(_build_nodes(new_starts, new_widths))], axis=1)


def _build_nodes(starts: Array, widths: Array) -> Array:
    return starts[:, None] + widths[:, None] * NODES


def _build_panel_edges(log_integrand: Callable[[Array], Array], low: float, high: float) -> Array:
    """Return equal panels over [`low`, `high`], and then geometrically wider ones until both tails are negligible."""
    middle = np.linspace(low, high, int(np.ceil((high - low) / PANEL_WIDTH)) + 1)
    # 4⁶ exceeds the log of any ratio of floats, so every mode lies within the first set of offsets.
    for steps in (6, 12, 24):
        offsets = 4.0 ** np.arange(1, steps + 1)
        edges = np.concatenate([low - offsets[::-1], middle, high + offsets])
        values = log_integrand(edges)
        if np.all(values[:, [0, -1]].max(axis=1) + np.log(offsets[-1] / TOLERANCE**2) <= values.max(axis=1)):
            return edges
    raise ValueError("the prior is too diffuse to integrate over: its tail does not die away")


def _bound_unresolved_maxima(values: Array) -> Array:
    """Bound f in each panel, between nodes whose values fall by over a nat from a local maximum."""
    padded = np.concatenate([values[..., 2:3], values, values[..., -3:-2]], axis=-1)
    before = padded[..., :-2]
    after = padded[..., 2:]
    drop = values - np.minimum(before, after)
    is_maximum = values >= np.maximum(before, after)
    return np.where(is_maximum & (drop > 1), values + drop, -np.inf).max(axis=-1)
