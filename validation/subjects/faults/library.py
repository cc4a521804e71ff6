"""Injected faults that only the checks of the accuracy guarantee, long designs, chunks or adapters detect."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

import evidence_core as core
from validation.strategies.case import normalise_columns
from validation.subjects import library
from validation.subjects.faults.registry import mutate_result, replace_function
from validation.subjects.library import Fields


def truncate_rank(design: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rotate the data, and drop the directions in which the unit-norm columns are at rounding level."""
    left_vectors, singular_values, _ = np.linalg.svd(normalise_columns(design), full_matrices=False)
    basis = left_vectors[
        :, singular_values > np.finfo(float).eps * max(design.shape) * singular_values.max(initial=0.0)
    ]
    if (rank := basis.shape[1]) == len(singular_values):
        return design, targets
    reduced, projected = np.zeros_like(design), np.zeros_like(targets)
    reduced[:rank], projected[:rank] = basis.T @ design, basis.T @ targets
    projected[rank] = np.linalg.norm(targets - basis @ projected[:rank])
    return reduced, projected


@replace_function(
    "exact_posterior", "rank-cut", "Directions in which the unit-norm columns are at rounding level are dropped"
)
def _use_truncated_design(design: np.ndarray, targets: np.ndarray, *arguments: Any, **options: Any) -> Fields:
    return library.compute_posterior(
        *((design, targets) if options else truncate_rank(design, targets)), *arguments, **options
    )


@replace_function("exact_posterior", "long-unweighted", "Noise weights are ignored from 500 rows")
def _ignore_weights_of_long_designs(design: np.ndarray, *arguments: Any, **options: Any) -> Fields:
    if len(design) >= 500:
        options.pop("noise_weights", None)
    return library.compute_posterior(design, *arguments, **options)


@replace_function("exact_posterior", "merge-without-scatter", "A merge forgets the scatter between the chunks' means")
def _drop_between_chunk_scatter(
    design: Any, targets: Any, alpha: float, beta: float, cuts: list[int], **options: Any
) -> Fields:
    if options.get("intercept") and cuts:
        table = np.column_stack([design, targets])
        for start, stop in pairwise(sorted({0, *cuts, len(table)})):
            table[start:stop] += np.append(design.mean(axis=0), targets.mean()) - table[start:stop].mean(axis=0)
        design, targets = table[:, :-1], table[:, -1]
    return library.compute_posterior(design, targets, alpha, beta, cuts, **options)


@mutate_result("regressor", "regressor-without-intercept", "The regressor predicts without its intercept")
def _predict_without_intercept(result: Fields, design: np.ndarray, *_: Any, **options: Any) -> Fields:
    return {"predicted": design @ result["mean"][: design.shape[1]]}


@mutate_result("many_fits", "targets-share-precisions", "Every target gets the first one's α and β")
def _copy_first_precisions(result: Fields, *_: Any, **options: Any) -> Fields:
    return {name: np.full_like(result[name], result[name][0]) for name in ("alpha", "beta")}


@replace_function("exact_zellner", "needless-refusal", "Any ill-conditioned design is refused")
def _reject_ill_conditioned(design: np.ndarray, *arguments: Any, **options: Any) -> Fields:
    if design.size and np.linalg.cond(design) > 1e12:
        raise ValueError("the design is ill conditioned")
    return library.integrate_zellner_siow(design, *arguments, **options)


@replace_function("mixture", "plug-in", "Predictions take α and β at their maximum, as if they were known")
def _predict_at_point_estimate(
    design: Any, targets: Any, prior: Fields, _: Any, new: Any, level: float, **options: Any
) -> Fields:
    rows, values, weights = new
    model = library.build_hyperprior(prior).applied_to(core.LinearModel(design, targets, **options))
    prediction = model.fit().predict(rows, weights)
    scores = special.ndtri([[(1 - level) / 2], [(1 + level) / 2]])
    intervals = {"interval": prediction.sd, "function_interval": prediction.function_sd}
    return library.extract_prediction(prediction, values) | {
        name: prediction.mean + scores * sd for name, sd in intervals.items()
    }


@mutate_result("averages", "averaged-where-present", "A weight is averaged over only the models that have its column")
def _condition_on_inclusion(result: Fields, *_: Any, **options: Any) -> Fields:
    result["coefficients"][: len(result["inclusion"])] /= np.maximum(result["inclusion"], np.finfo(float).tiny)
    return result
