"""Choose the number of knots of each smooth term, by doubling it where it limits the fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from validation.tables.formula.sample import Sample
from validation.tables.regression.groups import GroupedTerms
from validation.tables.regression.posterior import FormulaPosterior
from validation.tables.regression.smooths import MAX_AUTOMATIC_BASIS_SIZE, Curve, build_smooth_term
from validation.tables.regression.terms import Term

# These two only decide whether a larger basis is tried. The evidence decides whether it is used.
_MAX_EFFECTIVE_FRACTION = 0.75
_SIGNIFICANCE_LEVEL = 0.005
# In nats. Taking the best of four sizes can overstate the evidence of their average by log 4 = 1.4.
_MIN_IMPROVEMENT = 2.0


class BasisSelection(NamedTuple):
    """The `posterior` of `groups`. `limited_terms` are the smooths whose basis size appears to limit the fit."""

    groups: GroupedTerms
    posterior: FormulaPosterior
    limited_terms: list[Term]


def select_basis_sizes(
    curves: Sequence[Curve], build_groups: Callable[[list[Term]], GroupedTerms], sample: Sample, max_total_size: int
) -> BasisSelection:
    """Fit at increasing basis sizes, and return the last fit that raised the log evidence by `_MIN_IMPROVEMENT`.

    `build_groups` appends smooth terms to the model's other terms. The sizes never sum to over `max_total_size`.
    A doubling that gains nothing does not end the search, since a short cycle needs several before it is resolved.
    """
    basis_sizes = [curve.initial_size for curve in curves]
    best = None
    while True:
        terms = [
            build_smooth_term(curve, basis_size, sample) for curve, basis_size in zip(curves, basis_sizes, strict=True)
        ]
        groups = build_groups(terms)
        posterior = groups.integrate({}, {})
        is_limited = _find_limited_curves(curves, basis_sizes, groups, posterior, sample)
        next_basis_sizes = [
            min(2 * basis_size, curve.max_size) if limited else basis_size
            for curve, basis_size, limited in zip(curves, basis_sizes, is_limited, strict=True)
        ]
        is_last = next_basis_sizes == basis_sizes or sum(next_basis_sizes) > max_total_size
        if best is None or posterior.evidence.log_evidence > best.posterior.evidence.log_evidence + _MIN_IMPROVEMENT:
            limited_terms = [term for term, limited in zip(terms, is_limited, strict=True) if limited and is_last]
            best = BasisSelection(groups, posterior, limited_terms)
        if is_last:
            return best
        basis_sizes = next_basis_sizes


def _find_limited_curves(
    curves: Sequence[Curve],
    basis_sizes: Sequence[int],
    groups: GroupedTerms,
    posterior: FormulaPosterior,
    sample: Sample,
) -> list[bool]:
    """Return whether each curve uses most of its basis, or leaves a pattern that more knots could follow."""
    has_unused_values = [
        basis_size < len(curve.distinct_values) for curve, basis_size in zip(curves, basis_sizes, strict=True)
    ]
    if not any(has_unused_values) or np.isinf(posterior.evidence.log_evidence):
        return [False] * len(curves)
    residuals = sample.targets - posterior.compute_fitted_values(sample.rows)
    residuals -= np.average(residuals, weights=sample.weights)
    residuals /= np.abs(residuals).max()
    gammas = [posterior.evidence.gamma[index] for index in range(len(groups.terms))][-len(curves) :]
    return [
        can_grow and (_is_saturated(curve, basis_size, gamma) or _has_lack_of_fit(curve, basis_size, residuals))
        for curve, basis_size, gamma, can_grow in zip(curves, basis_sizes, gammas, has_unused_values, strict=True)
    ]


def _is_saturated(curve: Curve, basis_size: int, gamma: float) -> bool:
    """Test whether the data determine most of the weights. That is to be expected of a size that the formula set."""
    return curve.requested_size is None and gamma > _MAX_EFFECTIVE_FRACTION * (basis_size - 2)


def _has_lack_of_fit(curve: Curve, basis_size: int, residuals: np.ndarray) -> bool:
    """F-test whether the mean of `residuals` differs between bins of x that are finer than `basis_size` knots."""
    residuals = residuals[curve.row_indices]
    total_squares = curve.weights @ residuals**2
    while True:
        basis_size *= 2
        edge_count = min(basis_size, len(curve.distinct_values), max(len(residuals) // 2, 3))
        bins = np.searchsorted(curve.compute_knots(edge_count)[1:-1], curve.x)
        bin_weights, bin_sums = np.bincount(bins, curve.weights), np.bincount(bins, curve.weights * residuals)
        is_occupied = bin_weights > 0
        between_squares = np.sum(bin_sums[is_occupied] ** 2 / bin_weights[is_occupied])
        bin_count = np.count_nonzero(is_occupied)
        # The tail of the F statistic, written as that of the within-bin fraction of the sum of squares.
        within_fraction = max(1 - between_squares / total_squares, 0.0)
        if special.betainc((len(residuals) - bin_count) / 2, bin_count / 2, within_fraction) < _SIGNIFICANCE_LEVEL:
            return True
        if basis_size >= MAX_AUTOMATIC_BASIS_SIZE:
            return False
