"""Mixed models evaluated from their n × n covariance, and small random problems that reach each path of the solver."""

from dataclasses import dataclass, field

import numpy as np

from evidence_core import AR1Noise, GroupedModel, GroupedNoise, RandomEffects

TERMS = {  # name: (factor, slope count, intercept, correlated)
    "none": {},
    "single": {"a": ("a", 0, True, True)},
    "slopes": {"a": ("a", 2, True, True)},
    "uncorrelated": {"a": ("a", 1, True, False), "b": ("b", 1, False, True)},
    "nested": {"top": ("top", 0, True, True), "a": ("a", 1, True, True), "b": ("b", 1, True, True)},
    "crossed": {"a": ("a", 0, True, True), "c": ("c", 0, True, True)},
    "crossed slopes": {"c": ("c", 1, True, True), "a": ("a", 1, True, True), "b": ("b", 0, True, True)},
}
NOISES = ("white", "grouped", "ar1 within", "ar1 across")


@dataclass
class Problem:
    """The first `row_count` rows are the data, and the others are new."""

    terms: str
    noise: str
    row_count: int = 90
    new_count: int = 14
    seed: int = 0
    parameters: dict = field(init=False)

    def __post_init__(self):
        rng, count = np.random.default_rng(self.seed), self.row_count + self.new_count
        self.old, self.new = slice(self.row_count), slice(self.row_count, None)
        a = rng.permutation(12)[np.arange(count) % 12]
        self.factors = {"a": a, "b": a % 4, "top": a % 2, "c": rng.integers(7, size=count)}
        self.factors["a"][-3:] = 50, 51, 50  # new levels
        self.factors["b"][-5:-2] = (self.factors["b"][-5:-2] + 1) % 4  # known levels under other parents
        self.factors["c"][-6] = 99
        self.design, self.slopes = rng.normal(size=(count, 5)), rng.normal(2, 3, size=(count, 2))
        self.weights = rng.uniform(0.5, 2, count)
        self.time = rng.permutation(2 * count)[:count] if self.noise == "ar1 across" else np.zeros(count, int)
        self.series = self.factors["a"] * (self.noise == "ar1 within")
        for level in np.unique(self.series) if self.noise == "ar1 within" else ():
            is_own = self.series == level
            self.time[is_own] = rng.permutation(2 * is_own.sum())[: is_own.sum()]
        self.noise_levels = np.arange(count) % 5 % 3
        self.columns, covariances = {}, {}
        for name, (_, slope_count, intercept, correlated) in TERMS[self.terms].items():
            self.columns[name] = np.column_stack([np.ones((count, int(intercept))), self.slopes[:, :slope_count]])
            root = rng.normal(size=(intercept + slope_count,) * 2) / 2
            covariances[name] = root @ root.T if correlated else np.diag(np.square(root).sum(axis=1))
        self.parameters = {"alpha": {"ridge": 2.0}, "beta": 1.7, "covariances": covariances}
        self.parameters |= {"phi": -0.4 if self.seed % 2 else 0.7} if "ar1" in self.noise else {}
        self.parameters |= {"noise_ratios": [0.8, 2.0, 0.5]} if self.noise == "grouped" else {}
        covariance = sum(self.build_covariances(**self.parameters).values())
        self.targets = 3 + self.design[:, 0] + np.linalg.cholesky(covariance) @ rng.normal(size=count)
        self.flat = np.column_stack([np.ones(count), self.design[:, :2]])

    def build_structure(self, rows):
        terms = {
            name: RandomEffects(self.factors[factor][rows], self.slopes[rows, :slope_count], intercept, correlated)
            for name, (factor, slope_count, intercept, correlated) in TERMS[self.terms].items()
        }
        noise = AR1Noise(self.time[rows], self.series[rows]) if "ar1" in self.noise else None
        noise = GroupedNoise(self.noise_levels[rows]) if self.noise == "grouped" else noise
        return {"random_effects": terms, "noise": noise, "noise_weights": self.weights[rows]}

    def build_model(self):
        options = {"groups": {"ridge": [2, 3, 4]}, "flat": [0, 1], "intercept": True}
        return GroupedModel(self.design[self.old], self.targets[self.old], **options, **self.build_structure(self.old))

    def build_covariances(self, alpha, beta, covariances, phi=0.0, noise_ratios=(1, 1, 1)):
        parts = {"ridge": self.design[:, 2:] @ self.design[:, 2:].T / alpha["ridge"]}
        for name, (factor, *_) in TERMS[self.terms].items():
            is_same = self.factors[factor][:, None] == self.factors[factor]
            parts[name] = is_same * (self.columns[name] @ covariances[name] @ self.columns[name].T)
        sds = np.array(noise_ratios)[self.noise_levels] / np.sqrt(beta * self.weights)
        correlation = phi ** np.abs(self.time[:, None] - self.time) * (self.series[:, None] == self.series)
        return parts | {"noise": (correlation if "ar1" in self.noise else np.eye(len(sds))) * sds * sds[:, None]}


class DenseReference:
    """Generalised least squares on the data of `problem`."""

    def __init__(self, problem, **parameters):
        self.problem, old = problem, problem.old
        self.parts = problem.build_covariances(**parameters)
        self.covariance = sum(self.parts.values())
        self.precision = np.linalg.inv(self.covariance[old, old])
        flat, targets = problem.flat[old], problem.targets[old]
        information = flat.T @ self.precision @ flat
        self.flat_covariance = np.linalg.inv(information)
        self.flat_mean = self.flat_covariance @ flat.T @ self.precision @ targets
        self.projection = self.precision - self.precision @ flat @ self.flat_covariance @ flat.T @ self.precision
        self.scores = self.projection @ targets
        self.dof, self.misfit = len(flat) - flat.shape[1], targets @ self.scores
        self.log_determinant = np.linalg.slogdet(self.covariance[old, old])[1] + np.linalg.slogdet(information)[1]
        self.log_evidence = -(self.dof * np.log(2 * np.pi) + self.log_determinant + self.misfit) / 2

    def condition(self, flat_rows, cross_covariances, prior_variances):
        """Return the posterior mean and SD of linear functions."""
        gaps = flat_rows - cross_covariances @ self.precision @ self.problem.flat[self.problem.old]
        variances = prior_variances - np.vecdot(cross_covariances @ self.precision, cross_covariances)
        variances += np.vecdot(gaps @ self.flat_covariance, gaps)
        return flat_rows @ self.flat_mean + cross_covariances @ self.scores, np.sqrt(variances)

    def predict(self):
        old, new = self.problem.old, self.problem.new
        return self.condition(self.problem.flat[new], self.covariance[new, old], self.covariance.diagonal()[new])
