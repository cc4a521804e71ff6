"""Metropolis moves whose proposals are reversible for a mixture q, so that only the ratio to q matters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from validation.smc.mixture import MIN_LOG_DENSITY, ProposalMixture, sum_in_log_space
from validation.smc.target import Target
from validation.smc.warp import can_warp

#: Empirical acceptance rates for independence proposals. They are used alone above the first, rarely below the second.
GOOD_ACCEPTANCE, POOR_ACCEPTANCE = 0.3, 0.05
#: The rate to which local steps are tuned: between the best for a random walk in many dimensions and in one.
LOCAL_ACCEPTANCE = 0.35


@dataclass
class Particles:
    """Points, with the model's log densities and the mixture's. `move` changes them in place."""

    points: NDArray
    log_prior: NDArray
    log_likelihood: NDArray
    component_log_densities: NDArray

    @classmethod
    def from_points(cls, points: NDArray, target: Target, mixture: ProposalMixture) -> "Particles":
        return cls(points, *target.compute_log_densities(points), mixture.compute_component_log_densities(points))

    def compute_log_ratio(self, temperature: float = 1.0) -> NDArray:
        """Return log(prior × likelihood^`temperature` ÷ q)."""
        tempered = self.log_prior + temperature * self.log_likelihood if temperature else self.log_prior
        return tempered - sum_in_log_space(self.component_log_densities)


@dataclass
class MetropolisKernel:
    """Alternates independence proposals from q with local steps, tuned to their acceptance rates if `adapting`."""

    target: Target
    rng: np.random.Generator
    adapting: bool = True
    step: float = 0.5
    independence_acceptance: float = 1.0

    def move(
        self, particles: Particles, mixture: ProposalMixture, log_ratio: Callable[[Particles], NDArray], move_index: int
    ) -> None:
        """Update `particles` in place by one step that leaves q × exp(`log_ratio`) invariant."""
        count = len(particles.points)
        kind = self._select_move(mixture, move_index)
        if kind == "independence":
            points = mixture.draw(count, self.rng)
        elif kind == "walk":
            points = self._propose_random_walk(particles.points)
        else:
            # A spread of step sizes serves both the narrow and the wide parts of the target.
            steps = np.exp(self.rng.uniform(-1.5, 1, (count, 1)))
            # When only the hyperparameters step, the warp carries the other coordinates along with them.
            is_hyperparameter = np.isin(np.arange(self.target.dimension), self.target.hyperparameters)
            steps = steps * (is_hyperparameter if kind == "hyperparameters" else self.step)
            points = mixture.propose_local_step(
                particles.points, particles.component_log_densities, np.minimum(steps, 1.0), self.rng
            )
        proposed = Particles.from_points(points, self.target, mixture)
        log_odds = log_ratio(proposed) - log_ratio(particles)
        if kind == "walk":  # It is symmetric, and not reversible for q, so q counts too.
            log_odds += sum_in_log_space(proposed.component_log_densities) - sum_in_log_space(
                particles.component_log_densities
            )
        accepted = log_odds > -self.rng.standard_exponential(count)
        accepted &= proposed.component_log_densities.max(axis=0) > MIN_LOG_DENSITY
        np.copyto(particles.points, points, where=accepted[:, None])
        for name in ("log_prior", "log_likelihood", "component_log_densities"):
            np.copyto(getattr(particles, name), getattr(proposed, name), where=accepted)
        if self.adapting and kind == "independence":
            self.independence_acceptance = float(accepted.mean())
        elif self.adapting and kind == "local":
            self.step = min(1.0, self.step * float(np.exp(2 * (accepted.mean() - LOCAL_ACCEPTANCE))))

    def _select_move(self, mixture: ProposalMixture, move_index: int) -> str:
        is_simple = self.independence_acceptance > GOOD_ACCEPTANCE and len(mixture.components) == 1
        if is_simple or move_index % (2 if self.independence_acceptance > POOR_ACCEPTANCE else 4) == 0:
            return "independence"
        if can_warp(self.target) and len(self.target.hyperparameters):
            return {1: "hyperparameters", 3: "walk"}.get(move_index % 4, "local")
        return "local"

    def _propose_random_walk(self, points: NDArray) -> NDArray:
        """Perturb one log scale in each of `points`. The step is independent of q, so it corrects a poorly fitted q."""
        count = len(points)
        columns = self.rng.choice(self.target.hyperparameters[: max(self.target.scales, 1)], count)
        points = points.copy()
        points[np.arange(count), columns] += 10 ** self.rng.uniform(-1.5, 0.5, count) * self.rng.standard_normal(count)
        return points
