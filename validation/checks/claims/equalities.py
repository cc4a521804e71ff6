"""Three equivalent expressions for the marginal likelihood."""

import numpy as np
from flint import arb, arb_mat

from validation.checks.engine import Ball, CheckContext, Claims, Discrepancies, claim, equal, to_rounded_balls
from validation.checks.engine.domains import HARD, MILD
from validation.oracles.ball import certify_log_density
from validation.strategies import Case

checks = Claims(MILD, witness="Ball arithmetic")


@checks.add("identity/gaussian-density", MILD, HARD)
@claim("The marginal likelihood is the n-dimensional Gaussian density of t, with covariance ΦΦᵀ/α + I/β.")
def check_gaussian_density(context: CheckContext, case: Case) -> Discrepancies:
    yield equal(
        "log Z and log N(t | 0, C)",
        context.log_evidence(case),
        to_rounded_balls(context.oracles.evaluate(_compute_log_density, case)),
    )


def _compute_log_density(case: Case) -> float:
    return certify_log_density(*case.arguments)


@checks.add("identity/occam-split", uses={"posterior"})
@claim("The marginal likelihood is the likelihood at the posterior mean times the Occam factor.")
def check_occam_decomposition(context: CheckContext, case: Case) -> Discrepancies:
    k, log_evidence = case.shape[1], context.log_evidence(case)
    for moments in context.iter_posteriors(case):
        likelihood = sum(_compute_normal_log_density(case.targets - case.design @ moments.mean, 1 / arb(case.beta)))
        volume = (k * (2 * arb.pi()).log() + arb_mat(moments.covariance.tolist()).det().log()) / 2
        occam = sum(_compute_normal_log_density(moments.mean, 1 / arb(case.alpha))) + volume
        yield equal(f"log Z and its decomposition from {moments.source} posterior", log_evidence, likelihood + occam)
        if context.has_capability("posterior"):
            result = context.subject.posterior(*case.arguments)
            parts = {"log_likelihood": likelihood, "log_occam_factor": occam, "log_evidence": log_evidence}
            for name, part in parts.items():
                if hasattr(result, name):
                    yield equal(
                        f"{name} and {moments.source} posterior",
                        context.to_log_evidence_ball(name, getattr(result, name), case),
                        part,
                    )


@checks.add("identity/predictive-chain", uses={"posterior"})
@claim("Log Z is the sum of the one-step-ahead log predictive densities (the prequential decomposition).")
def check_predictive_chain(context: CheckContext, case: Case) -> Discrepancies:
    noise_variance, first_row = 1 / arb(case.beta), case.design[0]
    first_log_density = _compute_normal_log_density(
        arb(case.targets[0]), noise_variance + sum(arb(x) * x for x in first_row) / case.alpha
    )
    totals: dict[str, Ball] = {}
    for row_index in range(1, case.shape[0]):
        row, target = case.design[row_index], case.targets[row_index]
        for moments in context.iter_posteriors(case.head(row_index)):
            density = _compute_normal_log_density(
                target - row @ moments.mean, noise_variance + row @ moments.covariance @ row
            )
            totals[moments.source] = totals.get(moments.source, first_log_density) + density
    for source, total in (totals or {"the prior's": first_log_density}).items():
        yield equal(f"log Z and the sum of {source} predictions", context.log_evidence(case), total)


def _compute_normal_log_density(error: Ball, variance: Ball) -> Ball:
    return -np.add(np.divide(error * error, variance), (2 * arb.pi() * variance).log()) / 2
