"""A PyMC model of a mixed model's covariance parameters, with the weights and σ integrated out in closed form.

    targets = intercept + Σ columnsₖ·wₖ + noise,   wₖ ~ N(0, σ² Σₖ) for each level,   noise ~ N(0, σ² R)

Write Σₖ = LₖLₖᵀ, A = [columns·L, 1], and M = AᵀR⁻¹A + diag(1, …, 1, 0). With S the penalised residual sum of squares
and ν the number of rows less the intercept, the likelihood is (2πσ²)^(−ν/2) |R|^(−1/2) |M|^(−1/2) exp(−S/2σ²).
Under p(σ²) = 1/σ², the factors in σ integrate to Γ(ν/2) (πS)^(−ν/2).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import null_space

from validation.oracles.contrasts import Array


class PriorBlock(NamedTuple):
    """`columns` has the shape (rows, levels, effects). A level's effects are correlated, and levels are independent.

    Each SD over σ is HalfCauchy(`scale`) if `is_half_cauchy`. Otherwise its square is InverseGamma(1/2, `scale`²/2).
    """

    columns: Array
    scale: float
    is_half_cauchy: bool


def build_marginal_mixed_model(
    blocks: Sequence[PriorBlock],
    targets: Array,
    weights: Array,
    intercept: bool,
    *,
    noise_sd: float | None = None,
    noise_levels: np.ndarray | None = None,
    times_and_series: tuple[Array, Array] | None = None,
) -> pm.Model:
    """Build the model whose log Z is the evidence. Each row's noise variance is divided by its entry in `weights`.

    `noise_sd` fixes σ. `noise_levels` gives each level a log SD ratio, N(0, 1) given that they sum to zero.
    `times_and_series` makes the noise AR(1), with (1 + φ)/2 ~ Beta(2, 2).
    """
    row_count = len(targets)
    dof = row_count - intercept
    centred = targets - intercept * np.average(targets, weights=weights)
    unit = noise_sd or float(np.hypot.reduce(centred)) / math.sqrt(row_count)
    columns = [block.columns.reshape(row_count, -1) for block in blocks]
    rows = np.sqrt(weights)[:, None] * np.column_stack([*columns, np.ones((row_count, int(intercept))), centred / unit])
    weight_count = rows.shape[1] - intercept - 1

    with pm.Model() as model:
        if noise_levels is not None:
            gram, noise_log_determinant = _weight_levels(rows, noise_levels)
        elif times_and_series is not None:
            gram, noise_log_determinant = _whiten_autoregression(rows, *times_and_series)
        else:
            gram, noise_log_determinant = pt.as_tensor(rows.T @ rows), 0.0
        factors = [_build_covariance_factor(str(index), block) for index, block in enumerate(blocks)]
        # Multiply by the block-diagonal L on each side, one block at a time.
        for _ in range(2):
            parts, start = [], 0
            for block, factor in zip(blocks, factors, strict=True):
                _, level_count, effect_count = block.columns.shape
                stop = start + level_count * effect_count
                parts.append((gram[:, start:stop].reshape((-1, effect_count)) @ factor).reshape((-1, stop - start)))
                start = stop
            gram = pt.concatenate([*parts, gram[:, start:]], axis=1).T
        # The 1 added to S keeps the matrix positive definite where known variances allow an exact fit.
        prior_precision = np.diag([1.0] * weight_count + [0.0] * intercept + [float(noise_sd is not None)])
        diagonal = pt.diagonal(pt.linalg.cholesky(gram + prior_precision))
        log_density = np.log(weights).sum() / 2 - dof * math.log(unit) - noise_log_determinant / 2
        log_density -= pt.log(diagonal[:-1]).sum()
        if noise_sd is None:
            log_density += math.lgamma(dof / 2) - dof * pt.log(math.sqrt(math.pi) * diagonal[-1])
        else:
            log_density -= (dof * math.log(math.tau) + diagonal[-1] ** 2 - 1) / 2
        # Rounding makes the matrix singular only at variance ratios near 1e16, where the posterior is negligible.
        pm.Potential("likelihood", pt.switch(pt.isnan(log_density), -np.inf, log_density))
        if not model.free_RVs:
            pm.Normal("unused")  # The sampler needs a variable, and this one integrates to 1.
    return model


def _build_covariance_factor(name: str, block: PriorBlock) -> Any:
    """Return L for one level. The correlation matrix is uniform, by the C-vine of Lewandowski and others (2009)."""
    size = block.columns.shape[2]
    if block.is_half_cauchy:
        sds = pm.HalfCauchy(f"sd_ratio{name}", beta=np.float64(block.scale), shape=size)
    else:
        sds = pt.sqrt(pm.InverseGamma(f"g{name}", alpha=0.5, beta=np.float64(block.scale**2 / 2), shape=size))
    factor_rows = []
    for i in range(size):
        entries, remaining_norm = [], sds[i]
        for j in range(i):
            concentration = (size - j) / 2
            partial = 2 * pm.Beta(f"partial_correlation{name}_{i}_{j}", concentration, concentration) - 1
            entries.append(remaining_norm * partial)
            remaining_norm = remaining_norm * pt.sqrt(1 - partial**2)
        factor_rows.append(pt.stack([*entries, remaining_norm, *[np.float64(0)] * (size - i - 1)]))
    return pt.stack(factor_rows)


def _weight_levels(rows: Array, levels: np.ndarray) -> tuple[Any, Any]:
    """Return rowsᵀR⁻¹rows and log |R| for a noise SD in each of `levels`."""
    level_count = int(levels.max()) + 1
    log_ratios = null_space(np.ones((1, level_count))) @ pm.Normal("noise_contrasts", shape=level_count - 1)
    grams = np.array([rows[levels == level].T @ rows[levels == level] for level in range(level_count)])
    return pt.tensordot(pt.exp(-2 * log_ratios), grams, 1), 2 * log_ratios @ np.bincount(levels).astype(float)


def _whiten_autoregression(rows: Array, times: Array, series: Array) -> tuple[Any, Any]:
    """Return rowsᵀR⁻¹rows and log |R|. A row x that follows p after a gap d enters as (x − φᵈp)/√(1 − φ²ᵈ)."""
    order = np.lexsort((times, series))
    rows, has_previous = rows[order], np.append(False, np.diff(series[order]) == 0)
    row_gaps = np.diff(times[order], prepend=0).astype(np.int64)
    gaps, pair_counts = np.unique(row_gaps[has_previous], return_counts=True)
    products = []
    for gap in gaps:
        indices = np.flatnonzero(has_previous & (row_gaps == gap))
        current, previous = rows[indices], rows[indices - 1]
        products.append([current.T @ current, current.T @ previous + previous.T @ current, previous.T @ previous])

    correlations = (2 * pm.Beta("scaled_phi", 2.0, 2.0) - 1) ** gaps
    variances = 1 - correlations**2
    coefficients = pt.stack([1 / variances, -correlations / variances, correlations**2 / variances], axis=1)
    gram = rows[~has_previous].T @ rows[~has_previous] + pt.tensordot(coefficients, np.array(products), 2)
    return gram, pt.log(variances) @ pair_counts.astype(float)
