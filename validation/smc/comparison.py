"""Bayes factors and model probabilities from estimates of log Z, with their Monte Carlo errors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from validation.smc.result import EvidenceEstimate


class LogBayesFactor(NamedTuple):
    value: float
    standard_error: float


@dataclass(frozen=True)
class RankedEstimate:
    """One model's line in a comparison. Its Bayes factor is against the model on the first line."""

    name: str
    log_evidence: float
    standard_error: float
    log_bayes_factor: float
    log_bayes_factor_error: float
    probability: float
    probability_error: float


@dataclass(frozen=True, repr=False)
class EstimateComparison:
    """The models, most probable first. Iterate over it, look a model up by name, or print it."""

    ranking: tuple[RankedEstimate, ...]

    @property
    def best(self) -> RankedEstimate:
        """The most probable model."""
        return self.ranking[0]

    def log_bayes_factor(self, name: str, against: str) -> LogBayesFactor:
        """The log Bayes factor of one model against another, and its standard error."""
        first, second = self[name], self[against]
        error = math.hypot(first.standard_error, second.standard_error) if name != against else 0.0
        return LogBayesFactor(first.log_evidence - second.log_evidence, error)

    def to_frame(self) -> pd.DataFrame:
        """One row for each model."""
        return pd.DataFrame(map(asdict, self)).set_index("name")

    def __iter__(self) -> Iterator[RankedEstimate]:
        return iter(self.ranking)

    def __len__(self) -> int:
        return len(self.ranking)

    def __getitem__(self, name: str) -> RankedEstimate:
        return {entry.name: entry for entry in self}[name]

    def __repr__(self) -> str:
        return self._format_table().to_string()

    def _repr_html_(self) -> str:
        return self._format_table().to_html()

    def _format_table(self) -> pd.DataFrame:
        rows = {
            entry.name: {
                "log evidence": f"{entry.log_evidence:.3f} ± {entry.standard_error:.3f}",
                "log Bayes factor": f"{entry.log_bayes_factor:.3f} ± {entry.log_bayes_factor_error:.3f}",
                "probability": f"{entry.probability:.4g} ± {entry.probability_error:.1g}",
            }
            for entry in self
        }
        return pd.DataFrame.from_dict(rows, orient="index")


def compare_estimates(
    estimates: Mapping[str, EvidenceEstimate], *, prior_probabilities: Mapping[str, float] | None = None
) -> EstimateComparison:
    """Rank named models by their estimated evidence.

    The errors take the estimates as independent, so give each a seed of its own.

    Parameters
    ----------
    estimates : mapping of str to EvidenceEstimate
        Results of `estimate_evidence`, for models of the same data.
    prior_probabilities : mapping of str to float, optional
        A positive weight for each model. They need not sum to 1, and are equal by default.

    Returns
    -------
    EstimateComparison
        Each model's log Bayes factor against the best and its probability, with their standard errors.

    Raises
    ------
    ValueError
        If an estimate is not reliable, or two models observe different values.
    TypeError
        If an entry is not an estimate.

    Examples
    --------
    >>> import pymc as pm
    >>> from validation import estimate_evidence
    >>> def coin(weight, seed):
    ...     with pm.Model():
    ...         pm.Binomial("heads", 20, pm.Beta("p", weight, weight), observed=17)
    ...         return estimate_evidence(seed=seed)
    >>> comparison = compare_estimates({"nearly fair": coin(50, seed=1), "any bias": coin(1, seed=2)})
    >>> comparison.best.name, round(comparison.best.probability, 2)
    ('any bias', 0.95)
    """
    _require_comparable(estimates)
    weights = dict.fromkeys(estimates, 1.0) if prior_probabilities is None else dict(prior_probabilities)
    if set(weights) != set(estimates):
        raise ValueError(f"prior_probabilities must name exactly these models: {list(estimates)}")
    for name, weight in weights.items():
        if not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
            raise ValueError(f"the prior probability of {name!r} must be a positive number, not {weight!r}")

    scores = {name: estimate.log_evidence + math.log(weights[name]) for name, estimate in estimates.items()}
    names = sorted(scores, key=scores.__getitem__, reverse=True)
    values = np.array([estimates[name].log_evidence for name in names])
    errors = np.array([estimates[name].standard_error for name in names])
    factor_errors = np.append(0.0, np.hypot(errors[1:], errors[0]))
    probabilities = special.softmax([scores[name] for name in names])
    # The delta method: ∂p_i/∂(log Z_j) = p_i (δ_ij − p_j).
    jacobian = np.diag(probabilities) - np.outer(probabilities, probabilities)
    probability_errors = np.hypot.reduce(jacobian * errors, axis=1, initial=0.0)
    table = np.column_stack([values, errors, values - values[0], factor_errors, probabilities, probability_errors])
    return EstimateComparison(tuple(map(RankedEstimate, names, *table.T.tolist())))


def _require_comparable(estimates: Mapping[str, EvidenceEstimate]) -> None:
    if not isinstance(estimates, Mapping) or not estimates:
        raise ValueError("estimates must be a mapping from names to estimates, with at least one entry")
    for name, estimate in estimates.items():
        if not isinstance(estimate, EvidenceEstimate):
            raise TypeError(f"{name!r} is a {type(estimate).__name__}; pass the result of estimate_evidence")
        if not estimate.reliable:
            raise ValueError(f"the estimate for {name!r} is not reliable: {estimate.reason}")
    by_data = {estimate.data_digest: name for name, estimate in estimates.items() if estimate.data_digest}
    if len(by_data) > 1:
        first, second, *_ = by_data.values()
        raise ValueError(
            f"{first!r} and {second!r} observe different values, so their evidences cannot be compared; "
            "give both the same rows on the same scale (for a model of log y, observe y as pm.LogNormal)"
        )
