import numpy as np
import pytest
from scipy import interpolate, special

from evidence_core import LinearModel, bases
from tests.core.textbook import assert_close
from validation.oracles.ball import certify

X = np.array([-0.7, 0.1, 0.4, 2.0])
DISTANCES = (X[:, None] - [0.0, 0.5]) / 0.3


def test_polynomial():
    assert_close(bases.polynomial(X, 3), X[:, None] ** np.arange(4))
    assert_close(bases.polynomial(X, 0), np.ones((4, 1)))
    assert bases.polynomial([10**7], 3)[0, 3] == 1e21  # integers would overflow


def test_legendre():
    expected = np.column_stack([np.ones(4), X, (3 * X**2 - 1) / 2])
    assert_close(bases.legendre(X, 2), expected)
    assert_close(bases.legendre(5 + 2 * X, 2, domain=(3, 7)), expected)


def test_gaussian():
    assert_close(bases.gaussian(X, [0.0, 0.5], 0.3), np.exp(-0.5 * DISTANCES**2))


def test_sigmoidal():
    assert_close(bases.sigmoidal(X, [0.0, 0.5], 0.3), special.expit(DISTANCES))
    assert bases.sigmoidal([-1e6, 1e6], [0], 1).tolist() == [[0], [1]]


def test_fourier():
    angle = 2 * np.pi * X
    expected = np.column_stack([np.ones(4), np.cos(angle), np.sin(angle), np.cos(2 * angle), np.sin(2 * angle)])
    assert_close(bases.fourier(X, 2), expected)
    assert_close(bases.fourier(3 * X, 2, period=3), expected)
    assert_close(bases.fourier([1e15 + 0.25], 1), [[1, 0, 1]])


@pytest.mark.parametrize(
    ("x", "period", "zero"), [(np.arange(48), 12, 12), (np.arange(480) / 12e6, 1e-6, 12), (np.arange(48) + 0.5, 12, 11)]
)
def test_a_wave_sampled_only_at_its_zeros_is_zero(x, period, zero):
    assert np.flatnonzero(~bases.fourier(x, 6, period).any(axis=0)).tolist() == [zero]


def test_a_small_wave_is_not_zeroed():
    assert_close(bases.fourier([1e-20, 2e-20], 1)[:, 2] / 1e-20, [2 * np.pi, 4 * np.pi])
    assert_close(bases.fourier([2.0**50 + 0.25], 1), [[1, 0, 1]])


@pytest.mark.parametrize("centres", [21, 31, 61])
def test_gaussians_that_underflow_on_the_data(centres):
    x = np.linspace(0, 1, 40)
    design, targets = bases.gaussian(x, np.linspace(0, 3, centres), 0.05), np.sin(6 * x) + np.sin(1e3 * x) / 5
    fit = LinearModel(design, targets).fit()
    exact = certify(design, targets, fit.alpha, fit.beta)
    assert_close([fit.log_evidence, *fit.mean], [exact.log_evidence, *exact.mean])
    scores, sds = exact.compute_leave_one_out()
    assert_close(fit.leave_one_out(design, targets), -np.log(sds) - (np.log(2 * np.pi) + scores**2) / 2)


def test_zellner_counts_a_column_of_tails_like_any_other():
    x = np.linspace(0, 1, 40)
    design, targets = bases.gaussian(x, np.linspace(0, 2.5, 18), 0.05), np.sin(6 * x) + np.sin(1e3 * x) / 5
    post = LinearModel(design, targets, prior_precision="zellner").posterior(alpha=1, beta=1)
    exact = certify(design, targets, 1, 1, prior_precision="zellner")
    assert_close([post.log_evidence, *post.predict(design).mean], [exact.log_evidence, *exact.predict(design)[0]])


@pytest.mark.parametrize("degree", range(5))
def test_bsplines_are_scipys(degree):
    x = np.linspace(2, 5, 50, endpoint=degree > 0)
    knots = 2 + 3 / (9 - degree) * np.arange(-degree, 10)
    expected = interpolate.BSpline.design_matrix(x, knots, degree, extrapolate=True).toarray()
    assert np.abs(bases.bspline(x, 9, (2, 5), degree) - expected).max() < 1e-14


def test_bsplines_leave_their_domain_only_when_asked_and_then_in_a_line():
    with pytest.raises(ValueError, match="outside the domain"):
        bases.bspline([1.5], 6, (0, 1))
    inner, edge, far = bases.bspline([1 - 1e-7, 1, 3], 6, (0, 1), extrapolate=True)
    assert far == pytest.approx(edge + 2 * (edge - inner) / 1e-7, abs=1e-5)


def test_the_difference_penalty_sums_squared_differences():
    weights = np.array([1.0, 4, 2, 8, 5])
    for order in range(4):
        assert weights @ bases.difference_penalty(5, order) @ weights == np.sum(np.diff(weights, order) ** 2)
