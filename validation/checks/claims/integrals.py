"""The evidence with the precisions integrated out: against importance sampling of them, and against a dense grid."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from validation import strategies
from validation.checks.claims.options import COMBINED_OPTIONS, TALL
from validation.checks.claims.smc import build_agreement_check
from validation.checks.engine import (
    CheckContext,
    Claims,
    Discrepancies,
    check_true,
    claim,
    compare_close,
    skip_in_quick_mode,
)
from validation.checks.engine.check import Check
from validation.checks.engine.domains import Domain
from validation.checks.engine.error_bounds import compute_log_evidence_bound
from validation.oracles.grid import GridModel
from validation.problems.portable import generate_normals, multiply_portably
from validation.records import Mode
from validation.strategies import Case
from validation.strategies.recipe import Option
from validation.subjects import Subject

#: The quadrature's guaranteed accuracy: in nats for log Z, and in posterior SDs for means and SDs.
QUADRATURE_TOLERANCE = 1e-8
#: The oracle's central differences, with step 0.001, are accurate to about 1e-6.
DIFFERENCE_TOLERANCE = 1e-5
MARGIN = 0.02
INTERVAL_LEVEL = 0.9  # of the credible intervals that are checked
ZELLNER_SIOW = {"kind": "zellner-siow"}


def build_regression(rows: int = 20, noise: float = 0.5) -> Case:
    """Build three correlated, uncentred columns. Rows repeat beyond 1,000, which leaves the integral as difficult."""
    n = min(rows, 1000)
    design = generate_normals("integrated design", n, 3) + generate_normals("integrated common", n, 1) + 1
    targets = (
        2 + multiply_portably(design, np.array([1.5, -0.75, 0.5])) + noise * generate_normals("integrated noise", n)
    )
    return Case(np.tile(design, (rows // n, 1)), np.tile(targets, rows // n))


def build_prior_domain(
    name: str, description: str, prior: dict[str, Any], *options: Option, **regression_options: Any
) -> Domain:
    """Build a domain of small regressions under `prior`. With `regression_options`, it has one fixed case only."""
    ranges = {"size": 4, "condition": (0, 0), "signal_to_noise": (1, 2), "sharpness": (0, 2), "units": (0, 0)}
    drawn = strategies.well_conditioned(options=options, signals=("present",), **TALL | ranges)
    strategy = None if regression_options else drawn.map(lambda case: case.but(hyperprior=prior))
    model_options = {key: value for option in options for key, value in _OPTION_VALUES[option].items()}

    def build_fixed_cases() -> list[Case]:
        return [build_regression(**regression_options).but(hyperprior=prior, **model_options)]

    return Domain(name, description, "mathematics", strategy, build_fixed_cases, example_fraction=0.1)


def _build_gamma_priors(alpha: Any, beta: Any) -> dict[str, Any]:
    return {"kind": "gamma", "alpha": alpha, "beta": beta}


_OPTION_VALUES: dict[Option, dict[str, Any]] = {
    "intercept": {"intercept": True},
    "prior_mean": {"prior_mean": [1.0, -1.0, 0.0]},
    "diagonal": {"prior_precision": [0.5, 2.0, 1.0]},
    "matrix": {"prior_precision": [[2.0, 0.5, 0.0], [0.5, 1.0, -0.25], [0.0, -0.25, 4.0]]},
    "noise_weights": {"noise_weights": np.linspace(0.5, 3, 20)},
}
_INFORMATIVE_OPTIONS: tuple[Option, ...] = ("intercept", "prior_mean", "diagonal")
DEFAULT = build_prior_domain("zellner-siow", "The Zellner–Siow prior", ZELLNER_SIOW, "intercept")
GAMMAS = build_prior_domain(
    "gamma-both", "Gamma priors on α and β", _build_gamma_priors([2.0, 3.0], [3.0, 0.5]), *_INFORMATIVE_OPTIONS
)
SAMPLED = [
    DEFAULT,
    GAMMAS,
    build_prior_domain("gamma-alpha", "A gamma prior on α alone", _build_gamma_priors([2.0, 3.0], 1.0)),
    build_prior_domain(
        "gamma-beta", "A gamma prior on β alone", _build_gamma_priors(0.7, [3.0, 0.5]), *_INFORMATIVE_OPTIONS
    ),
    build_prior_domain(
        "normal-gamma", "The normal-gamma prior", {"kind": "normal-gamma", "shape": 3, "rate": 2, "ratio": 0.2}
    ),
    build_prior_domain("g-prior", "Zellner's g-prior, with σ integrated out", {"kind": "g", "g": 20.0}, "intercept"),
]
_WIDE = ZELLNER_SIOW | {"scale": 10.0}
_PROPER = _build_gamma_priors([4.0, 3.0], [4.0, 0.5])
FIXED_PRECISIONS = build_prior_domain(
    "gamma-held", "Both precisions fixed", _build_gamma_priors(0.7, 3.0), *COMBINED_OPTIONS
)
EXTREME = [
    build_prior_domain(
        "zellner-weighted", "Zellner–Siow with noise weights and a prior mean", ZELLNER_SIOW, *COMBINED_OPTIONS[:3]
    ),
    build_prior_domain("gamma-together", "Gamma priors, with every option", _PROPER, *COMBINED_OPTIONS),
    build_prior_domain(
        "gamma-wide", "Gamma priors, with more columns than rows", _PROPER, *_INFORMATIVE_OPTIONS, rows=3
    ),
    FIXED_PRECISIONS,
    build_prior_domain(
        "vague-gammas",
        "Gamma(0.001, 0.001) priors on α and β",
        _build_gamma_priors([1e-3, 1e-3], [1e-3, 1e-3]),
        "intercept",
    ),
    build_prior_domain(
        "no-signal", "Zellner–Siow ten times as wide, on noise", _WIDE, "intercept", rows=1000, noise=1e4
    ),
    build_prior_domain("close-fit", "Zellner–Siow with 1 − R² below 1e-8", ZELLNER_SIOW, "intercept", noise=1e-4).but(
        tier="digits"
    ),
]
LONG = build_prior_domain("million-rows", "Zellner–Siow with a million rows", ZELLNER_SIOW, "intercept", rows=10**6)
checks = Claims(witness="A dense grid over both precisions")


@checks.include
def build_sampler_checks(mode: Mode, seed: int) -> Iterator[Check]:
    def build_model(case: Case) -> Any:
        from validation.oracles.models import build_model_for_prior

        return build_model_for_prior(case.hyperprior or ZELLNER_SIOW, case.design, case.targets, **case.options)

    def evaluate_subject(case: Case, subject: Subject, _: Any) -> tuple[float, dict[str, Any]]:
        actual = subject.integrated(case.design, case.targets, case.hyperprior, **case.options)
        return float(actual.log_evidence), {"rows": case.shape[0], "columns": case.shape[1]}

    claim_text = "The marginal likelihood agrees with importance sampling of the weights and precisions."
    build_check = partial(
        build_agreement_check, margin=MARGIN, margin_in_errors=12, claim=claim_text, needs={"integrated"}, cost=2.0
    )
    for domain in SAMPLED[:2] if mode == "quick" else SAMPLED:
        [case] = domain.fixed()
        callbacks = partial(build_model, case), partial(evaluate_subject, case)
        yield build_check(f"extended/{domain.name}", "importance", *callbacks, problem=domain.description, seed=seed)


@checks.add(
    "extended/{}/integral", *SAMPLED, *EXTREME, skip_in_quick_mode(LONG.but(tier="digits")), needs={"integrated"}
)
@claim("With the precisions integrated out, log Z and the posterior moments are accurate to 1e-8.")
def check_integral(context: CheckContext, case: Case) -> Discrepancies:
    actual = context.subject.integrated(case.design, case.targets, case.hyperprior, **case.options)
    exact = context.oracles.evaluate(_integrate, case)
    sd = exact["sd"][: case.shape[1]]
    units = {"log_evidence": 1.0, "mean": exact["sd"], "sd": exact["sd"]}
    units |= {"covariance": 2 * np.outer(sd, sd), "noise_variance": 2 * exact["noise_variance"]}
    for name, unit in units.items():
        if hasattr(actual, name):
            yield compare_close(
                f"{name} and the grid's", getattr(actual, name), exact[name], QUADRATURE_TOLERANCE * unit, unit
            )
    if hasattr(actual, "error"):
        # The reported error includes a bound on the rounding of the design, which may reach the guarantee for log Z.
        limit = QUADRATURE_TOLERANCE + compute_log_evidence_bound(case, exact["log_evidence"])
        yield check_true(
            f"the reported error, {actual.error:.3g}, is from 0 to {limit:.3g}", 0 <= actual.error <= limit
        )


@checks.add("extended/{}/error-bars", GAMMAS, needs={"error_bars"})
@claim("The standard errors of log α and log β match the curvature of log Z.")
def check_standard_errors(context: CheckContext, case: Case) -> Discrepancies:
    actual, exact = (
        context.subject.error_bars(case.design, case.targets, **case.options),
        context.oracles.evaluate(_find_mode, case),
    )
    for name in ("log_alpha_sd", "log_beta_sd"):
        yield compare_close(f"{name} and the curvature's", getattr(actual, name), exact[name], DIFFERENCE_TOLERANCE)


@checks.add("extended/{}/dominant-peak", *SAMPLED, FIXED_PRECISIONS, needs={"dominant_peak"})
@claim("The reported error of MacKay's evidence (dominant-peak) approximation matches the oracle.")
def check_dominant_peak(context: CheckContext, case: Case) -> Discrepancies:
    actual = context.subject.dominant_peak(case.design, case.targets, case.hyperprior, **case.options)
    yield compare_close(
        "the gap and the grid's", actual.gap, context.oracles.evaluate(_find_mode, case)["gap"], DIFFERENCE_TOLERANCE
    )
    if hasattr(actual, "value"):
        expected = context.oracles.evaluate(_integrate, case)["log_evidence"] + actual.gap
        yield compare_close("the approximation, and log Z plus the gap", actual.value, expected, QUADRATURE_TOLERANCE)


def _build_grid(case: Case) -> GridModel:
    return GridModel(case.design, case.targets, case.hyperprior or ZELLNER_SIOW, **case.options)


def _integrate(case: Case) -> dict[str, Any]:
    return _build_grid(case).integrate()


def _find_mode(case: Case) -> dict[str, Any]:
    return _build_grid(case).compute_laplace_approximation()
