"""Oracles that are independent of this project: two libraries' densities, and published values."""

from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from validation.checks.claims.integrals import QUADRATURE_TOLERANCE
from validation.checks.engine import (
    CheckContext,
    Claims,
    Discrepancies,
    Discrepancy,
    claim,
    compare_close,
    equal,
    to_balls,
)
from validation.checks.engine.domains import MILD, Domain
from validation.oracles import published
from validation.strategies import Case

FLAT_PRECISION = 1e-200  # a prior precision that is negligible for every design here
PRINTED_ERROR = 5e-15  # NIST prints 15 digits
checks = Claims()


def check_density(oracle: Callable[[Case], float], context: CheckContext, case: Case) -> Discrepancies:
    """Compare log Z with `oracle`, which uses a textbook formula and so has the same error bound as the subject."""
    expected = context.to_log_evidence_ball("the oracle's density", context.oracles.evaluate(oracle, case), case)
    yield equal("log Z and the oracle's density", context.log_evidence(case), expected)


def _compute_covariance(case: Case) -> np.ndarray:
    return case.design @ case.design.T / case.alpha + np.eye(case.shape[0]) / case.beta


def compute_scipy_density(case: Case) -> float:
    from scipy.stats import multivariate_normal

    return float(multivariate_normal(cov=_compute_covariance(case)).logpdf(case.targets))


def compute_pymc_density(case: Case) -> float:
    return float(_compile_pymc_density()(case.targets, _compute_covariance(case)))


for name, oracle, title in [
    ("scipy", compute_scipy_density, "SciPy's multivariate_normal"),
    ("pymc", compute_pymc_density, "PyMC's MvNormal"),
]:
    density_claim = claim(f"Log Z equals the log density of the targets from {title}.")(partial(check_density, oracle))
    checks.add("outside/{}/log-evidence", MILD.but(name=name), witness=title, resolves_log_evidence=True)(density_claim)


@cache
def _compile_pymc_density() -> Callable[..., Any]:
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    targets, covariance = pt.dvector(), pt.dmatrix()
    log_density = pm.logp(pm.MvNormal.dist(pt.zeros_like(targets), cov=covariance), targets)
    return pytensor.function([targets, covariance], log_density, mode="FAST_COMPILE")


@cache
def load_nist_cases() -> dict[Case, dict[str, Any]]:
    """Map cases to NIST's values, which are the posterior for a flat prior and β from the residual SD. Two fits are
    exact.
    """
    cases = {}
    for name in published.NIST:
        values = published.load_values(name)
        cases[Case(*published.load_nist(name), FLAT_PRECISION, (values["noise_sd"] or 1.0) ** -2)] = values
    return cases


NIST = Domain("nist", "NIST's eleven reference sets for linear least squares", "digits", None, load_nist_cases)


@checks.add("outside/{}/posterior", NIST, needs={"posterior"}, witness="NIST's Statistical Reference Datasets")
@claim("Under a flat prior, the posterior has NIST's certified coefficients and standard deviations.")
def check_nist(context: CheckContext, case: Case) -> Discrepancies:
    """NIST's values are for decimal data, so even an exact subject needs the bound for rounding them to float64."""
    actual, values, sd = context.evaluate_posterior(case), load_nist_cases()[case], context.oracles.certify(case).sd
    yield equal("the mean and NIST's coefficients", actual.mean, _to_printed_balls(values["coefficients"]), sd)
    if values["noise_sd"]:
        yield equal(
            "the variances and NIST's", actual.covariance.diagonal(), _to_printed_balls(values["sds"]) ** 2, sd**2
        )


def _to_printed_balls(values: list[float]) -> Any:
    return to_balls(values, PRINTED_ERROR * np.abs(values))


@cache
def load_radiata_cases() -> dict[Case, str]:
    cases = {}
    for version, column in product(published.RADIATA, range(2)):
        design, targets, prior, options = published.load_radiata(version, column)
        cases[Case(design, targets, hyperprior=prior, **options)] = published.RADIATA[version][column]
    return cases


RADIATA = Domain("radiata", "Williams's radiata pine (1959), under two priors", "mathematics", None, load_radiata_cases)
_RADIATA_SOURCES = "The radiata notebook of harmonic, and the LinReg help page of RcppSMC"


@checks.add("outside/{}/integral", RADIATA, needs={"integrated"}, witness=_RADIATA_SOURCES)
@claim("The marginal likelihoods for radiata pine equal the published values, to their printed digits.")
def check_radiata(context: CheckContext, case: Case) -> Discrepancies:
    actual = context.subject.integrated(case.design, case.targets, case.hyperprior, **case.options)
    yield _compare_with_printed("log Z", actual.log_evidence, load_radiata_cases()[case])


HALD = Domain(
    "hald",
    "The cement of Woods, Steinour and Starke (1932)",
    "mathematics",
    None,
    lambda: [Case(*published.load_table("hald"), hyperprior={"kind": "g", "g": 13.0})],
)


@checks.add("outside/{}/bayes-factors", HALD, needs={"integrated"}, uses={"subsets"}, witness="The R package BAS")
@claim("The Bayes factors and inclusion probabilities for Hald's cement equal the published values.")
def check_hald(context: CheckContext, case: Case) -> Discrepancies:
    def compute_log_evidence(columns: tuple[int, ...]) -> float:
        design = case.design[:, list(columns)]
        return context.subject.integrated(design, case.targets, case.hyperprior, intercept=True).log_evidence

    for columns, value in published.HALD.items():
        actual = compute_log_evidence(columns) - compute_log_evidence(())
        yield _compare_with_printed(f"the log Bayes factor of columns {columns}", actual, value)
    if context.has_capability("subsets"):
        subset_results = context.subject.subsets(case.design, case.targets, case.hyperprior, None, intercept=True)
        for j, value in enumerate(published.HALD_INCLUSION):
            yield _compare_with_printed(f"the inclusion probability of column {j}", subset_results.inclusion[j], value)


def _compare_with_printed(name: str, actual: float, printed: str) -> Discrepancy:
    rounding_bound = 10.0 ** -len(printed.partition(".")[2]) / 2
    return compare_close(
        f"{name} and the published value", actual, float(printed), rounding_bound + QUADRATURE_TOLERANCE
    )
