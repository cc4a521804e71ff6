"""Random numbers and arithmetic that give the same bits on every machine.

NumPy's generators may change their streams between releases, and BLAS and libm round differently between
machines. So this module uses only a hash, integers, single IEEE operations and correctly rounded sums.
"""

import hashlib
import math
from collections.abc import Callable

import flint
import numpy as np
from numpy.typing import ArrayLike, NDArray


def generate_normals(label: str, *shape: int) -> NDArray:
    """Return nearly standard normal numbers, fixed by `label`. Each is a centred sum of twelve uniforms."""
    stream = hashlib.shake_256(label.encode()).digest(48 * math.prod(shape))
    uniforms = np.frombuffer(stream, dtype="<u4").reshape(*shape, 12)
    return uniforms.sum(axis=-1, dtype=np.int64) / 2.0**32 - 6.0


def multiply_portably(matrix: NDArray, vector: NDArray) -> NDArray:
    """Return `matrix` @ `vector`, with a rounding that does not depend on the order of the sum."""
    return np.array([math.fsum(row) for row in matrix * vector])


def centre_portably(vector: NDArray) -> NDArray:
    return vector - math.fsum(vector) / len(vector)


def evaluate_portably(function: Callable[[flint.arb], flint.arb], values: NDArray) -> NDArray:
    """Evaluate `function` at each of `values` to 200 bits, and round to float64."""
    with flint.ctx.workprec(200):
        return np.array([float(function(flint.arb(value))) for value in values.flat]).reshape(values.shape)


def to_read_only(values: ArrayLike) -> NDArray:
    """Return a read-only float64 copy of `values`, since problems and cases are shared between checks."""
    array = np.array(values, dtype=float, order="C")
    array.flags.writeable = False
    return array
