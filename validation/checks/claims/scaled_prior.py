"""The scaled prior, which is the isotropic prior on standardised columns and the regressor's default."""

from dataclasses import replace

import numpy as np

from validation.checks.claims import fits, guarantee, options
from validation.checks.engine import CheckContext, Claims, Discrepancies, claim, compare_close
from validation.checks.engine.domains import Domain
from validation.checks.engine.error_bounds import SD_TOLERANCE, CertifiedValues, compute_guaranteed_bounds
from validation.oracles.column_selection import compute_mean_squares
from validation.strategies import Case, Recipe
from validation.strategies.recipe import Option

checks = Claims(witness="Variances in rational arithmetic, and ball arithmetic")


def build_method_cases() -> list[Case]:
    recipes = [
        Recipe(40, 6, condition=0.5, grading=4),
        Recipe(6, 14, condition=0.5, grading=4),
        Recipe(520, 4, condition=0.3),
        Recipe(520, 4, condition=2.5),
        Recipe(520, 4, condition=6.5),
        Recipe(30, 8, condition=10),
    ]
    choices: list[tuple[Option, ...]] = [(), ("intercept", "noise_weights", "prior_mean")]
    cases = [replace(recipe, signal_to_noise=1, options=chosen).build() for recipe in recipes for chosen in choices]
    return [case.but(alpha=case.beta / 1e6) for case in cases]


EVERY_METHOD = Domain(
    "scaled",
    "Each factorisation method of the core, with and without an intercept and noise weights",
    "digits",
    None,
    build_method_cases,
)


def build_mixed_unit_cases() -> list[Case]:
    cases = [options.build_example(), options.build_example("intercept")]
    cases = [case.but(design=case.design * [1e-6, 1.0, 1e9]) for case in cases]
    return [*cases, cases[1].but(design=np.column_stack([cases[1].design, np.full(cases[1].shape[0], 0.3)]))]


MIXED_UNITS = Domain(
    "unlike-units", "Columns in units from 1e-6 to 1e9, and a constant one", "mathematics", None, build_mixed_unit_cases
)


def _compute_precisions(case: Case) -> np.ndarray:
    return compute_mean_squares(case.design, case.options.get("intercept", False), case.options.get("noise_weights"))


def _certify_scaled_posterior(case: Case) -> CertifiedValues:
    return options.certify_posterior(case.but(prior_precision=_compute_precisions(case)))


@checks.add("promise/{}/posterior", EVERY_METHOD, needs={"exact_posterior"})
@claim("Under the scaled prior, log Z and the posterior are those of a prior precision of each column's variance.")
def check_scaled_posterior(context: CheckContext, case: Case) -> Discrepancies:
    for chunk_boundaries in guarantee.list_chunkings(case):
        result = context.subject.exact_posterior(
            *case.arguments, chunk_boundaries, prior_precision="scaled", **case.options
        )
        yield from context.compare_fields(_certify_scaled_posterior, case, result, compute_guaranteed_bounds)


@checks.add("library/default-regressor", MIXED_UNITS, needs={"default_regressor"})
@claim("By default the regressor is the best fit on standardised columns, so its predictions do not depend on units.")
def check_default_regressor(context: CheckContext, case: Case) -> Discrepancies:
    rows = 1.5 * case.design
    result = context.subject.default_regressor(case.design, case.targets, rows, **case.options)
    precisions = context.oracles.evaluate(_compute_precisions, case)
    is_varying = precisions > 0
    scaled = case.but(design=case.design[:, is_varying], prior_precision=precisions[is_varying])
    if is_varying.all():
        yield from fits.check_global_maximum(context, scaled, result, "")
    mean, _, sd = context.oracles.certify(scaled.but(alpha=result.alpha, beta=result.beta)).predict(rows[:, is_varying])
    yield compare_close("the predictive mean", result.predicted, mean, SD_TOLERANCE * sd, sd)
    yield compare_close("the predictive SD", result.predicted_sd, sd, SD_TOLERANCE * sd, sd)
