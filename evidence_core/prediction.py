"""Predictive distributions of new targets, and weights averaged over models."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._display import ResultTable, Tabular, build_weights_table
from evidence_core._input_validation import Array, check_finite_array
from evidence_core._labels import get_row_index, require_same_index
from evidence_core._linalg.least_squares import compute_column_norms
from evidence_core._solvers.spectral.spectrum import LOG_2PI
from evidence_core._student_mixture import Predictive, StudentTMixture, multiply_preserving_zeros, split_rows

_MIN_COARSE_TAIL = 1e-4  # Below it, the error of a coarse rule could reach 1e-4 of the tail probability.
_NEGLIGIBLE_TAIL_FRACTION = 1e-10  # Models whose total probability is below this fraction of the tail are omitted.


@dataclass(frozen=True, eq=False, repr=False)
class _BasePrediction(Tabular):
    mean: Array
    sd: Array
    function_sd: Array
    index: Any

    def log_density(self, targets: ArrayLike) -> Array:
        """The log density of each target, taken alone.

        Parameters
        ----------
        targets : array_like of shape (m,)
            A value for each of the new rows.

        Returns
        -------
        ndarray of shape (m,)
            In nats. Their sum is not the joint density, since the rows share the same weights.

        Raises
        ------
        ValueError
            If the targets are not finite, are of another length, or label their rows differently.

        Examples
        --------
        >>> from evidence_core import LinearModel
        >>> posterior = LinearModel([[1.0], [2.0]], [1.0, 3.0]).posterior(alpha=4.0, beta=1.0)
        >>> posterior.predict([[3.0]]).log_density([2.0]).round(3)
        array([-1.293])
        """
        require_same_index(design=self.index, targets=get_row_index(targets))
        return self._compute_log_density(check_finite_array(targets, "targets", self.mean.shape))

    def _compute_log_density(self, targets: Array) -> Array:
        raise NotImplementedError

    def _build_table(self) -> ResultTable:
        index = range(len(self.mean)) if self.index is None else self.index
        return ResultTable("row", index, {"mean": self.mean, "sd": self.sd, "function_sd": self.function_sd})


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(_BasePrediction):
    """A Gaussian for each new row, at given α and β. A posterior's `predict` returns it.

    Attributes
    ----------
    mean : ndarray of shape (m,)
        The expected target.
    sd : ndarray of shape (m,)
        The SD of a new target, noise included.
    function_sd : ndarray of shape (m,)
        The SD of the function alone, without the noise.
    index : pandas.Index or None
        The labels of the rows, if they had any.
    """

    @np.errstate(all="ignore")
    def _compute_log_density(self, targets: Array) -> Array:
        errors = targets - self.mean
        density = -np.log(self.sd) - (LOG_2PI + (errors / self.sd) ** 2) / 2
        return np.where(self.sd > 0, density, np.where(errors == 0, np.inf, -np.inf))


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(_BasePrediction):
    """A mixture of Student t distributions for each new row, with α and β integrated out.

    The `predict` of an integrated evidence, of a comparison and of `all_subsets` returns it.

    Attributes
    ----------
    mean : ndarray of shape (m,)
        The expected target.
    sd : ndarray of shape (m,)
        The SD of a new target, noise included. It is inf where the tails are too heavy to have one.
    function_sd : ndarray of shape (m,)
        The SD of the function alone, without the noise.
    index : pandas.Index or None
        The labels of the rows, if they had any.
    """

    _members: tuple[tuple[float, Predictive], ...] = field(repr=False)  # each with its probability
    _noise_factors: Array = field(repr=False)  # the inverse square root of each noise weight

    @classmethod
    def from_predictive(cls, predictive: Predictive, noise_weights: Array | None = None, index: Any = None) -> Mixture:
        """Build the prediction of one model. `noise_weights` must already be validated."""
        factors = np.ones(len(predictive.mean)) if noise_weights is None else noise_weights**-0.5
        return cls._from_members(((1.0, predictive),), factors, index)

    @classmethod
    def average(cls, mixtures: Sequence[Mixture], probabilities: Sequence[float]) -> Mixture:
        """Average `mixtures` of the same rows and noise weights, in these `probabilities`."""
        members = tuple(
            (probability * member_weight, predictive)
            for probability, mixture in zip(probabilities, mixtures, strict=True)
            for member_weight, predictive in mixture._members
            if probability * member_weight > 0
        )
        index = next((mixture.index for mixture in mixtures if mixture.index is not None), None)
        return cls._from_members(members, mixtures[0]._noise_factors, index)

    def interval(self, level: float = 0.95, noise: bool = True) -> tuple[Array, Array]:
        """The interval for each row that leaves the probability (1 − level)/2 in each tail.

        Parameters
        ----------
        level : float, default 0.95
            The probability that the interval holds.
        noise : bool, default True
            True for a new target, and False for the function alone, as in a band around a fitted curve.

        Returns
        -------
        low, high : ndarray of shape (m,)
            An end is infinite where it overflows, as a vague prior and next to no data can put it beyond 1e300.

        Raises
        ------
        ValueError
            If `level` is not between 0 and 1, or if over 2²⁰ of the subsets of `all_subsets` would have to be mixed.

        Examples
        --------
        >>> from evidence_core import LinearModel, integrate
        >>> model = LinearModel([[1], [2], [3], [4], [5], [6]], [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
        >>> low, high = integrate(model).predict([[7]]).interval(0.9)
        >>> low.round(2), high.round(2)
        (array([6.11]), array([7.62]))
        """
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
        tail = (1 - float(level)) / 2
        coarse = tail >= _MIN_COARSE_TAIL
        min_probability = _NEGLIGIBLE_TAIL_FRACTION * tail / len(self._members)
        probabilities = [probability for probability, _ in self._members if probability > min_probability]
        members = [member for probability, member in self._members if probability > min_probability]
        low = self.mean.copy()
        high = self.mean.copy()
        for row_slice in split_rows(len(self.mean), sum(member.count_components(coarse) for member in members)):
            factors = self._noise_factors[row_slice] if noise else None
            member_mixtures = [
                StudentTMixture.from_components(
                    member.compute_components(row_slice, coarse), factors, member.mean[row_slice] - self.mean[row_slice]
                )
                for member in members
            ]
            mixture = StudentTMixture.concatenate(member_mixtures, probabilities)
            low[row_slice] += mixture.compute_quantile(tail)
            high[row_slice] -= mixture.negate().compute_quantile(tail)
        return low, np.maximum(low, high)  # both may lie on a point mass, to within rounding

    def _compute_log_density(self, targets: Array) -> Array:
        total = np.full(len(targets), -math.inf)
        for probability, member in self._members:
            log_density = member.compute_log_density(targets - member.mean, self._noise_factors)
            total = np.logaddexp(total, math.log(probability) + log_density)
        return total

    @classmethod
    def _from_members(cls, members: tuple[tuple[float, Predictive], ...], factors: Array, index: Any) -> Mixture:
        probabilities = np.array([probability for probability, _ in members])
        means = np.array([member.mean for _, member in members])
        sds = np.array([member.function_sd for _, member in members])
        mean, function_sd = compute_mixture_moments(probabilities, means, sds)
        noise_sd = reduce(np.hypot, (math.sqrt(probability) * member.noise_sd for probability, member in members))
        return cls(mean, np.hypot(function_sd, noise_sd * factors), function_sd, index, members, factors)


@dataclass(frozen=True, eq=False, repr=False)
class Coefficients(Tabular):
    """Weights averaged over models. In a model that lacks a column, its weight counts as exactly zero.

    Attributes
    ----------
    names : tuple
        The label of each column.
    mean, sd : ndarray of shape (k,)
        The posterior mean and SD of each weight. The SD includes the uncertainty about the model.
    inclusion_probabilities : ndarray of shape (k,)
        For each column, the total probability of the models that have it.
    intercept, intercept_sd : float or None
        The same for the intercept, which is the function's value where all the columns are zero.
    """

    names: tuple[Hashable, ...]
    mean: Array
    sd: Array
    inclusion_probabilities: Array
    intercept: float | None
    intercept_sd: float | None

    def _build_table(self) -> ResultTable:
        columns = {"mean": self.mean, "sd": self.sd, "inclusion_probability": self.inclusion_probabilities}
        return build_weights_table(self.names, columns, (self.intercept, self.intercept_sd, 1.0))


def compute_mixture_moments(probabilities: Array, means: Array, sds: Array) -> tuple[Array, Array]:
    """Return the mean and SD of a mixture whose members are the rows of `means` and `sds`."""
    reference = means[probabilities.argmax()]
    mean = reference + probabilities @ (means - reference)
    root_probabilities = np.sqrt(probabilities)[:, None]
    return mean, np.hypot(
        compute_column_norms(multiply_preserving_zeros(root_probabilities, sds)),
        compute_column_norms(root_probabilities * (means - mean)),
    )
