"""Error bounds for the fields of a result, for models with options. None depends on the subject's algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from validation.oracles.sensitivity import EPSILON, THRESHOLD, compute_textbook_error_bounds
from validation.problems.portable import generate_normals
from validation.strategies import Case

#: Inputs are perturbed by this many rounding errors, so that the effect exceeds the rounding of the result.
_PERTURBATION_FACTOR = 2**20
# The core's accuracy guarantee.
LOG_EVIDENCE_TOLERANCE = 1e-10  # times n + |log Z|
GAMMA_TOLERANCE = 1e-9
SD_TOLERANCE = 1e-6
ROUNDING_COUNT = 4


class CertifiedValue(NamedTuple):
    """A certified value. `unit` is the error that matches one nat, which for a mean or an SD is the posterior SD.

    `inherited` is the size of any other result whose rounding passes into this one, and `cancellation` the
    factor by which the textbook formula magnifies the errors of its parts.
    """

    value: Any
    unit: Any = 1.0
    inherited: Any = 0.0
    cancellation: Any = 1.0

    @property
    def rounding(self) -> Any:
        return EPSILON * (np.abs(self.value) + self.inherited)


CertifiedValues = dict[str, CertifiedValue]
ReferenceFunction = Callable[[Case], CertifiedValues]
ErrorBoundRule = Callable[[ReferenceFunction, Case, CertifiedValues], dict[str, Any]]


def compute_log_evidence_bound(case: Case, log_evidence: Any) -> Any:
    """Return the core's guaranteed bound, in nats, on the error of `log_evidence`."""
    return LOG_EVIDENCE_TOLERANCE * (case.shape[0] + abs(log_evidence))


def compute_textbook_bounds(reference: ReferenceFunction, case: Case, exact: CertifiedValues) -> dict[str, Any]:
    """Bound each field by as many of its units as a textbook formula may lose nats of log Z."""
    nats = compute_textbook_error_bounds(*case.arguments, **case.options).log_evidence
    return {name: nats * x.unit * x.cancellation + THRESHOLD * x.rounding for name, x in exact.items()}


def compute_perturbation_bounds(reference: ReferenceFunction, case: Case, exact: CertifiedValues) -> dict[str, Any]:
    """Bound each field by `THRESHOLD` times the largest effect of rounding the design and targets in three trials."""
    # A sum of n terms accumulates n rounding errors.
    effects = {name: EPSILON * case.shape[0] + np.max(x.rounding, initial=0.0) for name, x in exact.items()}
    for trial in range(3):
        perturbations = {
            name: generate_normals(f"{trial} {name}", *getattr(case, name).shape) for name in ("design", "targets")
        }
        perturbed = case.but(
            **{
                name: getattr(case, name) * (1 + _PERTURBATION_FACTOR * EPSILON * z)
                for name, z in perturbations.items()
            }
        )
        for name, quantity in reference(perturbed).items():
            effects[name] = np.max(
                np.abs(quantity.value - exact[name].value) / _PERTURBATION_FACTOR, initial=effects[name]
            )
    return {name: THRESHOLD * effect for name, effect in effects.items()}


def compute_guaranteed_bounds(reference: ReferenceFunction, case: Case, exact: CertifiedValues) -> dict[str, Any]:
    """Bound each field by the core's accuracy guarantee. A term of log Z may also have a relative error of 1e-10."""

    def compute_bound(name: str, x: CertifiedValue) -> Any:
        if name in ("log_evidence", "log_likelihood", "log_occam_factor"):
            return compute_log_evidence_bound(case, np.maximum(np.abs(x.value), np.abs(exact["log_evidence"].value)))
        return GAMMA_TOLERANCE if name == "gamma" else SD_TOLERANCE * x.unit + ROUNDING_COUNT * x.rounding

    return {name: compute_bound(name, quantity) for name, quantity in exact.items()}
