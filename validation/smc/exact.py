"""The result for a model in which every variable is integrated in closed form."""

import math

import numpy as np

from validation.smc.diagnostics import Diagnostics
from validation.smc.result import CHAIN_COUNT, DRAW_COUNT, EvidenceEstimate, split_chains
from validation.smc.target import Target


def compute_exact_estimate(target: Target, rng: np.random.Generator) -> EvidenceEstimate:
    """Return log Z of a `target` of dimension 0. It has no Monte Carlo error, and the draws are independent."""
    points = np.empty((CHAIN_COUNT * DRAW_COUNT, 0))
    log_evidence = float(target.compute_log_densities(points[:1])[1][0])
    if not math.isfinite(log_evidence):
        raise ValueError(
            f"the likelihood of {target.describe_undefined_term(points[0])} is zero or NaN; "
            "check that its data lie in its support, and that its parameters are valid"
        )
    return EvidenceEstimate(
        log_evidence=log_evidence,
        standard_error=0.0,
        reason="",
        diagnostics=Diagnostics(
            tempering_stages=(), tempering_evaluations=0, tempering_log_evidences=(), tempering_standard_errors=()
        ),
        draws=split_chains(target.draw_integrated(points, rng)),
    )
