"""The subject's results against values certified by ball arithmetic."""

from functools import partial

import numpy as np
from flint import arb

from validation import strategies
from validation.checks.claims import invariance, maximum
from validation.checks.claims.options import INDEPENDENT
from validation.checks.engine import CheckContext, Claims, Discrepancies, claim, equal, require_finite, to_rounded_balls
from validation.checks.engine.check import derive_seed
from validation.checks.engine.domains import EVERYDAY, HARD, MILD, Domain, build_lazily
from validation.checks.engine.registry import DomainSpec
from validation.oracles.sensitivity import THRESHOLD
from validation.records import Mode
from validation.strategies import Case, Recipe

RELATIVE_TOLERANCE = 1e-12
MAX_SCALED_CONDITION = 100
EXTREME_SCALE = 2.0**333  # just over 1e100, and exact to multiply by
EXTREME_UNITS = tuple(
    pair for unit in (EXTREME_SCALE, 1 / EXTREME_SCALE) for pair in ((unit, 1.0), (1.0, unit), (unit, unit))
)
LONG_ROWS: dict[Mode, tuple[int, ...]] = {
    "quick": (500, 700, 1000, 4100),
    "default": (500, 600, 700, 1000, 2000, 3000, 10_000, 30_000),
    "full": (500, 600, 700, 1000, 2000, 3000, 10_000, 30_000) * 3,
}


def build_graded_domain(name: str, description: str, fixed: Recipe, **ranges: object) -> Domain:
    """Build a domain of designs with graded column scales that meet the conditions of `RELATIVE_TOLERANCE`."""
    defaults = INDEPENDENT | {
        "condition": (0, 2),
        "signal_to_noise": (-1, 3),
        "sharpness": (-2, 44),
        "beta_error": (-1, 0),  # a larger β would put the signal above 1000 of the model's noise SDs
    }
    cases = strategies.cases(**(defaults | ranges)).filter(lambda case: case.scaled_condition <= MAX_SCALED_CONDITION)
    return Domain(name, f"{description}, with column scales from 1e-9 to 1e9", "digits", cases, build_lazily(fixed))


def build_long_cases(mode: Mode, seed: int) -> list[Case]:
    """Build designs tall enough for the Gram matrix to be preferred, on both sides of where it is accurate."""
    rng, cases = np.random.default_rng(derive_seed(seed, "long")), []
    for i, rows in enumerate(LONG_ROWS[mode]):
        grading = (0, 9, 3)[i % 3]
        recipe = Recipe(
            rows,
            int(rng.integers(2, 9 if rows > 1000 else 17)),
            condition=(1.2, 0.9, 1.9, 0.0)[i % 4] + rng.uniform(0, 0.1),
            grading=grading,
            signal_to_noise=(3, 3, 3, 3, 1)[i % 5],
            sharpness=rng.uniform(6, 12) + 4 * grading,
            seed=int(rng.integers(2**32)),
        )
        cases.append(recipe.build())
    return [case for case in cases if case.scaled_condition <= MAX_SCALED_CONDITION]


def build_long_domain(mode: Mode, seed: int) -> Domain:
    description = (
        f"Designs of 500 to {max(LONG_ROWS[mode]):,} rows, with equal or mixed column scales and a strong signal"
    )
    return Domain("long", description, "digits", None, partial(build_long_cases, mode, seed))


def build_conditioning_domain(mode: Mode, seed: int) -> Domain:
    """Build one design for each condition number, with a prior vague enough that every direction affects log Z."""
    design_seed = derive_seed(seed, "ladder")
    cases = build_lazily(
        *(Recipe(12, 5, condition=c, signal_to_noise=2, sharpness=2 * c + 2, seed=design_seed) for c in range(14))
    )
    description = "A 12 × 5 design at each condition number from 1 to 1e13"
    return Domain("conditioning", description, "digits", None, cases, varies_condition=True)


EDGE_CASES = Domain(
    "edges",
    "No columns, a zero design, zero targets and an exact fit",
    "digits",
    None,
    lambda: [
        Case(np.zeros((3, 0)), [1, 2, 4], 2, 3),
        Case(np.zeros((3, 2)), [1, 2, 4], 2, 3),
        Case([[1, 0]], [0], 1, 1),
        Case([[1, 3], [2, 6], [3, 9]], [5, 10, 15], 1e-6, 1e6),
    ],
)


_build_strong_signal_recipe = partial(Recipe, condition=1.5, grading=9, signal_to_noise=3, sharpness=42)
_REPEATED = {"shapes": ("wide", "square"), "repeated": (1, 3), "grading": (5, 9)}
TWELVE_DIGIT_DOMAINS: list[DomainSpec] = [
    build_graded_domain(
        "tall", "Tall and square designs", _build_strong_signal_recipe(16, 6), shapes=("tall", "square")
    ),
    build_graded_domain("wide", "Wide designs", _build_strong_signal_recipe(5, 12), shapes=("wide",)),
    build_graded_domain(
        "repeated",
        "Wide designs whose largest column is repeated",
        _build_strong_signal_recipe(4, 5, repeated=2),
        **_REPEATED,
    ),
    build_long_domain,
]
ROUNDING_DOMAINS: list[DomainSpec] = [MILD.with_large_designs(), EVERYDAY, HARD, build_conditioning_domain, EDGE_CASES]
EXTREME_UNIT_DOMAIN = MILD.but(
    name="units", description="Well-conditioned designs, with Φ, t or both × 1e±100", tier="digits"
)
checks = Claims(witness="Ball arithmetic")


@checks.add("accuracy/{}/log-evidence", *TWELVE_DIGIT_DOMAINS, resolves_log_evidence=True)
@claim(
    "The error in log Z is at most 1e-12 × (n + |log Z|), if the column-scaled condition number is at most "
    "100 and the signal-to-noise ratio at most 1000."
)
def check_twelve_digits(context: CheckContext, case: Case) -> Discrepancies:
    exact = context.oracles.certify(case).log_evidence
    actual = float(require_finite("log Z", context.subject.log_evidence(*case.arguments)))
    yield equal("log Z and its certified value", actual, arb(exact, RELATIVE_TOLERANCE * (case.shape[0] + abs(exact))))


@checks.add("accuracy/{}/log-evidence", *ROUNDING_DOMAINS, threshold=THRESHOLD, resolves_log_evidence=True)
@claim("The error in log Z is within the bound on rounding error.")
def check_log_evidence(context: CheckContext, case: Case) -> Discrepancies:
    exact = context.oracles.certify(case).log_evidence
    yield equal("log Z and its certified value", context.log_evidence(case), to_rounded_balls(exact))


@checks.add("accuracy/{}/posterior", *TWELVE_DIGIT_DOMAINS, *ROUNDING_DOMAINS, needs={"posterior"}, threshold=THRESHOLD)
@claim("The errors in γ, the posterior mean and the covariance are within the bounds on rounding error.")
def check_posterior(context: CheckContext, case: Case) -> Discrepancies:
    actual, exact = context.evaluate_posterior(case), context.certify_posterior(case)
    sd = context.oracles.certify(case).sd
    yield equal("γ and its certified value", actual.gamma, exact.gamma)
    yield equal("the mean and its certified value", actual.mean, exact.mean, sd)
    yield equal("the covariance and its certified value", actual.covariance, exact.covariance, np.outer(sd, sd))


@checks.add("accuracy/{}/rescaling", EXTREME_UNIT_DOMAIN, uses={"posterior"})
@claim("Log Z and the posterior are equivariant under extreme rescaling, with no overflow or underflow.")
def check_rescaling(context: CheckContext, case: Case) -> Discrepancies:
    yield from invariance.check_units(context, case, EXTREME_UNITS)


@checks.add("accuracy/{}/fit", EXTREME_UNIT_DOMAIN, needs={"fit"})
@claim("The fitted α and β are equivariant under extreme rescaling.")
def check_rescaled_fit(context: CheckContext, case: Case) -> Discrepancies:
    for units in EXTREME_UNITS:
        yield from maximum.check_global_maximum(context, case, *units)
