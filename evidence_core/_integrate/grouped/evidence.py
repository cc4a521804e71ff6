"""The evidence of a `GroupedModel`, with every precision integrated out.

β integrates in closed form. What remains is an integral over the log ratios u_g = log(β/α_g), one for each group.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evidence_core._display import ResultTable
from evidence_core._input_validation import Array, check_probability
from evidence_core._integrate.grouped.cubature import QuadratureNodes, RatioIntegral, integrate_by_sampling
from evidence_core._integrate.grouped.group_sds import compute_geometric_mean_sds, compute_sd_quantiles
from evidence_core._integrate.grouped.line import integrate_along_line
from evidence_core._integrate.grouped.posterior import MAX_LOG_RATIO, RatioPosterior
from evidence_core._integrate.grouped.proposal import SpectralExplorer
from evidence_core._integrate.integrated import BaseEvidence
from evidence_core._optimise.group_precisions import find_best_log_ratios
from evidence_core._solvers.protocol import GroupedMoments
from evidence_core.grouped import GroupedModel
from evidence_core.priors import GroupScales, HalfCauchy, Hyperprior, ZellnerSiow

TOLERANCE = 1e-3  # nats
MAX_ERROR = 0.1  # nats. A result with a larger error is refused.
MAX_GROUPS = 100
_MAX_GROUPS_AT_TOLERANCE = 10  # Up to this many, the integral goes on until it meets TOLERANCE or its largest lattice.
_WORK_BUDGET = 1e9  # With more groups: points times the squared order of a point's factorisation.
_MAX_BUDGET_POINTS = 2**18


@dataclass(frozen=True, eq=False, repr=False)
class GroupedEvidence(BaseEvidence):
    """The evidence of a `GroupedModel`, and its posterior, with the precisions integrated out.

    Attributes
    ----------
    log_evidence : float
        +inf where the targets are fitted exactly, with residual degrees of freedom. There is then no posterior.
    error : float
        In nats: five standard errors of the integral, plus rounding. The goal is 1e-3, and it never exceeds 0.1.
    prior : HalfCauchy or GroupScales
    model : GroupedModel
    """

    log_evidence: float
    error: float
    prior: HalfCauchy | GroupScales
    model: GroupedModel
    _integral: RatioIntegral | None = field(repr=False)
    _displayed_fields = ("log_evidence", "error")

    @property
    def improper(self) -> frozenset[str]:
        """The parameters with improper priors, each of which puts an arbitrary constant in log Z."""
        present = {"noise variance": True, "intercept": self.model.intercept, "flat directions": self.model.flat_rank}
        return frozenset(name for name in present if present[name])

    @property
    def gamma(self) -> dict[Hashable, float]:
        """The posterior mean of each group's number of well-determined weights."""
        return self.model.structure.label_values(self._moments.gamma)

    @property
    def group_sd(self) -> dict[Hashable, float]:
        """The typical SD of each group's weights: the posterior geometric mean of α^(−1/2)."""
        return self.model.structure.label_values(
            compute_geometric_mean_sds(self._moment_nodes, self.model.solver.residual_dof) * self._sd_units
        )

    def group_sd_quantile(self, probability: float) -> dict[Hashable, float]:
        """A posterior quantile of each group's SD, α^(−1/2).

        Parameters
        ----------
        probability : float
            Between 0 and 1. The median is at 0.5.

        Returns
        -------
        dict
            The quantile, by the name of the group.

        Raises
        ------
        ValueError
            If `probability` is not between 0 and 1, or the model fits the targets exactly.

        Examples
        --------
        >>> from evidence_core import GroupedModel, integrate
        >>> design, targets = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 2, [5.1, 7.2, 3.8, 4.7, 6.6, 4.3]
        >>> result = integrate(GroupedModel(design, targets, groups={"batch": [0, 1, 2]}, intercept=True))
        >>> round(result.group_sd_quantile(0.5)["batch"], 1)
        1.2
        """
        check_probability(probability)
        return self._compute_sd_quantiles(probability)

    def _compute_sd_quantiles(self, probability: float) -> dict[Hashable, float]:
        quantiles = compute_sd_quantiles(self._dense_nodes, self.model.solver.residual_dof, probability)
        return self.model.structure.label_values(quantiles * self._sd_units)

    def group_sd_interval(self, probability: float = 0.95) -> dict[Hashable, tuple[float, float]]:
        """The central credible interval of each group's SD, α^(−1/2).

        Parameters
        ----------
        probability : float, default 0.95
            The posterior probability that the interval holds.

        Returns
        -------
        dict
            The lower and upper limits, by the name of the group.

        Raises
        ------
        ValueError
            If `probability` is not between 0 and 1, or the model fits the targets exactly.

        Examples
        --------
        >>> from evidence_core import GroupedModel, integrate
        >>> design, targets = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 2, [5.1, 7.2, 3.8, 4.7, 6.6, 4.3]
        >>> result = integrate(GroupedModel(design, targets, groups={"batch": [0, 1, 2]}, intercept=True))
        >>> [round(limit, 1) for limit in result.group_sd_interval(0.5)["batch"]]
        [0.8, 1.7]
        """
        check_probability(probability)
        lower = self.group_sd_quantile((1 - probability) / 2)
        upper = self.group_sd_quantile((1 + probability) / 2)
        return {name: (lower[name], upper[name]) for name in lower}

    @property
    def _sd_units(self) -> Array:
        return self.model.components.target_norm / self.model.components.group_norms

    def _get_integral(self) -> RatioIntegral:
        if self._integral is None:
            raise ValueError("the model fits the targets exactly, so its precisions have no posterior: use fit()")
        return self._integral

    @cached_property
    def _dense_nodes(self) -> QuadratureNodes:
        return self._get_integral().build_dense_nodes()

    @cached_property
    def _moment_nodes(self) -> QuadratureNodes:
        return self._get_integral().build_moment_nodes(self._dense_nodes)

    @cached_property
    def _moments(self) -> GroupedMoments:
        solver, nodes = self.model.solver, self._moment_nodes
        return solver.compute_posterior(solver.parameters.constrain(nodes.points), nodes.probabilities)

    def _build_tables(self) -> list[ResultTable]:
        fields = ResultTable.from_fields(self, self._displayed_fields)
        if self.log_evidence == math.inf:
            return [fields]
        lower, upper = np.reshape(list(self.group_sd_interval().values()), (-1, 2)).T
        columns = {
            "group_sd": list(self.group_sd.values()),
            "2.5%": lower,
            "97.5%": upper,
            "gamma": list(self.gamma.values()),
        }
        return [fields, ResultTable("group", list(self.model.groups), columns), self._build_table()]


def check_group_prior(prior: Hyperprior | HalfCauchy | GroupScales | None) -> HalfCauchy | GroupScales:
    """Validate the prior of a `GroupedModel`, and supply its default."""
    if prior is None:
        return HalfCauchy()
    if isinstance(prior, ZellnerSiow):
        return GroupScales(scale=prior.scale)
    if not isinstance(prior, HalfCauchy | GroupScales):
        raise TypeError(f"the prior of a GroupedModel must be a GroupScales or a HalfCauchy, not {prior!r}")
    return prior


def integrate_groups(model: GroupedModel, prior: HalfCauchy | GroupScales) -> GroupedEvidence:
    model.structure.check_names(prior.scales if isinstance(prior, GroupScales) else {}, "GroupScales")
    group_count = len(model.groups)
    if group_count > MAX_GROUPS:
        raise ValueError(
            f"the model has {group_count:,} groups, and at most {MAX_GROUPS} can be integrated out: use fit()"
        )
    if not model.components.dof:
        raise ValueError(f"cannot integrate over the noise variance: the flat directions use all {model.rows} rows")
    log_scales, is_half_cauchy = resolve_group_priors(model, prior)
    if _is_divergent(model):
        return GroupedEvidence(math.inf, 0.0, prior, model, None)
    if np.abs(log_scales).max(initial=0.0) > MAX_LOG_RATIO / 2:
        raise ValueError("a prior scale is over 1e21 times larger or smaller than the size of its columns suggests")
    posterior = RatioPosterior(model.solver, log_scales, is_half_cauchy)
    integral = _integrate_ratios(model, posterior)
    error = integral.error + _estimate_rounding_error(posterior, integral.typical_point)
    if not error <= MAX_ERROR:
        raise ValueError(
            f"the integral over {group_count} precisions could not be bounded to {MAX_ERROR} nat: its error is "
            f"{error:.2g}. The posterior has too many modes or ridges, as where many groups can explain the same "
            "signal. Merge such groups, or use fit()"
        )
    return GroupedEvidence(integral.log_value, error, prior, model, integral)


def _integrate_ratios(model: GroupedModel, posterior: RatioPosterior) -> RatioIntegral:
    if len(model.groups) < 2:
        # The likelihood bends where the ratio passes an inverse squared singular value, and the prior at its scale.
        singular_values = model.solver.block_cholesky.singular_values
        breakpoints = np.append(-2 * np.log(singular_values[singular_values > 1e-40]), posterior.log_scales)
        return integrate_along_line(posterior, breakpoints)
    point_budget = math.inf
    if len(model.groups) > _MAX_GROUPS_AT_TOLERANCE:
        point_budget = min(_WORK_BUDGET / (model.solver.block_cholesky.order + 20) ** 2, _MAX_BUDGET_POINTS)
    explorer = SpectralExplorer(posterior, find_best_log_ratios(model.solver))
    return integrate_by_sampling(posterior, explorer, 0.9 * TOLERANCE, 0.9 * MAX_ERROR, point_budget)


def _estimate_rounding_error(posterior: RatioPosterior, log_ratios: Array) -> float:
    """Estimate the rounding error of log Z at `log_ratios`, and refuse where it would decide the integral."""
    rounding_error = posterior.estimate_rounding_error(log_ratios)
    if not rounding_error < TOLERANCE / 2:
        raise ValueError(
            "the targets are fitted so nearly exactly, or a scale is so extreme, that rounding would decide the "
            "integral over the precisions: use fit()"
        )
    return rounding_error


def resolve_group_priors(model: GroupedModel, prior: HalfCauchy | GroupScales) -> tuple[Array, np.ndarray]:
    """Return each group's log r², in the solver's units, and whether its prior is the half-Cauchy."""
    scales = prior.scales if isinstance(prior, GroupScales) else {}
    log_scales = np.full(len(model.groups), math.log(model.rows))
    is_half_cauchy = np.full(len(model.groups), isinstance(prior, HalfCauchy))
    for index, name in enumerate(model.groups):
        if name in scales:
            scale = scales[name]
            is_half_cauchy[index] = isinstance(scale, HalfCauchy)
            prior_scale = scale.scale if isinstance(scale, HalfCauchy) else scale
            log_scales[index] = 2 * (math.log(prior_scale) + math.log(model.components.group_norms[index]))
    return log_scales + 2 * math.log(prior.scale), is_half_cauchy


def _is_divergent(model: GroupedModel) -> bool:
    """Test for an exact fit, whose likelihood gains √g per residual dof while the prior loses √g per group."""
    return not model.components.has_targets or model.components.exact_fit_dof >= max(len(model.groups), 1)
