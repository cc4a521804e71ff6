"""What every reference problem offers, and the linear-Gaussian one."""

from __future__ import annotations

import hashlib
import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from validation.problems.portable import to_read_only

if TYPE_CHECKING:
    import pymc as pm

FORMAT_VERSION = 1


class ReferenceProblem(ABC):
    """A prior and a likelihood whose evidence is known. Densities take one parameter vector, or a stack of them.

    Attributes
    ----------
    name, description : str
    targets : ndarray
        The data, read-only.
    rows, columns : int
        The number of targets, and of parameters.
    log_evidence : float
        The true log Z.
    """

    name: str
    description: str
    targets: NDArray

    @property
    def rows(self) -> int:
        return len(self.targets)

    @property
    @abstractmethod
    def columns(self) -> int: ...

    @cached_property
    def log_evidence(self) -> float:
        return self._compute_log_evidence()

    @cached_property
    def digest(self) -> str:
        """SHA-256 of n, k and then the problem's numbers in the order of `to_json`, as little-endian doubles."""
        numbers = [values for name, values in self._get_defining_arrays().items() if name != "columns"]
        flat = np.concatenate([[self.rows, self.columns], *numbers], axis=None)
        return hashlib.sha256(flat.astype("<f8").tobytes()).hexdigest()

    def log_likelihood(self, weights: ArrayLike) -> NDArray:
        """The normalised log density of the targets.

        Parameters
        ----------
        weights : array_like, of shape (..., columns)
            One parameter vector, or a stack of them.

        Returns
        -------
        ndarray, of shape (...)

        Raises
        ------
        ValueError
            If the last axis is not `columns` long.

        Examples
        --------
        >>> problem = Problem("mine", "One weight, seen once", [[1.0]], [0.0], alpha=1.0, beta=1.0)
        >>> problem.log_likelihood([[0.0], [2.0]]).round(3)
        array([-0.919, -2.919])
        """
        return self._compute_log_likelihood(self._check_points(weights))

    def log_prior(self, weights: ArrayLike) -> NDArray:
        """The normalised log density of the prior.

        Parameters
        ----------
        weights : array_like, of shape (..., columns)
            One parameter vector, or a stack of them.

        Returns
        -------
        ndarray, of shape (...)

        Raises
        ------
        ValueError
            If the last axis is not `columns` long.

        Examples
        --------
        >>> problem = Problem("mine", "One weight, seen once", [[1.0]], [0.0], alpha=1.0, beta=1.0)
        >>> problem.log_prior([[0.0], [1.0]]).round(3)
        array([-0.919, -1.419])
        """
        return self._compute_log_prior(self._check_points(weights))

    def prior_transform(self, unit_cube: ArrayLike) -> NDArray:
        """Map uniform points of the unit cube to draws from the prior, as nested samplers need.

        Parameters
        ----------
        unit_cube : array_like, of shape (..., columns)
            Numbers between 0 and 1.

        Returns
        -------
        ndarray, of the same shape

        Raises
        ------
        ValueError
            If the last axis is not `columns` long.

        Examples
        --------
        >>> problem = Problem("mine", "One weight, seen once", [[1.0]], [0.0], alpha=1.0, beta=1.0)
        >>> problem.prior_transform([0.975]).round(2)
        array([1.96])
        """
        return self._transform_unit_cube(self._check_points(unit_cube))

    @abstractmethod
    def pymc_model(self) -> pm.Model:
        """The same problem in PyMC.

        Returns
        -------
        pymc.Model
            A new one on each call.

        Examples
        --------
        >>> problem = Problem("mine", "One weight, seen once", [[1.0]], [0.0], alpha=1.0, beta=1.0)
        >>> problem.pymc_model().free_RVs
        [weights]
        """

    def to_json(self) -> str:
        """The problem and its log Z, for a program in another language.

        Returns
        -------
        str
            One JSON object. Every number reads back to the same double.

        Examples
        --------
        >>> problem = Problem("mine", "One weight, seen once", [[1.0]], [0.0], alpha=1.0, beta=1.0)
        >>> json.loads(problem.to_json())["design"]
        [[1.0]]
        """
        head = {"format_version": FORMAT_VERSION}
        head |= {name: getattr(self, name) for name in ("name", "description", "digest", "log_evidence")}
        numbers = {name: np.asarray(values).tolist() for name, values in self._get_defining_arrays().items()}
        return json.dumps(head | numbers, allow_nan=False)

    @abstractmethod
    def _compute_log_evidence(self) -> float: ...

    @abstractmethod
    def _compute_log_likelihood(self, w: NDArray) -> NDArray: ...

    @abstractmethod
    def _compute_log_prior(self, w: NDArray) -> NDArray: ...

    @abstractmethod
    def _transform_unit_cube(self, cube: NDArray) -> NDArray: ...

    @abstractmethod
    def _get_defining_arrays(self) -> dict[str, Any]: ...

    def _check_points(self, points: ArrayLike) -> NDArray:
        points = np.asarray(points, dtype=float)
        if points.shape[-1:] != (self.columns,):
            raise ValueError(f"{self.name} has {self.columns} weights, but the point has shape {points.shape}")
        return points


@dataclass(frozen=True, eq=False)
class Problem(ReferenceProblem):
    """A linear-Gaussian problem: t = Φw + noise, with w ~ N(0, I/α) and noise ~ N(0, I/β).

    Parameters
    ----------
    name, description : str
    design : array_like, shape (n, k)
        Φ.
    targets : array_like, shape (n,)
        t.
    alpha, beta : float
        The precisions of the weights and of the noise.

    Raises
    ------
    ValueError
        If the shapes do not match, or a precision is not positive and finite.

    Examples
    --------
    >>> problem = Problem("mine", "One weight, seen once", [[1.0]], [0.0], alpha=1.0, beta=1.0)
    >>> round(problem.log_evidence, 4)  # −½ log 4π
    -1.2655
    """

    name: str
    description: str
    design: NDArray = field(repr=False)
    targets: NDArray = field(repr=False)
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        vars(self).update(design=to_read_only(self.design), targets=to_read_only(self.targets))
        if self.design.ndim != 2 or self.targets.shape != self.design.shape[:1]:
            raise ValueError(f"design must be n × k and targets n long, not {self.design.shape}, {self.targets.shape}")
        check_precisions(self.alpha, self.beta)

    @property
    def columns(self) -> int:
        return self.design.shape[1]

    def _compute_log_evidence(self) -> float:
        """Certified by ball arithmetic."""
        from validation.oracles.ball import certify

        return certify(self.design, self.targets, self.alpha, self.beta).log_evidence

    def pymc_model(self) -> pm.Model:
        """The same problem in PyMC. Every number is `pm.Data`, so all problems share one compiled graph.

        Returns
        -------
        pymc.Model
            A new one on each call.

        Examples
        --------
        >>> problem = Problem("mine", "One weight, seen once", [[1.0]], [0.0], alpha=1.0, beta=1.0)
        >>> problem.pymc_model().free_RVs
        [weights]
        """
        import pymc as pm

        with pm.Model() as model:
            design = pm.Data("design", self.design.copy())
            targets = pm.Data("targets", self.targets.copy())
            prior_sd = pm.Data("prior_sd", 1 / math.sqrt(self.alpha))
            noise_sd = pm.Data("noise_sd", 1 / math.sqrt(self.beta))
            weights = pm.Normal("weights", 0.0, prior_sd, shape=design.shape[1])
            pm.Normal("observed", design @ weights, noise_sd, observed=targets)
        return model

    def _compute_log_likelihood(self, w: NDArray) -> NDArray:
        return _compute_log_spherical_normal(self.targets - w @ self.design.T, self.beta)

    def _compute_log_prior(self, w: NDArray) -> NDArray:
        return _compute_log_spherical_normal(w, self.alpha)

    def _transform_unit_cube(self, cube: NDArray) -> NDArray:
        return special.ndtri(cube) / math.sqrt(self.alpha)

    def _get_defining_arrays(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "beta": self.beta, "design": self.design, "targets": self.targets}


def check_precisions(alpha: float, beta: float) -> None:
    if not (0 < alpha < math.inf and 0 < beta < math.inf):
        raise ValueError(f"alpha and beta must be positive and finite, not {alpha} and {beta}")


def _compute_log_spherical_normal(deviations: NDArray, precision: float) -> NDArray:
    squares = np.vecdot(deviations, deviations)
    return (deviations.shape[-1] * math.log(precision / math.tau) - precision * squares) / 2
