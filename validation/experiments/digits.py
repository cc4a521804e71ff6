"""Worst-case correct digits of log Z against the condition number, for the core and three common methods."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from validation.checks.engine.error_bounds import LOG_EVIDENCE_TOLERANCE
from validation.experiments.base import Experiment, Numbers
from validation.oracles.ball import Certified, certify
from validation.records import Mode
from validation.strategies import Case, Recipe
from validation.strategies.families import DESCRIPTIONS
from validation.subjects import control, core
from validation.subjects.faults.library import truncate_rank

ROWS, COLUMNS = 40, 8
MAX_DIGITS = 16.0
DRAWS: dict[Mode, int] = {"quick": 2, "default": 9, "full": 25}
_recipe = partial(Recipe, ROWS, signal_to_noise=1)
# For each kind of design, its description and recipes of rising condition number.
KINDS = {
    "collinear": ("Nearly dependent columns of like scale", [_recipe(COLUMNS, condition=c) for c in range(17)]),
    "graded": ("Independent columns of unlike scales", [_recipe(COLUMNS, grading=c / 2) for c in range(17)]),
    **{
        family.replace("_", "-"): (DESCRIPTIONS[family], [_recipe(k, family=family) for k in range(2, 21, 2)])
        for family in ("skewed_powers", "year_powers", "gaussians", "sigmoids")
    },
}


def compute_gaussian_process_evidence(design: np.ndarray, targets: np.ndarray, alpha: float, beta: float) -> float:
    """Use scikit-learn's Gaussian process with a linear kernel. Its `alpha` is the noise variance."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel(1 / alpha, "fixed") * kernels.DotProduct(0.0, "fixed")
    process = GaussianProcessRegressor(kernel, alpha=1 / beta, optimizer=None)
    return process.fit(design, targets).log_marginal_likelihood_value_


METHODS: dict[str, Callable[..., float]] = {
    "evidence_core": core.compute_log_evidence,
    "Eigenvalues of ΦᵀΦ": control.compute_log_evidence_by_eigenvalues,
    "scikit-learn's GP": compute_gaussian_process_evidence,
    "Rank cut": lambda design, targets, *precisions: core.compute_log_evidence(
        *truncate_rank(design, targets), *precisions
    ),
}


def count_correct_digits(method: Callable[..., float], case: Case, exact: float) -> float:
    """Count the digits of n + |log Z| that `method` gets right. One that raises, or returns NaN, has none."""
    try:
        with np.errstate(all="ignore"):
            error = abs(method(*case.arguments) - exact) / (case.shape[0] + abs(exact))
    except np.linalg.LinAlgError:
        return 0.0
    return -math.log10(max(error, 10**-MAX_DIGITS)) if error < 1 else 0.0


def apply_vague_prior(case: Case) -> tuple[float, Case]:
    """Return the certified condition number, and `case` with a prior under which every direction counts."""
    weakest = np.linalg.norm(Certified(case.design, case.targets, 0.0, 1.0).gain, 2) ** -1
    return float(np.linalg.norm(case.design, 2) / weakest), case.but(alpha=case.beta * weakest**2 / 100)


def measure_digits(recipes: list[Recipe], draws: int, rng: np.random.Generator) -> Numbers:
    built = (replace(recipe, seed=int(seed)).build() for recipe in recipes for seed in rng.integers(2**32, size=draws))
    conditions, cases = zip(*sorted(map(apply_vague_prior, built), key=lambda pair: pair[0]), strict=True)
    exact = [certify(*case.arguments).log_evidence for case in cases]
    # Each point is the worst of `draws` designs whose condition numbers are next to one another.
    correct = {name: list(map(partial(count_correct_digits, method), cases, exact)) for name, method in METHODS.items()}
    digits = {name: np.reshape(each, (-1, draws)).min(axis=1) for name, each in correct.items()}
    settings = {"promised": -math.log10(LOG_EVIDENCE_TOLERANCE), "rows": ROWS, "draws": draws}
    return {"condition": conditions[draws - 1 :: draws], "digits": digits, **settings}


def generate_experiments(mode: Mode) -> Iterator[Experiment]:
    claim = "The number of correct digits of log Z depends on the method as well as on the condition number."
    for kind, (description, recipes) in KINDS.items():
        measure = partial(measure_digits, recipes, DRAWS[mode])
        yield Experiment(f"digits/{kind}", measure, claim, description, "Ball arithmetic", 0.5 + 0.1 * DRAWS[mode])
