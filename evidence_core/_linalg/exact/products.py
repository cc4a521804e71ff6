"""The exact weighted cross products XᵀWX of a matrix's columns."""

from collections.abc import Callable
from functools import cached_property

from evidence_core._linalg.exact.dyadic import Dyadic
from evidence_core._linalg.exact.elimination import LazyGram

# The run time is cubic in the order, and reaches minutes at this limit.
MAX_ORDER = 2000


def is_supported_order(order: int) -> bool:
    return order <= MAX_ORDER


def require_supported_order(order: int) -> None:
    if not is_supported_order(order):
        raise ValueError(
            f"this problem is too ill-conditioned for float64, and at order {order:,} it is past the limit of "
            f"{MAX_ORDER:,} for exact arithmetic: drop linearly dependent columns, or use an orthogonal basis"
        )


class CrossProducts:
    """XᵀWX, stored as a matrix."""

    def __init__(self, matrix: Dyadic) -> None:
        self.matrix = matrix

    @property
    def gram(self) -> LazyGram:
        return LazyGram.from_matrix(self.matrix)

    def transform(self, transform_rows: Callable[[Dyadic], Dyadic]) -> "CrossProducts":
        """Return the cross products after the linear map `transform_rows` is applied to each row of X."""
        return CrossProducts(transform_rows(transform_rows(self.matrix).T))


class WideCrossProducts:
    """XᵀWX, stored as the rows of a wide X and their weights. It has the interface of `CrossProducts`."""

    def __init__(self, rows: Dyadic, weights: Dyadic | None = None) -> None:
        self.rows = rows
        self.weights = weights

    @cached_property
    def matrix(self) -> Dyadic:
        return self._weighted.T @ self.rows

    @property
    def gram(self) -> LazyGram:
        diagonal = (self._weighted * self.rows).sum(axis=0)
        return LazyGram(diagonal, lambda column: (self._weighted.T[[column]] @ self.rows.cache_limbs())[0])

    def transform(self, transform_rows: Callable[[Dyadic], Dyadic]) -> "WideCrossProducts":
        return WideCrossProducts(transform_rows(self.rows), self.weights)

    @cached_property
    def _weighted(self) -> Dyadic:
        return self.rows if self.weights is None else self.rows * self.weights[:, None]


AnyCrossProducts = CrossProducts | WideCrossProducts
