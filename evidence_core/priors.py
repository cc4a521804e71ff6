"""Priors on the precisions α and β.

Each prior of a `LinearModel` gives α, β and the ratio α/β a gamma distribution, a fixed value or no factor.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from evidence_core._covariance.weight_prior import DiagonalPrior, MatrixPrior, ScaledPrior, ZellnerPrior
from evidence_core.model import LinearModel


def check_positive_number(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


class _PositiveFields:
    def __post_init__(self) -> None:
        """Check each field and make it a Python float, since a float32 would lower the precision of what it meets."""
        vars(self).update({name: check_positive_number(name, value) for name, value in vars(self).items()})


def compute_gamma_log_mode_density(shape: float) -> float:
    """Return log(aᵃ e⁻ᵃ / Γ(a)): the maximum log density of log x, for x ~ Gamma(a, any rate)."""
    if shape < 100:  # from there the series' next term, 1/(1680 shape⁷), is below rounding
        return shape * math.log(shape) - shape - math.lgamma(shape)
    # Stirling's series, since the three terms above cancel.
    inverse = 1 / shape
    return math.log(shape / math.tau) / 2 - inverse / 12 + inverse**3 / 360 - inverse**5 / 1260


@dataclass(frozen=True)
class Gamma(_PositiveFields):
    """A gamma distribution, as the prior on one precision in `GammaPriors`.

    Parameters
    ----------
    shape, rate : float
        Positive and finite. The mean is shape / rate, and the variance shape / rate².

    Raises
    ------
    ValueError
        If either is not a positive, finite number.

    Examples
    --------
    >>> from evidence_core import Gamma, GammaPriors
    >>> GammaPriors(alpha=Gamma(1, 1), beta=Gamma(2, 0.5)).beta
    Gamma(shape=2.0, rate=0.5)
    """

    shape: float
    rate: float

    def compute_log_scale_density(self, log_x: Any) -> Any:
        """Return the log density of log x, expanded about its mode so that nothing cancels at a large shape."""
        z = log_x - (math.log(self.shape) - math.log(self.rate))
        return compute_gamma_log_mode_density(self.shape) + self.shape * (z - np.expm1(z))


class PriorFactors(NamedTuple):
    """A prior on (log α, log β) as a product. A number fixes its variable, and None is a factor of 1."""

    alpha: Gamma | float | None = None
    beta: Gamma | float | None = None
    ratio: Gamma | float | None = None

    @property
    def fixed_values(self) -> tuple[float | None, ...]:
        """The value of each of the three that is fixed, and None for the others."""
        return tuple(None if factor is None or isinstance(factor, Gamma) else float(factor) for factor in self)


class Hyperprior(_PositiveFields, ABC):
    """What `integrate`, `compare` and `all_subsets` accept as `prior`."""

    improper: ClassVar[frozenset[str]] = frozenset()  # the parameters to which it gives no proper prior

    @abstractmethod
    def build_factors(self, rows: int) -> PriorFactors:
        """Return the factors of the prior for a model with `rows` rows."""

    def applied_to(self, model: LinearModel) -> LinearModel:
        """Return `model` with the prior precision that α multiplies under this prior."""
        return model


class ZellnerFamily(Hyperprior):
    """Priors that take the weights' prior precision from the design, with p(σ²) = 1/σ²."""

    improper = frozenset({"noise variance"})

    def applied_to(self, model: LinearModel) -> LinearModel:
        weight_prior = model.decomposition.prior
        if isinstance(weight_prior, DiagonalPrior | MatrixPrior | ScaledPrior):
            raise ValueError(
                "the model has a prior_precision of its own, which a Zellner prior would discard: "
                "leave it out, or use NormalGamma or GammaPriors"
            )
        if not isinstance(weight_prior, ZellnerPrior):
            model = model.with_prior(prior_mean=weight_prior.mean, prior_precision="zellner")
        if model.rank >= model.summary.dof:
            raise ValueError(
                f"the model is saturated: {model.rank + model.intercept} independent terms fit any "
                f"{model.rows} targets exactly, which leaves 0 residual degrees of freedom"
            )
        return model


@dataclass(frozen=True)
class ZellnerSiow(ZellnerFamily):
    """Zellner and Siow's prior, the default: a Cauchy prior on the weights, with p(σ²) = 1/σ².

    It is the g-prior with g ~ InverseGamma(1/2, n·scale²/2). It does not depend on the units of the columns or targets.

    Parameters
    ----------
    scale : float, default 1
        The prior's width, in noise SDs for each SD of a column. It is `rscaleCont` in the R package BayesFactor.

    Raises
    ------
    ValueError
        If a number is not positive and finite.

    Examples
    --------
    >>> from evidence_core import LinearModel, ZellnerSiow, integrate
    >>> model = LinearModel([[1], [2], [3], [4], [5], [6]], [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
    >>> round(integrate(model, ZellnerSiow(0.5)).log_evidence, 3)
    -4.795
    """

    scale: float = 1.0

    def build_factors(self, rows: int) -> PriorFactors:
        return PriorFactors(ratio=Gamma(0.5, rows * self.scale * self.scale / 2))


@dataclass(frozen=True)
class GPrior(ZellnerFamily):
    """Zellner's g-prior, w ~ N(0, g σ² (ΦᵀΦ)⁻¹) on the span of the columns, with p(σ²) = 1/σ².

    Parameters
    ----------
    g : float
        The ratio of the data's precision on the weights to the prior's. The number of rows is a usual choice.

    Raises
    ------
    ValueError
        If a number is not positive and finite.

    Examples
    --------
    >>> from evidence_core import GPrior, LinearModel, integrate
    >>> model = LinearModel([[1], [2], [3], [4], [5], [6]], [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
    >>> round(integrate(model, GPrior(6)).log_evidence, 3)
    -6.825
    """

    g: float

    def build_factors(self, rows: int) -> PriorFactors:
        return PriorFactors(ratio=1 / self.g)


@dataclass(frozen=True)
class NormalGamma(Hyperprior):
    """The conjugate prior: β ~ Gamma(shape, rate), and α = ratio · β.

    Parameters
    ----------
    shape, rate : float
        Of the gamma prior on the noise precision β, whose mean is shape / rate.
    ratio : float, default 1
        α/β. The weights' prior precision is α times the model's own `prior_precision`.

    Raises
    ------
    ValueError
        If a number is not positive and finite.

    Examples
    --------
    >>> from evidence_core import LinearModel, NormalGamma, integrate
    >>> model = LinearModel([[1], [2], [3], [4], [5], [6]], [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
    >>> round(integrate(model, NormalGamma(2, 0.1)).log_evidence, 3)
    -7.123
    """

    shape: float
    rate: float
    ratio: float = 1.0

    def build_factors(self, rows: int) -> PriorFactors:
        return PriorFactors(beta=Gamma(self.shape, self.rate), ratio=self.ratio)


@dataclass(frozen=True, kw_only=True)
class GammaPriors(Hyperprior):
    """Independent priors on the two precisions.

    Parameters
    ----------
    alpha, beta : Gamma or float
        The prior on the precision of the weights, and on that of the noise. A number fixes it at that value.

    Raises
    ------
    ValueError
        If a number is not positive and finite.

    Examples
    --------
    >>> from evidence_core import Gamma, GammaPriors, LinearModel, integrate
    >>> model = LinearModel([[1], [2], [3], [4], [5], [6]], [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
    >>> round(integrate(model, GammaPriors(alpha=1.0, beta=Gamma(2, 0.1))).log_evidence, 3)
    -3.521
    """

    alpha: Gamma | float
    beta: Gamma | float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Gamma):
                vars(self)[name] = check_positive_number(f"{name}, if not a Gamma,", value)

    def build_factors(self, rows: int) -> PriorFactors:
        return PriorFactors(self.alpha, self.beta)


@dataclass(frozen=True)
class HalfCauchy(_PositiveFields):
    """The default prior for a `GroupedModel`: a half-Cauchy on each group's SD over the noise SD, and p(σ²) = 1/σ².

    It has mass near zero, so a group with no effect gets an SD near zero (Gelman, 2006).

    Parameters
    ----------
    scale : float, default 0.5
        The prior median of that ratio. As the prior of a whole model, it is in units where 1 lets a group add as much
        variance to a row, on average, as the noise does. As an entry of `GroupScales`, it is in the units of that
        group's columns and penalty. The two nearly agree for the indicator columns of a factor with many levels.

    Raises
    ------
    ValueError
        If `scale` is not positive and finite.

    Examples
    --------
    >>> from evidence_core import GroupScales, HalfCauchy
    >>> GroupScales({"dose": 0.5, "subject": HalfCauchy()}).scales
    {'dose': 0.5, 'subject': HalfCauchy(scale=0.5)}
    """

    scale: float = 0.5


@dataclass(frozen=True)
class GroupScales:
    """A prior for a `GroupedModel`: g = β/α ~ InverseGamma(1/2, r²/2) for each group, and p(σ²) = 1/σ².

    So each group's weights have a Cauchy prior of their own, r noise SDs wide (Rouder and others, 2012).

    Parameters
    ----------
    scales : mapping, optional
        r, for any group, in the units of its columns and penalty. The others get the r at which the group adds as much
        variance to a row, on average, as the noise does. That does not depend on units, and for one column it is
        `ZellnerSiow`. A `HalfCauchy` in place of r gives its group that prior, which suits a random effect.
    scale : float, default 1
        Multiplies every r.

    Examples
    --------
    >>> from evidence_core import GroupScales
    >>> GroupScales({"dose": 0.5, "subject": 1})
    GroupScales(scales={'dose': 0.5, 'subject': 1.0}, scale=1.0)
    """

    scales: Mapping[Any, float | HalfCauchy] = field(default_factory=dict)
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.scales, Mapping):
            raise ValueError("scales must map the names of groups to numbers: to widen them all, give scale=")
        scales = {
            name: value if isinstance(value, HalfCauchy) else check_positive_number(f"the scale of {name!r}", value)
            for name, value in self.scales.items()
        }
        vars(self).update(scales=scales, scale=check_positive_number("scale", self.scale))


AnyPrior = Hyperprior | HalfCauchy | GroupScales
DEFAULT_PRIOR = ZellnerSiow()
