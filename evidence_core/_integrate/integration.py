"""The evidence with α and β integrated out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np

from evidence_core._integrate.grouped.evidence import GroupedEvidence, check_group_prior, integrate_groups
from evidence_core._integrate.grouped.indicator_evidence import integrate_indicator_model
from evidence_core._integrate.grouped.mixed_evidence import integrate_mixed_model
from evidence_core._integrate.integrated import BaseEvidence
from evidence_core._integrate.marginal import MarginalDensity
from evidence_core._integrate.moments import SpectralMoments
from evidence_core._optimise.optimum import Status
from evidence_core.grouped import GroupedModel
from evidence_core.model import LinearModel
from evidence_core.priors import DEFAULT_PRIOR, AnyPrior, GroupScales, HalfCauchy, Hyperprior


@dataclass(frozen=True, eq=False, repr=False)
class IntegratedEvidence(BaseEvidence):
    """The evidence and the posterior with α and β integrated out, which `integrate` returns.

    All but `log_evidence` and `error` are computed on first use.

    Attributes
    ----------
    log_evidence : float
        log Z, in nats. It is +inf where the targets are fitted exactly and the prior lets the noise vanish.
    error : float
        In nats: the estimated error of the quadrature, plus a bound on the rounding of the design.
    mean, sd : ndarray of shape (k,)
        Of each weight. An SD is inf where too few rows leave the tails too heavy to have one.
    covariance : ndarray of shape (k, k)
        Of the weights.
    intercept, intercept_sd : float or None
        The posterior mean and SD of the intercept, if there is one.
    noise_variance : float
        The posterior mean of 1/β.
    dominant_peak, dominant_peak_gap : float or None
        MacKay's approximation to log Z, and that less `log_evidence`. None without an interior maximum.
    improper : frozenset of str
        The parameters with improper priors, each of which puts an arbitrary constant in log Z.
    names : tuple or None
        The labels of the design's columns, if it had any.
    prior : ZellnerSiow, GPrior, NormalGamma or GammaPriors
        The prior on the precisions.
    model : LinearModel
        The model that was integrated. Under a Zellner prior, it has that prior's precision.
    """

    log_evidence: float
    error: float
    prior: Hyperprior
    model: LinearModel
    _marginal: MarginalDensity

    _displayed_fields = ("log_evidence", "error", "prior")

    @property
    def improper(self) -> frozenset[str]:
        """The parameters with improper priors, each of which puts an arbitrary constant in log Z."""
        return self.prior.improper | ({"intercept"} if self.model.intercept else set())

    @cached_property
    def dominant_peak(self) -> float | None:
        """MacKay's approximation: log Z at its maximum, times the prior there, times the mode's width.

        The widths are his, Δlog α = √(2/γ) and Δlog β = √(2/(n − γ)). None without an interior maximum.
        """
        alpha, beta, ratio = self._marginal.factors.fixed_values
        if alpha and beta:
            return self.log_evidence
        if not self.model.spectrum.dof:
            return None
        maximum = (
            _find_maximum_at_ratio(self.model, ratio) if ratio else _find_interior_maximum(self.model, alpha, beta)
        )
        if maximum is None:
            return None
        # A Gaussian of variance 2/count has the width √(2π · 2/count).
        log_widths = sum(math.log(math.tau * 2 / count) / 2 for count in maximum.counts)
        with np.errstate(over="ignore"):
            log_prior = self._marginal.compute_log_prior(maximum.log_ratio, maximum.log_beta)
        return float(maximum.log_evidence + log_prior + log_widths)

    @property
    def dominant_peak_gap(self) -> float | None:
        """`dominant_peak` less `log_evidence`, in nats."""
        return None if self.dominant_peak is None else self.dominant_peak - self.log_evidence

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_moments"}

    @cached_property
    def _moments(self) -> SpectralMoments:
        return SpectralMoments(self.model.decomposition, self._marginal)


@overload
def integrate(model: LinearModel, prior: AnyPrior | None = ...) -> IntegratedEvidence: ...
@overload
def integrate(model: GroupedModel, prior: AnyPrior | None = ..., *, beta: float | None = ...) -> GroupedEvidence: ...
def integrate(
    model: LinearModel | GroupedModel, prior: AnyPrior | None = None, *, beta: float | None = None
) -> IntegratedEvidence | GroupedEvidence:
    """A model's evidence and posterior, with the precisions α and β integrated out.

    Parameters
    ----------
    model : LinearModel or GroupedModel
        The data, and the shape of the prior on the weights.
    prior : ZellnerSiow, GPrior, NormalGamma, GammaPriors, HalfCauchy or GroupScales, optional
        The prior on the precisions. A `LinearModel` takes the first four, and by default ``ZellnerSiow()``. The first
        two take the weights' prior precision from the design, and the next two scale the model's own by α. A
        `GroupedModel` takes the last two, and by default ``HalfCauchy()``. It reads ``ZellnerSiow(scale)`` as
        ``GroupScales(scale=scale)``.
    beta : float, optional
        For a `GroupedModel`, a known noise precision, as in its `fit`.

    Returns
    -------
    IntegratedEvidence or GroupedEvidence
        log Z with its error, the moments of the weights, and `predict`. With random terms, structured noise or `beta`,
        it is a `MixedEvidence`.

    Raises
    ------
    TypeError
        If the model or the prior is of another kind.
    ValueError
        Under a Zellner prior: if the model has a `prior_precision` of its own, if it has as many independent terms as
        rows, or if its numerical rank is ambiguous. For a `GroupedModel`: if the error cannot be bounded to 0.1 nat.

    Examples
    --------
    >>> from evidence_core import LinearModel, integrate
    >>> model = LinearModel([[1], [2], [3], [4], [5], [6]], [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
    >>> result = integrate(model)
    >>> round(result.log_evidence, 3), result.mean.round(3), result.sd.round(3)
    (-4.143, array([0.969]), array([0.091]))
    """
    if isinstance(model, GroupedModel):
        return _integrate_grouped_model(model, check_group_prior(prior), beta)
    if beta is not None:
        raise TypeError("beta is for a GroupedModel: fix the noise precision of a LinearModel with GammaPriors")
    if not isinstance(model, LinearModel):
        raise TypeError(f"model must be a LinearModel or a GroupedModel, not {type(model).__name__}")
    prior = DEFAULT_PRIOR if prior is None else prior
    if not isinstance(prior, Hyperprior):
        raise TypeError(f"prior must be a ZellnerSiow, GPrior, NormalGamma or GammaPriors, not {prior!r}")
    model = prior.applied_to(model)
    factors = prior.build_factors(model.rows)
    if factors.beta is None:  # β has an improper prior, so an exact fit may make the integral diverge.
        noiseless = MarginalDensity(model.decomposition.to_noise_free().spectrum, factors)
        if noiseless.is_divergent:
            return IntegratedEvidence(math.inf, 0.0, prior, model, noiseless)
    marginal = MarginalDensity(model.spectrum, factors)
    integrals = marginal.integrate()
    log_evidence = integrals.log_values.item()
    design_error = model.decomposition.relative_error * (model.rows + abs(log_evidence))
    error = integrals.errors.item() + design_error
    return IntegratedEvidence(log_evidence, error, prior, model, marginal)


class _Maximum(NamedTuple):
    log_evidence: float
    log_ratio: float
    log_beta: float
    counts: list[float]  # of the directions that measure each free precision: γ for α, and n − γ for β


def _find_interior_maximum(model: LinearModel, alpha: float | None, beta: float | None) -> _Maximum | None:
    """Return the maximum over whichever of α and β is None, if it is interior."""
    fit = model.fit(alpha=alpha, beta=beta)
    if fit.status != Status.INTERIOR:
        return None
    counts = []
    if alpha is None:
        counts.append(fit.gamma)
    if beta is None:
        counts.append(float(model.spectrum.evaluate(fit.alpha, fit.beta).compute_noise_dof()))
    log_beta = math.log(fit.beta)
    return _Maximum(fit.log_evidence, math.log(fit.alpha) - log_beta, log_beta, counts)


def _find_maximum_at_ratio(model: LinearModel, ratio: float) -> _Maximum | None:
    """Return the maximum over β at α/β = `ratio`, or None if the fit is exact."""
    spectrum = model.spectrum
    log_ratio = math.log(ratio)
    log_det, log_misfit = spectrum.compute_profile(log_ratio)
    if log_misfit == -math.inf:
        return None
    log_beta = math.log(spectrum.dof) - float(log_misfit)
    log_evidence = float(spectrum.compute_log_evidence(log_det, log_misfit, log_beta))
    return _Maximum(log_evidence, log_ratio, log_beta, [spectrum.dof])


def _integrate_grouped_model(
    model: GroupedModel, prior: HalfCauchy | GroupScales, beta: float | None
) -> GroupedEvidence:
    if restated := model._solve_restated(lambda _: integrate_indicator_model(model, prior, beta)):
        return restated
    if model.is_mixed or beta is not None:
        return integrate_mixed_model(model, prior, beta)
    return integrate_groups(model, prior)
