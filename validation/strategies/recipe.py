"""The parameters from which a case is built. Shrinking them preserves the structure of the design."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from validation.strategies.case import Case
from validation.strategies.families import BUILDERS

Signal = Literal["present", "absent", "orthogonal"]
Option = Literal["intercept", "noise_weights", "prior_mean", "diagonal", "matrix", "zellner"]
# Sums of multiples of this spacing that are at most 1 in magnitude are exact in float64.
_GRID_SPACING = 2.0**-48


@dataclass(frozen=True)
class Recipe:
    """The specification of a case. Dimensions are counts, and the other numbers are base-10 logarithms.

    In the "random" family, dependent columns are exact combinations and scales are powers of two, so the rank is
    exactly as specified. The other families determine their rank and condition number.

    Parameters
    ----------
    rows, columns : int
        The shape, before repeated and zero columns are added.
    lost_rank : int
        How far the rank falls short of min(rows, columns).
    condition : float
        The condition number of the independent columns, before they are scaled.
    grading : float
        The column scales run from 10^−grading to 10^grading.
    repeated, zeros : int
        How many copies of the column of largest scale, and how many columns of zeros.
    signal : {"present", "absent", "orthogonal"}
        "orthogonal" also removes the sample correlation between the noise and the columns.
    signal_to_noise, sharpness, beta_error : float
        The signal-to-noise ratio; the largest λ/α, which is β‖Φ‖²/α; and β over the true precision of the noise.
    design_unit, target_unit : float
        The factors that multiply Φ and t.
    seed : int
    family : str
        "random", or a name from `HARD` or `EVERYDAY`.
    options : tuple of str
        The model's options, as for `recipes`.

    Examples
    --------
    >>> case = Recipe(9, 4, condition=7, options=("intercept",)).build()
    >>> case.shape, round(case.condition), case.options
    ((9, 4), 10000000, {'intercept': True})
    """

    rows: int
    columns: int
    lost_rank: int = 0
    condition: float = 0
    grading: float = 0
    repeated: int = 0
    zeros: int = 0
    signal: Signal = "present"
    signal_to_noise: float = 0
    sharpness: float = 0
    beta_error: float = 0
    design_unit: float = 0
    target_unit: float = 0
    seed: int = 0
    family: str = "random"
    options: tuple[Option, ...] = ()

    @property
    def rank(self) -> int:
        return min(self.rows, self.columns) - self.lost_rank

    def build(self) -> Case:
        if self.rank < 1 or self.lost_rank < 0:
            raise ValueError(f"the rank must be from 1 to min(rows, columns), not {self.rank}")
        rng = np.random.default_rng(self.seed)
        if self.family == "random":
            column_basis = _draw_orthonormal(rng, self.rows, self.rank)
            unscaled = balanced = self._build_columns(rng, column_basis)
        else:
            unscaled = BUILDERS[self.family](rng, self.rows, self.columns)
            balanced = unscaled / np.abs(unscaled).max(axis=0).clip(min=np.finfo(float).tiny)
            column_basis = np.linalg.qr(balanced)[0]
        scales = _round_to_power_of_two(rng.permutation(np.linspace(self.grading, -self.grading, self.columns)))
        design = unscaled * scales
        extra = [design[:, [scales.argmax()] * self.repeated], np.zeros((self.rows, self.zeros))]
        design = np.hstack([design, *extra])[:, rng.permutation(self.columns + self.repeated + self.zeros)]
        beta = 10.0**self.beta_error
        alpha = beta * np.linalg.norm(design, 2) ** 2 / 10.0**self.sharpness
        case = Case(design, self._build_targets(rng, balanced, column_basis), alpha, beta)
        case = case.rescale(*_round_to_power_of_two(np.array([self.design_unit, self.target_unit])))
        return case.but(**self._build_options(rng, case))

    def _build_targets(self, rng: np.random.Generator, balanced: np.ndarray, column_basis: np.ndarray) -> np.ndarray:
        targets = _normalise_rms(rng.standard_normal(self.rows))
        if self.signal == "present":
            signal = _normalise_rms(balanced @ rng.standard_normal(self.columns))
            # With the other sign, the signal and noise of a single row could cancel.
            targets += np.copysign(10.0**self.signal_to_noise, signal @ targets) * signal
        elif self.signal == "orthogonal" and column_basis.shape[1] < self.rows:
            targets = _normalise_rms(targets - column_basis @ (column_basis.T @ targets))
        if self.family == "outliers":
            targets[-1] *= 100
        return np.floor(np.abs(targets)) + (np.arange(self.rows) == 0) if self.family == "counts" else targets

    def _build_options(self, rng: np.random.Generator, case: Case) -> dict[str, Any]:
        """Build well-conditioned values for `self.options`. With an intercept, also add an offset to the targets."""
        n, k = case.shape
        precision_factor = np.rint(8 * rng.standard_normal((k, k))) / 8  # so that the matrix is exactly symmetric
        choices: dict[Option, dict[str, Any]] = {
            "intercept": {"intercept": True, "targets": case.targets + 2 * case.beta**-0.5},
            "noise_weights": {"noise_weights": 4 ** rng.uniform(-1, 1, n)},
            "prior_mean": {"prior_mean": rng.standard_normal(k) * case.alpha**-0.5},
            "diagonal": {"prior_precision": 4 ** rng.uniform(-1, 1, k)},
            "matrix": {"prior_precision": precision_factor @ precision_factor.T / k + np.eye(k) / 2},
            "zellner": {"prior_precision": "zellner", "alpha": case.beta / 10.0**self.sharpness},
        }
        return {name: value for option in self.options for name, value in choices[option].items()}

    def _build_columns(self, rng: np.random.Generator, column_basis: np.ndarray) -> np.ndarray:
        independent_count = self.rank if self.lost_rank else self.columns
        block = (
            column_basis
            * np.logspace(0, -self.condition, self.rank)
            @ _draw_orthonormal(rng, independent_count, self.rank).T
        )
        if not self.lost_rank:
            return block
        block = np.round(block / _GRID_SPACING) * _GRID_SPACING
        mixing = np.zeros((independent_count, self.columns - independent_count))
        for combination in mixing.T:
            indices = rng.permutation(independent_count)[:3]
            combination[indices] = rng.choice([-1.0, 1.0], len(indices))
        return np.hstack([block, block @ mixing])


def _draw_orthonormal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return np.linalg.qr(rng.standard_normal((rows, columns)))[0]


def _normalise_rms(vector: np.ndarray) -> np.ndarray:
    return vector / np.sqrt(np.mean(vector**2))


def _round_to_power_of_two(decades: np.ndarray) -> np.ndarray:
    return 2.0 ** np.round(decades * np.log2(10))
