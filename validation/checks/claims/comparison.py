"""Posterior model and inclusion probabilities, their invariances, and the comparisons that must be refused."""

import math
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from validation import strategies
from validation.checks.claims.integrals import QUADRATURE_TOLERANCE, ZELLNER_SIOW
from validation.checks.claims.options import TALL
from validation.checks.claims.rankings import ZELLNER_ORACLE
from validation.checks.engine import CheckContext, Claims, Discrepancies, check_true, claim, compare_close
from validation.checks.engine.domains import Domain, build_lazily
from validation.oracles.zellner import ZellnerSiowOracle
from validation.strategies import Case, Recipe

NOISY = Domain(
    "comparison",
    "Regressions on up to 4 columns, noisy enough that no subset is certain, under the Zellner–Siow prior",
    "mathematics",
    strategies.well_conditioned(size=4, signal_to_noise=(-1, 1), units=(0, 0), **TALL),
    build_lazily(Recipe(20, 3, condition=0.5)),
    example_fraction=0.1,
)
checks = Claims(NOISY, needs={"model_probabilities"})


@checks.add("extended/{}/probabilities", witness=ZELLNER_ORACLE)
@claim("Posterior model probabilities match the oracle.")
def check_model_probabilities(context: CheckContext, case: Case) -> Discrepancies:
    subsets, weights, exact = context.oracles.evaluate(_enumerate_subsets, case)
    actual = context.subject.model_probabilities(
        [_build_model(case.design[:, s], case.targets) for s in subsets], weights
    )
    yield compare_close("the models' probabilities", actual.probabilities, exact, QUADRATURE_TOLERANCE * exact, exact)


@checks.add("extended/{}/inclusion", needs={"inclusion_probabilities"}, witness=ZELLNER_ORACLE)
@claim("Posterior inclusion probabilities over all subsets match the oracle.")
def check_inclusion_probabilities(context: CheckContext, case: Case) -> Discrepancies:
    subsets, _, model_probabilities = context.oracles.evaluate(_enumerate_subsets, case)
    actual, exact = context.subject.inclusion_probabilities(case.design, case.targets), model_probabilities @ subsets
    yield compare_close("the inclusion probabilities", actual.probabilities, exact, QUADRATURE_TOLERANCE * exact, exact)


@checks.add("extended/{}/recoding", NOISY.but(tier="digits"), needs={"integrated"})
@claim("The Zellner–Siow marginal likelihood is invariant under recodings that preserve the column space.")
def check_recoding(context: CheckContext, case: Case) -> Discrepancies:
    (n, k), design, targets, unit = case.shape, case.design, case.targets, 2.0**70

    def compute_log_evidence(design: np.ndarray, targets: np.ndarray = targets) -> float:
        return float(context.subject.integrated(design, targets, ZELLNER_SIOW, intercept=True).log_evidence)

    recoded = {
        "new units": compute_log_evidence(design * np.logspace(-9, 9, k)),
        "new origins": compute_log_evidence(design + np.linspace(100, -1000, k), targets + 1000),
        "mixed columns": compute_log_evidence(np.cumsum(design, axis=1)),
        "redundant columns": compute_log_evidence(np.column_stack([design, design.sum(axis=1), np.ones(n), design])),
        "new units of the targets": compute_log_evidence(design, targets * unit) + (n - 1) * math.log(unit),
    }
    original = compute_log_evidence(design)
    for description, value in recoded.items():
        yield compare_close(f"log Z with {description}, and without", value, original, QUADRATURE_TOLERANCE)


@checks.add("extended/{}/refusals")
@claim("Comparisons with undefined Bayes factors are refused.")
def check_refusals(context: CheckContext, case: Case) -> Discrepancies:
    design, targets = case.design, case.targets

    def is_accepted(other_model: dict[str, Any]) -> bool:
        try:
            context.subject.model_probabilities([_build_model(design, targets), other_model], [1.0, 1.0])
        except ValueError:
            return False
        return True

    # A subject that refuses everything must not pass.
    yield check_true("a second model with one column is accepted", is_accepted(_build_model(design[:, :1], targets)))
    invalid_models = {
        "other targets": _build_model(design, targets + 1),
        "fewer rows": _build_model(design[1:], targets[1:]),
        "no intercept": _build_model(design, targets, intercept=False),
        "a saturated design": _build_model(np.eye(len(targets))[:, 1:], targets),
    }
    for name, other_model in invalid_models.items():
        yield check_true(f"a second model with {name} is refused", not is_accepted(other_model))


def _build_model(design: np.ndarray, targets: np.ndarray, intercept: bool = True) -> dict[str, Any]:
    return {"design": design, "targets": targets, "intercept": intercept}


def _enumerate_subsets(case: Case) -> tuple[np.ndarray, list[float], np.ndarray]:
    """Return the subsets, their prior weights if each size is equally probable, and their posterior probabilities."""
    subsets = np.array(list(product([False, True], repeat=case.shape[1])))
    weights = [1 / math.comb(case.shape[1], size) for size in subsets.sum(axis=1)]
    log_evidences = [ZellnerSiowOracle(case.design[:, subset], case.targets, True).log_evidence for subset in subsets]
    return subsets, weights, special.softmax(log_evidences + np.log(weights))
