import json
import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from validation import problems
from validation.smc.target import Target

pytestmark = pytest.mark.slow

# Others store results under these names, so no release may change the numbers behind one.
DIGESTS = {
    "funnel": "c0818daa3cc26dd7",
    "eight-schools": "38e8b49e422421c5",
    "label-switching": "6da62b64515162f3",
    "unequal-modes": "252e5c6266d9a639",
    "heavy-tails": "ef36d510a6e1b230",
    "bounded": "0abada200246e962",
    "thin-shell": "7202cf9cf3834cc5",
    "logistic": "b1a85382ca0417fa",
    "period-search": "90098e8ce9cd7aa5",
}


def integrate_gauss_legendre(log_density, *ranges, points=100):
    """The log of an integral over a box, by a rule that none of the problems uses."""
    nodes, weights = special.roots_legendre(points)
    axes = [(low + high + (high - low) * nodes) / 2 for low, high in ranges]
    log_weights = sum(np.meshgrid(*(np.log(weights * (high - low) / 2) for low, high in ranges)))
    return special.logsumexp(log_density(np.stack(np.meshgrid(*axes), axis=-1)) + log_weights)


def integrate_adaptively(density, low, high):
    return math.log(integrate.quad(density, low, high, epsabs=0, epsrel=1e-10, limit=200)[0])


def build_log_joint(p):
    return lambda w: p.log_prior(w) + p.log_likelihood(w)


def integrate_funnel(p):
    return integrate_adaptively(
        lambda v: stats.norm.pdf(v, 0, 3) * stats.norm.pdf(p.targets, 0, (1 + np.exp(v)) ** 0.5).prod(), -40, 20
    )


def integrate_eight_schools(p):
    variances = np.array([15, 10, 16, 11, 9, 11, 10, 18]) ** 2

    def density(tau):
        return stats.halfcauchy.pdf(tau, scale=5) * stats.multivariate_normal.pdf(
            p.targets, cov=25 + np.diag(variances + tau**2)
        )

    return integrate_adaptively(density, 0, np.inf)


def integrate_label_switching(p):
    # A component with no rows keeps its wide prior, so the grid is wide.
    axis = np.arange(-32, 32, 0.4)
    densities = stats.norm.pdf(p.targets[:, None], axis) / 3
    likelihood = math.prod(row[:, None, None] + row[:, None] + row for row in densities)
    prior = 0.4 * stats.norm.pdf(axis, 0, 5)
    return math.log(likelihood @ prior @ prior @ prior)


def integrate_unequal_modes(p):
    def mode(sign, sd):
        each = [lambda w, t=t: stats.norm.pdf(w, 0, 3) * stats.norm.pdf(t, sign * w, sd) for t in p.targets]
        return sum(integrate_adaptively(f, sign * t - 3, sign * t + 3) for f, t in zip(each, p.targets, strict=True))

    return special.logsumexp([mode(1, 0.1), mode(-1, 0.25)], b=[0.75, 0.25])


def integrate_heavy_tails(p):
    return sum(
        integrate_adaptively(lambda w, t=t: stats.cauchy.pdf(w) * stats.cauchy.pdf(t, w, 0.5), -np.inf, np.inf)
        for t in p.targets
    )


def integrate_bounded(p):
    return sum(integrate_adaptively(lambda w, t=t: stats.norm.pdf(t, w, 0.1), 0, 1) for t in p.targets)


def integrate_thin_shell(p):
    return integrate_adaptively(lambda r: 4 * math.pi * r**2 * math.exp(build_log_joint(p)([r, 0, 0])), 1, 3)


def integrate_logistic(p):
    return integrate_gauss_legendre(build_log_joint(p), (-25, 25), (-10, 40), points=400)


def integrate_period_search(p):
    """The peak at the true period alone, in all three parameters. The others hold under 1e-8 of the mass."""
    return integrate_gauss_legendre(build_log_joint(p), (3.69, 3.71), (-4, 4), (-4, 4), points=110)


REFERENCE_INTEGRALS = {
    "funnel": integrate_funnel,
    "eight-schools": integrate_eight_schools,
    "label-switching": integrate_label_switching,
    "unequal-modes": integrate_unequal_modes,
    "heavy-tails": integrate_heavy_tails,
    "bounded": integrate_bounded,
    "thin-shell": integrate_thin_shell,
    "logistic": integrate_logistic,
    "period-search": integrate_period_search,
}


@pytest.mark.parametrize("name", problems.names("non-gaussian"))
class TestEachProblem:
    def test_another_method_gives_its_evidence(self, name):
        problem = problems.get(name)
        assert problem.log_evidence == pytest.approx(REFERENCE_INTEGRALS[name](problem), abs=1e-8)

    def test_its_densities_are_those_of_its_pymc_model(self, name):
        problem = problems.get(name)
        model = problem.pymc_model()
        target = Target(model)
        points = target.draw_prior(5, np.random.default_rng(0))
        weights = np.column_stack(list(target.to_natural_scale(points).values()))
        np.testing.assert_allclose(problem.log_likelihood(weights), target.compute_log_densities(points)[1], rtol=1e-10)
        log_prior = model.compile_logp(model.free_RVs, jacobian=False, mode="FAST_COMPILE")
        shapes = [variable.type.shape for variable in model.free_RVs]
        parts = np.split(points[0], np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        point = {v.name: part.reshape(shape) for v, part, shape in zip(model.value_vars, parts, shapes, strict=True)}
        # PyMC 5 works the log of a constant such as 5.0 in single precision.
        assert problem.log_prior(weights[0]) == pytest.approx(log_prior(point), abs=1e-5)

    def test_its_transform_has_the_density_of_its_prior(self, name):
        problem = problems.get(name)
        cube = np.random.default_rng(0).uniform(0.1, 0.9, problem.columns)
        steps = 1e-6 * np.eye(problem.columns)
        jacobian = (problem.prior_transform(cube + steps) - problem.prior_transform(cube - steps)) / 2e-6
        assert problem.log_prior(problem.prior_transform(cube)) == pytest.approx(
            -np.linalg.slogdet(jacobian)[1], abs=1e-6
        )

    def test_it_keeps_its_numbers(self, name):
        problem = problems.get(name)
        stored = json.loads(problem.to_json())
        assert (stored["digest"][:16], stored["targets"]) == (DIGESTS[name], problem.targets.tolist())


def test_eight_schools_has_its_known_evidence():
    assert problems.get("eight-schools").log_evidence == pytest.approx(-31.3113, abs=5e-5)


def test_outside_its_support_a_prior_is_zero():
    assert problems.get("bounded").log_prior([0.5, 0.5, 0.5, 0.5, 1.5]) == -np.inf
    assert problems.get("eight-schools").log_prior(-np.ones(10)) == -np.inf
