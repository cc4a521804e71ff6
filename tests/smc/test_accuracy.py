"""Accuracy. Each comparison is the report's own rule, so a correct estimator fails one about once in a million."""

import math

import numpy as np
import pytest

from tests.smc import applied_models as applied
from tests.smc import known_models as known
from validation import estimate_evidence, problems
from validation.smc.importance import ImportanceSampler
from validation.smc.mixture import Component, ProposalMixture
from validation.smc.moves import MetropolisKernel
from validation.smc.target import Target
from validation.smc.warp import Warp
from validation.smc.weight_accumulator import WeightAccumulator
from validation.verdicts import compute_critical_value

pytestmark = pytest.mark.slow


def is_within_error(result, exact):
    return abs(result.log_evidence - exact) <= compute_critical_value(result.dof) * result.standard_error


def assert_matches_reference(model, exact, largest_error, **settings):
    result = estimate_evidence(model, seed=0, **({"marginalise": False} | settings))
    assert result.reliable, result.reason
    assert result.standard_error <= largest_error
    assert is_within_error(result, exact), f"{result}, against {exact}"
    return result


@pytest.mark.parametrize("name", ["tiny-units", "huge-units", "longley", "wide-vague", "random-30"])
def test_default_settings_on_hard_linear_problems(name):
    assert_matches_reference(problems.get(name).pymc_model(), problems.get(name).log_evidence, 0.002)


@pytest.mark.parametrize("ratio", [1e-8, 1e-4, 1e4, 1e8])
def test_any_prior_width(ratio):
    problem = problems.gaussian(100, 5, alpha=ratio**-2, beta=1.0)
    assert_matches_reference(problem.pymc_model(), problem.log_evidence, 0.002)


@pytest.mark.parametrize(
    "build",
    [
        known.build_beta_binomial,
        known.build_gamma_poisson,
        known.build_vague_gamma_poisson,
        known.build_unknown_variance,
        known.build_student_location,
        known.build_logistic,
        known.build_dirichlet_multinomial,
        known.build_angle,
        known.build_correlated_prior,
        known.build_non_centred,
    ],
)
def test_non_gaussian_models(build):
    assert_matches_reference(*build(), 0.005, standard_error=0.005)


@pytest.mark.parametrize("name", problems.names("non-gaussian"))
def test_reference_problems(name):
    assert_matches_reference(
        problems.get(name).pymc_model(), problems.get(name).log_evidence, 0.005, standard_error=0.005
    )


@pytest.mark.parametrize(
    ("build", "value"),
    [
        (applied.build_zero_counts, -0.0080),
        (applied.build_zero_counts_among_others, -23.5560),
        (applied.build_vague_variance, -14.4249),
        (applied.build_sparse_dirichlet, -14.7708),
        (applied.build_integer_beta, -1.76585),
        (applied.build_pima, -257.2326),
        (lambda: applied.build_pima(with_age=True), -259.8576),
    ],
)
def test_vague_priors_and_published_models(build, value):
    model, exact = build()
    assert exact == pytest.approx(value, abs=5e-5)
    assert_matches_reference(model, exact, 0.002)


def test_ordered_components_have_the_evidence_of_unordered_ones():
    result = assert_matches_reference(*applied.build_galaxies(), 0.005, standard_error=0.005)
    assert (np.diff(result.draws["means"]) > 0).all()


@pytest.mark.parametrize(
    "build",
    [applied.build_distinct_groups, applied.build_dyestuff_in_bambi, applied.build_dyestuff_with_vague_precisions],
)
def test_funnels_that_no_draw_from_the_prior_reaches(build):
    assert_matches_reference(*build(), 0.004, standard_error=0.004)


def test_eighty_five_groups():
    assert_matches_reference(*applied.build_radon(), 0.01, standard_error=0.01)


@pytest.mark.parametrize(
    "build",
    [
        lambda: known.build_modes(dimension=1),
        lambda: known.build_modes((0.1, 0.2), dimension=4),
        lambda: known.build_modes((0.1, 0.15), dimension=10),
        lambda: known.build_conflict(30),
        lambda: known.build_conflict(3000),
    ],
    ids=["modes-1", "modes-4", "modes-10", "conflict", "severe conflict"],
)
def test_hard_posteriors_are_accurate_or_flagged_unreliable(build):
    model, exact = build()
    result = estimate_evidence(model, marginalise=False, seed=0, standard_error=0.005, max_evaluations=1_500_000)
    assert is_within_error(result, exact) if result.reliable else result.reason


def test_annealing_is_unbiased_from_a_poor_reference():
    problem, unannealed, accumulator = problems.get("two-weights"), WeightAccumulator(), WeightAccumulator()
    target = Target(problem.pymc_model())
    narrow = Component(0.3, np.ones(2), np.eye(2), 4.0, Warp(target))
    poor = ProposalMixture((narrow, Component(0.7, -np.ones(2), 2 * np.eye(2), 8.0, Warp(target))))
    kernel = MetropolisKernel(target, np.random.default_rng(0), adapting=False)
    for _ in range(8):
        unannealed.add(*ImportanceSampler(poor, kernel).draw(5000))
        accumulator.add(*ImportanceSampler(poor, kernel, steps=16).draw(5000))
    assert accumulator.standard_error < unannealed.standard_error
    assert (
        abs(accumulator.log_mean - problem.log_evidence)
        <= compute_critical_value(math.inf) * accumulator.standard_error
    )


def test_posterior_draws_are_on_the_natural_scale():
    draws = estimate_evidence(known.build_gamma_poisson()[0], seed=0).draws["rate"]
    shape, rate = 23, 6.5
    assert draws.shape == (4, 1000)
    assert draws.mean() == pytest.approx(shape / rate, abs=5 * shape**0.5 / rate / 4000**0.5)


def test_the_prior_component_finds_a_mode_that_the_mixture_misses():
    model, exact = known.build_modes(dimension=1)
    target, accumulator = Target(model), WeightAccumulator()
    one_mode = ProposalMixture((Component(1.0, np.array([3.0]), np.array([[0.15]]), 1e4, Warp(target)),))
    sampler = ImportanceSampler(one_mode, MetropolisKernel(target, np.random.default_rng(0)))
    for _ in range(20):
        accumulator.add(*sampler.draw(5000))
    assert (
        abs(accumulator.log_mean - exact)
        <= compute_critical_value(math.inf) * accumulator.standard_error
        < math.log(2) / 3
    )
