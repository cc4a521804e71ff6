"""The integral over several log ratios, by importance sampling on randomly shifted lattices.

The proposal is fixed before the first point that counts. Its components integrate to 1, so they serve as control
variates (Owen and Zhou, 2000), with coefficients from earlier rounds. The error comes from the scatter between
the shifts of the last round. A round whose shifts all miss a region of mass agrees with itself, so the previous round
sets a lower bound on that error. So does the number of points: a region that none of N points has visited may still
have a probability of 3/N, and the control variates may be wholly wrong there.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from evidence_core._input_validation import Array
from evidence_core._integrate.grouped.proposal import (
    Explorer,
    ImportanceSample,
    MixtureProposal,
    TargetDensity,
    adapt_proposal,
)
from evidence_core._lattice import choose_lattice_size

_SHIFT_COUNT = 16
_STANDARD_ERRORS = 5.0  # in the stated error. Student's t with 15 degrees of freedom exceeds it once in 6,000.
_SEED = 0
_TRAINING_POINTS = 20  # for each control variate, before the first round
_UNVISITED_POINTS = 3.0  # The rule of three.
_FIRST_LATTICE_SIZE = 61
_MIN_LATTICE_SIZE = 7  # the first size where a round of that one would be over budget
_MAX_LATTICE_SIZE = 65537
_LATTICE_RATE = 0.75  # The scatter is not trusted to fall faster than this power of the number of points.
_MISSED_MASS_FACTOR = 10.0  # Mass that the last audit found outside the proposal stands for this much more.
_RIDGE = 1e-3  # on responsibilities, which are at most 1 at each point
_TAIL_PROBABILITY = 0.01  # Rounding error must be below the maximum error on all but this much of the posterior.
_DENSE_POINTS = 16_000
_MIN_POINTS_PER_DIMENSION = 14
_POINTS_PER_DIMENSION = 400  # for the moments. Empirical: it keeps the SDs within a hundredth.
_MAX_MOMENT_POINTS = 4000
_MOMENT_TAIL_FRACTION = 0.25  # of the tempered component, since variances depend on the tails
_MAX_PAIRED_DIMENSIONS = 16  # up to which there are enough points to calibrate the product of each pair


class QuadratureNodes(NamedTuple):
    """Log ratios in the rows of `points`, with σ²·tᵀC⁻¹t at each, and `probabilities` that sum to 1."""

    points: Array
    penalised_rss: Array
    probabilities: Array


class RatioIntegral(Protocol):
    """The log of an integral over the log ratios, and quadrature rules for the posterior that it normalises."""

    @property
    def log_value(self) -> float: ...

    @property
    def error(self) -> float: ...

    @property
    def typical_point(self) -> Array:
        """Log ratios at which the posterior has much of its mass."""

    def build_dense_nodes(self) -> QuadratureNodes:
        """Return enough nodes for quantiles."""

    def build_moment_nodes(self, dense: QuadratureNodes) -> QuadratureNodes:
        """Return fewer nodes than `dense`, which serve for smooth functions."""


@dataclass(frozen=True)
class SampledIntegral:
    log_value: float
    error: float
    typical_point: Array
    posterior: TargetDensity
    proposal: MixtureProposal
    lattice_size: int
    summary_budget: float  # evaluations for the quantiles, and 16 times as many as for the moments

    def build_dense_nodes(self) -> QuadratureNodes:
        affordable = max(self.summary_budget, _SHIFT_COUNT * self.lattice_size)  # A hard integral needs more.
        sample = self._draw_with_tails(min(max(_DENSE_POINTS, self.lattice_size), affordable))
        return QuadratureNodes(sample.points, sample.penalised_rss, sample.probabilities)

    def build_moment_nodes(self, dense: QuadratureNodes) -> QuadratureNodes:
        dimensions = len(self.typical_point)
        affordable = max(self.summary_budget / 16, self.lattice_size, _MIN_POINTS_PER_DIMENSION * dimensions)
        sample = self._draw_with_tails(min(_POINTS_PER_DIMENSION * dimensions, _MAX_MOMENT_POINTS, affordable))
        return QuadratureNodes(sample.points, sample.penalised_rss, _calibrate_probabilities(sample, dense))

    def _draw_with_tails(self, point_count: float) -> ImportanceSample:
        weights = (1 - _MOMENT_TAIL_FRACTION) * self.proposal.weights
        weights[-1] += _MOMENT_TAIL_FRACTION
        sample, _ = replace(self.proposal, weights=weights).draw(
            self.posterior, point_count, np.random.default_rng(_SEED)
        )
        return sample


def integrate_by_sampling(
    posterior: TargetDensity,
    explorer: Explorer,
    tolerance: float,
    max_error: float,
    point_budget: float,
    max_points: float = math.inf,
    summary_budget: float = math.inf,
) -> SampledIntegral:
    """Integrate `posterior` to `tolerance`. Past `point_budget` points in a round, `max_error` is enough.

    No round takes much more than `max_points` points.
    """
    rng = np.random.default_rng(_SEED)
    proposal, pilot, missed_mass = adapt_proposal(posterior, explorer, rng)
    tail_point = _find_tail_point(pilot)
    if not posterior.estimate_rounding_error(tail_point) < max_error:
        # Some groups fit the targets exactly, so the density stays flat until rounding error cuts it off.
        return SampledIntegral(pilot.log_integral, math.inf, tail_point, posterior, proposal, _FIRST_LATTICE_SIZE, 0.0)
    missed_error = _MISSED_MASS_FACTOR * missed_mass
    regression = _ControlRegression(len(proposal.weights))

    def estimate_once(lattice_size: int, coefficients: Array) -> float:
        """Return the integral over the pilot's value of it, from one shift, and add those points to the regression."""
        sample, responsibilities = proposal.draw(posterior, lattice_size, rng)
        weights = np.exp(np.minimum(sample.log_weights - pilot.log_integral, 100.0))
        controls = responsibilities - proposal.weights
        regression.add_rows(controls, weights)
        return float(weights.mean() - controls.mean(axis=0) @ coefficients)

    is_expensive = point_budget < _SHIFT_COUNT * _FIRST_LATTICE_SIZE
    if not is_expensive:
        estimate_once(_TRAINING_POINTS * len(proposal.weights), regression.solve())
    lattice_size = _MIN_LATTICE_SIZE if is_expensive else _FIRST_LATTICE_SIZE
    max_size = choose_lattice_size(min(max_points / _SHIFT_COUNT, _MAX_LATTICE_SIZE))
    previous_size, previous_error = 0, math.inf
    while True:
        coefficients = regression.solve()
        estimates = np.array([estimate_once(lattice_size, coefficients) for _ in range(_SHIFT_COUNT)])
        mean = max(float(estimates.mean()), 1e-300)
        sampling_error = _STANDARD_ERRORS * float(estimates.std(ddof=1)) / math.sqrt(_SHIFT_COUNT) / mean
        floor = previous_error * (previous_size / lattice_size) ** _LATTICE_RATE if previous_size else math.inf
        relative_error = max(sampling_error, floor, _UNVISITED_POINTS / (lattice_size * _SHIFT_COUNT))
        error = -math.log1p(-relative_error) + missed_error if relative_error < 1 else math.inf
        is_over_budget = 2 * lattice_size * _SHIFT_COUNT > point_budget
        best_error = missed_error + sampling_error * (lattice_size / max_size) ** 0.5
        is_final = lattice_size >= max_size or best_error > max_error
        if error <= tolerance + missed_error or (is_over_budget and error <= max_error) or is_final:
            break
        previous_size, previous_error = lattice_size, sampling_error
        growth = 4 if relative_error > 2 * tolerance and 4 * lattice_size * _SHIFT_COUNT <= point_budget else 2
        lattice_size = choose_lattice_size(growth * lattice_size)
    typical_point = pilot.points[np.argmax(pilot.log_weights + pilot.log_proposals)]
    return SampledIntegral(
        pilot.log_integral + math.log(mean),
        float(error),
        typical_point,
        posterior,
        proposal,
        lattice_size,
        summary_budget,
    )


def _find_tail_point(sample: ImportanceSample) -> Array:
    """Return the point of `sample` at the upper `_TAIL_PROBABILITY` quantile of the largest log ratio."""
    descending = np.argsort(-sample.points.max(axis=1))
    return sample.points[descending[np.searchsorted(np.cumsum(sample.probabilities[descending]), _TAIL_PROBABILITY)]]


class _ControlRegression:
    """The normal equations of the importance weights on the control variates, over the first rows that it is given."""

    _MAX_ROWS = 50_000

    def __init__(self, control_count: int) -> None:
        self._gram = _RIDGE * np.eye(control_count)
        self._cross_products = np.zeros(control_count)
        self._row_count = 0

    def add_rows(self, controls: Array, weights: Array) -> None:
        if self._row_count < self._MAX_ROWS:
            self._gram += controls.T @ controls
            self._cross_products += (weights - weights.mean()) @ controls
            self._row_count += len(weights)

    def solve(self) -> Array:
        return np.linalg.solve(self._gram, self._cross_products)


def _calibrate_probabilities(sample: ImportanceSample, dense: QuadratureNodes) -> Array:
    """Tilt the probabilities of `sample` until smooth features of its points have the means that `dense` gives."""
    dimensions = sample.points.shape[1]
    is_paired = dimensions <= _MAX_PAIRED_DIMENSIONS
    first, second = np.triu_indices(dimensions) if is_paired else np.diag_indices(dimensions)
    centre = dense.probabilities @ dense.points
    sds = np.sqrt(dense.probabilities @ np.square(dense.points - centre))

    def compute_features(points: Array) -> Array:
        scores = (points - centre) / sds
        bounded = np.tanh(scores / 2)
        return np.hstack([scores, bounded, np.tanh(scores * 1.5), bounded[:, first] * bounded[:, second]])

    probabilities = sample.probabilities
    deviations = compute_features(sample.points) - dense.probabilities @ compute_features(dense.points)
    deviations /= np.sqrt(probabilities @ deviations**2)
    for _ in range(4):
        tilt = (
            deviations
            @ np.linalg.lstsq((deviations.T * probabilities) @ deviations, probabilities @ deviations, rcond=1e-6)[0]
        )
        probabilities = probabilities * np.exp(-np.clip(tilt, -0.5, 0.5))
        probabilities /= probabilities.sum()
    return probabilities
