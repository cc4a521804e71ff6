"""Column scales in rational arithmetic, and the best penalised evidence by enumeration of the subsets."""

import math
from fractions import Fraction
from itertools import combinations

import numpy as np
from scipy import optimize

from validation.oracles.variance_grid import VarianceGrid

_LOG_RATIO_BOUNDS = (-10.0, 18.0)  # of a group's prior variance over the noise variance, on a kernel of trace 1


def compute_mean_squares(
    design: np.ndarray, intercept: bool = False, noise_weights: np.ndarray | None = None
) -> np.ndarray:
    """Return each column's weighted mean square, about its mean if there is an intercept, correctly rounded."""
    weights = [Fraction(1)] * len(design) if noise_weights is None else [Fraction(w) for w in noise_weights]
    total_weight = sum(weights)
    mean_squares = []
    for column in design.T.tolist():
        pairs = list(zip(weights, map(Fraction, column), strict=True))
        mean = sum(w * x for w, x in pairs) / total_weight if intercept else 0
        mean_squares.append(float(sum(w * x * x for w, x in pairs) / total_weight - mean * mean))
    return np.array(mean_squares)


def compute_selection_penalty(selected_count: int, column_count: int) -> float:
    """Return one nat for each precision, less the beta-binomial(1, 1) log prior odds against the empty set."""
    return selected_count + math.log(math.comb(column_count, selected_count))


def find_best_score(design: np.ndarray, targets: np.ndarray, intercept: bool = False) -> float:
    """Return the highest penalised log Z of any subset, or of one precision on all the standardised columns."""
    column_count = design.shape[1]
    centred = design - intercept * design.mean(axis=0)
    standardised = centred / np.sqrt(np.mean(centred**2, axis=0))
    dense = VarianceGrid(standardised, targets, groups={0: range(column_count)}, intercept=intercept)
    scores = [float(dense.compute_profile(np.zeros((1, 1)))[0]), dense.maximise() - 1]
    for count in range(1, column_count + 1):
        for subset in combinations(range(column_count), count):
            groups = {index: [index] for index in range(count)}
            grid = VarianceGrid(standardised[:, subset], targets, groups=groups, intercept=intercept)
            scores.append(_maximise_log_evidence(grid) - compute_selection_penalty(count, column_count))
    return max(scores)


def _maximise_log_evidence(grid: VarianceGrid) -> float:
    """Maximise over the log variances, from a start at which every column is in the model."""

    def compute_loss(log_ratios: np.ndarray) -> float:
        return -float(grid.compute_profile(np.exp(log_ratios)[None] / grid.traces)[0])

    count = len(grid.traces)
    result = optimize.minimize(compute_loss, np.full(count, 8.0), bounds=[_LOG_RATIO_BOUNDS] * count, tol=1e-7)
    return -float(result.fun)
