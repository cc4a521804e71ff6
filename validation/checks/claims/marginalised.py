"""`estimate_evidence(marginalise=True)` against a dense grid, and the subject against both.

Each model is a regression with gamma priors on α and β, written as PyMC users write it and not with a design matrix.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from validation.checks.engine.sampler import SamplerCheck, SamplerResult, compare_with_limit
from validation.oracles.grid import GridModel
from validation.problems.portable import generate_normals, multiply_portably
from validation.records import Mode
from validation.subjects import Subject
from validation.verdicts import LEVEL, Estimate, compare_with_estimate, compute_critical_value

if TYPE_CHECKING:
    from validation.smc import EvidenceEstimate

MARGIN = 0.02
#: The accuracy of the grid and of the subject's quadrature, in nats. It matters only where nothing is sampled.
QUADRATURE_ERROR = 2e-8
WEIGHT_COUNT = 12
_LEVELS = np.arange(3 * WEIGHT_COUNT) % WEIGHT_COUNT
_GAMMA_PRIORS = {"kind": "gamma", "alpha": [3.0, 2.0], "beta": [4.0, 2.0]}


@dataclass(frozen=True)
class LayerProblem:
    """`apply_design` computes `design @ weights` symbolically, and by default as that product."""

    description: str
    design: NDArray
    prior: dict[str, Any]
    apply_design: Callable[[Any], Any] | None = None

    @property
    def targets(self) -> NDArray:
        signal = multiply_portably(self.design, generate_normals("marginalised weights", WEIGHT_COUNT))
        return signal + 0.7 * generate_normals("marginalised noise", len(signal))


PROBLEMS = {
    "random-intercepts": LayerProblem(
        "Random intercepts, with gamma priors on α and β",
        np.eye(WEIGHT_COUNT)[_LEVELS],
        _GAMMA_PRIORS,
        lambda weights: weights[_LEVELS],
    ),
    "random-walk": LayerProblem(
        "A random walk, with gamma priors on α and β",
        np.tri(WEIGHT_COUNT)[_LEVELS],
        _GAMMA_PRIORS,
        lambda weights: weights.cumsum()[_LEVELS],
    ),
    "fixed-precisions": LayerProblem(
        "A dense regression at fixed α and β, which leaves nothing to sample",
        generate_normals("marginalised design", 30, WEIGHT_COUNT),
        {"kind": "gamma", "alpha": 0.7, "beta": 3.0},
    ),
}


def checks(mode: Mode, seed: int) -> Iterator[SamplerCheck]:
    for name, problem in PROBLEMS.items():
        yield SamplerCheck(
            id=f"extended/marginalised-{name}/log-evidence",
            claim="The marginal likelihood agrees with a sampler that marginalises the weights.",
            problem=problem.description,
            witness="importance sampling of the precisions, with the weights marginalised by sparse QR",
            draw=partial(_run_oracles, problem),
            statement=partial(_compare_estimate, problem),
            needs={"integrated"},
            cost=3.0,
            seed=seed,
        )


def _run_oracles(problem: LayerProblem, seed: int) -> tuple["EvidenceEstimate", dict[str, Any]]:
    from validation.oracles.models import build_gamma_model
    from validation.smc import estimate_evidence

    precisions = {name: problem.prior[name] for name in ("alpha", "beta")}
    model = build_gamma_model(problem.design, problem.targets, apply_design=problem.apply_design, **precisions)
    result = estimate_evidence(model, marginalise=True, seed=seed, standard_error=MARGIN / 12, progressbar=False)
    if "weights" not in result.marginalised:
        raise RuntimeError("the weights were sampled, so the marginalised path was not checked")
    return result, GridModel(problem.design, problem.targets, problem.prior).integrate()


def _compare_estimate(
    problem: LayerProblem, subject: Subject, observation: tuple["EvidenceEstimate", dict[str, Any]]
) -> Iterator[SamplerResult]:
    result, grid = observation
    estimate = Estimate(result.log_evidence, result.standard_error, bias=QUADRATURE_ERROR, failure=result.reason)
    log_evidence = float(subject.integrated(problem.design, problem.targets, problem.prior).log_evidence)
    yield SamplerResult(compare_with_estimate(estimate, log_evidence, MARGIN))

    claim = "The sampler that marginalises the weights agrees with a dense grid over the precisions."
    yield SamplerResult(compare_with_estimate(estimate, grid["log_evidence"], MARGIN), name="grid", claim=claim)

    standardised = (result.draws["weights"].reshape(-1, WEIGHT_COUNT) - grid["mean"]) / grid["sd"]
    moments = {"mean": standardised, "variance": standardised**2 - 1}
    # Resampling from the weighted draws adds their own Monte Carlo variance.
    relative_variance = 1 / len(standardised) + 1 / (result.diagnostics.effective_sample_size or math.inf)
    errors = {
        f"The {name} of weight {index}": abs(column.mean()) / math.sqrt(column.var() * relative_variance)
        for name, values in moments.items()
        for index, column in enumerate(values.T)
    }
    limit = compute_critical_value(len(standardised) - 1, LEVEL / len(errors))
    claim = "The posterior draws of the marginalised weights have the means and variances of a dense grid."
    yield SamplerResult(compare_with_limit(errors, limit, "standard errors"), name="draws", claim=claim)
