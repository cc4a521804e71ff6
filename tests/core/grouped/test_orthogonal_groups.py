"""Groups that act on different rows are diagonalised together. The results must not depend on that."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from evidence_core import GroupedModel
from evidence_core._solvers.dense.moments import DenseMoments

LEVEL_COUNT, LEVEL_ROWS, LEVEL_COLUMNS = 5, 20, 8


def build_problem(overlap=0.0, noise_sd=1.0):
    """A shared group lies between the levels' groups, each of which has a column of zeros."""
    rng = np.random.default_rng(0)
    scales = np.append(np.geomspace(1, 0.01, LEVEL_COLUMNS - 1), 0.0)
    curves = block_diag(*(rng.normal(size=(LEVEL_COUNT, LEVEL_ROWS, LEVEL_COLUMNS)) * scales))
    curves += overlap * rng.normal(size=curves.shape) * curves.any(axis=0)
    design = np.insert(curves, [2 * LEVEL_COLUMNS] * 3, rng.normal(size=(len(curves), 3)), axis=1)
    group_indices = np.repeat(np.arange(LEVEL_COUNT + 1), np.insert([LEVEL_COLUMNS] * LEVEL_COUNT, 2, 3))
    targets = design @ rng.normal(size=design.shape[1]) + noise_sd * rng.normal(size=len(design))
    groups = {group: np.flatnonzero(group_indices == group) for group in range(LEVEL_COUNT + 1)}
    return GroupedModel(design, targets, groups=groups), design, targets, group_indices


@pytest.mark.parametrize(
    ("overlap", "noise_sd", "expected_order"), [(0.0, 1.0, 4), (1e-12, 1.0, 36), (1e-3, 1.0, 36), (0.0, 1e-6, 36)]
)
def test_evaluation_matches_the_dense_covariance(overlap, noise_sd, expected_order):
    model, design, targets, group_indices = build_problem(overlap, noise_sd)
    assert model.solver._batch_cholesky.order == expected_order
    ratios = np.exp(np.random.default_rng(1).uniform(-5, 8, (10, LEVEL_COUNT + 1)))
    log_determinants, penalised_rss = model.solver.evaluate(np.column_stack([ratios, np.ones(10)]))
    scaled = design / model.components.group_norms[group_indices]
    covariances = np.eye(len(design)) + (scaled * ratios[:, None, group_indices]) @ scaled.T
    unit_targets = targets / np.linalg.norm(targets)
    np.testing.assert_allclose(log_determinants, np.linalg.slogdet(covariances)[1], rtol=1e-11)
    np.testing.assert_allclose(penalised_rss, np.linalg.inv(covariances) @ unit_targets @ unit_targets, rtol=1e-10)


def test_moments_match_those_with_only_the_largest_group_diagonal():
    model, design, _, _ = build_problem()
    rng = np.random.default_rng(1)
    ratios, probabilities = np.exp(rng.uniform(-5, 8, (10, LEVEL_COUNT + 1))), rng.dirichlet(np.ones(10))
    actual = model.solver.compute_posterior(np.column_stack([ratios, np.ones(10)]), probabilities)
    expected = DenseMoments(model.solver.block_cholesky, ratios, probabilities)
    for name in ("mean", "covariance", "gamma", "noise_variance"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-9, atol=1e-10)
    rows = rng.normal(size=(5, design.shape[1]))
    for name in ("mean", "function_sd"):
        np.testing.assert_allclose(
            getattr(actual.predict(rows), name), getattr(expected.predict(rows), name), rtol=1e-9
        )
