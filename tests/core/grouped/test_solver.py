"""The factorisations behind `EvidenceSolver`, and the optimiser and the integrator on a solver with no sections."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from evidence_core import GroupedModel
from evidence_core._integrate.grouped.cubature import integrate_by_sampling
from evidence_core._integrate.grouped.posterior import RatioPosterior
from evidence_core._integrate.grouped.proposal import SpectralExplorer
from evidence_core._optimise.multistart import find_best_local_maximum
from evidence_core._solvers.dense import solver as dense_solver
from evidence_core._solvers.dense.low_rank import LowRankFactorisation
from evidence_core._solvers.dense.row_space import RowSpaceFactorisation
from evidence_core._solvers.protocol import Evaluation, EvidenceSolver, GradientTerms, Information, ParameterSpace
from tests.core.grouped.models import build_case, build_dummies


def build_crossed_factors(level_count, sds=(0.5, 1.0, 0.3)):
    """Three crossed factors, of which the second has `level_count` levels."""
    rng, row_count = np.random.default_rng(0), 5 * level_count
    counts = {"a": 3, "b": level_count, "c": 2}
    blocks = {name: build_dummies(rng.permutation(row_count) % count) for name, count in counts.items()}
    effects = [block @ rng.normal(0, sd, block.shape[1]) for block, sd in zip(blocks.values(), sds, strict=True)]
    targets = sum(effects) + rng.normal(size=row_count)
    return build_case(targets, blocks, intercept=True, noise_weights=rng.uniform(0.5, 2, row_count))


class ExplicitFactorisation:
    """The definitions in the protocol, by explicit inverses, for C = Σ θᵢ·matricesᵢ."""

    error_bound = 1e-12

    def __init__(self, matrices, targets, theta):
        inverse = np.linalg.inv(np.tensordot(theta, matrices, 1))
        scale = targets @ inverse @ targets / len(targets)
        self.theta, self.log_evidence = theta * scale, np.linalg.slogdet(inverse / scale)[1] / 2
        self.products, self.solved, self.targets = inverse @ matrices / scale, inverse @ targets / scale, targets

    def compute_gradient(self, mask):
        products = self.products[mask]
        return GradientTerms(products @ self.solved @ self.targets, np.trace(products, axis1=1, axis2=2))

    def compute_information(self, mask):
        products = self.products[mask]
        expected = np.einsum("iab,jba->ij", products, products)
        return Information(expected, 2 * (self.targets @ products) @ (products @ self.solved).T - expected)


class ExplicitSolver(EvidenceSolver):
    """The model of `components`, on all its residual degrees of freedom, with only the abstract methods."""

    log_constant = 0.0

    def __init__(self, components):
        self.residual_dof = dof = components.dof
        padding = (0, dof - len(components.targets))
        design, self.targets = np.pad(components.design, [padding, (0, 0)]), np.pad(components.targets, padding)
        groups = [design[:, components.group_indices == index] for index in range(len(components.group_ranks))]
        self.matrices = np.array([*(columns @ columns.T for columns in groups), np.eye(dof)])
        count = len(self.matrices)
        ranks = np.append(components.group_ranks, dof)
        self.parameters = ParameterSpace(np.zeros(count), np.full(count, math.inf), np.ones(count, bool), ranks)

    def evaluate(self, thetas):
        # An explicit C is numerically singular past this ratio, where the posteriors here have no mass.
        covariances = np.tensordot(np.minimum(thetas, 1e12), self.matrices, 1)
        solved = np.linalg.solve(covariances, self.targets)
        return Evaluation(np.linalg.slogdet(covariances)[1], solved @ self.targets)

    def factorise(self, theta):
        return ExplicitFactorisation(self.matrices, self.targets, theta)

    def estimate_error(self, theta):
        return np.finfo(float).eps * np.linalg.cond(np.tensordot(theta, self.matrices, 1))

    compute_posterior = None


@pytest.mark.parametrize("theta", [[3, 20, 0.5, 1], [0, 20, 0.5, 2], [3, 0, 0, 0.1], [0, 0, 0, 1]])
@pytest.mark.parametrize("mask", [[1, 1, 1, 1], [0, 1, 1, 0]])
def test_both_factorisations_match_explicit_inverses(theta, mask):
    solver = GroupedModel(**build_crossed_factors(8)).solver
    theta, mask = np.array(theta, float), np.array(mask, bool)
    expected = ExplicitSolver(solver.components).factorise(theta)
    for actual in (RowSpaceFactorisation(solver.components, theta), LowRankFactorisation(solver.block_cholesky, theta)):
        assert actual.log_evidence == pytest.approx(expected.log_evidence, abs=1e-10)
        assert actual.theta == pytest.approx(expected.theta, rel=1e-10)
        assert np.allclose(actual.compute_gradient(mask), expected.compute_gradient(mask), rtol=1e-9, atol=0)
        assert np.allclose(actual.compute_information(mask), expected.compute_information(mask), rtol=1e-9, atol=0)


@pytest.mark.parametrize("sds", [(0.5, 1.0, 0.3), (0.0, 0.0, 2.0), (1e4, 1.0, 0.0)])
def test_the_fit_is_the_same_with_either_factorisation(sds, monkeypatch):
    case = build_crossed_factors(120, sds)
    model = GroupedModel(**case)
    assert isinstance(model.solver.factorise(np.ones(4)), LowRankFactorisation)
    assert isinstance(model.solver.factorise(np.array([1e8, 1, 1, 1])), RowSpaceFactorisation)
    monkeypatch.setattr(dense_solver, "_MIN_DIAGONAL_RANK", math.inf)
    actual, expected = model.fit(), GroupedModel(**case).fit()
    assert actual.log_evidence == pytest.approx(expected.log_evidence, abs=1e-8)
    assert actual.irrelevant == expected.irrelevant


def test_the_multistart_needs_no_sections():
    model = GroupedModel(**build_crossed_factors(8))
    theta = find_best_local_maximum(ExplicitSolver(model.components), np.ones(4)).theta
    fit = model.fit()
    expected = fit.beta * model.components.group_norms**2 / list(fit.alpha.values())
    assert theta[:-1] / theta[-1] == pytest.approx(expected, rel=1e-5)


def test_the_integral_needs_no_sections():
    rng = np.random.default_rng(1)
    design = rng.normal(size=(12, 5))
    model = GroupedModel(design, design[:, 0] + rng.normal(size=12), groups={"a": [0, 1], "b": [2, 3, 4]})
    posterior = RatioPosterior(ExplicitSolver(model.components), np.zeros(2), np.ones(2, bool))
    integral = integrate_by_sampling(posterior, SpectralExplorer(posterior, np.zeros(2)), 1e-3, 0.1, math.inf)
    grid = np.mgrid[-40:25:0.5, -40:25:0.5].reshape(2, -1).T
    expected = special.logsumexp(posterior.compute_log_density(grid)) + 2 * math.log(0.5)
    assert abs(integral.log_value - expected) <= integral.error <= 1e-3


def test_newton_steps_reach_the_upper_bound_of_a_shape_parameter():
    """The model is C = σ²·diag(1 + a·x), on data for which the best a exceeds its bound of 1."""
    x = np.linspace(0, 1, 40)
    targets = np.exp(3 * x) * (-1) ** np.arange(40)

    def factorise(theta):
        state = ExplicitFactorisation(np.array([np.diag(x), np.eye(40)]), targets, theta[1] * np.array([theta[0], 1]))
        shape, variance = theta[0], state.theta[1]
        state.theta = np.array([shape, variance])
        state.products = np.tensordot([[variance, 0], [shape, 1]], state.products, 1)
        return state

    parameters = ParameterSpace(np.zeros(2), np.array([1, math.inf]), np.array([False, True]), np.array([40, 40]))
    solver = SimpleNamespace(parameters=parameters, residual_dof=40, factorise=factorise)
    theta = find_best_local_maximum(solver, np.array([0.1, 1.0])).theta
    assert theta[0] == 1
    assert theta[1] == pytest.approx(np.mean(targets**2 / (1 + x)))
