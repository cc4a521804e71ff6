"""Mixtures of multivariate Student t densities: the proposals of the pilots, and the frozen reference."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from validation.smc.target import Target
from validation.smc.warp import SinhTransform, Warp

#: The log density of a point that overflows. It is finite so that sums and differences of logs stay defined.
MIN_LOG_DENSITY = -1e300


def compute_standard_t_log_density(squares: NDArray, dof: float | NDArray, dimension: int) -> NDArray:
    """Return the log density of a standard t at points whose squared norms are `squares`."""
    constant = special.gammaln((dof + dimension) / 2) - special.gammaln(dof / 2) - dimension / 2 * np.log(dof * np.pi)
    return constant - (dof + dimension) / 2 * np.log1p(squares / dof)


def sum_in_log_space(logs: NDArray) -> NDArray:
    """Return log Σ exp(`logs`) over the first axis."""
    if len(logs) == 1:
        return logs[0]
    maximum = logs.max(axis=0)
    return maximum + np.log(np.exp(logs - maximum).sum(axis=0))


@dataclass(frozen=True)
class Component:
    """centre + factor · (a standard t) in warped coordinates, with mixture weight `weight`.

    `factor` is lower triangular.
    """

    weight: float
    centre: NDArray
    factor: NDArray
    dof: float
    warp: Warp

    @cached_property
    def _inverse(self) -> NDArray:
        return linalg.lapack.dtrtri(self.factor, lower=True)[0]

    def whiten(self, warped: NDArray) -> NDArray:
        return (warped - self.centre) @ self._inverse.T

    def compute_squared_norms(
        self, points: NDArray, non_centred: tuple[NDArray, NDArray] | None
    ) -> tuple[NDArray, NDArray]:
        """Return the squared norm of each of `points` after warping and whitening, and the log Jacobian."""
        warped, log_jacobian = self.warp.forward(points, non_centred)
        whitened = self.whiten(warped)
        return np.vecdot(whitened, whitened), log_jacobian - np.log(np.diag(self.factor)).sum()

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        whitened = rng.standard_normal((count, len(self.centre)))
        whitened *= np.sqrt(self.dof / rng.chisquare(self.dof, (count, 1)))
        return self.warp.inverse(self.centre + whitened @ self.factor.T)

    def stretch_tails(self, weight: float) -> "Component":
        """Return a copy with the given `weight`, in which each hyperparameter has a heavy tail."""
        columns = self.warp.target.hyperparameters
        stretch = SinhTransform(columns, self.centre[columns], np.linalg.norm(self.factor[columns], axis=1))
        warp = replace(self.warp, layers=(*self.warp.layers, stretch))
        return replace(self, weight=weight, warp=warp)

    def propose_local_step(self, points: NDArray, steps: NDArray, rng: np.random.Generator) -> NDArray:
        """A Crank–Nicolson step, reversible for this t: draw its latent scale, then step as for a Gaussian.

        `steps` has a row for each point, with one size or one for each coordinate.
        """
        whitened = self.whiten(self.warp.forward(points)[0])
        scale = np.sqrt(
            (self.dof + np.vecdot(whitened, whitened)) / rng.chisquare(self.dof + whitened.shape[1], len(whitened))
        )
        whitened *= np.sqrt(1 - steps**2)
        whitened += steps * scale[:, None] * rng.standard_normal(whitened.shape)
        return self.warp.inverse(self.centre + whitened @ self.factor.T)


@dataclass(frozen=True)
class ProposalMixture:
    components: tuple[Component, ...]

    @property
    def target(self) -> Target:
        return self.components[0].warp.target

    def compute_component_log_densities(self, points: NDArray) -> NDArray:
        """Return log(weight × density) at `points`, with one row for each component."""
        log_densities = np.empty((len(self.components), len(points)))
        any_non_centred = any(component.warp.is_non_centred for component in self.components)
        non_centred = self.target.to_non_centred(points) if any_non_centred else None
        cache = {}  # A component and its heavy-tailed copy have the same factor, so compute the norms once.
        for row, component in zip(log_densities, self.components, strict=True):
            key = id(component.centre), id(component.factor), id(component.warp)
            if key not in cache:
                cache[key] = component.compute_squared_norms(points, non_centred)
            squares, log_jacobian = cache[key]
            row[:] = (
                math.log(component.weight)
                + log_jacobian
                + compute_standard_t_log_density(squares, component.dof, len(component.centre))
            )
        return np.fmax(log_densities, MIN_LOG_DENSITY)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        if len(self.components) == 1:
            return self.components[0].draw(count, rng)
        labels = rng.choice(len(self.components), count, p=[component.weight for component in self.components])
        points = np.empty((count, len(self.components[0].centre)))
        for index, component in enumerate(self.components):
            rows = np.flatnonzero(labels == index)
            points[rows] = component.draw(len(rows), rng)
        return points

    def propose_local_step(
        self, points: NDArray, component_log_densities: NDArray, steps: NDArray, rng: np.random.Generator
    ) -> NDArray:
        """A local step, reversible for the mixture: each point moves in a component drawn given the point."""
        if len(self.components) == 1:
            return self.components[0].propose_local_step(points, steps, rng)
        labels = np.argmax(component_log_densities + rng.gumbel(size=component_log_densities.shape), axis=0)
        moved = np.empty_like(points)
        for index, component in enumerate(self.components):
            rows = np.flatnonzero(labels == index)
            moved[rows] = component.propose_local_step(points[rows], steps[rows], rng)
        return moved

    def add_heavy_tails(self, global_components: list[Component], extremes: list[Component]) -> "ProposalMixture":
        """Add heavy-tailed copies of the components, `global_components` and `extremes`, to bound the weights."""
        global_components = [
            replace(global_component, weight=1 / len(global_components)) for global_component in global_components
        ]
        tails = [
            replace(component, weight=0.08 * component.weight, dof=min(3.0, component.dof))
            for component in self.components
        ]
        tails += [
            replace(
                global_component, weight=0.04 * global_component.weight, factor=1.5 * global_component.factor, dof=2.0
            )
            for global_component in global_components
        ]
        if len(self.target.hyperparameters):
            tails += [component.stretch_tails(0.08 * component.weight) for component in self.components]
            tails += [
                global_component.stretch_tails(0.04 * global_component.weight) for global_component in global_components
            ]
            tails += [component.stretch_tails(0.12 / len(extremes)) for component in extremes]
        return self.add_components(tails)

    def add_components(self, others: list[Component]) -> "ProposalMixture":
        """Return the mixture with `others` appended, and the existing weights rescaled so that all sum to 1."""
        remaining_weight = 1 - sum(component.weight for component in others)
        return ProposalMixture(
            (
                *(replace(component, weight=remaining_weight * component.weight) for component in self.components),
                *others,
            )
        )
