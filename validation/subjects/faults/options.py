"""Injected faults in the options and priors beyond the isotropic model. Each affects one option only."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from validation.subjects import core
from validation.subjects.core import Fields
from validation.subjects.faults.registry import Function, mutate_result, register_fault, replace_function


def _mutate_option(option: str, name: str, description: str) -> Function:
    """Return a decorator for a function of the value of `option` and the design that returns an altered value."""

    def call_mutated(mutate: Function, design: NDArray, *arguments: Any, **options: Any) -> Fields:
        if option in options:
            options[option] = mutate(options[option], design)
        return core.compute_general_posterior(design, *arguments, **options)

    return lambda mutate: register_fault("general_posterior", name, description, partial(call_mutated, mutate))


def _mutate_prior(kind: str, name: str, description: str) -> Function:
    """Return a decorator for a function of a prior of this `kind` that returns altered parameters."""

    def call_mutated(mutate: Function, design: NDArray, targets: NDArray, prior: Fields, **options: Any) -> Fields:
        return core.integrate_precisions(
            design, targets, prior | mutate(prior) if prior["kind"] == kind else prior, **options
        )

    return lambda mutate: register_fault("integrated", name, description, partial(call_mutated, mutate))


@_mutate_option("prior_mean", "prior-mean-ignored", "The prior mean is taken as zero")
def _set_mean_to_zero(mean: NDArray, _: NDArray) -> NDArray:
    return 0 * mean


@_mutate_option("prior_precision", "prior-diagonal-inverted", "A diagonal of prior precisions is used as variances")
def _invert_diagonal(precision: Any, _: NDArray) -> Any:
    return 1 / precision if np.ndim(precision) == 1 else precision


@_mutate_option(
    "prior_precision", "prior-correlations-dropped", "Only the diagonal of a prior precision matrix is used"
)
def _drop_off_diagonal(precision: Any, _: NDArray) -> Any:
    return precision.diagonal() if np.ndim(precision) == 2 else precision


@_mutate_option(
    "prior_precision", "zellner-uncentred", "Zellner's precision is built from columns that were not centred"
)
def _skip_centring(precision: Any, design: NDArray) -> Any:
    return design.T @ design if isinstance(precision, str) else precision


@mutate_result(
    "general_posterior", "noise-weights-jacobian", "Rows are rescaled by their noise weights with no Jacobian"
)
def _drop_jacobian(result: Fields, *_: Any, **options: Any) -> Fields:
    return {"log_evidence": result["log_evidence"] - np.log(options.get("noise_weights", 1.0)).sum() / 2}


@mutate_result("general_posterior", "intercept-costs-no-row", "The intercept leaves n degrees of freedom, not n − 1")
def _ignore_intercept_dof(
    result: Fields, design: Any, targets: Any, alpha: float, beta: float, **options: Any
) -> Fields:
    return {"log_evidence": result["log_evidence"] + options.get("intercept", False) * math.log(beta / math.tau) / 2}


@mutate_result("predict", "intercept-certain", "Predictions leave out the intercept's uncertainty")
def _drop_intercept_variance(
    result: Fields, design: Any, targets: Any, alpha: Any, beta: Any, _: Any, **options: Any
) -> Fields:
    intercept_variance = (
        options.get("intercept", False) / beta / np.sum(options.get("noise_weights", np.ones(len(targets))))
    )
    return {"sd": np.sqrt(result["sd"] ** 2 - intercept_variance)}


@replace_function("leave_one_out", "row-left-in", "Leave-one-out predicts each row from a fit that includes it")
def _predict_in_sample(design: NDArray, targets: NDArray, alpha: float, beta: float, **options: Any) -> Fields:
    return core.predict_rows(design, targets, alpha, beta, (design, targets, options.get("noise_weights")), **options)


@replace_function("sample", "draws-uncorrelated", "Each weight is drawn from its own marginal")
def _sample_independently(*args: Any, **options: Any) -> NDArray:
    return np.random.default_rng(args[-1]).permuted(core.sample_posterior(*args, **options), axis=0)


@mutate_result("error_bars", "error-bars-halved", "The error bars are those of log σ, not of log σ⁻²")
def _halve_error_bars(result: Fields, *_: Any, **options: Any) -> Fields:
    return {name: sd / 2 for name, sd in result.items()}


@replace_function("dominant_peak", "peak-width-without-2pi", "The Gaussian approximation at the dominant mode omits 2π")
def _drop_two_pi(*args: Any, **options: Any) -> Fields:
    return {"gap": core.approximate_by_dominant_mode(*args, **options)["gap"] - math.log(math.tau)}


@mutate_result("dominant_peak", "held-precision-has-width", "A fixed precision adds a width to the dominant mode")
def _add_width_of_fixed_precision(
    result: Fields, design: NDArray, targets: NDArray, prior: Fields, **options: Any
) -> Fields:
    fixed_count = sum(np.isscalar(prior.get(name)) for name in ("alpha", "beta"))
    return {name: value + fixed_count * math.log(math.tau * 2 / len(targets)) / 2 for name, value in result.items()}


@_mutate_prior(
    "normal-gamma", "normal-gamma-halved", "The normal-gamma shape is read as degrees of freedom, and halved"
)
def _halve_shape(prior: Fields) -> Fields:
    return {"shape": prior["shape"] / 2}


def _use_rate_as_scale(name: str, prior: Fields) -> Fields:
    return {name: (prior[name][0], 1 / prior[name][1])} if np.ndim(prior[name]) else {}


for precision, symbol in (("alpha", "α"), ("beta", "β")):
    description = f"The rate of the gamma prior on {symbol} is used as a scale"
    _mutate_prior("gamma", f"{precision}-rate-as-scale", description)(partial(_use_rate_as_scale, precision))


@_mutate_prior("g", "g-off-by-one", "The g-prior uses g where 1 + g belongs")
def _subtract_one_from_g(prior: Fields) -> Fields:
    return {"g": prior["g"] - 1}


@_mutate_prior("zellner-siow", "zellner-siow-rate", "The Zellner–Siow prior on g has n where n/2 belongs")
def _double_rate(prior: Fields) -> Fields:
    return {"scale": prior.get("scale", 1.0) * math.sqrt(2)}


@mutate_result("integrated", "columns-for-rank", "The Zellner–Siow evidence penalises redundant columns")
def _use_column_count_as_rank(
    result: Fields, design: NDArray, targets: NDArray, prior: Fields, **options: Any
) -> Fields:
    redundant = design.shape[1] - np.linalg.matrix_rank(design - design.mean(axis=0), rtol=1e-10)
    penalty = redundant * math.log1p(len(targets)) / 2 if prior["kind"] == "zellner-siow" else 0.0
    return {"log_evidence": result["log_evidence"] - penalty}


@replace_function("model_probabilities", "prior-odds-ignored", "Model probabilities ignore the prior odds")
def _ignore_prior_odds(models: list[Fields], weights: list[float]) -> Fields:
    return core.compute_model_probabilities(models, [1.0] * len(models))


@replace_function(
    "model_probabilities", "compares-anything", "Different targets and different improper priors are compared"
)
def _compare_without_validation(models: list[Fields], weights: list[float]) -> Fields:
    evidences = [core.integrate_precisions(prior={"kind": "zellner-siow"}, **model)["log_evidence"] for model in models]
    return {"probabilities": special.softmax(evidences + np.log(weights))}


register_fault(
    "inclusion_probabilities",
    "subsets-equally-probable",
    "The model prior is uniform over subsets, not over subset sizes",
    partial(core.compute_inclusion_probabilities, inclusion=0.5),
)
