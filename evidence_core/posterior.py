"""The posterior over the weights at given α and β."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._display import ResultTable, Tabular, build_weights_table
from evidence_core._input_validation import Array, check_count, check_noise_weights
from evidence_core._labels import Names, get_row_index, require_same_rows
from evidence_core._optimise.optimum import Optimum, Peak, Status
from evidence_core._solvers.spectral.decomposition import Decomposition
from evidence_core._solvers.spectral.gaussian import WeightDistribution
from evidence_core._solvers.spectral.leave_one_out import check_training_rows, compute_leave_one_out
from evidence_core._solvers.spectral.spectrum import SpectralState
from evidence_core.prediction import Prediction


class Draws(NamedTuple):
    """Independent draws from a posterior, as `Posterior.sample` returns them.

    Attributes
    ----------
    weights : ndarray, of shape (draws, k)
        One draw in each row.
    intercept : ndarray, of shape (draws,), or None
        The intercept that goes with each row. None if the model has none.
    """

    weights: Array
    intercept: Array | None


class BasePosterior(Tabular):
    """The members that `Posterior` and `GroupedPosterior` share: all except `alpha` and `gamma`."""

    beta: float
    log_evidence: float
    decomposition: Decomposition
    _state: SpectralState
    _displayed_fields: tuple[str, ...] = ("beta", "log_evidence", "log_likelihood", "log_occam_factor")

    def __init__(self, decomposition: Decomposition, alpha: float, beta: float) -> None:
        decomposition = decomposition.select_for_beta(beta)
        state = decomposition.spectrum.evaluate(alpha, beta)
        log_evidence = float(state.compute_log_evidence())
        vars(self).update(beta=beta, log_evidence=log_evidence, decomposition=decomposition, _state=state)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            f"cannot set {name}: a posterior is read-only. Call the model's posterior() for other values"
        )

    def _build_table(self) -> ResultTable:
        intercept = (self.gaussian.mean[0], self.gaussian.sd[0]) if self._has_intercept else None
        return build_weights_table(self.names, {"mean": self.mean, "sd": self.sd}, intercept)

    @property
    def log_likelihood(self) -> float:
        """The log likelihood at `mean`, with any intercept integrated out."""
        return float(self._state.compute_log_likelihood())

    @property
    def log_occam_factor(self) -> float:
        """The log Occam factor: −(α/2)mᵀm minus the sum of `direction_costs`."""
        return float(self._state.compute_log_occam_factor())

    @property
    def names(self) -> Names | None:
        """The labels of the design's columns, if it had any."""
        return self.decomposition.summary.names

    @cached_property
    def gaussian(self) -> WeightDistribution:
        """The joint distribution of any intercept and the weights."""
        return WeightDistribution(self.decomposition, self._state)

    @cached_property
    def mean(self) -> Array:
        """m, the posterior mean of each weight."""
        return _make_read_only(self.gaussian.mean[self._has_intercept :])

    @property
    def intercept(self) -> float | None:
        """The posterior mean of the intercept, if there is one."""
        return float(self.gaussian.mean[0]) if self._has_intercept else None

    @property
    def eigenvalues(self) -> Array:
        """λᵢ, the non-zero eigenvalues of βΦᵀΦ relative to the prior precision, from the largest down."""
        return (np.sqrt(self.beta) * self._state.spectrum.singular_values) ** 2

    @property
    def direction_costs(self) -> Array:
        """½ log(1 + λᵢ/α): each direction's contribution to the negative log Occam factor."""
        return self._state.compute_direction_costs()

    @cached_property
    def covariance(self) -> Array:
        """A⁻¹, the k × k posterior covariance of the weights."""
        return _make_read_only(self.gaussian.covariance[self._has_intercept :, self._has_intercept :])

    @cached_property
    def sd(self) -> Array:
        """The SD of each weight."""
        return _make_read_only(self.gaussian.sd[self._has_intercept :])

    @property
    def intercept_sd(self) -> float | None:
        """The posterior SD of the intercept, if there is one."""
        return float(self.gaussian.sd[0]) if self._has_intercept else None

    def predict(self, design: ArrayLike, noise_weights: ArrayLike | None = None) -> Prediction:
        """Return the posterior predictive distribution of a new target at each row (Bishop 3.58–3.59).

        Parameters
        ----------
        design : array_like, DataFrame or sparse matrix, of shape (m, k)
            The new rows. If these and the model's both have column labels, they are matched by label.
        noise_weights : array_like, of shape (m,), optional
            The relative noise precision of each new row. All 1 by default.

        Returns
        -------
        Prediction
            Its `sd` includes the noise, and its `function_sd` does not.

        Raises
        ------
        ValueError
            If the rows are not finite real numbers or lack one of the model's columns, or a weight is not positive.

        Examples
        --------
        >>> from evidence_core import LinearModel
        >>> design, targets = [[0.0], [1.0], [2.0], [3.0]], [0.9, 3.2, 4.8, 7.1]
        >>> fit = LinearModel(design, targets, intercept=True).fit()
        >>> prediction = fit.predict([[1.5], [10.0]])
        >>> prediction.mean.round(2), prediction.sd.round(2)
        (array([ 4.  , 21.13]), array([0.25, 0.88]))
        """
        require_same_rows(design=design, noise_weights=noise_weights)
        rows = self.decomposition.summary.check_new_rows(design)
        weights = check_noise_weights(noise_weights, rows.shape[0])
        mean, function_sd = self.gaussian.predict(rows)
        noise_sd = self.beta**-0.5 / np.sqrt(1.0 if weights is None else weights)
        return Prediction(mean, np.hypot(function_sd, noise_sd), function_sd, get_row_index(design))

    def sample(self, draws: int, *, seed: int | np.random.Generator | None = None) -> Draws:
        """Draw exact, independent samples of the weights and any intercept.

        Parameters
        ----------
        draws : int
            The number of draws.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws. By default, the generator is seeded by the operating system.

        Returns
        -------
        Draws

        Raises
        ------
        ValueError
            If `draws` is not a whole number, zero or more.

        Examples
        --------
        >>> from evidence_core import LinearModel
        >>> design, targets = [[0.0], [1.0], [2.0], [3.0]], [0.9, 3.2, 4.8, 7.1]
        >>> fit = LinearModel(design, targets, intercept=True).fit()
        >>> weights, intercept = fit.sample(1000, seed=1)
        >>> weights.shape, intercept.shape
        ((1000, 1), (1000,))
        """
        weights, _ = self.gaussian.draw(check_count(draws, "draws"), np.random.default_rng(seed))
        return Draws(weights[:, 1:], weights[:, 0]) if self._has_intercept else Draws(weights, None)

    def leave_one_out(self, design: ArrayLike, targets: ArrayLike, noise_weights: ArrayLike | None = None) -> Array:
        """Return the log predictive density of each training row, given all the other rows.

        It is exact, with no refitting. The prior, α and β stay as they are while each row is left out.

        Parameters
        ----------
        design, targets, noise_weights : array_like
            The rows that the model was built from. They are passed again because a large model does not keep them.

        Returns
        -------
        ndarray, of shape (n,)
            log p(tᵢ | the other rows, α, β).

        Raises
        ------
        ValueError
            If the rows are not the training rows, or the densities do not exist, as with one row and an intercept.

        Examples
        --------
        >>> from evidence_core import LinearModel
        >>> design, targets = [[0.0], [1.0], [2.0], [3.0]], [0.9, 3.2, 4.8, 7.1]
        >>> fit = LinearModel(design, targets, intercept=True).fit()
        >>> fit.leave_one_out(design, targets).round(2)
        array([-0.21, -0.22, -0.22, -0.21])
        """
        return compute_leave_one_out(
            self.gaussian, check_training_rows(self.decomposition.summary, design, targets, noise_weights)
        )

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "gaussian"}

    @property
    def _has_intercept(self) -> bool:
        return self.decomposition.summary.intercept


class Posterior(BasePosterior):
    """The Gaussian posterior over the weights at one α and β, as `LinearModel.posterior` returns it.

    It is read-only, and each field is computed on first access. `to_frame` gives the mean and SD of each
    weight, after those of any intercept.

    Attributes
    ----------
    alpha, beta : float
        The precisions of the weights and of the noise.
    log_evidence, log_likelihood, log_occam_factor : float
        The first is the sum of the other two.
    gamma : float
        The number of well-determined weights.
    mean, sd, covariance : ndarray
        Of the weights, in the order of the design's columns.
    intercept, intercept_sd : float or None
        None if the model has no intercept.
    eigenvalues, direction_costs : ndarray
        For each direction in the row space of the design, by decreasing eigenvalue.
    names : tuple or None
        The labels of the design's columns.

    Examples
    --------
    >>> from evidence_core import LinearModel
    >>> model = LinearModel([[0.0], [1.0], [2.0], [3.0]], [0.9, 3.2, 4.8, 7.1], intercept=True)
    >>> model.posterior(alpha=1.0, beta=25.0)
    Posterior
    alpha                    1
    beta                    25
    log_evidence       -4.2888
    log_likelihood    0.137287
    log_occam_factor  -4.42609
    gamma             0.992063
    <BLANKLINE>
    column           mean         sd
    (intercept)  0.994048   0.166905
    0             2.00397  0.0890871
    """

    alpha: float
    _displayed_fields: tuple[str, ...] = ("alpha", *BasePosterior._displayed_fields, "gamma")

    def __init__(self, decomposition: Decomposition, alpha: float, beta: float) -> None:
        super().__init__(decomposition, alpha, beta)
        vars(self).update(alpha=alpha)

    @property
    def gamma(self) -> float:
        """The number of well-determined weights."""
        return float(self._state.compute_gamma())


class Fit(Posterior):
    """The `Posterior` at the global maximum of the evidence, as `LinearModel.fit` returns it.

    Where the maximum lies at α = ∞ or β = ∞, every field holds its limit.

    Attributes
    ----------
    status : Status
        Where the maximum lies.
    other_peaks : tuple of Peak
        The other local maxima, including any on a boundary, by decreasing log Z.
    log_alpha_sd, log_beta_sd : float or None
        Standard errors from the curvature of log Z. None on a boundary, and for a fixed precision.

    Examples
    --------
    >>> from evidence_core import LinearModel
    >>> design, targets = [[0.0], [1.0], [2.0], [3.0]], [0.9, 3.2, 4.8, 7.1]
    >>> fit = LinearModel(design, targets, intercept=True).fit()
    >>> round(fit.log_evidence, 3), round(fit.log_beta_sd, 2)
    (-3.442, 1.0)
    """

    status: Status
    other_peaks: tuple[Peak, ...]
    _free: tuple[bool, bool]
    _displayed_fields = ("status", *Posterior._displayed_fields)

    def __init__(self, decomposition: Decomposition, optimum: Optimum, free: tuple[bool, bool]) -> None:
        super().__init__(decomposition, optimum.alpha, optimum.beta)
        vars(self).update(status=optimum.status, other_peaks=optimum.other_peaks, _free=free)

    def _build_tables(self) -> list[ResultTable]:
        tables = list(super()._build_tables())
        if self.other_peaks:
            columns = dict(zip(Peak._fields, zip(*self.other_peaks, strict=True), strict=True))
            tables.append(ResultTable("other_peaks", range(len(self.other_peaks)), columns))
        return tables

    @property
    def log_alpha_sd(self) -> float | None:
        """The standard error of log α, from the curvature of an interior maximum. None elsewhere, or if α is fixed."""
        return self._compute_log_precision_sd(0)

    @property
    def log_beta_sd(self) -> float | None:
        """The standard error of log β, from the curvature of an interior maximum. None elsewhere, or if β is fixed."""
        return self._compute_log_precision_sd(1)

    def _compute_log_precision_sd(self, index: int) -> float | None:
        if self.status != Status.INTERIOR or not self._free[index]:
            return None
        curvature = self._state.compute_curvature()
        other = 1 - index
        precision = curvature[index, index]
        if self._free[other]:  # marginalising over the other precision increases the standard error
            precision -= curvature[index, other] ** 2 / curvature[other, other]
        return float(precision**-0.5) if precision > 0 else np.inf


def _make_read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
