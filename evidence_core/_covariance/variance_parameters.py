"""A mixed model's covariance parameters and level effects, in the user's units."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from evidence_core._accuracy import EPSILON
from evidence_core._covariance.mixed_structure import MixedStructure
from evidence_core._covariance.noise import AR1Structure, GroupedStructure
from evidence_core._display import ResultTable, Tabular
from evidence_core._input_validation import Array


@dataclass(frozen=True, eq=False, repr=False)
class VarianceParameters(Tabular):
    """One value for each covariance parameter of a model: an estimate, a quantile, or a limit of an interval.

    Quantiles and limits are taken entry by entry, so their matrices need not be positive semidefinite.

    Attributes
    ----------
    sd : dict of ndarray of shape (q,)
        By random term: the SD of its intercept, if it has one, and then of each slope.
    correlation, covariance : dict of ndarray of shape (q, q)
        By random term. An effect whose SD is zero has the correlation 0 with the others.
    group_sd : dict of float
        By penalised group: α^(−1/2).
    noise_sd : float
        β^(−1/2). Under `GroupedNoise` it is the first level's.
    phi : float or None
        The correlation of `AR1Noise` at a distance of one step.
    noise_ratios : dict of float, or None
        By level of `GroupedNoise`: its noise SD over `noise_sd`.
    """

    sd: dict[Hashable, Array]
    correlation: dict[Hashable, Array]
    covariance: dict[Hashable, Array]
    group_sd: dict[Hashable, float]
    noise_sd: float
    phi: float | None
    noise_ratios: dict[Hashable, float] | None
    _rows: tuple[tuple[str, float], ...]

    def _build_table(self) -> ResultTable:
        labels, values = zip(*self._rows, strict=True)
        return ResultTable("parameter", labels, {"value": values})


@dataclass(frozen=True, eq=False, repr=False)
class LevelEffects(Tabular):
    """The posterior of each level's effects in one random term. The means are the BLUPs.

    Attributes
    ----------
    levels : tuple
        The labels, sorted or in category order.
    names : tuple
        "(intercept)", if the term has one, and then each slope's label or position.
    mean, sd : ndarray of shape (levels, q)
        The SD includes the uncertainty of the flat weights, which lme4's conditional SD leaves out.
    """

    levels: tuple[Hashable, ...]
    names: tuple[Hashable, ...]
    mean: Array
    sd: Array

    def _build_table(self) -> ResultTable:
        columns: dict[str, Array] = {}
        for index, name in enumerate(self.names):
            columns |= {f"mean[{name}]": self.mean[:, index], f"sd[{name}]": self.sd[:, index]}
        return ResultTable("level", self.levels, columns)


class Entry(NamedTuple):
    """One scalar parameter. `row` and `column` index a component's effects, or `row` a level of the noise."""

    kind: Literal["sd", "correlation", "covariance", "noise_sd", "phi", "noise_ratio"]
    component: int = -1
    row: int = 0
    column: int = 0


class ParameterLayout:
    """The scalar parameters of `structure`, as the entries of one vector."""

    def __init__(self, structure: MixedStructure) -> None:
        self._structure = structure
        self._transforms = [*(1 / structure.components.group_norms)[:, None, None]]
        self._transforms += [term.transform for term in structure.terms]
        self.entries = [Entry("sd", component) for component in range(structure.group_count)]
        for component, term in enumerate(structure.terms, structure.group_count):
            effects = range(term.effect_count)
            pairs = [(row, column) for row in effects for column in range(row) if term.is_correlated]
            self.entries += [Entry("sd", component, row, row) for row in effects]
            self.entries += [Entry("correlation", component, *pair) for pair in pairs]
            self.entries += [Entry("covariance", component, *pair) for pair in pairs]
        self.entries.append(Entry("noise_sd"))
        if isinstance(structure.noise, AR1Structure):
            self.entries.append(Entry("phi"))
        if isinstance(structure.noise, GroupedStructure):
            self.entries += [Entry("noise_ratio", row=level) for level in range(structure.noise.class_count)]

    def compute_entry(self, entry: Entry, root: Array, noise_parameters: Array, noise_sds: Array) -> Array:
        """Evaluate `entry` at several points. `root` is its component's, and `noise_sds` holds the unscaled σ."""
        if entry.kind == "noise_sd":
            return noise_sds * self._structure.noise.compute_reference_ratios(noise_parameters)
        if entry.kind == "phi":
            return np.tanh(noise_parameters[:, 0])
        if entry.kind == "noise_ratio":
            return np.exp(noise_parameters[:, entry.row] - noise_parameters[:, 0])
        first, second = (self._transforms[entry.component][index] @ root for index in (entry.row, entry.column))
        if entry.kind == "sd":
            return noise_sds * np.hypot.reduce(np.abs(first), axis=1)
        if entry.kind == "covariance":
            return np.vecdot(first * noise_sds[:, None], second * noise_sds[:, None])
        norms = np.hypot.reduce(np.abs(first), axis=1) * np.hypot.reduce(np.abs(second), axis=1)
        correlations = np.vecdot(first, second) / np.where(norms > 0, norms, 1.0)
        return np.where(np.abs(correlations) > 1 - 4 * EPSILON, np.sign(correlations), correlations)

    def compute_entries(self, roots: Sequence[Array], noise_parameters: Array, noise_sds: Array) -> Array:
        """Evaluate every entry, in the rows, at several points."""
        roots = [*roots, np.zeros(0)]  # The noise's entries have the component −1.
        return np.array(
            [self.compute_entry(each, roots[each.component], noise_parameters, noise_sds) for each in self.entries]
        )

    def build_parameters(self, values: Array) -> VarianceParameters:
        """Label the vector `values`."""
        structure = self._structure
        sds = [np.zeros(len(transform)) for transform in self._transforms]
        correlations, covariances = [np.eye(len(sd)) for sd in sds], [np.diag(sd) for sd in sds]
        noise: dict[str, list[float]] = {"noise_sd": [], "phi": [], "noise_ratio": []}
        rows = []
        for entry, value in zip(self.entries, values.tolist(), strict=True):
            kind, component, row, column = entry
            if kind == "sd":
                sds[component][row], covariances[component][row, row] = value, value * value
            elif kind in noise:
                noise[kind].append(value)
            else:
                matrix = (correlations if kind == "correlation" else covariances)[component]
                matrix[row, column] = matrix[column, row] = value
            if kind != "covariance":
                rows.append((self._format_label(entry), value))
        count, ratios = structure.group_count, None
        if isinstance(structure.noise, GroupedStructure):
            ratios = dict(zip(structure.noise.factor.labels, noise["noise_ratio"], strict=True))
        sd, correlation, covariance = (
            dict(zip(structure.names[count:], arrays[count:], strict=True))
            for arrays in (sds, correlations, covariances)
        )
        group_sd = {name: float(each[0]) for name, each in zip(structure.names[:count], sds, strict=False)}
        phi = next(iter(noise["phi"]), None)
        return VarianceParameters(sd, correlation, covariance, group_sd, noise["noise_sd"][0], phi, ratios, tuple(rows))

    def _format_label(self, entry: Entry) -> str:
        structure = self._structure
        if entry.kind == "noise_ratio" and isinstance(structure.noise, GroupedStructure):
            return f"noise_ratio[{structure.noise.factor.labels[entry.row]}]"
        if entry.component < 0:
            return entry.kind
        if entry.component < structure.group_count:
            return f"sd[{structure.names[entry.component]}]"
        term = structure.terms[entry.component - structure.group_count]
        effects = ", ".join(str(term.effect_names[index]) for index in sorted({entry.row, entry.column}))
        return f"{entry.kind}[{term.name}: {effects}]"


def label_effects(structure: MixedStructure, moments: Sequence[tuple[Array, Array]]) -> dict[Hashable, LevelEffects]:
    """Label each term's means and SDs."""
    pairs = zip(structure.terms, moments, strict=True)
    return {term.name: LevelEffects(term.factor.labels, term.effect_names, *each) for term, each in pairs}
