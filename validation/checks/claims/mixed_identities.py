"""Identities of mixed models, on cases that Hypothesis generates."""

from typing import Any

import numpy as np

from validation.checks.claims.mixed import HARD, SMALL, build_small_cases, compute_log_evidence_bound
from validation.checks.engine import CheckContext, Claims, Discrepancies, claim, compare_close, require_finite
from validation.checks.engine.error_bounds import SD_TOLERANCE
from validation.oracles.mixed.model import build_effect_values
from validation.problems.portable import generate_normals
from validation.strategies import Case
from validation.strategies.mixed import TermRecipe, build_mixed_case, draw_mixed_cases, replace_parameters

WITH_TERMS = SMALL.but(strategy=draw_mixed_cases(min_terms=1), fixed=lambda: build_small_cases()[:5])
WHITE_NOISE = SMALL.but(
    description="Nested and crossed terms with correlated slopes and singular covariances",
    strategy=draw_mixed_cases(min_terms=1, noise_kinds=["white"]),
    fixed=lambda: [*build_small_cases()[:2], build_mixed_case(14, [TermRecipe(6), TermRecipe(4, "random")])],
)
checks = Claims(WITH_TERMS, needs={"mixed_surface"})


def _evaluate_surface(context: CheckContext, case: Case) -> Any:
    return context.subject.mixed_surface(*case.arguments, **case.options)


def _compare_surfaces(case: Case, actual: Any, expected: Any) -> Discrepancies:
    """Compare two results for the same model, each of which may be in error by its own bound."""
    error_bound = 2 * compute_log_evidence_bound(case, expected.log_evidence)
    yield compare_close("log Z", actual.log_evidence, expected.log_evidence, error_bound)
    yield compare_close("the total γ", np.sum(actual.gamma), np.sum(expected.gamma), 2 * SD_TOLERANCE)


@checks.add("mixed/gamma", SMALL, HARD)
@claim("Each term's γ lies between 0 and its number of levels times the rank of its covariance.")
def check_gamma_bounds(context: CheckContext, case: Case) -> Discrepancies:
    limits = [np.linalg.matrix_rank(penalty) for penalty in case.options.get("penalties", {}).values()]
    for name, term in case.options.get("random_effects", {}).items():
        rank = np.linalg.matrix_rank(case.options["covariance_parameters"]["covariances"][name])
        limits.append(len(set(term["levels"])) * rank)
    gammas = require_finite("γ", _evaluate_surface(context, case).gamma, (len(limits),))
    yield compare_close("each γ, and the nearest value in its range", gammas, gammas.clip(0, limits), SD_TOLERANCE)


@checks.add("mixed/relabelling")
@claim("Log Z and γ do not depend on the labels of the levels, or on the order of the rows or of the terms.")
def check_relabelling(context: CheckContext, case: Case) -> Discrepancies:
    order = np.argsort(generate_normals("mixed row order", case.shape[0]))

    def permute_rows(arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: np.array(x)[order].tolist() if isinstance(x, list) else x for name, x in arguments.items()}

    terms = {
        name: permute_rows(term | {"levels": [f"level {level * 7919 % 1009}" for level in term["levels"]]})
        for name, term in reversed(case.options["random_effects"].items())
    }
    relabelled = case.but(
        design=case.design[order],
        targets=case.targets[order],
        noise_weights=case.options.get("noise_weights", np.ones(case.shape[0]))[order],
        random_effects=terms,
        noise=permute_rows(case.options.get("noise", {})) or None,
    )
    yield from _compare_surfaces(case, _evaluate_surface(context, relabelled), _evaluate_surface(context, case))


@checks.add("mixed/uncorrelated")
@claim("A term whose correlations are 0 is equivalent to independent slopes, and to a separate term for each effect.")
def check_zero_correlation(context: CheckContext, case: Case) -> Discrepancies:
    terms, covariances = case.options["random_effects"], case.options["covariance_parameters"]["covariances"]
    diagonal = {name: np.diag(np.diag(covariance)).tolist() for name, covariance in covariances.items()}
    separate_terms, variances = {}, {}
    for name, term in terms.items():
        for index, values in enumerate(build_effect_values(term).T):
            slopes = {"slopes": values[:, None].tolist(), "intercept": False} if np.ptp(values) else {}
            separate_terms[f"{name}, {index}"] = {"levels": term["levels"]} | slopes
            variances[f"{name}, {index}"] = diagonal[name][index][index]
    expected = _evaluate_surface(
        context, replace_parameters(case.but(random_effects=separate_terms), covariances=variances)
    )
    for is_correlated in (True, False):
        joint = case.but(random_effects={name: term | {"correlated": is_correlated} for name, term in terms.items()})
        actual = _evaluate_surface(context, replace_parameters(joint, covariances=diagonal))
        yield from _compare_surfaces(case, actual, expected)


@checks.add("mixed/white-noise", WHITE_NOISE)
@claim("AR(1) noise with φ = 0, and grouped noise with equal SDs, are equivalent to white noise.")
def check_white_noise(context: CheckContext, case: Case) -> Discrepancies:
    expected, indices = _evaluate_surface(context, case), np.arange(case.shape[0])
    autoregressive = replace_parameters(case.but(noise={"time": (indices + indices // 4).tolist()}), phi=0.0)
    grouped = case.but(noise={"levels": (indices % 2).tolist()}, beta=4 * case.beta)
    for equivalent in (autoregressive, replace_parameters(grouped, noise_ratios=[2.0, 2.0])):
        yield from _compare_surfaces(case, _evaluate_surface(context, equivalent), expected)


@checks.add("mixed/dense", WHITE_NOISE)
@claim("A random term is equivalent to a group of dense columns, one for each level and effect.")
def check_dense_columns(context: CheckContext, case: Case) -> Discrepancies:
    design, groups = case.design, dict(case.options.get("groups", {}))
    for name, term in case.options["random_effects"].items():
        values, vectors = np.linalg.eigh(case.options["covariance_parameters"]["covariances"][name])
        scaled = build_effect_values(term) @ vectors * np.sqrt(values.clip(0) * case.alpha)
        indicators = np.equal.outer(term["levels"], np.unique(term["levels"]))
        block = (indicators[:, :, None] * scaled[:, None]).reshape(len(design), -1)
        groups[name] = list(range(design.shape[1], design.shape[1] + block.shape[1]))
        design = np.hstack([design, block])
    dense = case.but(design=design, groups=groups, random_effects=None, covariance_parameters={})
    expected = _evaluate_surface(context, dense)
    actual = _evaluate_surface(context, case)
    yield from _compare_surfaces(case, actual, expected)
    yield compare_close("each γ", actual.gamma, expected.gamma, 2 * SD_TOLERANCE)
