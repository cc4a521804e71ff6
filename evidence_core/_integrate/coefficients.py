"""The weights of several models, matched by their columns' labels and averaged."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from evidence_core._input_validation import Array
from evidence_core._labels import Names
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._reduction.summary import Summary
from evidence_core.prediction import Coefficients, compute_mixture_moments

_SAME_COLUMN_TOLERANCE = 1e-6  # far above the rounding of a column's norm or mean


def average_by_label(evidences: Mapping[str, Any], probabilities: Sequence[float]) -> Coefficients:
    """Average the weights of `evidences`, which all have an intercept or all lack one. Labels keep their order."""
    model_labels = {name: _check_labels(name, evidence) for name, evidence in evidences.items()}
    _check_same_columns({name: evidence.model.summary for name, evidence in evidences.items()})
    names = tuple(dict.fromkeys(label for labels in model_labels.values() for label in labels))
    column_indices = {label: index for index, label in enumerate(names)}

    # The last entry of each row is for the intercept.
    means, sds, is_included = np.zeros((3, len(evidences), len(names) + 1))
    for row, (name, evidence) in enumerate(evidences.items()):
        columns = [column_indices[label] for label in model_labels[name]] + [len(names)]
        means[row, columns] = np.append(evidence.mean, evidence.intercept or 0.0)
        sds[row, columns] = np.append(evidence.sd, evidence.intercept_sd or 0.0)
        is_included[row, columns] = 1.0
    mean, sd = compute_mixture_moments(np.array(probabilities), means, sds)
    included = np.minimum(probabilities @ is_included, 1.0)
    has_intercept = next(iter(evidences.values())).intercept is not None
    intercept = (float(mean[-1]), float(sd[-1])) if has_intercept else (None, None)
    return Coefficients(names, mean[:-1], sd[:-1], included[:-1], *intercept)


def _check_labels(name: str, evidence: Any) -> Names:
    count = evidence.model.summary.columns
    labels = evidence.names or ()
    if count and labels in ((), tuple(range(count))):  # 0, 1, 2, … is what a table has when nobody labelled it
        raise ValueError(
            f"{name!r} has no labels on its columns, so its weights cannot be matched to the other models': "
            "build each model from a DataFrame with named columns"
        )
    if len(set(labels)) < count:
        raise ValueError(f"{name!r} repeats a label, so its weights cannot be matched to the other models'")
    return tuple(labels)


def _check_same_columns(summaries: Mapping[str, Summary]) -> None:
    """Check that each label names the same values in all `summaries` that have the same noise weights."""
    first_occurrences: dict[Hashable, tuple[str, Array]] = {}
    for name, summary in summaries.items():
        for label, statistics in zip(summary.names or (), _compute_column_statistics(summary), strict=True):
            other, known = first_occurrences.setdefault(
                (label, summary.total_weight, summary.log_weight_sum), (name, statistics)
            )
            if np.abs(statistics - known).max() > _SAME_COLUMN_TOLERANCE * np.abs(known).max():
                raise ValueError(
                    f"{label!r} holds other numbers in {name!r} than in {other!r}, so its weights cannot be averaged: "
                    "give different columns different labels"
                )


def _compute_column_statistics(summary: Summary) -> Array:
    """Return each column's norm, its projection on the targets, and its mean times √n."""
    factor = summary.factor
    column_norms = compute_column_norms(factor)
    target_projections = (factor[:, -1] / (column_norms[-1] or 1.0)) @ factor
    means = summary.means
    scaled_means = np.zeros_like(column_norms) if means is None else means * summary.total_weight**0.5
    return np.column_stack([column_norms, target_projections, scaled_means])[:-1]
