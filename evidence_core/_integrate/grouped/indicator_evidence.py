"""The integrated evidence of a model whose indicator groups are solved as random terms."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._covariance.indicators import IndicatorLayout
from evidence_core._covariance.mixed_structure import MixedStructure
from evidence_core._input_validation import Array
from evidence_core._integrate.grouped.evidence import GroupedEvidence, integrate_groups
from evidence_core._integrate.grouped.mixed_evidence import MixedEvidence, integrate_mixed_model
from evidence_core.grouped import GroupedModel
from evidence_core.prediction import Mixture
from evidence_core.priors import GroupScales, HalfCauchy


@dataclass(frozen=True, eq=False, repr=False)
class IndicatorEvidence(GroupedEvidence):
    """`_restated` is the same integral, of the model with random terms. What it lacks comes from the dense solver."""

    _layout: IndicatorLayout = field(repr=False)
    _restated: MixedEvidence = field(repr=False)

    @property
    def improper(self) -> frozenset[str]:
        return self._restated.improper

    @property
    def mean(self) -> Array:
        return self._mean_and_sd[0].copy()

    @property
    def sd(self) -> Array:
        return self._mean_and_sd[1].copy()

    @property
    def intercept(self) -> float | None:
        return self._restated.intercept

    @property
    def intercept_sd(self) -> float | None:
        return self._restated.intercept_sd

    @property
    def noise_variance(self) -> float:
        return self._restated.noise_variance

    @property
    def gamma(self) -> dict[Hashable, float]:
        return self._layout.order_groups(self._restated.gamma)

    @property
    def group_sd(self) -> dict[Hashable, float]:
        return self._layout.order_groups(self._restated._average_sds(np.log, np.exp))

    def _compute_sd_quantiles(self, probability: float) -> dict[Hashable, float]:
        quantiles = self._restated.quantile(probability)
        return self._layout.order_groups(quantiles.group_sd | {name: sd.item() for name, sd in quantiles.sd.items()})

    def predict(self, design: ArrayLike, noise_weights: ArrayLike | None = None) -> Mixture:
        rows = self._layout.split_rows(design)
        if rows is None:
            return self._dense.predict(design, noise_weights)
        return self._restated.predict(rows[0], noise_weights, random_effects=rows[1])

    @cached_property
    def _mean_and_sd(self) -> Array:
        restated = self._restated
        prior_sds = restated._average_sds(np.square, np.sqrt)
        return self._layout.merge_moments(restated.mean, restated.sd, restated.effects, prior_sds)

    @property
    def covariance(self) -> Array:
        return self._dense.covariance

    @cached_property
    def _dense(self) -> GroupedEvidence:
        if self._restated.beta is None:
            return integrate_groups(self.model, self.prior)
        return integrate_mixed_model(self.model, self.prior, self._restated.beta)


def integrate_indicator_model(
    model: GroupedModel, prior: HalfCauchy | GroupScales, beta: float | None
) -> GroupedEvidence:
    """Integrate `model` by the sparse solver, under the prior that the dense solver would give its groups."""
    layout, restated = cast(IndicatorLayout, model._layout), model._restated
    structure = restated._sparse_system[0]
    scales = dict(prior.scales) if isinstance(prior, GroupScales) else {}
    kind = HalfCauchy if isinstance(prior, HalfCauchy) else float
    norms = _compute_projected_norms(structure)
    for name in layout.structure.names:
        scales.setdefault(name, kind(math.sqrt(model.rows) / norms[name]))
    for term in structure.terms:  # A term's scale is in the units of its standardised column.
        scale, unit = scales[term.name], term.scales.item()
        scales[term.name] = HalfCauchy(scale.scale * unit) if isinstance(scale, HalfCauchy) else scale * unit
    evidence = integrate_mixed_model(restated, GroupScales(scales, prior.scale), beta)
    return IndicatorEvidence(evidence.log_evidence, evidence.error, prior, model, None, layout, evidence)


def _compute_projected_norms(structure: MixedStructure) -> dict[Hashable, float]:
    """Return the Frobenius norm of each group's weighted columns, with the flat directions projected out."""
    norms = structure.components.group_norms.tolist()
    flat = structure.weight_rows(structure.columns[:, sum(structure.group_ranks) : -1])
    for term in structure.terms:
        column = structure.weight_rows(term.columns.T)[:, 0] * term.scales
        projections = [np.bincount(term.factor.codes, column * direction) for direction in flat.T]
        norms.append(math.sqrt(max(column @ column - np.square(projections).sum(), 0.0)) or 1.0)
    return dict(zip(structure.names, norms, strict=True))
