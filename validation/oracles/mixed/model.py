"""A mixed model as dense matrices, and its covariance parameters.

    t = A·c + e,   c = N·a + u,   u ~ N(0, S),   e ~ N(0, R),   a flat

The coefficients c are the design's weights, then any intercept, then each term's effects, level by level.

`random_effects` maps each term to the arguments of `RandomEffects`, with integer levels. `noise` has the arguments of
`AR1Noise` or of `GroupedNoise`. New rows have the same keys, with `design`, `targets` and `noise_weights`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from validation.oracles.scan import to_integer_matrix


class Parameters(NamedTuple):
    """Covariance parameters. Every array may have one leading batch axis."""

    alphas: np.ndarray  # (groups,)
    covariances: list[np.ndarray]  # (q, q) for each term
    beta: np.ndarray
    phi: np.ndarray  # 0 without AR(1) noise
    noise_ratios: np.ndarray  # (noise levels,), or a single 1


class Term(NamedTuple):
    name: str
    labels: np.ndarray  # those of the data in order, then any that only the new rows have
    level_count: int  # in the data
    values: np.ndarray  # (rows, q): 1 for the intercept, then the slopes
    is_correlated: bool
    has_intercept: bool
    columns: slice  # of A

    @property
    def effect_count(self) -> int:
        return self.values.shape[1]


def build_effect_values(term: Mapping[str, Any]) -> np.ndarray:
    """Return the value that multiplies each of the effects of `term`, in each row."""
    row_count = len(term["levels"])
    slopes = np.reshape(term.get("slopes", []), (row_count, -1))
    return np.column_stack([np.ones((row_count, int(term.get("intercept", True)))), slopes])


class DenseModel:
    """The matrices of one model. The options are those of a `Case`, and `new` holds rows to predict."""

    def __init__(self, design: np.ndarray, targets: np.ndarray, new: Any = None, **options: Any) -> None:
        self.targets, self.options, self.new = targets, options, new
        self.groups: Mapping[str, list[int]] = options.get("groups", {})
        self.noise: Mapping[str, Any] = options.get("noise", {})
        self.noise_weights = options.get("noise_weights", np.ones(len(targets)))
        self.noise_labels = np.unique(self.noise.get("levels", [0]))
        self.weight_count = design.shape[1] + options.get("intercept", False)
        self.terms: list[Term] = []
        start = self.weight_count
        for name, term in options.get("random_effects", {}).items():
            known, values = np.unique(term["levels"]), build_effect_values(term)
            labels = np.append(known, np.setdiff1d(new["random_effects"][name]["levels"] if new else known, known))
            columns = slice(start, start := start + len(labels) * values.shape[1])
            flags = term.get("correlated", True), term.get("intercept", True)
            self.terms.append(Term(name, labels, len(known), values, *flags, columns))
        self.columns = self.expand_rows(design, options.get("random_effects", {}))
        self.penalties = [
            np.array(options.get("penalties", {}).get(name, np.eye(len(columns))))
            for name, columns in self.groups.items()
        ]
        self.flat_basis = self._find_flat_basis()
        self.dof = len(targets) - self.flat_basis.shape[1]

    def expand_rows(self, design: Any, random_effects: Mapping[str, Any]) -> np.ndarray:
        """Return the rows of A for `design` and the levels and slopes in `random_effects`."""
        blocks = [design, np.ones((len(design), int(self.options.get("intercept", False))))]
        for term in self.terms:
            indicators = np.equal.outer(random_effects[term.name]["levels"], term.labels)
            values = build_effect_values(random_effects[term.name])
            blocks.append((indicators[:, :, None] * values[:, None]).reshape(len(design), -1))
        return np.hstack(blocks)

    def _find_flat_basis(self) -> np.ndarray:
        """Return N, with integer entries: the columns in no group, and the null space of each penalty."""
        identity = np.eye(self.columns.shape[1])
        grouped = [column for columns in self.groups.values() for column in columns]
        blocks = [np.delete(identity[:, : self.weight_count], grouped, axis=1)]
        for columns, penalty in zip(self.groups.values(), self.penalties, strict=True):
            blocks.append(identity[:, columns] @ find_null_basis(penalty))
        return np.hstack(blocks)

    def list_entries(self, parameters: Parameters) -> dict[str, np.ndarray]:
        """Return every reported entry of `parameters` by its label, in the order of a subject's `parameters`."""
        entries = {f"the SD of {name}": parameters.alphas[..., g] ** -0.5 for g, name in enumerate(self.groups)}
        for term, covariance in zip(self.terms, parameters.covariances, strict=True):
            sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
            for i, j in list_effect_pairs(term):
                product = sd[..., i] * sd[..., j]
                if i == j:
                    entries[f"SD {i} of {term.name}"] = sd[..., i]
                else:
                    correlation = covariance[..., i, j] / np.where(product > 0, product, np.inf)
                    entries[f"correlation {i}, {j} of {term.name}"] = correlation
                entries[f"covariance {i}, {j} of {term.name}"] = covariance[..., i, j]
        if "time" in self.noise:
            entries["φ"] = parameters.phi
        ratios = parameters.noise_ratios / parameters.noise_ratios[..., :1]
        entries |= {f"noise ratio {k}": ratios[..., k] for k in range(1, len(self.noise_labels))}
        return entries | {"the noise SD": parameters.beta**-0.5 * parameters.noise_ratios[..., 0]}

    def parse_entries(self, values: Any) -> Parameters:
        """Invert `list_entries` for one vector of `values`. The terms' SDs and correlations are redundant."""
        remaining = iter(values)
        group_sds = np.array([next(remaining) for _ in self.groups])
        covariances = [np.zeros((term.effect_count,) * 2) for term in self.terms]
        for term, covariance in zip(self.terms, covariances, strict=True):
            for i, j in list_effect_pairs(term):
                next(remaining)
                covariance[i, j] = covariance[j, i] = next(remaining)
        phi = next(remaining) if "time" in self.noise else 0.0
        *ratios, noise_sd = remaining
        with np.errstate(divide="ignore"):
            alphas = group_sds**-2.0
        return Parameters(alphas, covariances, np.array(noise_sd**-2.0), np.array(phi), np.array([1.0, *ratios]))


def list_effect_pairs(term: Term) -> list[tuple[int, int]]:
    """Return the indices of the free entries in the upper triangle of the covariance of `term`, by rows."""
    count = term.effect_count
    return [(i, j) for i in range(count) for j in range(i, count) if term.is_correlated or i == j]


def find_null_basis(penalty: np.ndarray) -> np.ndarray:
    basis, nullity = to_integer_matrix(penalty)[0].nullspace()
    return np.array(basis.tolist(), dtype=float)[:, :nullity]
