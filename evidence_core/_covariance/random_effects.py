"""A random term: each level of a factor has q effects, drawn from one Gaussian with a q × q covariance."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from evidence_core import _input_validation, _labels
from evidence_core._covariance.levels import Factor, encode_factor
from evidence_core._input_validation import Array

MAX_EFFECTS = 20
_MIN_EIGENVALUE = 1e-12  # of the standardised columns' mean cross-products, below which they are collinear
_COVARIANCE_ROUNDING = 1e-12  # of a given covariance, on a unit diagonal


class RandomEffects:
    """A random term of a `GroupedModel`: an intercept, slopes, or both, for each level of a factor.

    Parameters
    ----------
    levels : sequence of shape (n,)
        A hashable label for each row. Tuples serve for an interaction, such as wafers within lots.
    slopes : array_like of shape (n,) or (n, s), optional
        The variables whose slopes differ between the levels.
    intercept : bool, default True
        Whether each level has an intercept. It comes before the slopes.
    correlated : bool, default True
        Whether a level's effects have a full covariance matrix, or a diagonal one.

    Raises
    ------
    ValueError
        If a label is missing, a slope is not finite, the lengths differ, or the term has no effects.

    Examples
    --------
    >>> from evidence_core import RandomEffects
    >>> RandomEffects(["a", "a", "b", "b"], slopes=[0, 1, 0, 1])
    RandomEffects(rows=4, levels=2, effects=2, correlated=True)
    """

    def __init__(
        self, levels: Any, slopes: ArrayLike | None = None, intercept: bool = True, correlated: bool = True
    ) -> None:
        for name, value in (("intercept", intercept), ("correlated", correlated)):
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {value!r}")
        _labels.require_same_rows(levels=levels, slopes=slopes)
        self.intercept, self.correlated = bool(intercept), bool(correlated)
        self.row_index = _labels.get_row_index(slopes if _labels.get_row_index(levels) is None else levels)
        self.factor = encode_factor(levels, "levels")
        row_count = len(self.factor.codes)
        values = np.zeros((row_count, 0)) if slopes is None else _input_validation.check_finite_array(slopes, "slopes")
        if values.ndim not in (1, 2) or len(values) != row_count:
            raise ValueError(f"slopes must have a row for each of the {row_count} labels, but has shape {values.shape}")
        self.slopes = np.array(values[:, None] if values.ndim == 1 else values)
        series_name = getattr(slopes, "name", None) if values.ndim == 1 else None
        self.slope_names = _labels.get_column_labels(slopes) if series_name is None else (series_name,)
        if not (intercept or self.slopes.shape[1]):
            raise ValueError("a random term with intercept=False needs slopes")

    def __repr__(self) -> str:
        sizes = f"rows={len(self.slopes)}, levels={len(self.factor.labels)}"
        return f"RandomEffects({sizes}, effects={self.intercept + self.slopes.shape[1]}, correlated={self.correlated})"


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """A term in standardised coordinates, which do not depend on the slopes' units or on an immaterial origin.

    Each slope has `centres` subtracted, and is divided by `scales`. `columns` has a row for each effect.
    """

    name: Hashable
    specification: RandomEffects
    centres: Array
    scales: Array
    columns: Array

    @classmethod
    def from_specification(cls, name: Hashable, specification: Any, row_count: int) -> Self:
        require_term(specification, name, row_count)
        slopes = specification.slopes
        if specification.intercept + slopes.shape[1] > MAX_EFFECTS:
            raise ValueError(f"random_effects[{name!r}] has more than {MAX_EFFECTS} effects for each level")
        is_centred = specification.intercept and specification.correlated
        centres = slopes.mean(axis=0) if is_centred else np.zeros(slopes.shape[1])
        largest = np.abs(slopes - centres).max(axis=0)
        if np.all(largest > 0):
            scales = largest * np.sqrt(np.square((slopes - centres) / largest).mean(axis=0))
            columns = _standardise(slopes, centres, scales, specification.intercept)
            gram = columns @ columns.T / row_count
            # The variances of uncorrelated effects multiply the columns' outer products, so those must be independent.
            if np.linalg.eigvalsh(gram if specification.correlated else np.square(gram))[0] > _MIN_EIGENVALUE:
                return cls(name, specification, centres, scales, columns)
        raise ValueError(
            f"the slopes of random_effects[{name!r}] are zero, or collinear with one another or with its intercept, "
            "so the data cannot determine their covariance: drop a slope"
        )

    @property
    def factor(self) -> Factor:
        return self.specification.factor

    @property
    def effect_count(self) -> int:
        return len(self.columns)

    @property
    def is_correlated(self) -> bool:
        return self.specification.correlated and self.effect_count > 1

    @property
    def effect_names(self) -> tuple[Hashable, ...]:
        slope_names = self.specification.slope_names or range(len(self.scales))
        return ("(intercept)",) * self.specification.intercept + tuple(slope_names)

    @property
    def transform(self) -> Array:
        """The matrix that maps standardised effects to the user's."""
        transform = np.diag(np.append(np.ones(int(self.specification.intercept)), 1 / self.scales))
        if self.specification.intercept:
            transform[0, 1:] = -self.centres / self.scales
        return transform

    def standardise_new_rows(self, new_rows: RandomEffects) -> Array:
        """Return the standardised columns of `new_rows`, whose slopes are matched by label where both have labels."""
        if new_rows.slopes.shape[1] != len(self.scales):
            raise ValueError(
                f"random_effects[{self.name!r}] must have {len(self.scales)} slope(s), "
                f"but has {new_rows.slopes.shape[1]}"
            )
        order = _labels.find_label_indices(self.specification.slope_names, new_rows.slope_names, "slopes")
        slopes = new_rows.slopes if order is None else new_rows.slopes[:, order]
        return _standardise(slopes, self.centres, self.scales, self.specification.intercept)

    def factorise_covariance(self, covariance: ArrayLike) -> Array:
        """Validate a user's `covariance`, and return a square root of it in standardised coordinates."""
        name, size = f"covariances[{self.name!r}]", self.effect_count
        matrix = _input_validation.check_finite_array(covariance, name)
        if matrix.ndim < 2 and matrix.size == size:
            matrix = np.diag(matrix.ravel())
        if matrix.shape != (size, size):
            raise ValueError(f"{name} must be a {size} × {size} matrix or its diagonal, but has shape {matrix.shape}")
        sds = np.sqrt(np.abs(matrix.diagonal()))
        divisors = np.where(sds > 0, sds, 1.0)
        unit = matrix / divisors / divisors[:, None]
        values, vectors = np.linalg.eigh(unit)
        is_symmetric = np.abs(unit - unit.T).max() <= _COVARIANCE_ROUNDING
        if values[0] < -_COVARIANCE_ROUNDING or not is_symmetric or matrix[sds == 0].any():
            raise ValueError(f"{name} must be symmetric and positive semidefinite")
        if not self.specification.correlated and np.count_nonzero(matrix) > np.count_nonzero(sds):
            raise ValueError(f"{name} must be diagonal, since the term has correlated=False")
        return np.linalg.solve(self.transform, sds[:, None] * vectors * np.sqrt(np.maximum(values, 0.0)))


def require_term(specification: Any, name: Hashable, row_count: int) -> None:
    """Require that `specification` is a `RandomEffects` of `row_count` rows."""
    if not isinstance(specification, RandomEffects):
        raise ValueError(f"random_effects[{name!r}] must be a RandomEffects, not {type(specification).__name__}")
    if len(specification.slopes) != row_count:
        raise ValueError(f"random_effects[{name!r}] has {len(specification.slopes)} rows, but design has {row_count}")


def _standardise(slopes: Array, centres: Array, scales: Array, has_intercept: bool) -> Array:
    return np.vstack([np.ones((int(has_intercept), len(slopes))), ((slopes - centres) / scales).T])
