"""The parts of a formula that make it a mixed model: random terms, a noise structure, and known variances."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from validation.tables.formula.inputs import InputRows
from validation.tables.formula.parsing import Formula
from validation.tables.formula.sample import Sample
from validation.tables.regression.noise import AutoregressiveTerm, GroupedNoiseTerm, build_noise_term
from validation.tables.regression.random_terms import RandomEffectsTerm, build_random_term


@dataclass(frozen=True)
class FormulaCovariance:
    """`beta` is the noise precision of a row of average weight if the variances are known, and otherwise None."""

    random_terms: tuple[RandomEffectsTerm, ...] = ()
    noise: AutoregressiveTerm | GroupedNoiseTerm | None = None
    beta: float | None = None

    @classmethod
    def from_formula(cls, formula: Formula, sample: Sample) -> "FormulaCovariance":
        random_terms = tuple(build_random_term(parsed, sample) for parsed in formula.random_terms)
        beta = sample.mean_weight if sample.has_known_variances else None
        return cls(random_terms, build_noise_term(formula, sample), beta)

    @property
    def is_mixed(self) -> bool:
        return bool(self.random_terms or self.noise or self.beta)

    @property
    def baseline(self) -> "FormulaCovariance":
        """The parts that come from options and not from the formula, which the baseline model shares."""
        return FormulaCovariance((), self.noise if isinstance(self.noise, GroupedNoiseTerm) else None, self.beta)

    def build_arguments(self, rows: InputRows) -> dict[str, Any]:
        """Return the keywords `random_effects` and `noise` of the core's model or prediction, where they apply."""
        arguments: dict[str, Any] = {}
        if self.random_terms:
            arguments["random_effects"] = {term.name: term.build_specification(rows) for term in self.random_terms}
        if self.noise:
            arguments["noise"] = self.noise.build_specification(rows)
        return arguments

    def compute_random_part(self, evidence: Any, rows: InputRows) -> np.ndarray:
        """Return the sum of the random terms at `rows`, under the posterior means in `evidence`."""
        parts = (term.compute_contribution(evidence.effects[term.name].mean, rows) for term in self.random_terms)
        return sum(parts, np.zeros(len(rows)))
