"""Predictions with α and β integrated out.

Given u = log(α/β), the function at a new row is Student t, with a location and a squared scale that are sums over the
axes. The quadrature over u has hundreds of nodes. A density uses them all. An interval, which is found by iteration,
uses a Gauss rule of a few nodes for the posterior of u, once that has given the same probabilities on test rows.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evidence_core._input_validation import Array, Design
from evidence_core._limits import check_array_size
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._solvers.spectral.gaussian import iter_row_blocks
from evidence_core._student_mixture import MixtureComponents, Predictive, compute_student_cdf, generate_gauss_rules

if TYPE_CHECKING:
    from evidence_core._integrate.moments import SpectralMoments

_ORDERS = (4, 6, 8, 12, 16, 24, 32, 48)
# The test is empirical. At a tenth of the guaranteed 1e-8, these rows and points have represented all others.
_TOLERANCE = 1e-9
_TEST_SCORES = np.array([-3.0, -0.8, 1.5, 5.0])
_TEST_QUANTILES = np.array([1e-6, 1e-3, 1 - 1e-3, 1 - 1e-6])  # of u
_TEST_AXES = 8
_NEGLIGIBLE_WEIGHT = 1e-13  # of a node in the posterior of u


class ConditionalPosteriors(NamedTuple):
    """The posterior given each of some values of u: a Student t along each axis, and along the null space.

    The matrices have a row for each u, and are in the `units` of the moments. The scales of the noise and the prior
    are stored separately and as logs: where the data say nothing of α or of β, they exceed the range of float64.
    """

    node_weights: Array
    dof: float
    offsets: Array  # from the overall mean
    variances: Array  # at β = 1
    log_noise_scales: Array
    log_prior_scales: Array


class QuadratureRules:
    """The posterior at the nodes of the full quadrature, and at those of the shortest rule that can replace it."""

    def __init__(self, moments: SpectralMoments) -> None:
        self._moments = moments
        self.full = moments.compute_conditionals(moments.node_weights, moments.nodes)

    @cached_property
    def coarse(self) -> ConditionalPosteriors:
        moments = self._moments
        ascending = np.argsort(moments.nodes)
        used = ascending[moments.node_weights[ascending] > _NEGLIGIBLE_WEIGHT]
        trimmed = moments.compute_conditionals(moments.node_weights[used], moments.nodes[used])
        if len(used) <= _ORDERS[0]:
            return trimmed
        rows = _build_test_rows(trimmed)
        points = _build_test_points(trimmed, rows)
        expected = _compute_test_probabilities(trimmed, rows, points)
        for [node_weights], [nodes] in generate_gauss_rules(trimmed.node_weights[None], moments.nodes[used], _ORDERS):
            candidate = moments.compute_conditionals(node_weights, nodes)
            if np.abs(_compute_test_probabilities(candidate, rows, points) - expected).max(initial=0.0) <= _TOLERANCE:
                return candidate
        return trimmed


class IntegratedPredictive(Predictive):
    """Stores each row's coordinates along the axes, as `SpectralMoments.project_rows` gives them."""

    def __init__(self, moments: SpectralMoments, rules: QuadratureRules, rows: Design) -> None:
        dimensions = {"new rows": rows.shape[0], "axes": len(moments.units)}
        check_array_size("the prediction", dimensions, "predict fewer rows at a time")
        self.mean = np.empty(rows.shape[0])
        self.function_sd = np.empty(rows.shape[0])
        self.noise_sd = moments.noise_sd
        self._rules = rules
        self._coordinates = np.empty((rows.shape[0], len(moments.units) + 1))
        for row_slice, block in iter_row_blocks(rows):
            self.mean[row_slice], self.function_sd[row_slice], self._coordinates[row_slice] = moments.project_rows(
                block
            )

    def count_components(self, coarse: bool) -> int:
        return len(self._get_rule(coarse).node_weights)

    def compute_components(self, row_slice: slice, coarse: bool) -> MixtureComponents:
        return _build_components(self._get_rule(coarse), self._coordinates[row_slice])

    def _get_rule(self, coarse: bool) -> ConditionalPosteriors:
        return self._rules.coarse if coarse else self._rules.full


@np.errstate(over="ignore", divide="ignore")
def _build_components(conditionals: ConditionalPosteriors, coordinates: Array) -> MixtureComponents:
    axis_coordinates, null_space_sds = coordinates[:, :-1], coordinates[:, -1:]
    row_norms = compute_column_norms(axis_coordinates.T)[:, None]
    variances = np.square(axis_coordinates / np.where(row_norms > 0, row_norms, 1.0)) @ conditionals.variances.T
    scales = np.exp(np.log(row_norms) + np.log(variances) / 2 + conditionals.log_noise_scales)
    if null_space_sds.any():
        scales = np.hypot(scales, np.exp(np.log(null_space_sds) + conditionals.log_prior_scales))
    return MixtureComponents(
        conditionals.node_weights,
        conditionals.dof,
        axis_coordinates @ conditionals.offsets.T,
        scales,
        np.exp(conditionals.log_noise_scales),
    )


def _build_test_rows(conditionals: ConditionalPosteriors) -> Array:
    """Return rows along single axes and the null space, and along the directions in which u moves the mean most."""
    count = conditionals.offsets.shape[1] + 1
    axis_indices = np.linspace(0, count - 1, min(count, _TEST_AXES)).round()
    along_axes = (axis_indices[:, None] == np.arange(count)).astype(float)
    weighted = conditionals.offsets * np.sqrt(conditionals.node_weights)[:, None]
    farthest = np.argsort(-compute_column_norms(weighted.T))[:2]
    return np.vstack([along_axes, np.pad(weighted[farthest], [(0, 0), (0, 1)])])


def _build_test_mixtures(conditionals: ConditionalPosteriors, rows: Array) -> tuple[Array, Array]:
    """Return the locations and scales of the function at each test row, and then of the noise alone."""
    _, _, offsets, scales, noise_scales = _build_components(conditionals, rows)
    return np.vstack([offsets, np.zeros_like(noise_scales)]), np.vstack([scales, noise_scales])


@np.errstate(over="ignore")
def _build_test_points(conditionals: ConditionalPosteriors, rows: Array) -> Array:
    """Return points across each test mixture, and beside the components in the tails of u, which is ascending."""
    offsets, scales = _build_test_mixtures(conditionals, rows)
    sds = np.hypot(
        scales[:, conditionals.node_weights.argmax()],
        compute_column_norms((offsets * np.sqrt(conditionals.node_weights)).T),
    )
    tail_indices = np.searchsorted(np.cumsum(conditionals.node_weights), _TEST_QUANTILES)
    tail_points = [offsets[:, tail_indices] + score * scales[:, tail_indices] for score in (-1.5, 0.7)]
    return np.hstack([_TEST_SCORES * sds[:, None], *tail_points])


@np.errstate(all="ignore")
def _compute_test_probabilities(conditionals: ConditionalPosteriors, rows: Array, points: Array) -> Array:
    offsets, scales = _build_test_mixtures(conditionals, rows)
    return (
        compute_student_cdf(conditionals.dof, points[..., None] - offsets[:, None], scales[:, None])
        @ conditionals.node_weights
    )
