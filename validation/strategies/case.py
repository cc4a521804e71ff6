"""One input to a subject: the arrays, and every option of the model."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from validation.problems.portable import to_read_only

#: The options of a model with several precisions. Each maps group names to numbers or lists.
GROUP_OPTIONS = ("groups", "penalties", "relative_precisions")
#: The options of a mixed model. Each holds keyword arguments of the core, as dicts and lists.
MIXED_OPTIONS = ("random_effects", "noise", "covariance_parameters")
OPTIONS = ("intercept", "noise_weights", "prior_mean", "prior_precision", *GROUP_OPTIONS, *MIXED_OPTIONS)


@dataclass(frozen=True, eq=False, init=False)
class Case:
    """A model and its data. Cases with the same numbers are equal.

    Parameters
    ----------
    design, targets : array_like
        Φ, n × k, and t. The case keeps read-only copies.
    alpha, beta : float
        The precisions of the weights and of the noise.
    hyperprior : dict, optional
        A prior on the precisions, as its "kind" and its parameters.
    **options
        Any of `intercept`, `noise_weights`, `prior_mean` and `prior_precision`, as for `LinearModel`. Or, in place
        of the last two, `groups` and `penalties` as for `GroupedModel`, with `relative_precisions` for `alpha` to
        multiply. A column in no group is flat. A mixed model adds `random_effects`, with the arguments of each term's
        `RandomEffects`; `noise`, with those of `AR1Noise` or `GroupedNoise`; and `covariance_parameters`, with the
        `covariances`, `phi` and `noise_ratios` of `GroupedModel.posterior`.

    Raises
    ------
    TypeError
        For an unknown option.

    Examples
    --------
    A subject is called as `function(*case.arguments, **case.options)`.

    >>> case = Case([[1], [2], [3]], [2, 4, 7], beta=25, intercept=True)
    >>> case.head(2).shape, case.options
    ((2, 1), {'intercept': True})
    """

    design: np.ndarray
    targets: np.ndarray
    alpha: float
    beta: float
    hyperprior: dict[str, Any] | None
    options: dict[str, Any]

    def __init__(
        self,
        design: ArrayLike,
        targets: ArrayLike,
        alpha: float = 1.0,
        beta: float = 1.0,
        *,
        hyperprior: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if unknown := options.keys() - OPTIONS:
            raise TypeError(f"a case has no option {', '.join(sorted(unknown))}")
        specified = {name: options[name] for name in OPTIONS if options.get(name) is not None}
        options = {name: to_read_only(value) if np.ndim(value) else value for name, value in specified.items()}
        vars(self).update(
            design=to_read_only(design), targets=to_read_only(targets), alpha=float(alpha), beta=float(beta)
        )
        vars(self).update(hyperprior=hyperprior, options=options)

    @property
    def arguments(self) -> tuple[np.ndarray, np.ndarray, float, float]:
        return self.design, self.targets, self.alpha, self.beta

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.shape[0], self.design.shape[1]

    @property
    def condition(self) -> float:
        """The design's condition number. Above about 1e16 it shows only that the design is numerically singular."""
        return _compute_condition_number(self.design)

    @property
    def scaled_condition(self) -> float:
        """The condition number of the design with its columns scaled to unit norm."""
        return _compute_condition_number(normalise_columns(self.design))

    def but(self, **changes: Any) -> Case:
        """Return a copy of this case with `changes` applied.

        Parameters
        ----------
        **changes
            Any arguments of `Case`. None removes an option.

        Returns
        -------
        Case

        Raises
        ------
        TypeError
            For an unknown option.

        Examples
        --------
        >>> Case([[1], [2]], [2, 4]).but(beta=25).beta
        25.0
        """
        return Case(**self._get_fields() | changes)

    def head(self, rows: int) -> Case:
        """Return the case restricted to its first `rows` rows.

        Parameters
        ----------
        rows : int
            The number of rows.

        Returns
        -------
        Case
        """
        weights = self.options.get("noise_weights")
        weights = None if weights is None else weights[:rows]
        return self.but(design=self.design[:rows], targets=self.targets[:rows], noise_weights=weights)

    def rescale(self, design_factor: float, target_factor: float) -> Case:
        """Return the same isotropic model with Φ multiplied by `design_factor` and t by `target_factor`."""
        alpha, beta = self.alpha * (design_factor / target_factor) ** 2, self.beta / target_factor**2
        return self.but(
            design=self.design * design_factor, targets=self.targets * target_factor, alpha=alpha, beta=beta
        )

    def as_lists(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in self._get_fields().items()}

    def __repr__(self) -> str:
        """Return Python source that rebuilds the case exactly."""
        lines = "".join(f"    {name}={value!r},\n" for name, value in self.as_lists().items())
        return "Case(\n" + re.sub(r"(?<=[=: \[-])inf(?=[,\]}])", 'float("inf")', lines) + ")"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def _get_fields(self) -> dict[str, Any]:
        fields = dict(zip(("design", "targets", "alpha", "beta"), self.arguments, strict=True)) | self.options
        return fields | {"hyperprior": self.hyperprior} if self.hyperprior else fields

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return tuple((name, x.tobytes() if np.ndim(x) else repr(x)) for name, x in self._get_fields().items())


def normalise_columns(design: np.ndarray) -> np.ndarray:
    norms = np.hypot.reduce(design, axis=0)
    return design / np.where(norms > 0, norms, 1.0)


def _compute_condition_number(matrix: np.ndarray) -> float:
    return float(np.linalg.cond(matrix)) if matrix.size else 1.0
