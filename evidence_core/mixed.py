"""The posterior of a `GroupedModel` that has random terms, structured noise or a fixed noise precision."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._covariance.noise import AR1Noise, AR1Structure, GroupedNoise
from evidence_core._covariance.random_effects import RandomEffects
from evidence_core._covariance.variance_parameters import (
    LevelEffects,
    ParameterLayout,
    VarianceParameters,
    label_effects,
)
from evidence_core._display import ResultTable, Tabular, build_weights_table
from evidence_core._input_validation import Array, check_probability
from evidence_core._labels import Names
from evidence_core._optimise.covariances import maximise_covariances
from evidence_core._optimise.optimum import Status
from evidence_core._optimise.profile import compute_profile_limits
from evidence_core._progress import track_progress
from evidence_core._solvers.protocol import Evaluation
from evidence_core._solvers.sparse.moments import MixedMoments
from evidence_core._solvers.sparse.solver import SparseBlockSolver
from evidence_core.prediction import Prediction


class MixedPosterior(Tabular):
    """The posterior of a mixed model at given covariance parameters, as `GroupedModel.posterior` returns it.

    Attributes
    ----------
    log_evidence : float
        log Z, which is the restricted log likelihood (REML).
    error_bound : float
        A first-order bound on the rounding error of `log_evidence`. It is at most 1e-8·(n + |log Z|).
    parameters : VarianceParameters
        The SDs, correlations and covariances of the random terms, and the parameters of the noise.
    effects : dict of LevelEffects
        By random term: each level's effects, with their SDs.
    mean, sd, covariance : ndarray
        Of the weights of the design's columns.
    intercept, intercept_sd : float or None
    alpha : dict
        The precision of each penalised group.
    beta : float
        The precision of the noise. Under `GroupedNoise` it is the first level's.
    gamma, penalty : dict
        By group and by term: the effective number of parameters, and mᵀSm for the prior precision S of its weights.
        The two are equal at a maximum of the evidence.
    """

    log_evidence: float
    error_bound: float
    _solver: SparseBlockSolver
    _moments: MixedMoments
    _entries: Array
    _displayed_fields: tuple[str, ...] = ("log_evidence",)

    def __init__(self, solver: SparseBlockSolver, roots: Sequence[Array], noise_parameters: Array) -> None:
        structure = solver.structure
        moments = MixedMoments(
            structure, solver.system, roots, noise_parameters, np.ones(1), solver.noise_variance, is_profiled=True
        )
        with np.errstate(all="ignore"):
            deviance = solver.compute_deviance(Evaluation(moments.log_determinants, moments.penalised_rss)).item()
        log_evidence = solver.log_constant - deviance / 2
        solver.require_accuracy(moments.error_bound, log_evidence)
        noise_sds = np.sqrt(moments.squared_scales) * structure.components.target_norm
        entries = ParameterLayout(structure).compute_entries(roots, noise_parameters, noise_sds)[:, 0]
        vars(self).update(
            log_evidence=log_evidence,
            error_bound=moments.error_bound,
            _solver=solver,
            _moments=moments,
            _entries=entries,
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"cannot set {name}: a posterior is read-only")

    @cached_property
    def parameters(self) -> VarianceParameters:
        """The covariance parameters."""
        return ParameterLayout(self._solver.structure).build_parameters(self._entries)

    @cached_property
    def effects(self) -> dict[Hashable, LevelEffects]:
        """Each level's effects and their SDs, by random term."""
        return label_effects(self._solver.structure, self._moments.compute_effects())

    @property
    def alpha(self) -> dict[Hashable, float]:
        """The precision of each penalised group."""
        return {name: 1 / sd / sd if sd else math.inf for name, sd in self.parameters.group_sd.items()}

    @property
    def beta(self) -> float:
        """The precision of the noise."""
        return 1 / self.parameters.noise_sd / self.parameters.noise_sd

    @property
    def gamma(self) -> dict[Hashable, float]:
        """The effective number of parameters of each group and term."""
        return dict(zip(self._solver.structure.names, self._moments.gamma.clip(0).tolist(), strict=True))

    @property
    def penalty(self) -> dict[Hashable, float]:
        """mᵀSm for each group and term, where S is the prior precision of its weights."""
        return dict(zip(self._solver.structure.names, self._moments.penalty.clip(0).tolist(), strict=True))

    @property
    def log_likelihood(self) -> float:
        """The log likelihood at the posterior mean, with the flat directions integrated out."""
        return self.log_evidence - self.log_occam_factor

    @cached_property
    def log_occam_factor(self) -> float:
        """`log_evidence` less `log_likelihood`: the cost of the penalised weights and the random effects."""
        return self._moments.compute_log_occam_factors().item()

    @property
    def names(self) -> Names | None:
        """The labels of the design's columns, if it had any."""
        return self._solver.structure.components.summary.names

    @property
    def mean(self) -> Array:
        """The posterior mean of the weight of each column of the design."""
        return self._moments.mean[self._has_intercept :].copy()

    @property
    def sd(self) -> Array:
        """The posterior SD of each weight."""
        return self._moments.sd[self._has_intercept :]

    @property
    def covariance(self) -> Array:
        """The posterior covariance of the weights, k × k."""
        return self._moments.covariance[self._has_intercept :, self._has_intercept :].copy()

    @property
    def intercept(self) -> float | None:
        """The posterior mean of the intercept, if there is one."""
        return float(self._moments.mean[0]) if self._has_intercept else None

    @property
    def intercept_sd(self) -> float | None:
        """The posterior SD of the intercept, if there is one."""
        return float(self._moments.sd[0]) if self._has_intercept else None

    def predict(
        self,
        design: ArrayLike,
        noise_weights: ArrayLike | None = None,
        *,
        random_effects: Mapping[Any, RandomEffects] | None = None,
        noise: AR1Noise | GroupedNoise | None = None,
    ) -> Prediction:
        """Return the predictive distribution of a new target at each row, for known and new levels.

        Parameters
        ----------
        design : array_like of shape (m, k)
            The new rows. A DataFrame's columns are matched by label.
        noise_weights : array_like of shape (m,), optional
            The relative noise precision of each new row. 1 by default.
        random_effects : mapping, optional
            For every random term, the new rows' levels and slopes. A label that is not in the data is a new level.
        noise : AR1Noise or GroupedNoise, optional
            The new rows' times or levels, if the model has such noise. An AR(1) forecast uses the residuals at the
            nearest earlier and later times of the series, except at a time that is in the data.

        Returns
        -------
        Prediction
            `function_sd` includes the variance of a new level. `sd` adds the noise that cannot be forecast.

        Raises
        ------
        ValueError
            If the rows are not finite, a term or the noise is missing, or a level of `GroupedNoise` is unknown.

        Examples
        --------
        >>> from evidence_core import GroupedModel, RandomEffects
        >>> batch = {"batch": RandomEffects(["a", "a", "b", "b", "c", "c"])}
        >>> model = GroupedModel([[]] * 6, [5.1, 4.7, 7.2, 6.6, 3.8, 4.3], intercept=True, random_effects=batch)
        >>> prediction = model.fit().predict([[]] * 2, random_effects={"batch": RandomEffects(["b", "new"])})
        >>> prediction.mean.round(2), prediction.sd.round(2)
        (array([6.85, 5.28]), array([0.44, 1.71]))
        """
        new_rows = self._solver.structure.check_new_rows(design, noise_weights, random_effects, noise)
        mean, function_sd, noise_sd = (array[:, 0] for array in self._moments.predict_components(new_rows))
        noise_sd /= np.sqrt(1.0 if new_rows.noise_weights is None else new_rows.noise_weights)
        return Prediction(mean, np.hypot(function_sd, noise_sd), function_sd, new_rows.row_index)

    def _compute_gradient(self) -> tuple[dict[Hashable, float], float]:
        """Return the derivatives of log Z by each log precision. They sum to that by a common precision factor."""
        gradients = (self._moments.gamma - self._moments.penalty) / 2
        common = (self._solver.residual_dof - (self._moments.penalised_rss / self._moments.squared_scales).item()) / 2
        by_name = dict(zip(self._solver.structure.names, gradients.tolist(), strict=True))
        return by_name, common - float(gradients.sum())

    @property
    def _has_intercept(self) -> bool:
        return self._solver.structure.components.summary.intercept

    def _build_table(self) -> ResultTable:
        return build_weights_table(self.names, {"mean": self.mean, "sd": self.sd}, (self.intercept, self.intercept_sd))

    def _build_tables(self) -> list[ResultTable]:
        fields, weights = super()._build_tables()
        return [fields, self.parameters._build_table(), weights]


class MixedFit(MixedPosterior):
    """The `MixedPosterior` at the covariance parameters that maximise the evidence: the REML estimates.

    Attributes
    ----------
    status : Status
        FLAT if the maximum is a ridge, along which the data cannot separate some parameters. NO_SIGNAL if the model
        has groups or terms and all their variances are zero. Otherwise INTERIOR.
    singular : tuple
        The random terms whose covariance is singular: an SD is 0, or effects are perfectly correlated.
    irrelevant : tuple
        The penalised groups whose α is infinite.
    """

    status: Status
    singular: tuple[Hashable, ...]
    irrelevant: tuple[Hashable, ...]
    _theta: Array
    _displayed_fields = ("status", "log_evidence", "singular")

    def __init__(self, solver: SparseBlockSolver) -> None:
        _require_identifiable(solver)
        with track_progress("Maximising the evidence"):
            theta, roots, ranks, is_ridge = maximise_covariances(solver)
        super().__init__(solver, roots, solver.parameters.build_noise_parameters(theta[None]))
        names, group_count = solver.structure.names, solver.structure.group_count
        deficient = [index for index, root in enumerate(roots) if ranks[index] < root.shape[1]]
        vars(self).update(
            status=Status.FLAT if is_ridge else Status.NO_SIGNAL if ranks and not any(ranks) else Status.INTERIOR,
            singular=tuple(names[index] for index in deficient if index >= group_count),
            irrelevant=tuple(names[index] for index in deficient if index < group_count),
            _theta=theta,
        )

    def interval(self, probability: float = 0.95) -> tuple[VarianceParameters, VarianceParameters]:
        """Return the profile-likelihood confidence interval of every covariance parameter.

        The profile is that of the restricted likelihood, so an SD's interval can begin at exactly zero.

        Parameters
        ----------
        probability : float, default 0.95
            The confidence level.

        Returns
        -------
        lower, upper : VarianceParameters

        Raises
        ------
        ValueError
            If `probability` is not between 0 and 1.

        Examples
        --------
        >>> from evidence_core import GroupedModel, RandomEffects
        >>> batch = {"batch": RandomEffects(["a", "a", "b", "b", "c", "c"])}
        >>> model = GroupedModel([[]] * 6, [5.1, 4.7, 7.2, 6.6, 3.8, 4.3], intercept=True, random_effects=batch)
        >>> lower, upper = model.fit().interval(0.9)
        >>> lower.sd["batch"].round(1), upper.sd["batch"].round(1)
        (array([0.7]), array([4.5]))
        """
        check_probability(probability)
        noise_variance = self._moments.squared_scales.item()
        with track_progress("Profiling the evidence"):
            lower, upper = compute_profile_limits(self._solver, self._theta, noise_variance, self._entries, probability)
        layout = ParameterLayout(self._solver.structure)
        return layout.build_parameters(lower), layout.build_parameters(upper)


def _require_identifiable(solver: SparseBlockSolver) -> None:
    structure = solver.structure
    weights = structure.root_weights
    if (
        solver.beta is not None
        or isinstance(structure.noise, AR1Structure)
        or (weights is not None and np.ptp(weights))
    ):
        return
    for term in structure.terms:
        if term.specification.intercept and len(term.factor.labels) == len(structure.columns):
            raise ValueError(
                f"random_effects[{term.name!r}] has one row for each level, so its variance cannot be separated from "
                "the noise's: drop it, or give known variances with noise_weights and fit(beta=1.0)"
            )
