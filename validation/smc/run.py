"""Sequence the pilots, the audit, the final sampling pass and the diagnostics."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from validation.progress import ProgressCallback
from validation.smc import importance, ladder
from validation.smc.audit import MIN_AUDIT_EVALUATIONS, run_audits
from validation.smc.budget import Budget
from validation.smc.diagnostics import (
    MAX_VARIANCE_FRACTION,
    Diagnostics,
    ImplicatedVariables,
    describe_failed_diagnostics,
)
from validation.smc.fitting import fit, resample
from validation.smc.pilot import Pilot, fit_pilots, run_pilot
from validation.smc.prior_check import PRIOR_CHECK_DRAWS, estimate_log_prior_mass
from validation.smc.result import CHAIN_COUNT, DRAW_COUNT, EvidenceEstimate, Ladder, split_chains
from validation.smc.supplied_draws import SuppliedDraws
from validation.smc.tuning import tune_sampler
from validation.smc.warp import can_warp
from validation.smc.weight_accumulator import MAX_STORED_POINTS, WeightAccumulator


class EstimationRun:
    """The state of one estimate, which samples until it reaches `requested_error` or exhausts `budget`."""

    def __init__(
        self, budget: Budget, rng: np.random.Generator, requested_error: float, show: ProgressCallback
    ) -> None:
        self.target = budget.target
        self.rng = rng
        self.requested_error = requested_error
        # Reserve evaluations for `find_overflowing_variable`, which re-evaluates the posterior draws.
        reserve = min(CHAIN_COUNT * DRAW_COUNT * len(self.target.names), budget.max_evaluations // 20)
        self.budget = replace(budget, max_evaluations=budget.max_evaluations - reserve)
        self.show = show
        self.accumulator = WeightAccumulator()
        self.ladder: Ladder | None = None
        self.unreached_variable = ""

    def estimate(self, method: str, supplied: SuppliedDraws | None = None) -> EvidenceEstimate:
        """Run the pilots, or fit the `supplied` draws in their place. Then audit them, and sample by `method`."""
        target = self.target
        if method == "smc" and not target.prior_matches_draws:
            raise ValueError('a multivariate observation is partly missing, which only method="importance" allows')
        if supplied is None:
            pilots = self.run_pilots(ladder.ESS_FRACTION if method == "smc" else 0.5)
        else:
            self.show("Fitting the draws", 0)
            pilots = fit_pilots(target, supplied.split_halves())
        collapsed = (
            target.find_collapsed_variable(target.draw_prior(PRIOR_CHECK_DRAWS, self.rng)) if target.is_centred else ""
        )
        diagnostics = self.describe_pilots(
            pilots, supplied, can_check_prior=target.prior_matches_draws and not collapsed
        )
        if not pilots[-1].finished:
            return self.report_no_estimate(f"while tempering, at temperature {pilots[-1].temperature:.3g}", diagnostics)
        if not self.budget.allows(MIN_AUDIT_EVALUATIONS):
            return self.report_no_estimate("before the search for missed mass", diagnostics)
        pilots, diagnostics = self.audit_pilots(pilots, diagnostics)

        undefined_before, evaluations_before = target.undefined, target.evaluations
        diagnostics, posterior = (
            self.run_smc(pilots, diagnostics) if method == "smc" else self.run_importance_sampling(pilots, diagnostics)
        )
        if not self.accumulator.total:
            return self.report_no_estimate("before any draw had weight", diagnostics)
        distances = _compute_ks_distances(pilots[0].points, pilots[1].points)
        if supplied is not None:
            # Two halves of the wrong draws agree with each other, so compare them with the weighted draws too.
            pooled = self.rng.permutation(np.concatenate([pilot.points for pilot in pilots]))
            distances = np.maximum(distances, _compute_ks_distances(pooled, posterior))
        undefined_fraction = (target.undefined - undefined_before) / (target.evaluations - evaluations_before)
        diagnostics = replace(diagnostics, pilot_distance=float(distances.max()), undefined_share=undefined_fraction)
        prior_draws = target.draw_prior(PRIOR_CHECK_DRAWS, self.rng)
        implicated = ImplicatedVariables(
            top_weighted=self.find_top_weighted_variable(posterior),
            most_discrepant=target.get_variable_name(int(distances.argmax())),
            unconverged="" if supplied is None else target.get_variable_name(int(supplied.r_hat.argmax())),
            unreached=self.unreached_variable,
            undefined=target.describe_undefined_term(),
            unreachable=target.find_overflowing_variable(posterior)
            or target.find_variable_rounded_to_bound(posterior, prior_draws),
            collapsed=target.find_collapsed_variable(posterior),
            custom=target.custom_priors,
        )
        reasons = describe_failed_diagnostics(
            diagnostics, self.accumulator.log_mean, implicated, self.accumulator.standard_error
        )
        if collapsed and (reasons or method == "smc"):
            # The pilots and SMC pass through the whole prior. Importance sampling may need only the posterior.
            implicated = replace(implicated, collapsed=collapsed)
            reasons = describe_failed_diagnostics(
                diagnostics, self.accumulator.log_mean, implicated, self.accumulator.standard_error
            )
        if 0 < diagnostics.smc_replicates < ladder.MIN_REPLICATES:
            reasons.append(
                self.describe_limit(f"after {diagnostics.smc_replicates} replicates, too few for an error bar")
            )
        elif not diagnostics.audit_draws:
            reasons.append(self.describe_limit("before the search for missed mass"))
        elif reasons and self.accumulator.standard_error > self.requested_error:
            reasons.append(self.describe_limit(f"at a standard error of {self.accumulator.standard_error:.2g}"))
        natural = target.to_natural_scale(posterior) | target.draw_integrated(posterior, self.rng)
        return EvidenceEstimate(
            log_evidence=self.accumulator.log_mean,
            standard_error=self.accumulator.standard_error,
            reached_goal=self.accumulator.standard_error <= self.requested_error,
            reason="; ".join(reasons),
            diagnostics=diagnostics,
            ladder=self.ladder,
            draws=split_chains(natural),
        )

    def describe_pilots(
        self, pilots: list[Pilot], supplied: SuppliedDraws | None, can_check_prior: bool
    ) -> Diagnostics:
        """Return the diagnostics of the pilots, with the test that the prior is normalised."""
        target = self.target
        log_mass, log_mass_error = math.nan, math.inf
        if pilots[-1].finished and can_check_prior and self.budget.allows(2 * PRIOR_CHECK_DRAWS):
            if supplied is None:
                mixture = pilots[0].schedule[0].mixture
            else:
                points = target.draw_prior(PRIOR_CHECK_DRAWS, self.rng)
                mixture = fit(target, points, np.ones(len(points)))
            log_mass, log_mass_error = estimate_log_prior_mass(target, mixture, self.rng)
        tempered = pilots if supplied is None else []
        return Diagnostics(
            log_prior_mass=log_mass,
            log_prior_mass_error=log_mass_error,
            tempering_stages=tuple(pilot.stages for pilot in tempered),
            tempering_evaluations=target.evaluations,
            tempering_log_evidences=tuple(float(pilot.log_evidence) for pilot in tempered),
            tempering_standard_errors=tuple(pilot.standard_error for pilot in tempered),
            supplied_draws=0 if supplied is None else math.prod(supplied.points.shape[:2]),
            supplied_r_hat=math.nan if supplied is None else float(supplied.r_hat.max()),
        )

    def audit_pilots(self, pilots: list[Pilot], diagnostics: Diagnostics) -> tuple[list[Pilot], Diagnostics]:
        """Return the pilots with any mass that they missed, and `diagnostics` with the audit's diagnostics."""
        self.show("Searching for missed mass", 0)
        audits = run_audits(pilots, self.rng, self.budget.take_fraction(0.4))
        pilots = [audit.update_pilot() for audit in audits]
        lower_bounds = [audit.compute_lower_bound() for audit in audits]
        return pilots, replace(
            diagnostics,
            audit_evaluations=self.target.evaluations - diagnostics.evaluations,
            audit_draws=min(audit.draw_count for audit in audits),
            audit_regions=max(len(audit.regions) for audit in audits),
            audit_missed_fraction=max(audit.missed_fraction for audit in audits),
            audit_lower_bound=max(lower_bounds),
            audit_is_complete=all(audit.is_complete for audit in audits),
        )

    def run_pilots(self, ess_fraction: float) -> list[Pilot]:
        def show_stage(temperature: float) -> None:
            self.show(f"Pilot {len(pilots) + 1} of 2, temperature {temperature:.2g}", temperature)

        pilots: list[Pilot] = []
        for fraction in (0.45, 0.9):
            # An unfinished pilot gives no estimate, so either may use all of the time.
            budget = replace(self.budget, max_evaluations=int(fraction * self.budget.max_evaluations))
            pilots.append(run_pilot(self.target, self.rng, budget, ess_fraction, show_stage))
            if not pilots[-1].finished:
                break
        return pilots

    def run_importance_sampling(self, pilots: list[Pilot], diagnostics: Diagnostics) -> tuple[Diagnostics, NDArray]:
        target, accumulator = self.target, self.accumulator
        self.show("Fitting the reference", 0)
        sampler = tune_sampler(target, pilots, self.rng, self.budget.take_fraction(0.5))
        # Only a warp can cut off a tail that the heavy-tailed components would otherwise cover.
        needs_walk = can_warp(target) and len(target.hyperparameters) > 0
        walk_cost = needs_walk * (importance.WALK_STEPS + 2) * CHAIN_COUNT * DRAW_COUNT
        while self.budget.allows(importance.BATCH_SIZE * sampler.steps + walk_cost):
            accumulator.add(*sampler.draw(importance.BATCH_SIZE))
            self.show_error("Importance sampling")
            # A minimum draw count prevents stopping on an underestimated variance.
            # Continue while a single weight dominates the variance.
            is_variance_stable = (
                accumulator.max_variance_fraction < MAX_VARIANCE_FRACTION or accumulator.count >= 25 * MAX_STORED_POINTS
            )
            if (
                accumulator.count >= MAX_STORED_POINTS
                and accumulator.standard_error <= self.requested_error
                and is_variance_stable
            ):
                break
        diagnostics = replace(
            diagnostics,
            importance_draws=accumulator.count,
            importance_steps=sampler.steps,
            components=len(sampler.mixture.components),
            effective_sample_size=accumulator.effective_size,
            tail_index=accumulator.tail_index,
            largest_share=accumulator.max_variance_fraction,
        )
        posterior = self.resample_posterior(accumulator.stored)
        if walk_cost and accumulator.total and sampler.steps == 1:
            fraction, coordinate = importance.measure_unreached_mass(sampler, posterior, float(accumulator.largest[-1]))
            self.unreached_variable = target.get_variable_name(coordinate)
            diagnostics = replace(diagnostics, unreached_fraction=fraction)
        return replace(diagnostics, importance_evaluations=target.evaluations - diagnostics.evaluations), posterior

    def run_smc(self, pilots: list[Pilot], diagnostics: Diagnostics) -> tuple[Diagnostics, NDArray]:
        target, accumulator = self.target, self.accumulator
        schedule = pilots[0].schedule
        paths, ess_fractions = [], []
        stored: list[tuple[NDArray, NDArray]] = []
        while self.budget.allows(ladder.count_replicate_evaluations(schedule)):
            replicate = ladder.run_replicate(target, schedule, self.rng)
            log_evidence = replicate.log_evidences[-1]
            accumulator.add(np.zeros((1, target.dimension)), np.array([log_evidence]))
            paths.append(replicate.log_evidences)
            ess_fractions.append(replicate.ess_fractions)
            if len(stored) < MAX_STORED_POINTS // ladder.PARTICLE_COUNT:
                stored.append((replicate.points, np.full(len(replicate.points), log_evidence)))
            self.show_error("SMC from the prior")
            if accumulator.count >= ladder.MIN_REPLICATES and accumulator.standard_error <= self.requested_error:
                break
        if paths:
            temperatures = np.array([stage.temperature for stage in schedule])
            log_evidences = special.logsumexp(paths, axis=0) - math.log(len(paths))
            self.ladder = Ladder(temperatures, np.mean(ess_fractions, axis=0), log_evidences)
        diagnostics = replace(
            diagnostics,
            smc_evaluations=target.evaluations - diagnostics.evaluations,
            smc_replicates=accumulator.count,
            replicate_scatter=accumulator.standard_error * math.sqrt(accumulator.count),
        )
        return diagnostics, self.resample_posterior(stored)

    def show_error(self, stage: str) -> None:
        error = self.accumulator.standard_error
        self.show(f"{stage}, ± {error:.2g}", (self.requested_error / max(error, self.requested_error)) ** 2)

    def resample_posterior(self, weighted: list[tuple[NDArray, NDArray]]) -> NDArray:
        """Return equally weighted posterior draws from the `weighted` batches of points and log weights."""
        if not self.accumulator.total:
            return np.empty(0)
        points, log_weights = (np.concatenate(arrays) for arrays in zip(*weighted, strict=True))
        indices = resample(np.exp(log_weights - log_weights.max()), CHAIN_COUNT * DRAW_COUNT, self.rng.random())
        return points[self.rng.permutation(indices)]

    def find_top_weighted_variable(self, posterior: NDArray) -> str:
        """Return the variable in which the draws of largest weight have the most extreme posterior ranks."""
        top_weighted = np.array([point for _, point in self.accumulator.top_weighted])
        ranks = np.array([(posterior < point).mean(axis=0) for point in top_weighted])
        return self.target.get_variable_name(int(np.abs(ranks - 0.5).mean(axis=0).argmax()))

    def describe_limit(self, when: str) -> str:
        """Return the reason to give when the budget was exhausted `when`."""
        if "timeout" in self.budget.exceeded_limits:
            return f"the timeout expired {when} (raise timeout)"
        return f"the budget of evaluations ran out {when} (raise max_evaluations)"

    def report_no_estimate(self, when: str, diagnostics: Diagnostics) -> EvidenceEstimate:
        reason = self.describe_limit(when)
        return EvidenceEstimate(
            log_evidence=math.nan, standard_error=math.inf, reached_goal=False, reason=reason, diagnostics=diagnostics
        )


def _compute_ks_distances(first: NDArray, second: NDArray) -> NDArray:
    """Return the Kolmogorov–Smirnov distance between `first` and `second` in each coordinate."""
    count = min(len(first), len(second), 4000)
    first, second = first[-count:], second[-count:]
    from_first = np.argsort(np.concatenate([first, second]), axis=0) < len(first)
    return np.abs(np.cumsum(2 * from_first - 1, axis=0)).max(axis=0) / len(first)
