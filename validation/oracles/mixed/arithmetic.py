"""Two implementations of matrix arithmetic, so that one formula runs on balls and on batches of float64 matrices."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from flint import arb, arb_mat, ctx

from validation.oracles.ball import PRECISIONS, REQUIRED_BITS

_ZERO_RADIUS = 1e-45  # A ball around an exact zero has no relative accuracy. No case has a nonzero value near this.


class Arithmetic(NamedTuple):
    convert: Callable[[Any], Any]
    invert: Callable[[Any], Any]
    log_determinant: Callable[[Any], Any]
    get_log_two_pi: Callable[[], Any]


class BallArray(np.ndarray):
    """An array of balls whose matrix product runs in FLINT."""

    def __matmul__(self, other: Any) -> Any:  # type: ignore[override]
        return _from_flint(_to_flint(self) * _to_flint(other))


def _to_flint(matrix: np.ndarray) -> Any:
    return arb_mat(len(matrix), matrix.shape[1], matrix.ravel().tolist())


def _from_flint(matrix: Any) -> BallArray:
    entries = np.fromiter(matrix.entries(), dtype=object)
    return entries.reshape(matrix.nrows(), matrix.ncols()).view(BallArray)


def _to_balls(values: Any) -> BallArray:
    array = np.asarray(values, dtype=float)
    return np.fromiter(map(arb, array.ravel().tolist()), dtype=object).reshape(array.shape).view(BallArray)


FLOAT64 = Arithmetic(
    convert=lambda values: np.asarray(values, dtype=float),
    invert=np.linalg.inv,
    log_determinant=lambda matrices: np.linalg.slogdet(matrices).logabsdet,
    get_log_two_pi=lambda: math.log(math.tau),
)
BALLS = Arithmetic(
    convert=_to_balls,
    invert=lambda matrix: _from_flint(_to_flint(matrix).inv(nonstop=True)) if matrix.size else matrix,
    log_determinant=lambda matrix: _to_flint(matrix).det().log(),
    get_log_two_pi=lambda: (2 * arb.pi()).log(),
)


def certify_fields(compute_fields: Callable[[Arithmetic], dict[str, Any]]) -> dict[str, np.ndarray]:
    """Round `compute_fields(BALLS)` to float64, doubling the precision until every ball is narrow enough."""
    for bits in PRECISIONS:
        with ctx.workprec(bits):
            fields = {name: np.asarray(value, dtype=object) for name, value in compute_fields(BALLS).items()}
            balls = (arb(ball) for value in fields.values() for ball in value.flat)
            if all(ball.rel_accuracy_bits() >= REQUIRED_BITS or ball.rad() < _ZERO_RADIUS for ball in balls):
                return {name: value.astype(float) for name, value in fields.items()}
    raise ArithmeticError(f"{PRECISIONS[-1]} bits were not enough to certify this problem")
