"""A positive semidefinite penalty P, as a change of variables: w = N·a + T·v, with wᵀPw = vᵀv and a free.

The rank is read from the eigenvalues, and needs a gap. That many columns are taken as pivots. T is the inverse root
of their block of P, and N gives their values for which the other columns incur no penalty. So a penalty that is
singular only to within rounding becomes exactly singular, and one that is exactly singular is unchanged.
"""

import math

import numpy as np
from scipy.linalg import lapack

from evidence_core._accuracy import EPSILON
from evidence_core._covariance.weight_prior import MatrixPrior
from evidence_core._input_validation import Array
from evidence_core._linalg.exact.dyadic import Dyadic

_MIN_EIGENVALUE_GAP = 100  # the ratio between the smallest nonzero eigenvalue and the rank tolerance
_MIN_REFINED_CONDITION = 100  # Above it, the float64 factor is refined against the exact penalty.
_MAX_REFINED_ORDER = 200  # Refinement takes about a tenth of a second at this order.


class MatrixPenalty:
    """`covariance_factor` is T, `null_basis` is N and `factor` maps w to v. `matrix` has a positive diagonal."""

    def __init__(self, matrix: Array, column_norms: Array, name: str) -> None:
        scales = np.sqrt(matrix.diagonal())
        correlation = matrix / scales / scales[:, None]
        rank = _compute_rank(correlation, name)
        order = np.arange(len(correlation)) if rank == len(correlation) else lapack.dpstrf(correlation, tol=0.0)[1] - 1
        self._pivots, self._dependent = order[:rank], order[rank:]
        self._matrix = matrix / 2 + matrix.T / 2
        self._block = MatrixPrior(None, self._matrix[self._pivots][:, self._pivots], column_norms[self._pivots])

        self.covariance_factor = np.zeros((len(correlation), rank))
        self.covariance_factor[self._pivots] = self._block.root
        self.null_basis = -self.covariance_factor @ (self.covariance_factor.T @ self._matrix[:, self._dependent])
        self.null_basis[self._dependent] = np.eye(len(self._dependent))
        self.relative_error = self._block.rounding
        if self.relative_error > 4 * EPSILON * _MIN_REFINED_CONDITION and len(correlation) <= _MAX_REFINED_ORDER:
            self._refine()
        self.factor = self.covariance_factor.T @ self._matrix
        # The flat density is 1 in orthonormal coordinates of the null space, which those of N are not.
        self.log_volume = (
            float(np.log(np.abs(lapack.dgeqrf(self.null_basis)[0].diagonal())).sum()) if self.null_basis.size else 0.0
        )

    def compute_exact_transform(self, bits: int) -> tuple[Dyadic, Dyadic]:
        """Return N and T with a precision of `bits`."""
        bits += math.ceil(math.log2(self._block.rounding / EPSILON))
        covariance_factor = self._block.compute_exact_factor(bits)
        dependent_part = -(
            covariance_factor
            @ (covariance_factor.T @ Dyadic.from_floats(self._matrix[self._pivots][:, self._dependent]))
        )
        rows = np.argsort(np.concatenate([self._pivots, self._dependent]))
        null_basis = Dyadic.concatenate([dependent_part, Dyadic.identity(len(self._dependent))])
        return null_basis[rows], Dyadic.concatenate(
            [covariance_factor, Dyadic.zeros(len(self._dependent), len(covariance_factor))]
        )[rows]

    def _refine(self) -> None:
        """Take one Newton step on exact residuals, after which N and T are accurate almost to rounding."""
        rank = len(self._pivots)
        transform = Dyadic.from_floats(np.hstack([self.covariance_factor, self.null_basis]))
        products = (transform[:, :rank].T @ (Dyadic.from_floats(self._matrix) @ transform)).to_floats()
        self.null_basis -= self.covariance_factor @ products[:, rank:]
        self.covariance_factor -= self.covariance_factor @ (products[:, :rank] - np.eye(rank)) / 2
        self.relative_error = 2 * math.sqrt(EPSILON * self.relative_error) + self.relative_error**2


def _compute_rank(correlation: Array, name: str) -> int:
    if np.abs(correlation - correlation.T).max() > math.sqrt(EPSILON):
        raise ValueError(f"{name} must be symmetric")
    eigenvalues = np.linalg.eigvalsh(correlation + correlation.T)
    tolerance = (
        16 * math.sqrt(len(correlation)) * EPSILON * eigenvalues[-1]
    )  # covers entries that were saved with 15 digits
    if eigenvalues[0] < -tolerance:
        raise ValueError(f"{name} must be positive semidefinite, but has a negative eigenvalue")
    if np.any((eigenvalues > tolerance) & (eigenvalues < _MIN_EIGENVALUE_GAP * tolerance)):
        raise ValueError(
            f"the eigenvalues of {name} fade into rounding with no gap, so its rank is ambiguous: give it to full "
            "precision, or use fewer columns or a lower order of differences"
        )
    return int(np.count_nonzero(eigenvalues > tolerance))
