"""Predictions mixed over the quadrature nodes of the covariance parameters, in memory for one block of rows.

The full rule has up to thousands of nodes. For many rows it is compressed to a subset of them, with new non-negative
weights that reproduce the moments and tail probabilities at sampled rows (empirical quadrature). A shorter rule from
the same greedy sequence gives an error estimate at every row. Rows that fail it join the sample, and the rule is fitted
again. If that does not succeed, the full rule is used.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from evidence_core._accuracy import EPSILON
from evidence_core._input_validation import Array
from evidence_core._student_mixture import (
    MixtureComponents,
    Predictive,
    TabulatedPredictive,
    compute_sd_scale_ratio,
)

Indices = NDArray[np.intp]
ComponentTables = tuple[Array, Array, Array]
"""Locations, function scales and noise scales, each with a row for each new row and a column for each node."""

MAX_TABLE_ENTRIES = 2**20  # rows × nodes. Up to this size the full rule is used, and its components are stored.
# In SDs. A rule in one dimension is an adaptive quadrature. Others are sampled, and accurate to about 1e-2.
_LINE_TOLERANCE, _SAMPLED_TOLERANCE = 1e-5, 5e-3
_RESULT_RULE_FRACTION = 0.4  # of the error of the shorter rule, at the sampled rows
_SAMPLE_ROWS = 48
_PILOT_ROWS, _PILOT_FRACTION = 2048, 0.5  # A rule meets this fraction of the tolerance here before it is tried on all.
_MAX_FITS = 5
_MAX_RULE_NODES = 400
_MAX_GREEDY_STEPS = 150
_CHECK_SCORES = (1.0, 2.0)
_SAMPLE_SCORES = (0.15, *_CHECK_SCORES, 3.5, 8.0)
_MIN_TAIL = 1e-4
_TOTAL_WEIGHT_PENALTY = 30.0


class NodeMixture(NamedTuple):
    """`tabulate(rows, row_indices, node_indices)` returns the Student t components of some new rows at some nodes."""

    tabulate: Callable[[Any, Indices, Indices], ComponentTables]
    probabilities: Array
    dof: float
    dimension: int  # of the integral

    def predict(self, rows: Any, row_count: int) -> Predictive:
        if row_count * len(self.probabilities) > MAX_TABLE_ENTRIES:
            return BlockedPredictive(self, copy.deepcopy(rows), row_count)  # The caller may overwrite its rows.
        tables = self.tabulate(rows, np.arange(row_count), np.arange(len(self.probabilities)))
        return TabulatedPredictive(self.probabilities, self.dof, *tables)


class BlockedPredictive(Predictive):
    """Stores the rows, and the components of the last block of them. A rule is a weight for each node, mostly zero."""

    def __init__(self, mixture: NodeMixture, rows: Any, row_count: int) -> None:
        self._mixture, self._rows = mixture, rows
        self.mean, self.function_sd, self._noise_sds = np.empty((3, row_count))
        self.noise_sd = self._noise_sds
        self._cached_block: tuple[bool, range, ComponentTables] | None = None
        self._coarse_rule = self._compress_rule()

    def count_components(self, coarse: bool) -> int:
        return int(np.count_nonzero(self._get_rule(coarse)))

    def compute_components(self, row_slice: slice, coarse: bool) -> MixtureComponents:
        rule, requested = self._get_rule(coarse), range(len(self.mean))[row_slice]
        nodes, cached = np.flatnonzero(rule), self._cached_block
        if not (cached and cached[0] == coarse and requested[0] in cached[1] and requested[-1] in cached[1]):
            block_length = max(MAX_TABLE_ENTRIES // len(nodes) // len(requested), 1) * len(requested)
            block = range(len(self.mean))[requested.start : requested.start + block_length]
            cached = coarse, block, self._mixture.tabulate(self._rows, np.arange(block.start, block.stop), nodes)
            self._cached_block = cached
        _, block, tables = cached
        selection = slice(requested.start - block.start, requested.stop - block.start)
        locations, scales, noise_scales = (table[selection] for table in tables)
        offsets = locations - self.mean[row_slice, None]
        return MixtureComponents(rule[nodes] / rule.sum(), self._mixture.dof, offsets, scales, noise_scales)

    def _get_rule(self, coarse: bool) -> Array:
        return self._coarse_rule if coarse else self._mixture.probabilities

    def _compress_rule(self) -> Array:
        """Return the shortest rule found that is accurate at every row, and store the moments under it."""
        mixture = self._mixture
        tolerance = _LINE_TOLERANCE if mixture.dimension < 2 else _SAMPLED_TOLERANCE
        # Random indices, since evenly spaced ones can miss whole levels of a periodic layout.
        all_rows = np.arange(len(self.mean))
        pilot_rows = np.random.default_rng(0).choice(all_rows, min(_PILOT_ROWS, len(all_rows)), replace=False)
        sample = pilot_rows[:_SAMPLE_ROWS]
        features = np.empty((0, len(mixture.probabilities)))
        for fit_index in range(_MAX_FITS if mixture.dof > 2 else 0):  # The error estimate needs finite SDs.
            tables = mixture.tabulate(self._rows, sample, np.arange(len(mixture.probabilities)))
            features = np.vstack([features, _build_sample_features(mixture, tables)])
            rules = _fit_rules(features, tolerance / (2 + fit_index))
            if rules is None:
                break
            sample = self._find_inaccurate_rows(rules, pilot_rows, _PILOT_FRACTION * tolerance)
            if not len(sample) or fit_index == _MAX_FITS - 1:
                sample = self._find_inaccurate_rows(rules, all_rows, tolerance)
            if not len(sample):
                return rules[0]
        self._store_moments(mixture.probabilities, None, all_rows)
        return mixture.probabilities

    def _find_inaccurate_rows(self, rules: tuple[Array, Array], row_indices: Indices, tolerance: float) -> Indices:
        """Store the moments at `row_indices`, and return a sample of those whose error exceeds `tolerance`."""
        errors = np.nan_to_num(self._store_moments(*rules, row_indices), nan=math.inf)
        descending = np.argsort(-errors)[: np.count_nonzero(errors > tolerance)]
        return row_indices[descending[:: len(descending) // _SAMPLE_ROWS + 1]]

    def _store_moments(self, rule: Array, check_rule: Array | None, row_indices: Indices) -> Array:
        """Store each row's moments under `rule`, and return its error estimate from `check_rule`."""
        nodes = np.flatnonzero(rule if check_rule is None else rule + check_rule)
        errors = np.zeros(len(row_indices))
        block_length = max(MAX_TABLE_ENTRIES // len(nodes), 1)
        for start in range(0, len(errors), block_length):
            block = row_indices[start : start + block_length]
            tables = self._mixture.tabulate(self._rows, block, nodes)
            result = TabulatedPredictive(rule[nodes], self._mixture.dof, *tables)
            self.mean[block], self.function_sd[block] = result.mean, result.function_sd
            self._noise_sds[block] = result.noise_sd
            if check_rule is not None:
                changes = [table @ check_rule[nodes] for table in _generate_features(result, _CHECK_SCORES)]
                errors[start : start + block_length] = np.abs(changes).max(axis=0)
        return errors


def _generate_features(reference: TabulatedPredictive, scores: Iterable[float]) -> Iterator[Array]:
    """Yield tables whose mean over the nodes, under another rule, is its difference from `reference` in SDs.

    They are the moments, and the function's tail probabilities at `scores` SDs either side of its mean. Those treat the
    components as Gaussian, which is faster than Student's t and more sensitive to the weights.
    """
    weights, dof, offsets, scales, noise_scales = reference.compute_components(slice(None), coarse=True)
    units = _replace_zeros(reference.function_sd)[:, None]
    offsets, scales = offsets / units, scales / units
    variances = np.square(offsets) + np.square(scales * compute_sd_scale_ratio(dof))
    noise_variances = np.square(noise_scales / _replace_zeros(reference.noise_sd)[:, None])
    for values in (offsets, variances / 2, noise_variances / 2):
        yield values - (values @ weights)[:, None]
    inverse_scales = 1 / np.maximum(scales, EPSILON)
    for score in scores:
        for sign in (-1, 1):
            tails = ndtr((sign * offsets - score) * inverse_scales)
            mean_tails = (tails @ weights)[:, None]
            # At two SDs, the standard normal density is about √tail/3.
            yield (tails - mean_tails) * (3 / np.sqrt(np.maximum(mean_tails, _MIN_TAIL)))


def _build_sample_features(mixture: NodeMixture, tables: ComponentTables) -> Array:
    """Stack the features of the function, and of a new target, at the sampled rows of `tables`."""
    locations, scales, noise_scales = tables
    features: list[Array] = []
    for total_scales, scores in ((scales, _SAMPLE_SCORES), (np.hypot(scales, noise_scales), _CHECK_SCORES)):
        reference = TabulatedPredictive(mixture.probabilities, mixture.dof, locations, total_scales, noise_scales)
        features += _generate_features(reference, scores)
    return np.vstack(features)


def _fit_rules(features: Array, tolerance: float) -> tuple[Array, Array] | None:
    """Return the rule for results and a shorter one to check it, or None if they would need too many nodes."""
    check_rule = None
    for rule, error in _generate_greedy_rules(features):
        if check_rule is None:
            check_rule = rule if error <= tolerance else None
        elif error <= _RESULT_RULE_FRACTION * tolerance and np.count_nonzero(rule) > np.count_nonzero(check_rule) + 1:
            return rule, check_rule
    return None


def _generate_greedy_rules(features: Array) -> Iterator[tuple[Array, float]]:
    """Yield rules of more and more nodes, each with its largest error, by non-negative orthogonal matching pursuit."""
    from scipy.optimize import nnls  # Importing it takes longer than most predictions.

    if not np.isfinite(features).all():
        return
    system = np.vstack([np.full(features.shape[1], _TOTAL_WEIGHT_PENALTY), features])
    target = np.append(_TOTAL_WEIGHT_PENALTY, np.zeros(len(features)))
    column_norms = np.linalg.norm(system, axis=0)
    nodes, residual = np.empty(0, np.intp), target
    for _ in range(_MAX_GREEDY_STEPS):
        if len(nodes) > min(_MAX_RULE_NODES, features.shape[1] // 2):
            return
        correlations = residual @ system / column_norms
        correlations[nodes] = -math.inf
        nodes = np.append(nodes, np.argsort(-correlations)[: 2 + len(nodes) // 4])
        try:
            weights = nnls(system[:, nodes], target, maxiter=50 * len(nodes))[0]
        except RuntimeError:  # Its iteration limit is reached only where rounding error dominates the residual.
            return
        nodes, weights = nodes[weights > 0], weights[weights > 0]
        residual = target - system[:, nodes] @ weights
        rule = np.zeros(features.shape[1])
        rule[nodes] = weights / weights.sum()
        yield rule, float(np.abs(residual[1:]).max() / weights.sum())


def _replace_zeros(sds: Array | float) -> Array:
    return np.where(np.asarray(sds) > 0, sds, 1.0)
