"""Batched draws and densities of `pm.Interpolated`, whose own operations take one table and one point at a time."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.continuous import InterpolatedRV
from pymc.distributions.dist_math import SplineWrapper
from pytensor.graph import Apply
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.random.op import RandomVariable


def make_batchable(drawn: Any) -> Any:
    """Return `drawn`, or if it is from `pm.Interpolated`, an equivalent draw whose table is shared by a batch."""
    if not isinstance(drawn.owner.op, InterpolatedRV):
        return drawn
    return _SharedTableRV()(pt.zeros(drawn.shape), *drawn.owner.op.dist_params(drawn.owner))


class _SharedTableRV(RandomVariable):
    """The first parameter is zero, and carries only the batch shape."""

    name = "interpolated_shared_table"
    signature = "(),(n),(n),(n)->()"
    dtype = "float64"

    def rng_fn(self, rng: np.random.Generator, *parameters: Any, **options: Any) -> NDArray:
        zeros, x_points, pdf_points, cdf_points, size = parameters
        return InterpolatedRV.rng_fn(rng, x_points, pdf_points, cdf_points, zeros.shape if size is None else size)


@_vectorize_node.register(SplineWrapper)
def _vectorize_spline(op: SplineWrapper, node: Apply, values: Any) -> Apply:
    """A spline is elementwise, so one call serves a batch."""
    return op.make_node(values)
