"""The joint density of the targets and u = log(α/β), and integrals over u.

At given u, log Z is (ν/2) log β less a multiple of β, and so is the log of every gamma prior on α or β.
So β is either fixed or integrates in closed form, and what remains is one integral over u.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from evidence_core._accuracy import EPSILON
from evidence_core._input_validation import Array
from evidence_core._integrate.quadrature import LogIntegrals, integrate_log_functions
from evidence_core._solvers.spectral.spectrum import Spectrum
from evidence_core.priors import Gamma, PriorFactors, compute_gamma_log_mode_density

_DENSE_WITHIN = 3000.0  # scales go as exp(±u/2), so this spans the ratio of any two doubles


@dataclass(frozen=True)
class MarginalDensity:
    """A spectrum under a prior on the precisions."""

    spectrum: Spectrum
    factors: PriorFactors

    def compute_log_prior(self, log_ratio: Any, log_beta: Any) -> Any:
        """Return the log prior density of whichever of log α, log β and u are free."""
        pairs = zip(self.factors, (log_ratio + log_beta, log_beta, log_ratio), strict=True)
        return sum(factor.compute_log_scale_density(log_x) for factor, log_x in pairs if isinstance(factor, Gamma))

    @property
    def shape(self) -> float:
        """Given u and the targets, β is gamma with this shape. It is infinite where u determines β."""
        if any(self.factors.fixed_values[:2]):
            return math.inf
        return self.spectrum.dof / 2 + sum(factor.shape for factor in self.factors[:2] if isinstance(factor, Gamma))

    def evaluate(self, log_ratio: Array) -> tuple[Array, Array]:
        """Return the log density at each u, and log E[β] given u and the targets."""
        alpha, beta, _ = self.factors.fixed_values
        log_det, log_misfit = self.spectrum.compute_profile(log_ratio)
        log_width = 0.0
        if beta:
            log_beta = np.full_like(log_ratio, math.log(beta))
        elif alpha:
            log_beta = math.log(alpha) - log_ratio
        else:
            # The integral over log β is the density at its mode times a known width.
            pairs = zip(self.factors[:2], (log_ratio, np.zeros(1)), strict=True)
            log_rates = [math.log(factor.rate) + shift for factor, shift in pairs if isinstance(factor, Gamma)]
            log_beta = math.log(self.shape) - reduce(np.logaddexp, log_rates, log_misfit - math.log(2))
            log_width = -compute_gamma_log_mode_density(self.shape)
        log_z = self.spectrum.compute_log_evidence(log_det, log_misfit, log_beta)
        return log_z + self.compute_log_prior(log_ratio, log_beta) + log_width, log_beta

    @property
    def fixed_log_ratio(self) -> float | None:
        alpha, beta, ratio = self.factors.fixed_values
        if alpha and beta:
            return math.log(alpha) - math.log(beta)
        return math.log(ratio) if ratio else None

    @property
    def is_divergent(self) -> bool:
        """Whether the integral over β diverges, because the fit is exact and β has an improper prior."""
        if self.factors.beta is not None or self.spectrum.residual > 0:
            return False
        return self.fixed_log_ratio is None or not self.spectrum.projections.any()

    def integrate(self) -> LogIntegrals:
        """Return the integral of the density over u, and the posterior of u."""
        _, constant = self._split_constant
        log_values, errors, node_weights, nodes = self._varying_integrals
        return LogIntegrals(log_values + constant, errors + EPSILON * abs(constant), node_weights, nodes)

    def compute_log_means(
        self, log_factors: Callable[[Array, Array], Array], dense: bool
    ) -> tuple[Array, Array, Array]:
        """Return the log posterior mean of each row of exp(log_factors(u, log E[β])), and the weights and nodes of u.

        With `dense`, the nodes also follow a prediction across a long, flat tail of the posterior.
        """
        varying, _ = self._split_constant
        log_total = self._varying_integrals.log_values.item()

        def log_integrands(log_ratio: Array) -> Array:
            log_density, log_beta = varying.evaluate(log_ratio)
            # Subtract the total first, or a large log Z would round the factors away.
            log_posterior = log_density - log_total
            return np.vstack([log_posterior, log_posterior + log_factors(log_ratio, log_beta)])

        log_values, _, node_weights, nodes = self._integrate_rows(
            log_integrands, EPSILON * abs(log_total), dense * _DENSE_WITHIN
        )
        return log_values[1:] - log_values[0], node_weights[0], nodes

    @cached_property
    def _split_constant(self) -> tuple["MarginalDensity", float]:
        """The density without the residual's term, and that term. At a fixed β it is a constant of any magnitude."""
        beta = self.factors.fixed_values[1]
        if not beta:
            return MarginalDensity(self.spectrum, self.factors), 0.0
        standard_residual = math.sqrt(beta) * float(self.spectrum.residual)
        return MarginalDensity(
            replace(self.spectrum, residual=0.0), self.factors
        ), -standard_residual * standard_residual / 2

    @cached_property
    def _varying_integrals(self) -> LogIntegrals:
        varying, _ = self._split_constant
        return self._integrate_rows(lambda log_ratio: varying.evaluate(log_ratio)[0], 0.0)

    def _integrate_rows(
        self, log_integrands: Callable[[Array], Array], rounding_error: float, dense_within: float = 0.0
    ) -> LogIntegrals:
        """Integrate `log_integrands` over u. `rounding` is their error in addition to that of the density."""
        # The log misfit is rounded, and then multiplied by ν/2.
        log_misfits = np.abs(self.spectrum.compute_profile([math.inf])[1])
        log_misfit = log_misfits.max(initial=0, where=log_misfits < math.inf)
        rounding_error += EPSILON * (self.spectrum.dof + 1) * (4 + log_misfit)
        if self.fixed_log_ratio is not None:
            node = np.array([self.fixed_log_ratio])
            values = log_integrands(node).ravel()
            return LogIntegrals(values, rounding_error + EPSILON * np.abs(values), np.ones((len(values), 1)), node)
        # log Z bends where α/β passes a squared singular value.
        breakpoints = 2 * np.log(self.spectrum.singular_values) if self.spectrum.rank else np.zeros(1)
        return integrate_log_functions(log_integrands, breakpoints[-1], breakpoints[0], rounding_error, dense_within)
