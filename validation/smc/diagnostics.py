"""The diagnostics of an estimate, and the thresholds that decide its reliability. See docs/smc.md."""

import math
from dataclasses import dataclass

#: Weights whose tail index reaches a half have no variance.
MAX_TAIL_INDEX = 0.5
# The other limits are empirical.
MAX_VARIANCE_FRACTION = 0.25
MIN_EFFECTIVE_SIZE = 1000
MAX_PILOT_DISTANCE = 0.25
MAX_UNDEFINED_FRACTION = 1e-4
MAX_REPLICATE_SCATTER = 0.5
MAX_R_HAT = 1.05
#: Unreached mass counts from this fraction, which is 6 draws of 4,000, and from half of the standard error.
MIN_UNREACHED_FRACTION = 0.0015


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """The evaluation counts of the pilots (`tempering_*`), audit and final pass, and the statistics of `reliable`."""

    tempering_stages: tuple[int, ...]
    tempering_evaluations: int
    tempering_log_evidences: tuple[float, ...]
    tempering_standard_errors: tuple[float, ...]
    log_prior_mass: float = math.nan
    log_prior_mass_error: float = math.inf
    pilot_distance: float = math.nan
    undefined_share: float = 0.0
    supplied_draws: int = 0
    supplied_r_hat: float = math.nan
    audit_evaluations: int = 0
    audit_draws: int = 0
    audit_regions: int = 0
    audit_missed_fraction: float = 0.0
    audit_lower_bound: float = -math.inf
    audit_is_complete: bool = True
    importance_evaluations: int = 0
    importance_draws: int = 0
    importance_steps: int = 0
    components: int = 0
    effective_sample_size: float = 0.0
    tail_index: float = math.nan
    largest_share: float = math.nan
    unreached_fraction: float = 0.0
    smc_evaluations: int = 0
    smc_replicates: int = 0
    replicate_scatter: float = math.nan

    @property
    def evaluations(self) -> int:
        return self.tempering_evaluations + self.audit_evaluations + self.importance_evaluations + self.smc_evaluations


@dataclass(frozen=True)
class ImplicatedVariables:
    """The variable that the message of each failed diagnostic names."""

    top_weighted: str = ""
    most_discrepant: str = ""
    unconverged: str = ""
    unreached: str = ""
    undefined: str = ""
    unreachable: str = ""
    collapsed: str = ""
    custom: str = ""


def describe_failed_diagnostics(
    diagnostics: Diagnostics, log_evidence: float, implicated: ImplicatedVariables, standard_error: float = 0.0
) -> list[str]:
    """Return a message for each failed diagnostic, with its variable and a remedy."""
    reasons = []
    if implicated.collapsed:
        reasons.append(
            f"the scale of {implicated.collapsed!r} gets so small that doubles cannot tell it from its mean "
            "(write it in non-centred form, as mean + scale × a standard variable)"
        )
    elif implicated.unreachable:
        reasons.append(
            f"the posterior of {implicated.unreachable!r} runs on to where doubles overflow or round onto a bound, so "
            "mass is missing (give it a less vague prior, or model its logarithm)"
        )
    # Six standard errors are passed by chance twice in a billion runs.
    if abs(diagnostics.log_prior_mass) > 6 * diagnostics.log_prior_mass_error:
        reasons.append(
            f"the prior density integrates to {math.exp(diagnostics.log_prior_mass):.2g}, or does not match its draws "
            f"(normalise the density of {implicated.custom})"
        )
    if diagnostics.undefined_share > MAX_UNDEFINED_FRACTION:
        reasons.append(
            f"the log density of {implicated.undefined} is NaN or +inf at {diagnostics.undefined_share:.2%} of the "
            "draws (give its parameters priors that keep them valid)"
        )
    if diagnostics.importance_draws and (symptoms := _describe_weight_degeneracy(diagnostics)):
        reasons.append(
            f"{' and '.join(symptoms)}, because the reference misses part of the posterior of "
            f"{implicated.top_weighted!r} (reparametrise it, as by its non-centred form, or try method='smc')"
        )
    if diagnostics.unreached_fraction >= max(MIN_UNREACHED_FRACTION, standard_error / 2):
        reasons.append(
            f"at least {diagnostics.unreached_fraction:.1%} of the posterior lies in a tail of "
            f"{implicated.unreached!r} that the reference does not reach (reparametrise it, or give it a prior "
            "with a lighter tail)"
        )
    if diagnostics.smc_replicates and not diagnostics.replicate_scatter < MAX_REPLICATE_SCATTER:
        reasons.append(
            f"the replicates of Z scatter by {diagnostics.replicate_scatter:.0%} of their mean, because the moves mix "
            "too slowly (try method='importance')"
        )
    if diagnostics.supplied_r_hat > MAX_R_HAT:
        reasons.append(
            f"the draws in idata have not converged: R-hat of {implicated.unconverged!r} is "
            f"{diagnostics.supplied_r_hat:.2f} (sample for longer, or leave out idata)"
        )
    elif diagnostics.supplied_draws and not diagnostics.pilot_distance < MAX_PILOT_DISTANCE:
        reasons.append(
            f"the draws of {implicated.most_discrepant!r} in idata are not from this model's posterior, at distance "
            f"{diagnostics.pilot_distance:.2f} (sample this model again, or leave out idata)"
        )
    elif not diagnostics.pilot_distance < MAX_PILOT_DISTANCE:
        reasons.append(
            f"the pilots found different posteriors for {implicated.most_discrepant!r}, at distance "
            f"{diagnostics.pilot_distance:.2f} (order exchangeable components, or estimate each mode as a model of its "
            "own)"
        )
    if not diagnostics.audit_is_complete:
        reasons.append(
            f"the search for missed mass stopped at a limit, after {diagnostics.audit_regions} regions, with "
            "candidates left (raise max_evaluations and timeout; if there are many modes, order exchangeable "
            "components)"
        )
    if diagnostics.audit_lower_bound > log_evidence + 6 * standard_error:
        reasons.append(
            f"the search for missed mass shows that log Z is at least {diagnostics.audit_lower_bound:.2f}, and the "
            "last pass missed that mass (use method='importance', or estimate each mode as a model of its own)"
        )
    if gap := _compute_largest_pilot_gap(diagnostics, log_evidence):
        reasons.append(
            f"a pilot's own log Z is {gap:.2g} nat above the estimate, so it found mass that the last pass missed "
            f"(reparametrise {implicated.most_discrepant!r}, on which the pilots differ most)"
        )
    return reasons


def _describe_weight_degeneracy(diagnostics: Diagnostics) -> list[str]:
    symptoms = []
    if not diagnostics.tail_index < MAX_TAIL_INDEX:
        symptoms.append(f"the weights have a heavy tail (index {diagnostics.tail_index:.2f})")
    if not diagnostics.largest_share < MAX_VARIANCE_FRACTION:
        symptoms.append(f"one weight supplies {diagnostics.largest_share:.0%} of the variance")
    if not diagnostics.effective_sample_size >= MIN_EFFECTIVE_SIZE:
        symptoms.append(f"the effective sample size is only {diagnostics.effective_sample_size:.0f}")
    return symptoms


def _compute_largest_pilot_gap(diagnostics: Diagnostics, log_evidence: float) -> float:
    # A pilot's error bar leaves out the correlation between stages, and the bias that tuning adds at each.
    tolerance = 0.1 + 0.03 * max(diagnostics.tempering_stages, default=0)
    # Only overestimates count: a slowly mixing pilot underestimates log Z, but still locates the posterior.
    gaps = [pilot_estimate - log_evidence for pilot_estimate in diagnostics.tempering_log_evidences]
    pairs = zip(gaps, diagnostics.tempering_standard_errors, strict=True)
    return max((gap for gap, error in pairs if not gap < tolerance + 10 * error), default=0.0)
