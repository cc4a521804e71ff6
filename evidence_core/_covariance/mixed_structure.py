"""The rows of a model with random terms or structured noise, in the coordinates that the sparse solver works in.

The dense columns are those of `VarianceComponents`: the whitened groups, an orthonormal basis of the flat directions,
and the targets' residual on that basis. So no cross-product holds a large mean. The variance components are the groups
and then the random terms.
"""

import copy
import math
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from evidence_core._covariance.levels import Indices
from evidence_core._covariance.noise import build_noise_structure, require_noise_rows, require_same_keys
from evidence_core._covariance.random_effects import RandomTerm, require_term
from evidence_core._covariance.variance_components import VarianceComponents
from evidence_core._input_validation import Array, Design, check_noise_weights, is_sparse, to_dense
from evidence_core._labels import get_row_index, require_same_index
from evidence_core._limits import check_array_size


class TermRows(NamedTuple):
    """Rows of one random term: each one's level, and its standardised values, in the shape (effects, points, rows)."""

    component: int
    codes: Indices
    values: Array


class NewRows(NamedTuple):
    """Validated rows to predict at."""

    design: Design
    noise_weights: Array | None
    terms: list[TermRows]
    noise: Any
    row_index: Any


class MixedStructure:
    """`columns` holds the dense columns, before the noise weights."""

    columns: Array

    def __init__(self, components: VarianceComponents, random_effects: Mapping[Any, Any], noise: Any) -> None:
        self.components = components
        row_count = components.summary.rows
        self.terms = [RandomTerm.from_specification(name, term, row_count) for name, term in random_effects.items()]
        self.noise, self._noise_type = build_noise_structure(noise, row_count), type(noise)
        self.group_ranks = components.group_ranks.tolist()
        self.group_count = len(self.group_ranks)
        self.names: tuple[Hashable, ...] = (*components.structure.names, *random_effects)
        for name in set(components.structure.names) & set(random_effects):
            raise ValueError(f"{name!r} names both a group and a random term: rename one of them")
        self.root_weights: Array | None = None
        self.mean_weight = components.summary.total_weight / row_count

    @classmethod
    def from_rows(
        cls,
        components: VarianceComponents,
        design: ArrayLike,
        targets: ArrayLike,
        noise_weights: ArrayLike | None,
        random_effects: Mapping[Any, Any],
        noise: Any,
    ) -> Self:
        """Transform the rows that `components` summarises, which have been validated."""
        dimensions = {"rows": np.shape(targets)[0], "columns": components.summary.columns}
        check_array_size("the dense design of a mixed model", dimensions, "give categories as random_effects")
        structure = cls(components, random_effects, noise)
        if noise_weights is not None:
            structure.root_weights = np.sqrt(np.asarray(noise_weights, float))
        rows, values = to_dense(design if is_sparse(design) else np.asarray(design)), np.asarray(targets, float)
        # Subtracting the means first keeps the digits of data that lie far from zero.
        means = components.summary.means
        if means is not None:
            rows, values = rows - means[:-1], values - means[-1]
        offsets, columns = structure.transform_design(rows, intercept_value=0.0)
        columns[:, : len(components.group_indices)] *= components.is_observed[components.group_indices]
        if means is not None:
            columns[:, -1] = components.summary.total_weight**-0.5
        structure.columns = np.vstack([*columns.T, (values - offsets) / components.target_norm]).T
        return structure

    @classmethod
    def from_components(cls, components: VarianceComponents) -> Self:
        """Use the reduced rows of `components`, which suffice without random terms or structured noise."""
        structure = cls(components, {}, None)
        flat_count = components.summary.rows - components.dof
        columns = block_diag(components.design, np.eye(flat_count))
        structure.columns = np.column_stack([columns, np.append(components.targets, np.zeros(flat_count))])
        return structure

    def select_term(self, index: int) -> Self:
        """Return the structure of the model that has only the random term at `index`."""
        selected = copy.copy(self)
        selected.terms = [self.terms[index]]
        selected.names = (*self.names[: self.group_count], self.terms[index].name)
        return selected

    def weight_rows(self, rows: Array) -> Array:
        """Multiply each row by the root of its noise weight."""
        return rows if self.root_weights is None else rows * self.root_weights[:, None]

    def transform_design(self, design: Array, intercept_value: float = 1.0) -> tuple[Array, Array]:
        """Return `offsets` and `columns`, such that the function is offsets + target_norm·columns·weights."""
        offsets, penalised, flat = self.components.transform_rows(design, intercept_value)
        return offsets, np.hstack([penalised, flat]) / self.components.target_norm

    @cached_property
    def coefficient_map(self) -> tuple[Array, Array]:
        """The result of `transform_design` for the rows that select any intercept, and then each weight."""
        summary = self.components.summary
        intercept = self.components.transform_rows(np.zeros((int(summary.intercept), summary.columns)))
        weights = self.components.transform_rows(np.eye(summary.columns), 0.0)
        offsets, penalised, flat = (np.concatenate(pair) for pair in zip(intercept, weights, strict=True))
        return offsets, np.hstack([penalised, flat]) / self.components.target_norm

    @cached_property
    def uncancelled_norms(self) -> Array:
        """The norm that each dense column would have if nothing cancelled in forming it."""
        summary = self.components.summary
        offsets, columns = (part[int(summary.intercept) :] for part in self.coefficient_map)
        norms = np.hypot.reduce(summary.factor, axis=0)
        return np.append(
            norms[:-1] @ np.abs(columns), (norms[-1] + norms[:-1] @ np.abs(offsets)) / self.components.target_norm
        )

    def encode_covariances(self, alphas: Array, beta: float, covariances: Any) -> list[Array]:
        """Validate the user's `covariances`. Return the root of each component's covariance over 1/`beta`."""
        covariances = {} if covariances is None else covariances
        require_same_keys(covariances, self.names[self.group_count :], "covariances", "random term")
        roots = list((self.components.group_norms / np.sqrt(alphas))[:, None, None])
        roots += [term.factorise_covariance(covariances[term.name]) for term in self.terms]
        return [math.sqrt(beta) * root[None] for root in roots]

    def check_new_rows(self, design: ArrayLike, noise_weights: Any, random_effects: Any, noise: Any) -> NewRows:
        """Validate the arguments of `predict`."""
        rows = self.components.summary.check_new_rows(design)
        row_count = rows.shape[0]
        random_effects = {} if random_effects is None else random_effects
        require_same_keys(random_effects, self.names[self.group_count :], "random_effects", "random term")
        terms = []
        for component, term in enumerate(self.terms, self.group_count):
            new_term = random_effects[term.name]
            require_term(new_term, term.name, row_count)
            values = term.standardise_new_rows(new_term)[:, None]
            terms.append(TermRows(component, term.factor.recode(new_term.factor), values))
        if not isinstance(noise, self._noise_type):
            expected = "None" if self._noise_type is type(None) else f"the new rows' {self._noise_type.__name__}"
            raise ValueError(f"noise must be {expected}, as the model's is, not {type(noise).__name__}")
        if noise is not None:
            require_noise_rows(noise, row_count)
        check_terms(random_effects, noise, design=design, noise_weights=noise_weights)
        return NewRows(rows, check_noise_weights(noise_weights, row_count), terms, noise, get_row_index(design))


def check_terms(random_effects: Any, noise: Any, **arrays: Any) -> Mapping[Any, Any]:
    """Return `random_effects` as a mapping. Every argument that carries a pandas index must carry the same one."""
    terms = {} if random_effects is None else random_effects
    if not isinstance(terms, Mapping):
        raise ValueError(f"random_effects must map names to RandomEffects, not be a {type(terms).__name__}")
    indexes = {name: get_row_index(value) for name, value in arrays.items()}
    indexes |= {f"random_effects[{name!r}]": getattr(term, "row_index", None) for name, term in terms.items()}
    require_same_index(**indexes, noise=getattr(noise, "row_index", None))
    return terms
