"""The prior of independent components conditioned on x₁ < … < x_K: its normalising constant, and draws from it.

With f_k the density of component k, let H₀ = 1 and H_k(x) = ∫ f_k(t) H_{k−1}(t) dt up to x. Then P(ordered) = H_K(∞).
x_K has the distribution function H_K / H_K(∞), and given x_{k+1}, x_k has H_k / H_k(x_{k+1}). Each H_k is tabulated by
the trapezoid rule, on the pooled quantiles of the components.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from validation.smc.rewrites import rebuild_graph, upcast_node

#: Each component gives the grid this many quantiles, evenly spaced in normal scores up to the limit.
QUANTILE_COUNT, MAX_NORMAL_SCORE = 2001, 7.5
#: A grid with a third of the points, and a limit of 6, must give the same log P(ordered) to this tolerance.
LOG_PROBABILITY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class OrderedPrior:
    """`integrals[k]` is H_{k+1} at `grid`."""

    grid: NDArray
    integrals: NDArray

    @property
    def log_probability(self) -> float:
        return float(np.log(self.integrals[-1, -1]))

    def build_draw(self) -> Any:
        """Return a symbolic draw of the ordered components."""
        return _OrderedRV()(pt.zeros(()), self.grid, self.integrals)


def tabulate_ordered_prior(variable: Any, model: pm.Model) -> OrderedPrior:
    """Return the table for the `ordered` free variable `variable`, or raise ValueError with the reason."""
    prefix = f"{variable.name!r} is ordered and its components have different priors"
    remedy = "give them one prior and set initval, or drop the transform"
    node = variable.owner
    if variable.ndim != 1 or node.op.ndim_supp:
        raise ValueError(f"{prefix}, which needs one vector of independent components; {remedy}")
    if set(ancestors(node.inputs)) & set(model.basic_RVs):
        raise ValueError(f"{prefix}, whose parameters are random, so the constraint is not normalised; {remedy}")
    values = pt.matrix(dtype="float64")
    try:
        outputs = rebuild_graph([pm.icdf(variable, values), pm.logcdf(variable, values)], upcast_node)
    except NotImplementedError as error:
        raise ValueError(f"{prefix}, for which PyMC has no icdf or logcdf; {remedy}") from error
    compute_quantiles, compute_log_cdf = (pytensor.function([values], out, mode="FAST_COMPILE") for out in outputs)
    component_count = int(variable.shape[0].eval(mode="FAST_COMPILE"))

    def tabulate(quantile_count: int, max_score: float) -> OrderedPrior:
        probabilities = special.ndtr(np.linspace(-max_score, max_score, quantile_count))
        quantiles = compute_quantiles(np.tile(probabilities[:, None], component_count))
        # The pooled grid is thinned, so that its size does not grow with the number of components.
        pooled = np.sort(quantiles[np.isfinite(quantiles)])
        grid = np.unique(pooled[np.linspace(0, len(pooled) - 1, 2 * quantile_count).astype(int)])
        cdfs = np.exp(compute_log_cdf(np.tile(grid[:, None], component_count))).T
        integrals = [cdfs[0]]
        for cdf in cdfs[1:]:
            increments = np.diff(cdf).clip(0) * (integrals[-1][1:] + integrals[-1][:-1]) / 2
            integrals.append(np.append(0.0, np.cumsum(increments)))
        return OrderedPrior(grid, np.array(integrals))

    prior = tabulate(QUANTILE_COUNT, MAX_NORMAL_SCORE)
    coarse = tabulate(QUANTILE_COUNT // 3, 6.0)
    if not abs(prior.log_probability - coarse.log_probability) < LOG_PROBABILITY_TOLERANCE:
        probability = math.exp(prior.log_probability)
        raise ValueError(
            f"{prefix}, under which that order is too improbable ({probability:.1g}) to normalise; {remedy}"
        )
    return prior


class _OrderedRV(RandomVariable):
    """Backward sampling from the tables. The first parameter is zero, and carries only the batch shape."""

    name = "ordered_components"
    signature = "(),(n),(k,n)->(k)"
    dtype = "float64"

    def rng_fn(self, rng: np.random.Generator, *parameters: Any, **options: Any) -> NDArray:
        zeros, grid, integrals, size = parameters
        grid = grid.ravel()
        upper = np.full(zeros.shape if size is None else size, grid[-1])
        draws = []
        for integral in integrals.reshape(-1, len(grid))[::-1]:
            upper = np.interp(rng.random(upper.shape) * np.interp(upper, grid, integral), integral, grid)
            draws.append(upper)
        return np.stack(draws[::-1], axis=-1)
