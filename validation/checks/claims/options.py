"""Any Gaussian prior, noise weights and the intercept, at given α and β, against ball arithmetic."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from validation import strategies
from validation.checks.engine import CheckContext, Claims, Discrepancies, claim
from validation.checks.engine.domains import MILD, Domain
from validation.checks.engine.error_bounds import CertifiedValue, CertifiedValues
from validation.oracles.ball import Certified, certify
from validation.oracles.sensitivity import EPSILON, THRESHOLD
from validation.strategies import Case, Recipe
from validation.strategies.recipe import Option

COMBINED_OPTIONS: tuple[Option, ...] = ("intercept", "noise_weights", "prior_mean", "matrix")
INDEPENDENT: dict[str, Any] = {"full_rank": True, "repeated": (0, 0), "zeros": (0, 0)}
# Even three quarters of these rows, once centred, have full column rank.
TALL: dict[str, Any] = INDEPENDENT | {"shapes": ("tall",), "extra_rows": 8}


def build_example(*options: Option, rows: int = 12, columns: int = 3) -> Case:
    """Build a case with uncentred columns, so that the weights and any intercept are correlated."""
    recipe = Recipe(rows, columns, condition=0.5, signal_to_noise=0.5, sharpness=1, beta_error=0.5, options=options)
    case = recipe.build()
    return case.but(design=case.design + 2 * case.design.std())


def build_mild_domain(
    name: str, description: str, *options: Option, shape: tuple[int, int] = (12, 3), **ranges: Any
) -> Domain:
    build_fixed_case = partial(build_example, *options, rows=shape[0], columns=shape[1])
    strategy = strategies.well_conditioned(options=options, **ranges)
    return MILD.but(
        name=name, description=description, strategy=strategy, fixed=lambda: [build_fixed_case()], example_fraction=0.4
    )


def build_hard_domain(
    name: str, description: str, transform: Callable[[Case], Case], *options: Option, **ranges: Any
) -> Domain:
    """Build a domain of well-conditioned, full-rank cases that `transform` makes ill-conditioned."""
    domain = build_mild_domain(name, description, *options, **TALL | {"units": (0, 0)} | ranges)
    assert domain.strategy is not None
    strategy = domain.strategy.map(transform)
    return domain.but(
        tier="digits", strategy=strategy, fixed=lambda: map(transform, domain.fixed()), example_fraction=0.2
    )


def _shift_origin(case: Case) -> Case:
    return case.but(design=case.design + 1e6, targets=case.targets + 1e6)


def _scale_first_row(case: Case) -> Case:
    return case.but(design=np.vstack([case.design[:1] * 1e9, case.design[1:]]))


def _expand_powers(case: Case) -> Case:
    design = np.vander(1 / (1 + case.shape[0] * case.design[:, 0] ** 2), 16, increasing=True)
    return case.but(design=design, prior_mean=np.resize(case.options["prior_mean"], 16))


_COMBINED_DESCRIPTION = "An intercept, a prior mean and matrix, and noise weights"
DOMAINS = [
    build_mild_domain("prior-mean", "A prior mean", "prior_mean"),
    build_mild_domain("prior-diagonal", "A diagonal prior precision", "diagonal"),
    build_mild_domain("prior-matrix", "A prior precision matrix", "matrix"),
    build_mild_domain("zellner", "Zellner's g-prior, with an intercept", "zellner", "intercept", **TALL),
    build_mild_domain("noise-weights", "Noise weights", "noise_weights"),
    build_mild_domain("intercept", "A flat intercept", "intercept"),
    build_hard_domain(
        "shifted", "A flat intercept, with targets and columns shifted by 1e6", _shift_origin, "intercept"
    ),
    build_hard_domain("leverage", "One row of the design 1e9 times as large as the rest", _scale_first_row),
    build_hard_domain(
        "powers", "Powers of x up to the 15th, which are nearly dependent", _expand_powers, "prior_mean", shape=(24, 3)
    ),
    build_mild_domain(
        "everyday", f"{_COMBINED_DESCRIPTION}, on realistic data", *COMBINED_OPTIONS, families=strategies.EVERYDAY
    ),
    build_mild_domain("together", _COMBINED_DESCRIPTION, *COMBINED_OPTIONS),
    build_mild_domain(
        "wide",
        f"{_COMBINED_DESCRIPTION}, with more columns than rows",
        *COMBINED_OPTIONS,
        shape=(4, 6),
        shapes=("wide",),
    ),
]
checks = Claims(*DOMAINS, witness="Ball arithmetic", threshold=THRESHOLD)


@checks.add("extended/{}/posterior", needs={"general_posterior"})
@claim("With general priors and noise, log Z and the posterior are within the bounds on rounding error.")
def check_posterior(context: CheckContext, case: Case) -> Discrepancies:
    actual = context.subject.general_posterior(*case.arguments, **case.options)
    yield from context.compare_fields(certify_posterior, case, actual)


def certify_posterior(case: Case) -> CertifiedValues:
    return to_posterior_values(certify(*case.arguments, **case.options), case.shape[1])


def to_posterior_values(exact: Certified, k: int) -> CertifiedValues:
    scalar_names = ("log_evidence", "log_likelihood", "log_occam_factor", "gamma")
    return {name: CertifiedValue(getattr(exact, name)) for name in scalar_names} | {
        "mean": CertifiedValue(exact.mean, exact.sd),
        "sd": CertifiedValue(exact.sd, exact.sd),
        "covariance": CertifiedValue(exact.covariance[:k, :k], 2 * np.outer(exact.sd[:k], exact.sd[:k])),
    }


@checks.add("extended/{}/prediction", needs={"predict"})
@claim("The predictive mean, SD and log density are within the bounds on rounding error.")
def check_prediction(context: CheckContext, case: Case) -> Discrepancies:
    """Predict the last quarter of the rows from the others."""
    training_case, new_data = split_rows(case)
    yield from context.compare_fields(
        certify_test_rows, case, context.subject.predict(*training_case.arguments, new_data, **training_case.options)
    )


def certify_test_rows(case: Case) -> CertifiedValues:
    return certify_prediction(*split_rows(case))


def certify_prediction(training_case: Case, new_data: list[Any]) -> CertifiedValues:
    design, targets, weights = new_data
    mean, function_sd, sd = certify(*training_case.arguments, **training_case.options).predict(design, weights)
    scores, relative_mean = (targets - mean) / sd, np.abs(mean) / sd
    return {
        "mean": CertifiedValue(mean, function_sd),
        "function_sd": CertifiedValue(function_sd, function_sd),
        "sd": CertifiedValue(sd, sd),
        # Include the effect on the density of rounding the mean to float64, to second order.
        "log_density": _compute_log_density(scores, sd)._replace(
            inherited=relative_mean * (np.abs(scores) + 4 * EPSILON * relative_mean)
        ),
    }


@checks.add("extended/{}/leave-one-out", needs={"leave_one_out"})
@claim("Leave-one-out predictive densities equal those from refitting without each row.")
def check_leave_one_out(context: CheckContext, case: Case) -> Discrepancies:
    if case.shape[0] > case.options.get("intercept", 0):
        actual = context.subject.leave_one_out(*case.arguments, **case.options)
        yield from context.compare_fields(certify_leave_one_out, case, actual)


def certify_leave_one_out(case: Case) -> CertifiedValues:
    scores, sd = certify(*case.arguments, **case.options).compute_leave_one_out()
    # The textbook formula divides by 1 − leverage, which is the noise's fraction of the predictive variance.
    cancellation = case.beta * case.options.get("noise_weights", 1.0) * sd**2
    return {"log_density": _compute_log_density(scores, sd)._replace(cancellation=cancellation)}


def split_rows(case: Case) -> tuple[Case, list[Any]]:
    test_row_count = case.shape[0] // 4  # if 0, the training rows are predicted
    arrays = case.design, case.targets, case.options.get("noise_weights")
    return case.head(case.shape[0] - test_row_count), [
        None if array is None else array[-test_row_count:] for array in arrays
    ]


def _compute_log_density(scores: np.ndarray, sd: np.ndarray) -> CertifiedValue:
    """Return the log density. Its unit is the first-order effect of changing the mean and the SD by one SD each."""
    return CertifiedValue(-np.log(sd) - (math.log(math.tau) + scores**2) / 2, 1 + np.abs(scores) + scores**2)
