"""Gibbs chains that explore the posterior of the log ratios, and supply the components of an importance proposal.

A chain's last sweep tabulates each group's density given the other groups. The product of those tables is one
component, and holds every mode along each axis. The groups are also coupled through σ², so one state at a time gives a
grid of components, each conditional on a value of σ². Where the groups are orthogonal, that grid is the posterior.
The chains only shape a proposal, so they need not converge: the importance weights correct whatever bias they have.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evidence_core._input_validation import Array
from evidence_core._integrate.grouped.densities import DensityTable, ProductDensities, tabulate_adaptively
from evidence_core._integrate.grouped.posterior import RatioPosterior
from evidence_core._solvers.protocol import Section

# Both priors fall as exp(−|u|/2) or faster, so 40 below the scale leaves 1e-9 of the mass. 160 above it reaches a
# signal 1e16 times the noise, in a column 1e-16 times the size of its group.
_RANGE_BELOW, _RANGE_ABOVE = 40.0, 160.0
_KNOT_SPACING = 2.0  # The log density is analytic within π of the real axis, so no mode hides between such knots.
_GRID_STEP = 1.5  # in conditional SDs of log σ². The mixture then has a ripple of 3e-4.
_GRID_HALF_WIDTHS = 5, 15, 45, 135, 400  # steps to each side, tried in turn
_SCAN_STEP = 0.5  # in log σ², on which scale the log density is smooth
_MAX_SCAN_STATES = 6
NEGLIGIBLE_MASS = 1e-7  # as a fraction of the integral
INACTIVE_LOG_OFFSET = 12.0  # A log ratio this far below 0, and below its prior scale, switches a group off.


@dataclass(frozen=True)
class ProposalComponents:
    """Proposal components, each with the state of the chain that gave it and the log posterior density there."""

    densities: ProductDensities
    states: Array
    state_log_densities: Array
    log_masses: Array  # A one-point estimate of the posterior mass that each covers (Chib, 1995).

    def select(self, indices: NDArray) -> Self:
        arrays = self.states[indices], self.state_log_densities[indices], self.log_masses[indices]
        return type(self)(self.densities.select(indices), *arrays)

    def concatenate(self, other: "ProposalComponents") -> Self:
        return type(self)(
            self.densities.concatenate(other.densities),
            np.vstack([self.states, other.states]),
            np.append(self.state_log_densities, other.state_log_densities),
            np.append(self.log_masses, other.log_masses),
        )


def run_chains(
    posterior: RatioPosterior, starts: Array, is_disabled: NDArray[np.bool_], rng: np.random.Generator
) -> ProposalComponents:
    """Run a chain for two sweeps from each row of `starts`.

    Where `is_disabled`, a group is off during the first sweep, so that other groups take over its signal. That reaches
    modes between which no single group can move. In the second it keeps a small ratio that its prior supports, since a
    free chain would leave a minor mode at once.
    """
    chain_count = len(starts)
    states = np.where(is_disabled, np.minimum(posterior.log_scales, 0.0) - INACTIVE_LOG_OFFSET, starts)
    dof = posterior.solver.residual_dof
    tables: dict[int, DensityTable] = {}

    def update_group(group: int, section: Section) -> Array:
        tables[group] = _tabulate_section(
            posterior, group, section, lambda penalised_rss: dof / 2 * np.log(penalised_rss)
        )
        draws = tables[group].compute_quantiles(np.arange(chain_count), rng.random(chain_count))
        return np.where(is_disabled[:, group], states[:, group], draws)

    posterior.solver.sweep_sections(states, update_group)
    small_ratios = np.where(posterior.is_half_cauchy, np.minimum(posterior.log_scales, 0.0), posterior.log_scales)
    states = np.where(is_disabled, small_ratios, states)
    posterior.solver.sweep_sections(states, update_group)
    densities = ProductDensities([tables[group] for group in sorted(tables)])
    log_densities = posterior.compute_log_density(states)
    log_masses = log_densities - densities.compute_log_densities(states).diagonal()
    return ProposalComponents(densities, states, log_densities, log_masses)


def build_noise_grid(posterior: RatioPosterior, state: Array) -> ProposalComponents:
    """Condition the sections through `state` on evenly spaced values of log σ², as far as they hold mass."""
    dof = posterior.solver.residual_dof
    sections = _record_sections(posterior, state)
    step = _GRID_STEP * math.sqrt(2 / dof)
    centre = math.log(dof / posterior.evaluate(state[None])[1].item())
    for half_width in _GRID_HALF_WIDTHS:
        log_precisions = centre + step * np.arange(-half_width, half_width + 1)
        grid = _condition_on_noise(posterior, sections, log_precisions, step)
        has_mass = grid.log_masses > grid.log_masses.max() + math.log(NEGLIGIBLE_MASS)
        if not (has_mass[0] or has_mass[-1]) or half_width * step > _RANGE_ABOVE / 3:
            break
    return grid.select(has_mass)


def scan_noise(posterior: RatioPosterior, state: Array) -> Array:
    """Return a state for each local maximum of the mass over the whole range of σ², on the sections through `state`.

    Several groups may be worth their cost only together, once σ² has fallen. Given σ², they enter one at a time.
    """
    extremes = np.array([-_RANGE_BELOW + np.minimum(posterior.log_scales, 0.0), np.full(len(state), _RANGE_ABOVE / 2)])
    largest_rss, smallest_rss = posterior.evaluate(extremes)[1]
    log_range = -math.log(max(smallest_rss / largest_rss, math.exp(-_RANGE_ABOVE / 3)))
    log_precisions = math.log(posterior.solver.residual_dof / largest_rss) + np.arange(-1.0, log_range + 1, _SCAN_STEP)
    scan = _condition_on_noise(posterior, _record_sections(posterior, state), log_precisions, _SCAN_STEP)
    padded = np.pad(scan.log_masses, 1, constant_values=-math.inf)
    maxima = np.flatnonzero((scan.log_masses >= padded[:-2]) & (scan.log_masses >= padded[2:]))
    return scan.states[maxima[np.argsort(-scan.log_masses[maxima])[:_MAX_SCAN_STATES]]]


def _record_sections(posterior: RatioPosterior, state: Array) -> dict[int, Section]:
    sections: dict[int, Section] = {}

    def record_section(group: int, section: Section) -> Array:
        sections[group] = section
        return state[group]

    posterior.solver.sweep_sections(state[None].copy(), record_section)
    return sections


def _condition_on_noise(
    posterior: RatioPosterior, sections: dict[int, Section], log_precisions: Array, step: float
) -> ProposalComponents:
    """Return a component for each of `log_precisions`, which are `step` apart. Its state is its median."""
    shape, precisions = posterior.solver.residual_dof / 2, np.exp(log_precisions)
    tables = [
        _tabulate_section(
            posterior, group, sections[group], lambda penalised_rss: precisions[:, None] * penalised_rss / 2
        )
        for group in sorted(sections)
    ]
    rows = np.arange(len(precisions))
    states = np.column_stack([table.compute_quantiles(rows, np.full(len(rows), 0.5)) for table in tables])
    densities = ProductDensities(tables)
    log_densities, penalised_rss = posterior.evaluate(states)
    # Given a state, the precision is gamma distributed.
    variates = precisions * penalised_rss / 2
    log_probabilities = shape * np.log(variates) - variates - math.lgamma(shape) + math.log(step)
    log_masses = log_densities + log_probabilities - densities.compute_log_densities(states).diagonal()
    return ProposalComponents(densities, states, log_densities, log_masses)


def _tabulate_section(
    posterior: RatioPosterior, group: int, section: Section, compute_energy: Callable[[Array], Array]
) -> DensityTable:
    """Tabulate the density of `group`. `compute_energy` maps tᵀC⁻¹t to its term in minus the log likelihood."""

    def evaluate(knots: Array) -> Array:
        log_determinants, penalised_rss = section(knots)
        return posterior.compute_log_prior(knots, group) - log_determinants / 2 - compute_energy(penalised_rss)

    return tabulate_adaptively(evaluate, _build_knots(posterior.log_scales[group]))


def _build_knots(log_scale: float) -> Array:
    """Space the knots evenly where a column can become active, and more widely where both factors are power laws."""
    low, high = min(log_scale, 0.0), max(log_scale, 0.0)
    tail = np.array([4.0, 10.0, 20.0, _RANGE_BELOW])
    middle = np.arange(low - 4, high + _RANGE_ABOVE, _KNOT_SPACING)
    return np.concatenate([low - tail[:0:-1], middle])
