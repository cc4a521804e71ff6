"""Bayes factors and posterior probabilities for several models of the same targets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._covariance.noise import AR1Noise, GroupedNoise
from evidence_core._covariance.random_effects import RandomEffects
from evidence_core._display import ResultTable, Tabular
from evidence_core._integrate.coefficients import average_by_label
from evidence_core._integrate.grouped.evidence import GroupedEvidence
from evidence_core._integrate.grouped.mixed_evidence import MixedEvidence
from evidence_core._integrate.integration import IntegratedEvidence, integrate
from evidence_core._labels import require_same_rows
from evidence_core.grouped import GroupedModel
from evidence_core.model import LinearModel
from evidence_core.prediction import Coefficients, Mixture
from evidence_core.priors import AnyPrior, ZellnerFamily, check_positive_number

Model = LinearModel | GroupedModel
Evidence = IntegratedEvidence | GroupedEvidence


@dataclass(frozen=True)
class Ranked:
    """One model's entry in a comparison.

    Attributes
    ----------
    name : str
        The model's name.
    log_evidence : float
        Its log Z, in nats.
    log_bayes_factor : float
        Against the model in the first entry.
    probability : float
        Its posterior probability, among the models compared.
    rank : int
        The number of its independent columns, the intercept aside.
    evidence : IntegratedEvidence or GroupedEvidence
        The full result of `integrate`.
    """

    name: str
    log_bayes_factor: float
    probability: float
    evidence: Evidence

    @property
    def log_evidence(self) -> float:
        return self.evidence.log_evidence

    @property
    def rank(self) -> int:
        """The number of independent columns, the intercept aside."""
        return self.evidence.model.rank


@dataclass(frozen=True, repr=False)
class Comparison(Tabular):
    """The models, most probable first, which `compare` returns.

    Iterate over it, look a model up by name, or print it. Each entry has `name`, `log_evidence`, `log_bayes_factor`,
    `probability`, `rank` and `evidence`.

    Attributes
    ----------
    ranking : tuple of Ranked
        The entries, in order.
    best : Ranked
        The first entry.
    coefficients : Coefficients
        The mean and SD of each weight, averaged over the models.
    """

    ranking: tuple[Ranked, ...]

    @property
    def best(self) -> Ranked:
        return self.ranking[0]

    def log_bayes_factor(self, name: str, against: str) -> float:
        """The log Bayes factor between two of the models. Their prior probabilities play no part in it.

        Parameters
        ----------
        name, against : str
            The names of the two models.

        Returns
        -------
        float
            In nats. It is positive where the data favour `name`.

        Raises
        ------
        KeyError
            If there is no model of that name.

        Examples
        --------
        >>> import numpy as np
        >>> from evidence_core import LinearModel, compare
        >>> powers = np.arange(1.0, 8.0)[:, None] ** [1, 2]
        >>> targets = [1.1, 1.8, 3.2, 3.9, 5.2, 5.8]
        >>> line = LinearModel(powers[:6, :1], targets, intercept=True)
        >>> curve = LinearModel(powers[:6], targets, intercept=True)
        >>> ranking = compare({"line": line, "curve": curve})
        >>> round(ranking.log_bayes_factor("line", against="curve"), 2)
        2.3
        """
        return self[name].log_evidence - self[against].log_evidence

    @cached_property
    def coefficients(self) -> Coefficients:
        """The weights averaged over the models, and matched by the labels of their columns.

        Raises ValueError if a model's columns have no labels, or if one label stands for different numbers.
        """
        return average_by_label({entry.name: entry.evidence for entry in self}, [entry.probability for entry in self])

    def predict(
        self,
        designs: Mapping[str, ArrayLike],
        noise_weights: ArrayLike | None = None,
        *,
        random_effects: Mapping[str, Mapping[Any, RandomEffects]] | None = None,
        noise: Mapping[str, AR1Noise | GroupedNoise] | None = None,
    ) -> Mixture:
        """The models' predictions of the same new rows, averaged by the models' probabilities.

        Parameters
        ----------
        designs : mapping
            For each model's name, the new rows in that model's own columns.
        noise_weights : array_like of shape (m,), optional
            The noise precision of each new row, as a multiple of β. 1 by default.
        random_effects, noise : mapping, optional
            For the name of each model that has them, the argument that its own `predict` takes.

        Returns
        -------
        Mixture
            With `mean`, `sd`, `function_sd`, `interval` and `log_density`.

        Raises
        ------
        ValueError
            If a model has no design, if the designs differ in their rows, or if a model refuses its own.

        Examples
        --------
        >>> import numpy as np
        >>> from evidence_core import LinearModel, compare
        >>> powers = np.arange(1.0, 8.0)[:, None] ** [1, 2]
        >>> targets = [1.1, 1.8, 3.2, 3.9, 5.2, 5.8]
        >>> line = LinearModel(powers[:6, :1], targets, intercept=True)
        >>> curve = LinearModel(powers[:6], targets, intercept=True)
        >>> ranking = compare({"line": line, "curve": curve})
        >>> ranking.predict({"line": powers[6:, :1], "curve": powers[6:]}).mean.round(2)
        array([6.87])
        """
        if not isinstance(designs, Mapping) or set(designs) != set(self._entries_by_name):
            raise ValueError(f"designs must map each of these models to its new rows: {list(self._entries_by_name)}")
        require_same_rows(**{f"designs[{name!r}]": design for name, design in designs.items()})
        mixtures = []
        for entry in self:
            with _prefix_errors(entry.name):
                structure: dict[str, Any] = {}
                if isinstance(entry.evidence, MixedEvidence):
                    structure["random_effects"] = (random_effects or {}).get(entry.name)
                    structure["noise"] = (noise or {}).get(entry.name)
                mixtures.append(entry.evidence.predict(designs[entry.name], noise_weights=noise_weights, **structure))
        counts = {entry.name: len(mixture.mean) for entry, mixture in zip(self, mixtures, strict=True)}
        if len(set(counts.values())) > 1:
            raise ValueError(f"designs must describe the same new rows, but their numbers of rows are {counts}")
        return Mixture.average(mixtures, [entry.probability for entry in self])

    def __iter__(self) -> Iterator[Ranked]:
        return iter(self.ranking)

    def __len__(self) -> int:
        return len(self.ranking)

    def __getitem__(self, name: str) -> Ranked:
        return self._entries_by_name[name]

    @cached_property
    def _entries_by_name(self) -> dict[str, Ranked]:
        return {entry.name: entry for entry in self}

    def _build_table(self) -> ResultTable:
        formats = {"rank": "d", "log_evidence": ".3f", "log_bayes_factor": ".3f", "probability": ".4g"}
        columns = {name: [getattr(entry, name) for entry in self] for name in formats}
        return ResultTable("model", [entry.name for entry in self], columns, formats)


def compare(
    models: Mapping[str, Model | Evidence],
    prior: AnyPrior | None = None,
    *,
    prior_probabilities: Mapping[str, float] | None = None,
) -> Comparison:
    """Rank models of the same targets by their evidence, with the precisions integrated out.

    Parameters
    ----------
    models : mapping
        From a name to a `LinearModel` or a `GroupedModel`. A model that needs a prior of its own goes in as the result
        of `integrate`.
    prior : ZellnerSiow, GPrior, NormalGamma, GammaPriors, HalfCauchy or GroupScales, optional
        The prior on the precisions, for the models that are not yet integrated. By default a `LinearModel` gets
        ``ZellnerSiow()``, and a `GroupedModel` gets ``HalfCauchy()``.
    prior_probabilities : mapping, optional
        A positive weight for each name. They need not sum to 1. By default the models are equally probable.

    Returns
    -------
    Comparison
        The models, most probable first, with their averaged coefficients and predictions.

    Raises
    ------
    ValueError
        Where a Bayes factor would have no meaning: the models are of different targets, only some have an intercept or
        another improper prior, one fits exactly, or several imitate an intercept with their columns under a Zellner
        prior. Also if `integrate` refuses a model.

    Examples
    --------
    >>> import numpy as np
    >>> from evidence_core import LinearModel, compare
    >>> powers = np.arange(1.0, 8.0)[:, None] ** [1, 2]
    >>> targets = [1.1, 1.8, 3.2, 3.9, 5.2, 5.8]
    >>> line = LinearModel(powers[:6, :1], targets, intercept=True)
    >>> curve = LinearModel(powers[:6], targets, intercept=True)
    >>> ranking = compare({"line": line, "curve": curve})
    >>> ranking
    model  rank  log_evidence  log_bayes_factor  probability
    line      1        -4.143             0.000       0.9087
    curve     2        -6.441            -2.298      0.09128
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a mapping from names to models, with at least one entry")
    weights = dict.fromkeys(models, 1.0) if prior_probabilities is None else dict(prior_probabilities)
    if set(weights) != set(models):
        raise ValueError(f"prior_probabilities must name exactly these models: {list(models)}")
    for name, weight in weights.items():
        check_positive_number(f"the prior probability of {name!r}", weight)
    if prior is None or isinstance(prior, ZellnerFamily):
        _check_implicit_intercepts(models)
    evidences = {name: _integrate_finite(name, model, prior) for name, model in models.items()}
    _check_comparable(evidences)

    log_posteriors = {name: evidences[name].log_evidence + math.log(weights[name]) for name in models}
    order = sorted(log_posteriors, key=log_posteriors.__getitem__, reverse=True)
    odds = np.exp([log_posteriors[name] - log_posteriors[order[0]] for name in order])
    probabilities = (odds / odds.sum()).tolist()
    best = evidences[order[0]].log_evidence
    ranking = tuple(
        Ranked(name, evidences[name].log_evidence - best, probability, evidences[name])
        for name, probability in zip(order, probabilities, strict=True)
    )
    return Comparison(ranking)


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    """Prefix the message of a TypeError or ValueError with the model's `name`."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name!r}: {error}") from None


def _check_implicit_intercepts(models: Mapping[str, Model | Evidence]) -> None:
    """Refuse several models with a constant in their span. One is allowed, since it tests for a zero mean."""
    implicit = [name for name, model in models.items() if _has_implicit_intercept(model)]
    if len(implicit) < 2:
        return
    prefix = "every model has" if len(implicit) == len(models) else f"{implicit[0]!r} and {implicit[1]!r} each have"
    raise ValueError(
        f"{prefix} a column of ones, or columns that add up to one, but no intercept. This prior would shrink the mean "
        "of the targets towards zero, so the ranking would depend on their origin: give each model intercept=True. "
        "To shrink the mean on purpose, compare the results of integrate(model)"
    )


def _has_implicit_intercept(model: Model | Evidence) -> bool:
    return isinstance(model, LinearModel) and model.decomposition.prior.mean is None and model.summary.spans_constant


def _integrate_finite(name: str, model: Model | Evidence, prior: AnyPrior | None) -> Evidence:
    with _prefix_errors(name):
        evidence = model if isinstance(model, Evidence) else integrate(model, prior)
    if evidence.log_evidence == math.inf:
        raise ValueError(f"{name!r} fits the targets exactly, so its evidence is infinite and no Bayes factor exists")
    return evidence


def _check_comparable(evidences: Mapping[str, Evidence]) -> None:
    (first, reference), *others = evidences.items()
    for name, evidence in others:
        if evidence.model.fingerprint != reference.model.fingerprint:
            raise ValueError(
                f"{first!r} ({reference.model.rows} rows) and {name!r} ({evidence.model.rows} rows) "
                "are models of different targets, so their evidences cannot be compared"
            )
        if unshared := evidence.improper ^ reference.improper:
            raise ValueError(
                f"only one of {first!r} and {name!r} has an improper prior on the "
                f"{' and on the '.join(sorted(unshared))}, so their Bayes factor would be an arbitrary number"
            )
        reference_model, model = reference.model, evidence.model
        if (
            isinstance(reference_model, GroupedModel)
            and isinstance(model, GroupedModel)
            and reference_model._solved_model.components.has_different_flat_part(model._solved_model.components)
        ):
            raise ValueError(
                f"{first!r} and {name!r} have different flat parts, so their Bayes factor would be arbitrary. "
                "Give both the same flat columns, in the same units, and put what a penalty leaves free in a group or "
                "among those columns"
            )
