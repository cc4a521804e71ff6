"""The integral over any number of precisions, by nested quadrature, for groups whose columns are mutually orthogonal.

Given σ², orthogonal groups are independent. So Z is one integral over s = log σ² of a product of integrals, each over
the log of one group's variance v. Both are done by the trapezoid rule. The integrands are analytic, and the steps are
at most 0.7 of the narrowest possible SD, so the rule errs by less than exp(−2π²/0.7²) of each.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import lapack

from validation.oracles.variance_grid import Family, compute_log_prior

ERROR = 1e-6  # nats. Each prior leaves less than exp(−_TAIL/2) of its mass outside the grid.
_TAIL = 44.0
_STEP_IN_SDS = 0.7
_MAX_STEP = 0.3
_NEGLIGIBLE_LOG_DENSITY = -30.0
_ORTHOGONALITY = 1e-9  # the largest cosine between columns of different groups
_RANK_CUT = 1e-12  # of a singular value, over the norm of the columns that its vector combines


@dataclass(frozen=True)
class _Block:
    """One group: its squared singular values, the targets' squared projections on them, and log r² of its prior."""

    eigenvalues: np.ndarray
    squared_projections: np.ndarray
    log_scale: float
    family: Family

    def tabulate(self, log_noise: float, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Return a grid of log v, and the log of prior × likelihood × step on it, at σ² = exp(`log_noise`)."""
        centre = self.log_scale + log_noise
        low = min(centre, log_noise - math.log(self.eigenvalues.max())) - _TAIL
        high = max(centre, math.log((self.squared_projections.sum() + math.exp(log_noise)) / self.eigenvalues.min()))
        grid = step * np.arange(math.floor(low / step), math.ceil((high + _TAIL / 2) / step))
        log_priors = compute_log_prior(self.family, grid - centre)
        variances = math.exp(log_noise) + np.outer(np.exp(grid), self.eigenvalues)
        log_likelihoods = -(np.log(math.tau * variances) + self.squared_projections / variances).sum(axis=1) / 2
        return grid, log_priors + log_likelihoods + math.log(step)

    @property
    def step(self) -> float:
        return min(_STEP_IN_SDS * math.sqrt(2 / len(self.eigenvalues)), _MAX_STEP)


class OrthogonalIntegral:
    """`priors` gives each group's family and r. Where r is None, r² = `scale`² · n / ‖columns‖², after centring."""

    def __init__(
        self,
        design: np.ndarray,
        targets: np.ndarray,
        priors: Sequence[tuple[Family, float | None]],
        scale: float = 1.0,
        *,
        groups: Mapping[Any, Sequence[int]],
        intercept: bool = False,
    ) -> None:
        row_count = len(targets)
        if intercept:
            design, targets = design - design.mean(axis=0), targets - targets.mean()
        self._blocks: list[_Block] = []
        bases = [np.zeros((row_count, 0))]
        for columns, (family, width) in zip(groups.values(), priors, strict=True):
            block = design[:, list(columns)]
            basis, singular_values = _decompose(block)
            squared_width = width**2 if width else row_count / np.square(block).sum()
            log_scale = math.log(squared_width * scale**2)
            self._blocks.append(_Block(singular_values**2, np.square(targets @ basis), log_scale, family))
            bases.append(basis)
        basis = np.hstack(bases)
        if np.abs(basis.T @ basis - np.eye(basis.shape[1])).max(initial=0.0) > _ORTHOGONALITY:
            raise ValueError("the groups' columns are not mutually orthogonal")
        self._residual_dof = row_count - intercept - basis.shape[1]
        self._residual_square = np.square(targets - basis @ (targets @ basis)).sum() * (self._residual_dof > 0)

        step = min(_STEP_IN_SDS * math.sqrt(2 / (row_count - intercept)), _MAX_STEP)
        self._log_noises = self._find_noise_grid(math.log(targets @ targets), step)
        log_densities = np.array([self._compute_log_density(log_noise) for log_noise in self._log_noises])
        self._noise_probabilities = special.softmax(log_densities)
        self.log_evidence = float(special.logsumexp(log_densities)) + math.log(step / row_count ** (intercept / 2))

    def compute_sd_probabilities(self, sds: np.ndarray) -> np.ndarray:
        """Return the posterior probability that an SD is below each entry of `sds`, whose columns are the groups."""
        return np.column_stack(
            [np.interp(2 * np.log(column), *table) for column, table in zip(sds.T, self._distributions, strict=True)]
        )

    @cached_property
    def _distributions(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each group's grid of log v and distribution function, on steps that interpolate it to about 1e-3."""
        has_mass = self._noise_probabilities > 1e-7
        distributions = []
        for block in self._blocks:
            tables = [block.tabulate(log_noise, block.step / 4) for log_noise in self._log_noises[has_mass]]
            masses = [
                special.softmax(table[1]) * p
                for table, p in zip(tables, self._noise_probabilities[has_mass], strict=True)
            ]
            grid, indices = np.unique(np.concatenate([table[0] for table in tables]), return_inverse=True)
            totals = np.bincount(indices, np.concatenate(masses))
            distributions.append((grid, np.cumsum(totals) - totals / 2))
        return distributions

    def _compute_log_density(self, log_noise: float) -> float:
        residual_term = self._residual_dof * (log_noise + math.log(math.tau)) + self._residual_square / np.exp(
            log_noise
        )
        block_terms = [np.logaddexp.reduce(block.tabulate(log_noise, block.step)[1]) for block in self._blocks]
        return float(sum(block_terms) - residual_term / 2)

    def _find_noise_grid(self, log_total_square: float, step: float) -> np.ndarray:
        """Scan log σ² at unit steps, and return a grid over every part of the scan that may hold mass."""
        scan = log_total_square + np.arange(-2.5 * _TAIL, _TAIL)
        log_densities = np.array([self._compute_log_density(log_noise) for log_noise in scan])
        neighbours = np.pad(log_densities, 1, constant_values=-np.inf)
        is_local_maximum = (log_densities >= neighbours[:-2]) & (log_densities >= neighbours[2:])
        has_mass = is_local_maximum | (log_densities > log_densities.max() + _NEGLIGIBLE_LOG_DENSITY)
        if has_mass[0] or has_mass[-1]:
            raise ValueError("the posterior of the noise variance reaches the end of the scan")
        return np.arange(scan[has_mass].min() - 1, scan[has_mass].max() + 1, step)


def _decompose(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the left singular vectors and the singular values, each accurate whatever the units of the columns."""
    values, left_vectors, right_vectors, work, _, failed = lapack.dgejsv(block, joba=0, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("the Jacobi SVD did not converge")
    values = values * (work[0] / work[1])
    is_resolved = values > _RANK_CUT * (np.linalg.norm(block, axis=0) @ np.abs(right_vectors))
    return left_vectors[:, is_resolved], values[is_resolved]
