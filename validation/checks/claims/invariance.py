"""Transformations of the data under which log Z is invariant, or changes by a known amount."""

import numpy as np
from flint import arb

from validation.checks.engine import CheckContext, Claims, Discrepancies, claim, equal
from validation.checks.engine.domains import HARD, MILD
from validation.strategies import Case

checks = Claims(MILD, HARD, uses={"posterior"})


def compare_transformed(
    context: CheckContext, case: Case, other: Case, change: str, weight_map: np.ndarray, unit: float = 1.0
) -> Discrepancies:
    """Compare `case` with `other`, whose targets are `unit` times as large. `weight_map` maps its weights back."""
    shift = case.shape[0] * arb(unit).log()
    yield equal(f"log Z with {change}, and without", context.log_evidence(other) + shift, context.log_evidence(case))
    if context.has_capability("posterior"):
        after, before = context.evaluate_posterior(other), context.evaluate_posterior(case)
        sd = context.oracles.certify(case).sd
        yield equal(f"γ with {change}, and without", after.gamma, before.gamma)
        yield equal(f"the mean with {change}, and without", weight_map @ after.mean, before.mean, sd)
        covariance = weight_map @ after.covariance @ weight_map.T
        yield equal(f"the covariance with {change}, and without", covariance, before.covariance, np.outer(sd, sd))


@checks.add("identity/row-order")
@claim("Log Z and the posterior are invariant under permutation of the rows.")
def check_row_order(context: CheckContext, case: Case) -> Discrepancies:
    n, k = case.shape
    # A cyclic permutation, so that every row moves.
    cycle = np.random.default_rng(n).permutation(n)
    order = np.roll(cycle, 1)[np.argsort(cycle)]
    other = case.but(design=case.design[order], targets=case.targets[order])
    yield from compare_transformed(context, case, other, "the rows permuted", np.eye(k))


@checks.add("identity/rotation")
@claim("Under a rotation of the weights, log Z is invariant and the posterior is equivariant.")
def check_rotation(context: CheckContext, case: Case) -> Discrepancies:
    k = case.shape[1]
    rotation_matrix = -np.linalg.qr(np.random.default_rng(k).standard_normal((k, k)))[0]
    yield from compare_transformed(
        context, case, case.but(design=case.design @ rotation_matrix), "the weights rotated", rotation_matrix
    )


@checks.add("identity/zero-columns")
@claim("Log Z and the posterior of the other weights are unchanged by adding columns of zeros.")
def check_zero_columns(context: CheckContext, case: Case) -> Discrepancies:
    """Add enough zero columns to make any design wide."""
    n, k = case.shape
    embedding = np.eye(k, max(n, k) + 2, 1)
    yield from compare_transformed(
        context, case, case.but(design=case.design @ embedding), "zero columns added", embedding
    )


@checks.add("identity/units")
@claim("With Φ × a and t × c, the weights scale by c/a and log Z decreases by n log c.")
def check_units(
    context: CheckContext, case: Case, changes: tuple[tuple[float, float], ...] = ((1e3, 1.0), (0.3, 7e-4))
) -> Discrepancies:
    for design, targets in changes:
        other, weight_map = case.rescale(design, targets), np.eye(case.shape[1]) * (design / targets)
        yield from compare_transformed(
            context, case, other, f"Φ × {design:.0e} and t × {targets:.0e}", weight_map, targets
        )
