"""The result types of `estimate_evidence`."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from validation.smc.diagnostics import Diagnostics

CHAIN_COUNT, DRAW_COUNT = 4, 1000


def split_chains(draws: dict[str, NDArray]) -> dict[str, NDArray]:
    """Reshape the first axis of each array in `draws` to (chain, draw)."""
    return {name: values.reshape(CHAIN_COUNT, DRAW_COUNT, *values.shape[1:]) for name, values in draws.items()}


@dataclass(frozen=True)
class Ladder:
    """The path of SMC from the prior, with one entry for each temperature.

    Attributes
    ----------
    temperature : ndarray
        The power of the likelihood, from 0 to 1.
    effective_share : ndarray
        The effective sample size after reweighting to the temperature, as a fraction of the particles.
    log_evidence : ndarray
        The estimate of log ∫ prior × likelihood^temperature. The last is log Z.
    """

    temperature: NDArray
    effective_share: NDArray
    log_evidence: NDArray

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each temperature."""
        return pd.DataFrame(asdict(self)).rename_axis("rung")

    def _repr_html_(self) -> str:
        return self.to_frame().to_html()


@dataclass(frozen=True, kw_only=True)
class EvidenceEstimate:
    """log Z with its standard error. Unless `reliable`, `reason` says why not to trust them.

    Attributes
    ----------
    log_evidence, standard_error : float
        In nats. NaN and infinity if the budget ran out before there was an estimate.
    reached_goal : bool
        Whether `standard_error` met the requested one. If not, a reliable estimate holds at the error that it states.
    reason : str
        Each diagnostic that failed, with its variable and a remedy.
    diagnostics : Diagnostics
        The work done, and the measures behind `reliable`.
    ladder : Ladder or None
        The path from the prior, under ``method="smc"``.
    draws : dict of ndarray
        Each free variable's posterior draws as (chain, draw, ...). `posterior` is the same for ArviZ.
    marginalised : dict of int
        The number of parameters in each variable that was integrated in closed form.
    data_digest : str
        A hash of the observed values, in any order. Empty if the likelihood is all in a `Potential`.
    """

    log_evidence: float
    standard_error: float
    reason: str
    reached_goal: bool = True
    diagnostics: Diagnostics = field(repr=False)
    ladder: Ladder | None = field(repr=False, default=None)
    draws: dict[str, NDArray] = field(repr=False, default_factory=dict)
    marginalised: dict[str, int] = field(repr=False, default_factory=dict)
    dims: dict[str, list[str]] = field(repr=False, default_factory=dict)
    coords: dict[str, Any] = field(repr=False, default_factory=dict)
    data_digest: str = field(repr=False, default="")

    @property
    def reliable(self) -> bool:
        """Whether every diagnostic passed."""
        return not self.reason

    @property
    def evaluations(self) -> int:
        """The points at which the model's density was evaluated."""
        return self.diagnostics.evaluations

    @property
    def dof(self) -> float:
        """The degrees of freedom of the standard error."""
        return self.diagnostics.smc_replicates - 1 if self.diagnostics.smc_replicates else math.inf

    @property
    def method(self) -> str:
        """What was integrated in closed form, what the pilots did, and what gave the number."""
        sampling = self._describe_sampling() + self._describe_audit()
        if not self.marginalised:
            return sampling
        variables = ", ".join(f"{name!r} ({size:,})" for name, size in self.marginalised.items())
        if not (self.diagnostics.tempering_stages or self.diagnostics.supplied_draws):
            sampling = "Nothing was left to sample."
        return f"Gaussian parameters marginalised in closed form: {variables}. {sampling}"

    def _describe_audit(self) -> str:
        diagnostics = self.diagnostics
        if not diagnostics.audit_draws:
            return ""
        outcome = (
            f"found {diagnostics.audit_missed_fraction:.1%} of the posterior"
            if diagnostics.audit_regions
            else "found none"
        )
        return f" A search for missed mass ({diagnostics.audit_evaluations:,} evaluations) {outcome}."

    def _describe_sampling(self) -> str:
        diagnostics = self.diagnostics
        stages = " and ".join(map(str, diagnostics.tempering_stages))
        tempering = f"Tempering ({stages} stages, {diagnostics.tempering_evaluations:,} evaluations)"
        if diagnostics.supplied_draws:
            tempering = f"The {diagnostics.supplied_draws:,} draws in idata"
        if diagnostics.smc_replicates:
            return (
                f"{tempering} only fixed the ladder. The estimate and its error bar come from SMC from the prior "
                f"({diagnostics.smc_replicates:,} replicates, {diagnostics.smc_evaluations:,} evaluations)."
            )
        if not diagnostics.importance_draws:
            return f"{tempering} gave no estimate."
        sampler = "plain importance sampling"
        if diagnostics.importance_steps > 1:
            sampler = f"importance sampling annealed in {diagnostics.importance_steps} steps"
        return (
            f"{tempering} only located the posterior. The estimate and its error bar come from {sampler} "
            f"({diagnostics.importance_draws:,} draws, {diagnostics.importance_evaluations:,} evaluations)."
        )

    @cached_property
    def posterior(self) -> Any:
        """An `InferenceData` under ArviZ 0, a `DataTree` under ArviZ 1. Either has `to_netcdf`."""
        import arviz as az

        if not self.draws:
            raise ValueError(f"there are no posterior draws: {self.reason}")
        if az.__version__.startswith("0."):
            data = az.from_dict(posterior=self.draws, dims=self.dims, coords=self.coords)
        else:
            data = az.from_dict({"posterior": self.draws}, dims=self.dims, coords=self.coords)
        data["posterior"].attrs.update(
            {name: 1 * np.asarray(value) for name, value in asdict(self.diagnostics).items()},
            format_version=1,
            log_evidence=self.log_evidence,
            standard_error=self.standard_error,
            reliable=int(self.reliable),  # netCDF has no booleans
            reason=self.reason,
        )
        return data

    def __str__(self) -> str:
        warning = "" if self.reliable else f"\nNot reliable: {self.reason}."
        if self.reliable and not self.reached_goal:
            warning = "\nThe run stopped at its limit, short of the requested standard error."
        return f"log Z = {self.log_evidence:.4f} ± {self.standard_error:.2g}{warning}\n{self.method}"

    def _repr_html_(self) -> str:
        rows = {
            "log evidence": f"{self.log_evidence:.4f}",
            "standard error": f"{self.standard_error:.2g}",
            "reliable": "yes" if self.reliable else f"no: {self.reason}",
            "method": self.method,
        }
        return pd.Series(rows).to_frame().to_html(header=False)
