"""Random terms, as the core's `RandomEffects`."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from evidence_core import RandomEffects
from validation.tables.formula.inputs import InputRows
from validation.tables.formula.sample import Sample
from validation.tables.formula.special_terms import ParsedRandomTerm
from validation.tables.options import TableError, quote_text
from validation.tables.regression.grouping import NEW_LEVEL, Grouping, build_grouping
from validation.tables.regression.terms import add_numeric_input


@dataclass(frozen=True, eq=False)
class RandomEffectsTerm:
    """Correlated effects for each level of `grouping`: an intercept if `has_intercept`, then a slope on each input.

    `prior_factor` multiplies the prior's scale. It is not 1 only for a lone slope in a weighted sample, whose prior
    refers to the weighted root mean square of x where the core uses the unweighted one.
    """

    name: str
    grouping: Grouping
    has_intercept: bool
    slope_inputs: tuple[int, ...]
    effect_names: tuple[str, ...]
    prior_factor: float

    @property
    def key(self) -> Hashable:
        """Equal for the same term in two formulas."""
        return frozenset(self.grouping.inputs), frozenset(self.slope_inputs), self.has_intercept

    @property
    def column_count(self) -> int:
        return len(self.grouping.labels) * len(self.effect_names)

    def build_covariates(self, rows: InputRows) -> np.ndarray:
        """Return the variable that each effect multiplies, with a row for each of `rows`."""
        intercept = [np.ones(len(rows))] if self.has_intercept else []
        return np.column_stack([*intercept, *(rows[index] for index in self.slope_inputs)])

    def build_specification(self, rows: InputRows) -> RandomEffects:
        slopes = self.build_covariates(rows)[:, int(self.has_intercept) :] if self.slope_inputs else None
        return RandomEffects(self.grouping.encode(rows), slopes, intercept=self.has_intercept)

    def compute_contribution(self, effects: np.ndarray, rows: InputRows) -> np.ndarray:
        """Return the term's part of the fitted values, given `effects` with a row for each level."""
        levels = self.grouping.encode(rows)
        return np.vecdot(self.build_covariates(rows), effects[levels]) * (levels != NEW_LEVEL)


def build_random_term(parsed: ParsedRandomTerm, sample: Sample) -> RandomEffectsTerm:
    grouping = build_grouping(parsed.groups, sample)
    level_count = len(grouping.labels)
    if level_count < 2 or (level_count == len(sample.rows) and not sample.has_known_variances):
        raise TableError(
            "A random term needs two levels or more, and fewer than rows unless --variances gives the noise. "
            f"{quote_text(grouping.name)} has {level_count:,}."
        )
    slope_inputs = tuple(add_numeric_input(code, "A random slope", sample) for code in parsed.slopes)
    slope_names = [sample.factors.format_name(code) for code in parsed.slopes]
    effects = " + ".join(slope_names if parsed.has_intercept else ["0", *slope_names]) or "1"
    name = f"({effects} | {grouping.name})"
    for input_index, slope_name in zip(slope_inputs, slope_names, strict=True):
        values = sample.rows[input_index]
        if not np.any(values != (values[0] if parsed.has_intercept else 0)):
            raise TableError(f"{quote_text(name)} has a slope on {quote_text(slope_name)}, which is constant.")

    effect_names = ("Intercept",) * parsed.has_intercept + tuple(slope_names)
    prior_factor = 1.0
    if sample.weights is not None and slope_inputs and len(effect_names) == 1:
        values = sample.rows[slope_inputs[0]]
        prior_factor = float(np.hypot.reduce(np.abs(values)) / np.hypot.reduce(values * np.sqrt(sample.weights)))
    return RandomEffectsTerm(name, grouping, parsed.has_intercept, slope_inputs, effect_names, prior_factor)
