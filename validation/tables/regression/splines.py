"""Natural cubic splines, parametrised so that the roughness penalty is the identity.

A natural spline on knots t₀ < … < tₖ₋₁ is fixed, up to a straight line, by its second derivatives δ at the interior
knots. Its roughness is ∫ f″² = δᵀBδ with B tridiagonal (Green and Silverman, 1994, §2.1). With B = LLᵀ and δ = L⁻ᵀw
the roughness is wᵀw. No step divides by a knot spacing, so knots may be very unevenly spaced.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular


@dataclass(frozen=True, eq=False)
class NaturalSplines:
    """Splines that share their `knots`, and are straight lines beyond them.

    `values` and `second_derivatives` have a row for each knot and a column for each spline. Derivatives are with
    respect to x / `extent`, so that the unit of x cannot cause overflow.
    """

    knots: np.ndarray
    values: np.ndarray
    second_derivatives: np.ndarray

    @classmethod
    def from_knots(cls, knots: np.ndarray) -> "NaturalSplines":
        """Build `len(knots) - 2` splines whose second derivatives are orthonormal. `knots` must increase."""
        spacings = np.diff(knots) / np.ptp(knots)
        upper_penalty = np.diag((spacings[:-1] + spacings[1:]) / 3) + np.diag(spacings[1:-1] / 6, 1)
        interior = solve_triangular(cholesky(upper_penalty), np.eye(len(upper_penalty)))
        second_derivatives = np.pad(interior, [(1, 1), (0, 0)])
        left, right, spacings = second_derivatives[:-1], second_derivatives[1:], spacings[:, None]
        slopes = _accumulate_from_middle(spacings * (left + right) / 2)
        values = _accumulate_from_middle(spacings * slopes[:-1] + spacings**2 * (2 * left + right) / 6)
        return cls(knots, values, second_derivatives)

    @property
    def extent(self) -> float:
        return float(self.knots[-1] - self.knots[0])

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """Return a row for each entry of `x` and a column for each spline."""
        knot_count = len(self.knots)
        interval = np.searchsorted(self.knots[1:-1], x)
        lower, upper = self.knots[interval], self.knots[interval + 1]
        left, right = (upper - x) / (upper - lower), (x - lower) / (upper - lower)
        # Clipping leaves the cubic terms linear in x beyond the knots, where they continue as the tangent.
        clipped_left, clipped_right = left.clip(0, 1), right.clip(0, 1)
        factor = -(((upper - lower) / self.extent) ** 2) / 6
        left_cubic = factor * left * clipped_right * (1 + clipped_left)
        right_cubic = factor * right * clipped_left * (1 + clipped_right)
        entries = np.column_stack([left, right, left_cubic, right_cubic])
        columns = interval[:, None] + [0, 1, knot_count, knot_count + 1]
        row_starts = 4 * np.arange(len(x) + 1)
        interpolation = sparse.csr_array((entries.ravel(), columns.ravel(), row_starts), (len(x), 2 * knot_count))
        return interpolation @ np.vstack([self.values, self.second_derivatives])

    def subtract(self, lines: np.ndarray) -> "NaturalSplines":
        """Subtract a straight line from each spline. `lines` has their values at the knots."""
        return replace(self, values=self.values - lines)


def _accumulate_from_middle(increments: np.ndarray) -> np.ndarray:
    """Return cumulative sums of `increments` that are zero at the middle knot.

    Starting at an end would add the large increment of an outlying knot to all the others, and round them away.
    """
    middle = len(increments) // 2
    below = -np.cumsum(increments[:middle][::-1], axis=0)[::-1]
    above = np.cumsum(increments[middle:], axis=0)
    return np.vstack([below, np.zeros(increments.shape[1]), above])
