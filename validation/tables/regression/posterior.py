"""The part of a fitted model that predictions need."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from validation.tables.formula.inputs import InputRows
from validation.tables.regression.chunking import MatrixBuilder
from validation.tables.regression.covariance import FormulaCovariance


@dataclass(frozen=True)
class FormulaPosterior:
    """`evidence` is the core's integrated evidence for `covariance` and the design that `build_matrix` evaluates."""

    build_matrix: MatrixBuilder
    covariance: FormulaCovariance
    evidence: Any

    def compute_fitted_values(self, rows: InputRows) -> np.ndarray:
        chunks = (rows.select_rows(chunk) for chunk in rows.iter_chunks(len(self.evidence.mean)))
        fixed_part = np.concatenate([self.build_matrix(chunk) @ self.evidence.mean for chunk in chunks])
        return fixed_part + (self.evidence.intercept or 0.0) + self.covariance.compute_random_part(self.evidence, rows)

    def predict(self, rows: InputRows, weights: np.ndarray | None = None) -> Any:
        """Return the core's predictive distribution at `rows`, whose noise weights are `weights`."""
        arguments = self.covariance.build_arguments(rows)
        return self.evidence.predict(self.build_matrix(rows), noise_weights=weights, **arguments)
