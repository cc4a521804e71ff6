"""A search for modes of the posterior that a pilot missed.

A point is uncovered if its importance weight under the pilot's proposal exceeds `WEIGHT_RATIO` × Z. The search

1. screens prior draws, and posterior particles with one coordinate redrawn, for uncovered points;
2. runs a random-walk Metropolis chain from each, on the posterior restricted to the uncovered region, and keeps
   those that a drop in density separates from the pilot's particles;
3. expands the best chain into an ensemble by differential evolution (ter Braak, 2006), fits a component to it, and
   estimates that component's uncovered mass by importance sampling.

Step 3 repeats while uncovered chains remain. The search shapes only the proposal, so it cannot bias the estimate.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.spatial import distance

from validation.smc import fitting
from validation.smc.budget import Budget
from validation.smc.importance import ImportanceSampler, compute_log_weights
from validation.smc.mixture import Component, ProposalMixture
from validation.smc.moves import MetropolisKernel
from validation.smc.pilot import Pilot
from validation.smc.target import Target

# These limits are empirical.
WEIGHT_RATIO = 50.0
#: A region with a smaller fraction of the mass is ignored. It is a twentieth of the default standard error.
MIN_MASS_FRACTION = 1e-4
BATCH_SIZE = 4096
#: The size of a search: at most this many points, and this many of the target's batches.
SHORT_SEARCH, LONG_SEARCH = (2**14, 8), (2**20, 160)
#: The most points of one search at which the mixture, which can cost more than the model, is evaluated.
MAX_WEIGHTED_COUNT = 2**16
#: If two audits' estimates of log Z differ by more than this, both search again.
MAX_LOG_EVIDENCE_GAP = 0.2
TRIAL_SIZE = 2000
CHAIN_COUNT = 128
ENSEMBLE_SIZE, ENSEMBLE_STEPS, ENSEMBLE_STATES = 200, 80, 10
MAX_REGIONS = 12
#: The most coordinates that are scanned for a second peak, and the points of each scan.
MAX_SCAN_COUNT, SCAN_POINTS = 12, 200
#: A path between two modes falls this many nats below both of its ends. It is tested at this many points.
MIN_BARRIER, PATH_POINTS = 2.0, 9
#: The evaluations that two audits take before they screen any point.
MIN_AUDIT_EVALUATIONS = 3 * TRIAL_SIZE
#: Chains are taken in order of mass. The rest are dropped after this many regions below this fraction of the mass.
MAX_SMALL_REGIONS, SMALL_MASS_FRACTION = 2, 1e-3


@dataclass(frozen=True)
class Region:
    """Uncovered mass: a `component` fitted to it, equally weighted `points` from it, and its estimated log mass."""

    component: Component
    points: NDArray
    log_mass: float
    relative_error: float


class Audit:
    """The search that follows one `pilot`. `draw_count` counts the points screened so far.

    `is_complete` is false if the latest search stopped at a limit while it was still finding mass.
    """

    def __init__(self, pilot: Pilot, rng: np.random.Generator) -> None:
        assert pilot.mixture is not None
        self.pilot = pilot
        self.rng = rng
        self.target: Target = pilot.mixture.target
        self.regions: list[Region] = []
        self.draw_count = 0
        self.is_complete = True
        tails = fitting.fit_tail_components(self.target, self._resample(pilot.points, TRIAL_SIZE))
        self._base_mixture = pilot.mixture.add_heavy_tails(tails or list(pilot.mixture.components), [])
        self._mixture = self._base_mixture
        _, log_weights, _ = ImportanceSampler(self._mixture, MetropolisKernel(self.target, rng)).draw(TRIAL_SIZE)
        particle_log_weights = compute_log_weights(self._mixture, self._resample(pilot.points, TRIAL_SIZE // 4))[0]
        # The second bound applies in many dimensions, where even the pilot's own particles have large weights.
        log_mean_weight = _compute_log_mean(log_weights)
        self._log_threshold = max(log_mean_weight + math.log(WEIGHT_RATIO), np.quantile(particle_log_weights, 0.99) + 1)
        self._base_log_mass = _compute_log_mean(np.where(log_weights > self._log_threshold, -np.inf, log_weights))
        covered_weights = np.exp(np.minimum(log_weights, self._log_threshold) - self._base_log_mass)
        self._base_relative_error = float(covered_weights.std()) / math.sqrt(TRIAL_SIZE)
        self._log_ratio = self._log_threshold - self._base_log_mass

    @property
    def log_evidence(self) -> float:
        return float(special.logsumexp([self._base_log_mass, *(region.log_mass for region in self.regions)]))

    @property
    def missed_fraction(self) -> float:
        """The fraction of the mass found so far that the pilot had missed."""
        return float(self._compute_mass_fractions()[1:].sum())

    def compute_lower_bound(self) -> float:
        """Return the estimate of log Z less six standard errors, or −inf if the audit found no region."""
        if not self.regions:
            return -math.inf
        errors = [self._base_relative_error, *(region.relative_error for region in self.regions)]
        # The pilot's own mass is left in, so that a last pass that misses the regions falls below this bound.
        return self.log_evidence - 6 * float(np.linalg.norm(self._compute_mass_fractions() * errors))

    def search(self, draw_count: int, budget: Budget) -> None:
        """Screen up to `draw_count` more points within `budget`, and add the regions that they lead to."""
        points = self._screen(draw_count, budget.take_fraction(0.5))
        step_count = min(20 + 20 * self.target.dimension, 100)
        self.is_complete = not len(points)
        if self.is_complete or not budget.allows((step_count + PATH_POINTS + 2) * len(points)):
            return
        points, step_sizes = self._run_chains(points, step_count)
        # Mass that is connected to the particles is left to the refits of the importance sampler.
        separated = self._is_separated(points)
        points, step_sizes = points[separated], step_sizes[separated]
        small_region_count = 0
        while len(points) and small_region_count < MAX_SMALL_REGIONS:
            # The product of the adapted step sizes measures the volume of a chain's region.
            log_masses = self._compute_uncovered_density(points) + np.log(step_sizes).sum(axis=1)
            best = int(log_masses.argmax())
            if log_masses[best] == -np.inf:
                break
            if not budget.allows(ENSEMBLE_SIZE * ENSEMBLE_STEPS + 2 * TRIAL_SIZE):
                return
            region = self._measure_region(self._run_ensemble(points[best], step_sizes[best]))
            log_fraction = region.log_mass - self.log_evidence
            if log_fraction < math.log(SMALL_MASS_FRACTION):
                small_region_count += 1
            elif self._count_significant_regions() >= MAX_REGIONS:
                return
            if log_fraction > math.log(MIN_MASS_FRACTION):
                self._add_region(region)
            points, step_sizes = np.delete(points, best, axis=0), np.delete(step_sizes, best, axis=0)
        self.is_complete = True

    def scan_coordinates(self, budget: Budget) -> bool:
        """Return whether the density has two peaks along a coordinate, with the others held at one of the particles."""
        columns = self.rng.permutation(self.target.dimension)
        columns = columns[np.argsort(~np.isin(columns, self.target.hyperparameters), kind="stable")[:MAX_SCAN_COUNT]]
        if not budget.allows(len(columns) * (SCAN_POINTS + 1)):
            return False
        prior_points = self.target.draw_prior(SCAN_POINTS, self.rng)
        for column, particle in zip(columns, self._draw_particles(len(columns)), strict=True):
            points = np.tile(particle, (len(prior_points) + 1, 1))
            points[:, column] = np.sort(np.append(prior_points[:, column], particle[column]))
            densities = self.target.compute_log_posterior(points)
            if _has_barrier(densities[densities > -np.inf]):
                return True
        return False

    def update_pilot(self) -> Pilot:
        """Return the pilot with particles and components for the regions, in proportion to their masses."""
        if not self.regions:
            return self.pilot
        points = self._draw_particles(len(self.pilot.points))
        components = [
            replace(region.component, weight=fraction)
            for region, fraction in zip(self.regions, self._compute_mass_fractions()[1:], strict=True)
            if fraction > MIN_MASS_FRACTION
        ]
        log_density = self.target.compute_log_posterior(points)
        return replace(self.pilot, points=points, log_density=log_density, audit_components=tuple(components))

    def _compute_mass_fractions(self) -> NDArray:
        return special.softmax([self._base_log_mass, *(region.log_mass for region in self.regions)])

    def _count_significant_regions(self) -> int:
        return int(np.sum(self._compute_mass_fractions()[1:] > MIN_MASS_FRACTION))

    def _resample(self, points: NDArray, count: int) -> NDArray:
        return points[self.rng.choice(len(points), count, replace=count > len(points))]

    def _draw_particles(self, count: int) -> NDArray:
        sources = [self.pilot.points, *(region.points for region in self.regions)]
        counts = np.bincount(fitting.resample(self._compute_mass_fractions(), count, 0.5), minlength=len(sources))
        return self.rng.permutation(np.concatenate(list(map(self._resample, sources, counts.tolist()))))

    def _draw_candidates(self) -> NDArray:
        """Return prior draws, and seven times as many posterior particles with one coordinate redrawn."""
        prior_points = self.target.draw_prior(BATCH_SIZE // 8, self.rng)
        count = BATCH_SIZE - len(prior_points)
        points = self._draw_particles(count)
        columns = self.rng.integers(self.target.dimension, size=count)
        if not len(prior_points):
            return points
        values = prior_points[self.rng.integers(len(prior_points), size=count), columns]
        # Uniform draws over the prior's range reach its tails, such as the short periods of a uniform prior.
        uniform_values = self.rng.uniform(prior_points.min(axis=0)[columns], prior_points.max(axis=0)[columns])
        points[np.arange(count), columns] = np.where(np.arange(count) % 3, uniform_values, values)
        return np.concatenate([prior_points, points])

    def _screen(self, draw_count: int, budget: Budget) -> NDArray:
        """Return the `CHAIN_COUNT` uncovered candidates of largest weight."""
        best_points = np.empty((0, self.target.dimension))
        best_log_weights = np.empty(0)
        stop = self.draw_count + draw_count
        weighted_count = 0
        while self.draw_count < stop and weighted_count < MAX_WEIGHTED_COUNT and budget.allows(BATCH_SIZE):
            points = self._draw_candidates()
            self.draw_count += BATCH_SIZE
            log_weights, _ = compute_log_weights(self._mixture, points, self._log_threshold)
            weighted_count += int(np.sum(log_weights > -np.inf))
            log_weights = np.concatenate([best_log_weights, log_weights])
            uncovered = np.flatnonzero(log_weights > self._log_threshold)
            order = uncovered[np.argsort(-log_weights[uncovered])[:CHAIN_COUNT]]
            best_points, best_log_weights = np.concatenate([best_points, points])[order], log_weights[order]
        return best_points

    def _compute_uncovered_density(self, points: NDArray) -> NDArray:
        """Return the unnormalised log posterior at uncovered `points`, and −inf at the others."""
        log_weights, log_density = compute_log_weights(self._mixture, points, self._log_threshold)
        return np.where(log_weights > self._log_threshold, log_density, -np.inf)

    def _is_separated(self, points: NDArray) -> NDArray:
        """Return whether the density has a barrier on the line from each of `points` to the nearest particle."""
        particles = self._draw_particles(TRIAL_SIZE)
        spread = np.maximum(particles.std(axis=0), np.spacing(np.abs(particles[0])))
        nearest = particles[distance.cdist(points / spread, particles / spread).argmin(axis=1)]
        paths = np.linspace(points, nearest, PATH_POINTS).reshape(-1, self.target.dimension)
        densities = self.target.compute_log_posterior(paths).reshape(PATH_POINTS, -1)
        return _has_barrier(densities)

    def _accept_moves(self, points: NDArray, densities: NDArray, proposals: NDArray) -> NDArray:
        """Apply the Metropolis rule to symmetric `proposals`, in place. Return which were accepted."""
        proposed_densities = self._compute_uncovered_density(proposals)
        accepted = proposed_densities - densities > -self.rng.standard_exponential(len(points))
        points[accepted], densities[accepted] = proposals[accepted], proposed_densities[accepted]
        return accepted

    def _run_chains(self, points: NDArray, step_count: int) -> tuple[NDArray, NDArray]:
        """Update one coordinate a step. Return the final points, and each chain's step size in each coordinate."""
        densities = self._compute_uncovered_density(points)
        low, high = np.quantile(self.pilot.points, [0.25, 0.75], axis=0)
        step_sizes = np.tile(np.maximum(high - low, np.spacing(np.abs(high))), (len(points), 1))
        columns = self.rng.permutation(self.target.dimension)
        for step in range(step_count):
            column = columns[step % len(columns)]
            proposals = points.copy()
            proposals[:, column] += step_sizes[:, column] * self.rng.standard_normal(len(points))
            accepted = self._accept_moves(points, densities, proposals)
            gain = 0.3 + 2 / (1 + step // len(columns) / 4)
            step_sizes[:, column] *= np.exp(gain * (accepted - 0.5))
        return points, step_sizes

    def _run_ensemble(self, start: NDArray, step_sizes: NDArray) -> NDArray:
        """Return the last states of an ensemble that starts at `start` and spreads through its region."""
        points = np.tile(start, (ENSEMBLE_SIZE, 1))
        densities = np.repeat(self._compute_uncovered_density(start[None]), ENSEMBLE_SIZE)
        states = []
        for step in range(ENSEMBLE_STEPS):
            first, second = self.rng.integers(ENSEMBLE_SIZE, size=(2, ENSEMBLE_SIZE))
            directions = points[first] - points[second] if step % 4 else step_sizes * self.rng.normal(size=points.shape)
            scales = 2.38 / math.sqrt(2 * len(start)) * 10 ** self.rng.uniform(-0.7, 0.2, (ENSEMBLE_SIZE, 1))
            self._accept_moves(points, densities, points + scales * directions)
            states.append(points.copy())
        return np.concatenate(states[-3 * ENSEMBLE_STATES :: 3])

    def _measure_region(self, points: NDArray) -> Region:
        """Fit a component to `points`, refit it once to its own weighted draws, and estimate its uncovered mass."""
        mixture = fitting.fit(self.target, points, np.ones(len(points)))
        for is_final in (False, True):
            mixture = ProposalMixture(
                (replace(mixture.components[0], weight=1.0, dof=min(mixture.components[0].dof, 8.0)),)
            )
            draws = mixture.draw(TRIAL_SIZE, self.rng)
            log_weights = self._compute_uncovered_density(draws) - mixture.compute_component_log_densities(draws)[0]
            if log_weights.max() == -np.inf:
                return Region(mixture.components[0], points, -np.inf, math.inf)
            weights = np.exp(log_weights - log_weights.max())
            effective_size = fitting.compute_effective_size(weights)
            if not is_final and effective_size > 10 * self.target.dimension:
                mixture = fitting.refit(mixture, draws[weights > 0], weights[weights > 0], rounds=2)
        return Region(mixture.components[0], points, _compute_log_mean(log_weights), effective_size**-0.5)

    def _add_region(self, region: Region) -> None:
        self.regions.append(region)
        fractions = self._compute_mass_fractions()[1:]
        # The floor keeps a region covered, and the factor reserves weight for the pilot's own mixture.
        mixture_weights = 0.9 * fractions + 0.05 / len(fractions)
        components = [
            replace(part.component, weight=weight) for part, weight in zip(self.regions, mixture_weights, strict=True)
        ]
        self._mixture = self._base_mixture.add_components(components)
        self._log_threshold = self.log_evidence + self._log_ratio


def run_audits(pilots: list[Pilot], rng: np.random.Generator, budget: Budget) -> list[Audit]:
    """Audit each of `pilots` independently, so that their agreement afterwards is evidence of a complete search.

    A short search always runs. A long one follows if there is any sign of a second mode.
    """
    audits = [Audit(pilot, rng) for pilot in pilots]

    def search_all(max_draw_count: int, batch_count: int) -> None:
        # `batch_size` is inversely proportional to the cost of an evaluation.
        draw_count = min(max(batch_count * budget.target.batch_size, BATCH_SIZE), max_draw_count)
        for index, audit in enumerate(audits):
            audit.search(draw_count, budget.take_fraction(1 / (len(audits) - index)))

    def is_unconfirmed() -> bool:
        gap = np.ptp([audit.log_evidence for audit in audits])
        return bool(gap > MAX_LOG_EVIDENCE_GAP and any(audit.regions for audit in audits))

    search_all(*SHORT_SEARCH)
    if any(audit.regions or audit.scan_coordinates(budget) for audit in audits):
        search_all(*LONG_SEARCH)
        if is_unconfirmed():
            search_all(*LONG_SEARCH)
    return audits


def _has_barrier(densities: NDArray) -> NDArray:
    """Return whether the log `densities` along the first axis fall `MIN_BARRIER` below a value on each side."""
    lower_peak = np.minimum(np.maximum.accumulate(densities), np.maximum.accumulate(densities[::-1])[::-1])
    # The relative term allows for rounding far out in a tail.
    return (lower_peak - densities > MIN_BARRIER + 1e-6 * np.abs(lower_peak)).any(axis=0)


def _compute_log_mean(log_values: NDArray) -> float:
    return float(special.logsumexp(log_values)) - math.log(len(log_values))
