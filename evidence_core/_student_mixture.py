"""Mixtures of Student t distributions, one mixture for each row: their densities and quantiles.

Given the ratio α/β, a new target is Student t, or Gaussian if that fixes β. Integrating over the ratio, or averaging
over models, mixes those.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr, poch, stdtr, stdtrit

from evidence_core._accuracy import EPSILON
from evidence_core._input_validation import Array
from evidence_core._linalg.least_squares import compute_column_norms

_MIN_NORMAL = float(np.finfo(float).tiny)
_MAX_QUANTILE = 1e300  # a quantile beyond it has overflowed
_BLOCK_ENTRIES = 2**17
_LAST_STEP_TOLERANCE = 1e-5  # in the log of the tail probability. Newton's step from there leaves about its square.
_NEWTON_STEPS = 8  # after so many, every other step is a bisection
_MAX_STEPS = 200  # bisection alone needs 64
_MIN_NEAR_NORMAL_DOF = 100  # degrees of freedom, from which Hill's series gives a probability to 1e-15
_POWER_LAW_SCORE = (
    1e50  # the score beyond which a t tail is a power law to the last digit. SciPy's overflows farther out.
)


class MixtureComponents(NamedTuple):
    """The components at some rows. The two matrices have a row for each row and a column for each component."""

    weights: Array
    dof: float  # infinite for Gaussians
    offsets: Array  # of the locations from the mixture's mean
    function_scales: Array
    noise_scales: Array  # at a noise weight of 1


class Predictive(ABC):
    """The predictive distribution of one model, or one family of models, at some new rows."""

    mean: Array
    function_sd: Array
    noise_sd: float | Array  # at a noise weight of 1

    @abstractmethod
    def compute_components(self, row_slice: slice, coarse: bool) -> MixtureComponents:
        """Return the components at `row_slice`. `coarse` allows fewer, accurate only for central quantiles."""

    @abstractmethod
    def count_components(self, coarse: bool) -> int:
        """Return an upper bound on the number of components."""

    def compute_log_density(self, errors: Array, noise_factors: Array) -> Array:
        """Return the log density of targets `errors` above the mean, with noise scales times `noise_factors`."""
        densities = np.empty_like(errors)
        for row_slice in split_rows(len(errors), self.count_components(coarse=False)):
            mixture = StudentTMixture.from_components(
                self.compute_components(row_slice, coarse=False), noise_factors[row_slice]
            )
            densities[row_slice] = mixture.compute_log_density(errors[row_slice])
        return densities


class TabulatedPredictive(Predictive):
    """A predictive distribution whose components are all stored. `noise_scales` may have a row for each new row."""

    def __init__(self, weights: Array, dof: float, locations: Array, scales: Array, noise_scales: Array) -> None:
        weights = weights / weights.sum()
        reference = locations[:, weights.argmax()]
        self.mean = reference + (locations - reference[:, None]) @ weights
        self._components = MixtureComponents(weights, dof, locations - self.mean[:, None], scales, noise_scales)
        root_weights = np.sqrt(weights)
        within = multiply_preserving_zeros(compute_column_norms((scales * root_weights).T), compute_sd_scale_ratio(dof))
        self.function_sd = np.hypot(within, compute_column_norms((self._components.offsets * root_weights).T))
        noise_scale = np.hypot.reduce(noise_scales * root_weights, axis=-1)
        self.noise_sd = multiply_preserving_zeros(noise_scale, compute_sd_scale_ratio(dof))

    def count_components(self, coarse: bool) -> int:
        return len(self._components.weights)

    def compute_components(self, row_slice: slice, coarse: bool) -> MixtureComponents:
        weights, dof, offsets, function_scales, noise_scales = self._components
        noise_scales = noise_scales[row_slice] if noise_scales.ndim == 2 else noise_scales
        return MixtureComponents(weights, dof, offsets[row_slice], function_scales[row_slice], noise_scales)


@dataclass(frozen=True)
class StudentTMixture:
    """A mixture for each row of `locations` and `scales`. `weights` and `dofs` have an entry for each column."""

    weights: Array
    dofs: Array
    locations: Array
    scales: Array

    @classmethod
    @np.errstate(over="ignore")
    def from_components(
        cls, components: MixtureComponents, noise_factors: Array | None, shifts: Array | None = None
    ) -> "StudentTMixture":
        """Add the noise times `noise_factors` unless that is None, and add `shifts` to the locations."""
        weights, dof, locations, scales, noise_scales = components
        if noise_factors is not None:
            scales = np.hypot(scales, noise_factors[:, None] * noise_scales)
        if shifts is not None:
            locations = locations + shifts[:, None]
        return cls(weights, np.full(len(weights), float(dof)), locations, scales)

    @classmethod
    def concatenate(cls, members: Sequence["StudentTMixture"], probabilities: Sequence[float]) -> "StudentTMixture":
        return cls(
            np.hstack([each.weights * probability for each, probability in zip(members, probabilities, strict=True)]),
            np.hstack([each.dofs for each in members]),
            np.hstack([each.locations for each in members]),
            np.hstack([each.scales for each in members]),
        )

    @np.errstate(all="ignore")
    def compute_log_density(self, points: Array) -> Array:
        errors = points[:, None] - self.locations
        terms = _compute_student_log_density(self.dofs, errors, self.scales)
        terms = np.where(self.scales > 0, terms, np.where(errors == 0, np.inf, -np.inf))
        return logsumexp(terms + np.log(self.weights), axis=-1)

    def negate(self) -> "StudentTMixture":
        """Return the distribution of minus the variable."""
        return StudentTMixture(self.weights, self.dofs, -self.locations, self.scales)

    @np.errstate(all="ignore")
    def compute_quantile(self, probability: float) -> Array:
        """Invert the CDF at a `probability` of at most ½, by Newton's method on its log, safeguarded by bisection.

        SciPy's `find_root` cannot use the density, and takes two to three times as long.
        """
        dofs, run_indices = _find_runs(self.dofs)
        standard = stdtrit(dofs, probability)[run_indices]
        component_quantiles = np.clip(
            self.locations + np.fmax(standard, -_POWER_LAW_SCORE) * self.scales, -_MAX_QUANTILE, _MAX_QUANTILE
        )
        low = (
            component_quantiles.min(axis=1)
            if standard.min() > -_POWER_LAW_SCORE
            else np.full(len(component_quantiles), -_MAX_QUANTILE)
        )
        high = component_quantiles.max(axis=1)
        points = np.clip(component_quantiles @ self.weights, low, high)
        active = np.flatnonzero(low < high)
        for step in range(_MAX_STEPS):
            if not len(active):
                break
            point = points[active]
            cdf, density = self._compute_cdf_and_density(active, point)
            log_ratio = np.log(cdf / probability)
            low[active] = np.where(log_ratio < 0, point, low[active])
            high[active] = np.where(log_ratio < 0, high[active], point)
            left = low[active]
            right = high[active]
            newton = point - log_ratio * cdf / density
            # Along a power law, what Newton's step leaves is the gap times the relative size of that step.
            remainder = np.abs(log_ratio) * np.fmax(np.abs(log_ratio), np.minimum(np.abs(newton / point - 1), 1.0))
            is_close = (remainder <= _LAST_STEP_TOLERANCE**2) & (left <= newton) & (newton <= right)
            is_inside = (left < newton) & (newton < right) & (step < _NEWTON_STEPS or step % 2 == 0)
            points[active] = np.where(is_inside | is_close, newton, _bisect_floats(left, right))
            is_bracket_closed = right - left <= 4 * EPSILON * np.abs(point) + _MIN_NORMAL
            active = active[~(is_close | is_bracket_closed)]
        return np.where(points < -_MAX_QUANTILE * (1 - _LAST_STEP_TOLERANCE), -np.inf, points)

    def _compute_cdf_and_density(self, rows: np.ndarray, points: Array) -> tuple[Array, Array]:
        errors = points[:, None] - self.locations[rows]
        scales = self.scales[rows]
        densities = np.exp(
            np.fmax(_compute_student_log_density(self.dofs, errors, scales), -np.inf)
        )  # a point mass has none
        return compute_student_cdf(self.dofs, errors, scales) @ self.weights, densities @ self.weights


def split_rows(rows: int, components: int) -> Iterator[slice]:
    """Yield slices of `rows` rows, each short enough that its array of `components` columns is small."""
    step = _BLOCK_ENTRIES // components + 1
    return (slice(start, start + step) for start in range(0, rows, step))


def generate_gauss_rules(probabilities: Array, nodes: Array, orders: Sequence[int]) -> Iterator[tuple[Array, Array]]:
    """Yield Gauss rules for the discrete distribution in each row, as weights and nodes (Golub and Welsch, 1969).

    They stop at half the number of nodes, where there is little left to gain.
    """
    means = np.vecdot(probabilities, nodes)[:, None]
    sds = compute_column_norms((np.sqrt(probabilities) * (nodes - means)).T)[:, None]
    standard = (nodes - means) / np.maximum(sds, _MIN_NORMAL)
    vectors = np.sqrt(probabilities / probabilities.sum(axis=1, keepdims=True))[
        :, None
    ]  # of Lanczos: rows × order × nodes
    for order in range(1, min(orders[-1], probabilities.shape[1] // 2) + 1):
        if order in orders:
            eigenvalues, rotations = np.linalg.eigh((vectors * standard[:, None]) @ vectors.mT)
            yield rotations[:, 0] ** 2, means + sds * eigenvalues
        next_vectors = standard[:, None] * vectors[:, -1:]
        for _ in range(2):  # the second pass removes the rounding of the first
            next_vectors -= (next_vectors @ vectors.mT) @ vectors
        vector_norms = np.linalg.norm(next_vectors, axis=-1, keepdims=True)
        vectors = np.concatenate([vectors, next_vectors / np.maximum(vector_norms, _MIN_NORMAL)], axis=1)


def compute_student_cdf(dofs: Array | float, errors: Array, scales: Array) -> Array:
    """Return the CDF at `errors` of Student's t with location zero. A scale may be zero or infinite."""
    scores = errors / scales
    if np.abs(scores).max(initial=0.0) <= _POWER_LAW_SCORE:
        is_near_normal = np.all(np.isfinite(dofs) & (np.asarray(dofs) >= _MIN_NEAR_NORMAL_DOF))
        return ndtr(_compute_normal_scores(dofs, scores)) if is_near_normal else stdtr(dofs, scores)
    log_excess = np.fmax(np.log(np.abs(errors)) - np.log(scales) - math.log(_POWER_LAW_SCORE), 0.0)
    tails = stdtr(dofs, -np.clip(np.abs(np.nan_to_num(scores)), 0.0, _POWER_LAW_SCORE)) * np.exp(
        -multiply_preserving_zeros(log_excess, dofs)
    )
    return np.where(errors < 0, tails, 1 - tails)


def compute_sd_scale_ratio(dof: float) -> float:
    return (1 - 2 / dof) ** -0.5 if dof > 2 else math.inf


def multiply_preserving_zeros(values: Array | float, factor: Array | float) -> Array:
    """Multiply `values` by `factor`, with zero times infinity equal to zero."""
    return np.multiply(values, np.where(values, factor, 0.0))


def _compute_normal_scores(dofs: Array | float, scores: Array) -> Array:
    """Return the Gaussian scores of equal probability (Hill, 1970), at a sixth of the cost of SciPy's t."""
    a = dofs - 0.5
    b = 48 * a * a
    y = a * np.log1p(scores * scores / dofs)
    correction = (((0.4 * y + 3.3) * y + 24) * y + 85.5) / (0.8 * y * y + (100 + b))
    return np.copysign((1 + (y + 3 - correction) / b) * np.sqrt(y), scores)


def _compute_student_log_density(dofs: Array, errors: Array, scales: Array) -> Array:
    """Return the log density at `errors` of Student's t with location zero."""
    is_gaussian = dofs == math.inf
    finite, run_indices = _find_runs(np.where(is_gaussian, 1.0, dofs))
    log_mode_densities = np.log(poch(finite / 2, 0.5) / np.sqrt(math.pi * finite))[run_indices]
    log_scales = np.log(scales)
    squares = np.square(errors / scales)
    logs = np.log1p(squares / dofs)
    if np.isinf(logs).any():
        logs = np.where(np.isinf(logs), 2 * (np.log(np.abs(errors)) - log_scales) - np.log(dofs), logs)
    standard = log_mode_densities - (dofs + 1) / 2 * logs
    if is_gaussian.any():
        standard = np.where(is_gaussian, -(math.log(math.tau) + squares) / 2, standard)
    return standard - log_scales


def _find_runs(values: Array) -> tuple[Array, np.ndarray]:
    """Return the value of each run of equal `values`, and the index of each entry's run."""
    is_first = np.append(True, values[1:] != values[:-1])
    return values[is_first], np.cumsum(is_first) - 1


def _bisect_floats(low: Array, high: Array) -> Array:
    """Return the median float64 between `low` and `high`, so that any bracket closes in 64 bisections."""
    ends = np.array([low, high])
    ordinals = np.abs(ends).view(np.int64) * np.where(ends < 0, -1, 1)  # Floats of one sign sort as their bits do.
    middle = (ordinals // 2).sum(axis=0)
    return np.copysign(np.abs(middle).view(float), middle)
