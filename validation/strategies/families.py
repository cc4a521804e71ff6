"""Families of designs that occur in regression. Each builder takes a random generator and the shape."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import special


def build_graded_rows(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build rows whose norms span nine orders of magnitude."""
    return rng.standard_normal((rows, columns)) * rng.permutation(np.logspace(9, 0, rows))[:, None]


def build_skewed_powers(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build raw powers of a lognormal x."""
    return np.vander(rng.lognormal(0, rng.uniform(1, 3), rows), columns, increasing=True)


def build_year_powers(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build raw powers of calendar years."""
    return np.vander(rng.integers(1850, 2000) + np.arange(rows) % 100.0, columns, increasing=True)


def build_gaussians(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build Gaussian basis functions so wide that they are nearly collinear."""
    return np.exp(-(_compute_scaled_distances(rng, rows, columns) ** 2) / 2)


def build_sigmoids(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build logistic basis functions so wide that they are nearly collinear."""
    return special.expit(_compute_scaled_distances(rng, rows, columns))


def build_one_hot(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build two crossed factors with no reference level, which are exactly collinear, and one numeric column."""
    first_level_count = max(columns // 2, 1)
    second_level_count = max(columns - 1 - first_level_count, 1)
    index = np.arange(rows) if rng.random() < 0.5 else rng.integers(first_level_count * second_level_count, size=rows)
    factors = [
        np.eye(first_level_count)[index % first_level_count],
        np.eye(second_level_count)[index // first_level_count % second_level_count],
    ]
    return np.column_stack([*factors, rng.standard_normal(rows)])[:, :columns]


def build_dummies(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build overlapping indicator columns."""
    return np.maximum(rng.integers(2, size=(rows, columns)), np.eye(rows, columns))


def build_counts(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build small non-negative integers, many of them zero."""
    return rng.geometric(0.4, (rows, columns)) - 1 + np.eye(rows, columns)


def build_repeated_rows(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build a few distinct rows, each repeated several times."""
    distinct_rows = rng.standard_normal((rows // 3 + 1, columns))
    return distinct_rows[rng.integers(len(distinct_rows), size=rows)]


def build_outliers(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """Build Cauchy-distributed entries."""
    return rng.standard_cauchy((rows, columns))


def _compute_scaled_distances(rng: Generator, rows: int, columns: int) -> np.ndarray:
    return np.subtract.outer(np.linspace(0, 1, rows), np.linspace(0, 1, columns)) / 10 ** rng.uniform(-1, 0.5)


HARD = ("graded_rows", "skewed_powers", "year_powers", "gaussians", "sigmoids", "one_hot")
EVERYDAY = ("dummies", "counts", "repeated_rows", "outliers")
BUILDERS: dict[str, Callable[[Generator, int, int], np.ndarray]] = {
    "graded_rows": build_graded_rows,
    "skewed_powers": build_skewed_powers,
    "year_powers": build_year_powers,
    "gaussians": build_gaussians,
    "sigmoids": build_sigmoids,
    "one_hot": build_one_hot,
    "dummies": build_dummies,
    "counts": build_counts,
    "repeated_rows": build_repeated_rows,
    "outliers": build_outliers,
}
#: The description of each hard family in the report.
DESCRIPTIONS = {
    "graded_rows": "Rows whose norms span nine orders of magnitude",
    "skewed_powers": "Raw powers of a lognormal x",
    "year_powers": "Raw powers of calendar years",
    "gaussians": "Wide, nearly collinear Gaussian basis functions",
    "sigmoids": "Wide, nearly collinear logistic basis functions",
    "one_hot": "Two crossed one-hot factors with no reference level, and a numeric column",
}
