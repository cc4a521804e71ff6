"""Problems whose posteriors are not Gaussian. Each evidence is a closed form, a finite sum or a smooth integral.

The integrals are in one or two dimensions, by the trapezoid rule. On smooth integrands that die away at both ends
its error falls faster than any power of the step, and the tests hold each to 1e-8 by another rule.
"""

import itertools
import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from validation.problems.portable import evaluate_portably, generate_normals, to_read_only
from validation.problems.problem import ReferenceProblem

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class NonGaussianProblem(ReferenceProblem):
    """A model that its `description` states in full, and its data, `targets`. It has no design, α or β."""

    name: str
    description: str
    targets: NDArray = field(repr=False)

    def __post_init__(self) -> None:
        vars(self).update(targets=to_read_only(self.targets))

    def pymc_model(self) -> "pm.Model":
        """The same problem in PyMC. Its free variables, laid end to end, are the parameter vector."""
        import pymc as pm

        with pm.Model() as model:
            self._declare(pm)
        return model

    @abstractmethod
    def _declare(self, pm: Any) -> None: ...

    def _get_defining_arrays(self) -> dict[str, Any]:
        return {"columns": self.columns, "targets": self.targets}


class _NormalPrior(NonGaussianProblem):
    prior_sd: ClassVar[float]

    def _compute_log_prior(self, w: NDArray) -> NDArray:
        return _compute_log_normal(w, self.prior_sd).sum(axis=-1)

    def _transform_unit_cube(self, cube: NDArray) -> NDArray:
        return self.prior_sd * special.ndtri(cube)

    def _declare_weights(self, pm: Any) -> Any:
        return pm.Normal("weights", 0.0, self.prior_sd, shape=self.columns)


def _integrate_log_trapezoid(log_values: NDArray, cell: float) -> float:
    return float(special.logsumexp(log_values)) + math.log(cell)


def _compute_log_normal(x: NDArray, sd: float | NDArray) -> NDArray:
    return -((x / sd) ** 2 + math.log(math.tau)) / 2 - np.log(sd)


def _compute_log_cauchy(x: NDArray, scale: float) -> NDArray:
    return -np.log1p((x / scale) ** 2) - math.log(math.pi * scale)


class _Funnel(NonGaussianProblem):
    columns = 10

    def _compute_log_evidence(self) -> float:
        v = np.arange(-30, 30, 0.05)
        marginal = _compute_log_normal(self.targets, np.sqrt(1 + np.exp(v))[:, None]).sum(axis=1)
        return _integrate_log_trapezoid(_compute_log_normal(v, 3.0) + marginal, 0.05)

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        return _compute_log_normal(self.targets - w[..., 1:], 1.0).sum(axis=-1)

    def _compute_log_prior(self, w: NDArray) -> NDArray:
        return _compute_log_normal(w[..., 0], 3.0) + _compute_log_normal(w[..., 1:], np.exp(w[..., :1] / 2)).sum(
            axis=-1
        )

    def _transform_unit_cube(self, cube: NDArray) -> NDArray:
        z = special.ndtri(cube)
        v = 3 * z[..., :1]
        return np.concatenate([v, np.exp(v / 2) * z[..., 1:]], axis=-1)

    def _declare(self, pm: Any) -> None:
        v = pm.Normal("v", 0.0, 3.0)
        x = pm.Normal("x", 0.0, pm.math.exp(v / 2), shape=9)
        pm.Normal("observed", x, 1.0, observed=self.targets)


class _EightSchools(NonGaussianProblem):
    columns = 10
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def _compute_log_evidence(self) -> float:
        log_tau = np.arange(-30, 10, 0.05)[:, None]
        mu = np.arange(-50, 50, 0.5)
        tau = np.exp(log_tau)
        marginal = sum(
            _compute_log_normal(t - mu, np.hypot(tau, s)) for t, s in zip(self.targets, self.errors, strict=True)
        )
        prior = _compute_log_normal(mu, 5.0) + math.log(2) + _compute_log_cauchy(tau, 5.0) + log_tau
        return _integrate_log_trapezoid(prior + marginal, 0.05 * 0.5)

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        return _compute_log_normal(self.targets - w[..., 2:], self.errors).sum(axis=-1)

    def _compute_log_prior(self, w: NDArray) -> NDArray:
        mu, tau, theta = w[..., 0], w[..., 1], w[..., 2:]
        effects = _compute_log_normal(theta - mu[..., None], np.where(tau > 0, tau, 1.0)[..., None]).sum(axis=-1)
        return np.where(
            tau > 0, _compute_log_normal(mu, 5.0) + math.log(2) + _compute_log_cauchy(tau, 5.0) + effects, -np.inf
        )

    def _transform_unit_cube(self, cube: NDArray) -> NDArray:
        mu = 5 * special.ndtri(cube[..., :1])
        tau = 5 * np.tan(np.pi / 2 * cube[..., 1:2])
        return np.concatenate([mu, tau, mu + tau * special.ndtri(cube[..., 2:])], axis=-1)

    def _declare(self, pm: Any) -> None:
        mu = pm.Normal("mu", 0.0, 5.0)
        tau = pm.HalfCauchy("tau", 5.0)
        theta = pm.Normal("theta", mu, tau, shape=8)
        pm.Normal("observed", theta, self.errors, observed=self.targets)


class _LabelSwitching(_NormalPrior):
    columns = 3
    prior_sd = 5.0

    def _compute_log_evidence(self) -> float:
        """A sum over the 3ⁿ ways to assign rows to components. Given one, each mean integrates out."""
        assignments = np.array(list(itertools.product(range(3), repeat=self.rows)))
        members = assignments == np.arange(3)[:, None, None]
        precision = members.sum(axis=-1) + self.prior_sd**-2
        gain = (members @ self.targets) ** 2 / (2 * precision) - np.log(precision * self.prior_sd**2) / 2
        at_zero = _compute_log_normal(self.targets, 1.0).sum()
        return float(special.logsumexp(gain.sum(axis=0)) + at_zero) - self.rows * math.log(3)

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        by_component = _compute_log_normal(self.targets[:, None] - w[..., None, :], 1.0)
        return special.logsumexp(by_component, axis=-1, b=1 / 3).sum(axis=-1)

    def _declare(self, pm: Any) -> None:
        pm.NormalMixture("observed", np.full(3, 1 / 3), self._declare_weights(pm), 1.0, observed=self.targets)


class _UnequalModes(_NormalPrior):
    columns = 4
    prior_sd = 3.0

    def _compute_log_evidence(self) -> float:
        narrow = _compute_log_normal(self.targets, math.hypot(self.prior_sd, 0.1)).sum()
        wide = _compute_log_normal(self.targets, math.hypot(self.prior_sd, 0.25)).sum()
        return float(np.logaddexp(math.log(0.75) + narrow, math.log(0.25) + wide))

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        narrow = _compute_log_normal(self.targets - w, 0.1).sum(axis=-1)
        wide = _compute_log_normal(self.targets + w, 0.25).sum(axis=-1)
        return np.logaddexp(math.log(0.75) + narrow, math.log(0.25) + wide)

    def _declare(self, pm: Any) -> None:
        w = self._declare_weights(pm)
        narrow = pm.logp(pm.Normal.dist(w, 0.1), self.targets).sum()
        wide = pm.logp(pm.Normal.dist(-w, 0.25), self.targets).sum()
        pm.Potential("observed", pm.math.logaddexp(math.log(0.75) + narrow, math.log(0.25) + wide))


class _HeavyTails(NonGaussianProblem):
    columns = 3

    def _compute_log_evidence(self) -> float:
        """The scales of Cauchy variables add."""
        return float(_compute_log_cauchy(self.targets, 1.5).sum())

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        return _compute_log_cauchy(self.targets - w, 0.5).sum(axis=-1)

    def _compute_log_prior(self, w: NDArray) -> NDArray:
        return _compute_log_cauchy(w, 1.0).sum(axis=-1)

    def _transform_unit_cube(self, cube: NDArray) -> NDArray:
        return np.tan(np.pi * (cube - 0.5))

    def _declare(self, pm: Any) -> None:
        pm.Cauchy("observed", pm.Cauchy("weights", 0.0, 1.0, shape=3), 0.5, observed=self.targets)


class _Bounded(NonGaussianProblem):
    columns = 5

    def _compute_log_evidence(self) -> float:
        inside = special.ndtr((1 - self.targets) / 0.1) - special.ndtr(-self.targets / 0.1)
        return float(np.log(inside).sum())

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        return _compute_log_normal(self.targets - w, 0.1).sum(axis=-1)

    def _compute_log_prior(self, w: NDArray) -> NDArray:
        return np.where(((w >= 0) & (w <= 1)).all(axis=-1), 0.0, -np.inf)

    def _transform_unit_cube(self, cube: NDArray) -> NDArray:
        return cube.copy()

    def _declare(self, pm: Any) -> None:
        pm.Normal("observed", pm.Uniform("weights", 0.0, 1.0, shape=5), 0.1, observed=self.targets)


class _ThinShell(_NormalPrior):
    columns = 3
    prior_sd = 1.0

    def _compute_log_evidence(self) -> float:
        radius = np.arange(1, 3, 0.005)
        chi = math.log(2) + 2 * np.log(radius) + _compute_log_normal(radius, 1.0)
        return _integrate_log_trapezoid(chi + _compute_log_normal(self.targets - radius, 0.05), 0.005)

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        return _compute_log_normal(self.targets[0] - np.linalg.norm(w, axis=-1), 0.05)

    def _declare(self, pm: Any) -> None:
        radius = pm.math.sqrt((self._declare_weights(pm) ** 2).sum())
        pm.Normal("observed", radius, 0.05, observed=self.targets)


class _Logistic(_NormalPrior):
    columns = 2
    prior_sd = 5.0
    x = (np.arange(16) - 7.5) / 4

    def _compute_log_evidence(self) -> float:
        axis = np.arange(-40, 40, 0.2)
        grid = np.stack(np.meshgrid(axis, axis), axis=-1)
        return _integrate_log_trapezoid(self._compute_log_prior(grid) + self._compute_log_likelihood(grid), 0.2**2)

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        return special.log_expit((2 * self.targets - 1) * (w[..., :1] + w[..., 1:] * self.x)).sum(axis=-1)

    def _declare(self, pm: Any) -> None:
        w = self._declare_weights(pm)
        pm.Bernoulli("observed", logit_p=w[0] + w[1] * self.x, observed=self.targets.astype(int))


class _PeriodSearch(NonGaussianProblem):
    columns = 3
    times = 7919 * np.arange(1, 41) ** 3 % 100_003 / 100

    def _compute_log_evidence(self) -> float:
        """Integrate the two amplitudes in closed form, and then the frequency on a grid of a fifth of a peak's SD."""
        step = 1e-5
        frequencies = np.arange(0.001, 1, step)
        basis = self._compute_basis(1 / frequencies)
        precision = basis @ basis.mT + np.eye(2) / 100
        projection = basis @ self.targets
        explained = np.vecdot(projection, np.linalg.solve(precision, projection[..., None])[..., 0])
        marginal = (
            _compute_log_normal(self.targets, 1.0).sum() + (explained - np.linalg.slogdet(100 * precision)[1]) / 2
        )
        return _integrate_log_trapezoid(marginal - np.log(999 * frequencies**2), step)

    def _compute_basis(self, periods: NDArray) -> NDArray:
        phases = math.tau * self.times / periods[..., None]
        return np.stack([np.sin(phases), np.cos(phases)], axis=-2)

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        mean = (w[..., 1:, None] * self._compute_basis(w[..., 0])).sum(axis=-2)
        return _compute_log_normal(self.targets - mean, 1.0).sum(axis=-1)

    def _compute_log_prior(self, w: NDArray) -> NDArray:
        is_inside = (w[..., 0] >= 1) & (w[..., 0] <= 1000)
        return np.where(is_inside, _compute_log_normal(w[..., 1:], 10.0).sum(axis=-1) - math.log(999), -np.inf)

    def _transform_unit_cube(self, cube: NDArray) -> NDArray:
        return np.concatenate([1 + 999 * cube[..., :1], 10 * special.ndtri(cube[..., 1:])], axis=-1)

    def _declare(self, pm: Any) -> None:
        phases = math.tau * self.times / pm.Uniform("period", 1.0, 1000.0)
        amplitudes = pm.Normal("amplitudes", 0.0, 10.0, shape=2)
        mean = amplitudes[0] * pm.math.sin(phases) + amplitudes[1] * pm.math.cos(phases)
        pm.Normal("observed", mean, 1.0, observed=self.targets)


_PROBLEMS = [
    _Funnel(
        "funnel",
        "Neal's (2003) funnel, observed: v ~ N(0, 3²), x_i ~ N(0, variance e^v), t_i ~ N(x_i, 1). w = (v, x)",
        1.25 * generate_normals("funnel", 9),
    ),
    _EightSchools(
        "eight-schools",
        "Rubin's (1981) eight schools, centred: μ ~ N(0, 5²), τ ~ HalfCauchy(5), θ_i ~ N(μ, τ²), t_i ~ N(θ_i, s_i²), "
        "s = 15, 10, 16, 11, 9, 11, 10, 18. w = (μ, τ, θ)",
        np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    ),
    _LabelSwitching(
        "label-switching",
        "Six equal modes: w_j ~ N(0, 5²), and each t_i ~ the equal mixture of N(w_1, 1), N(w_2, 1) and N(w_3, 1)",
        np.repeat([-5.0, 0.0, 5.0], 3) + generate_normals("label-switching", 9),
    ),
    _UnequalModes(
        "unequal-modes",
        "The narrower of two modes holds 3/4 of the mass: w ~ N(0, 3² I), t ~ 0.75 N(w, 0.1² I) + 0.25 N(−w, 0.25² I)",
        np.array([2.0, -2.0, 1.0, 3.0]),
    ),
    _HeavyTails(
        "heavy-tails",
        "A posterior with no third moment: w_i ~ Cauchy(0, 1), t_i ~ Cauchy(w_i, 0.5)",
        np.array([0.5, -2.0, 6.0]),
    ),
    _Bounded(
        "bounded",
        "A posterior piled against the prior's bounds: w_i ~ Uniform(0, 1), t_i ~ N(w_i, 0.1²)",
        np.array([-0.25, 0.0, 0.5, 1.0, 1.25]),
    ),
    _ThinShell("thin-shell", "A thin sphere: w ~ N(0, I) in three dimensions, t ~ N(‖w‖, 0.05²)", np.array([2.0])),
    _Logistic(
        "logistic",
        "A nearly separated logistic regression: w_j ~ N(0, 5²), t_i ~ Bernoulli(logit⁻¹(w_1 + w_2 x_i)), "
        "x_i = (i − 8.5)/4 for i = 1 to 16",
        np.array([0.0, 0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1]),
    ),
    _PeriodSearch(
        "period-search",
        "A sinusoid at irregular times: P ~ Uniform(1, 1000), a, b ~ N(0, 10²), "
        "t_i ~ N(a sin(2π x_i/P) + b cos(2π x_i/P), 1), x_i = (7919 i³ mod 100003)/100 for i = 1 to 40. w = (P, a, b)",
        2.5 * evaluate_portably(lambda x: (2 * x / 3.7).sin_pi(), _PeriodSearch.times)
        + generate_normals("period-search", 40),
    ),
]
NON_GAUSSIAN = {problem.name: problem for problem in _PROBLEMS}
