"""Sensitivity of a ranking to the prior.

Each pair of models is compared again with the prior SD changed only on the terms in which they differ. Changing it on
all terms would have little effect, since the shared terms would determine a shared g.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from validation.progress import ProgressCallback
from validation.tables.regression.chunking import compute_mean_products
from validation.tables.regression.fitting import FormulaRegression

SD_FACTORS = (0.1, 10.0)
_MIN_SHARED_COSINE = 1 - 1e-6  # Empirical: directions with a larger cosine are equal up to rounding of the data.

Pair = tuple[int, int]


def compute_log_bayes_factors(
    ranking: Sequence[FormulaRegression], progress: ProgressCallback
) -> dict[Pair, np.ndarray]:
    """Return log(Z_j / Z_i) under each of `SD_FACTORS`, for adjacent pairs (i, j) and for each pair (0, j)."""
    pairs = sorted({*pairwise(range(len(ranking))), *((0, later) for later in range(1, len(ranking)))})
    log_factors = {(0, 0): np.zeros(len(SD_FACTORS))}
    terms = [each.numeric_term for each in ranking]  # Their columns are orthonormal, so the products are cosines.
    column_count = sum(term.column_count for term in terms)
    for (i, j), cosines in compute_mean_products(
        [term.build_matrix for term in terms], pairs, column_count, ranking[0].sample
    ).items():
        progress("Varying the prior", len(log_factors) / len(pairs))
        left, singular_values, right = np.linalg.svd(cosines, full_matrices=False)
        is_shared = singular_values > _MIN_SHARED_COSINE
        first = _compute_log_evidences(ranking[i], ranking[j], left[:, is_shared])
        log_factors[i, j] = _compute_log_evidences(ranking[j], ranking[i], right[is_shared].T) - first
    return log_factors


def _compute_log_evidences(
    model: FormulaRegression, other: FormulaRegression, shared_directions: np.ndarray
) -> np.ndarray:
    """Return log Z under each of `SD_FACTORS`. `shared_directions` spans the numeric weights shared with `other`."""
    column_count, shared_count = shared_directions.shape
    keys = {term.key for term in other.scaled_terms} - {"numeric"} | ({"numeric"} if shared_count else set())
    unshared_terms = [term for term in model.scaled_terms if term.key not in keys]

    if not 0 < shared_count < column_count:
        return np.array(
            [model.compute_log_evidence(dict.fromkeys(unshared_terms, factor), {}) for factor in SD_FACTORS]
        )
    projection = shared_directions @ shared_directions.T
    penalties = [
        {model.numeric_term: projection + (np.eye(column_count) - projection) / factor**2} for factor in SD_FACTORS
    ]
    return np.array(
        list(
            map(model.compute_log_evidence, (dict.fromkeys(unshared_terms, factor) for factor in SD_FACTORS), penalties)
        )
    )
