"""The posterior of the weights, and predictions, with the precisions integrated out."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from evidence_core._display import ResultTable, Tabular, build_weights_table
from evidence_core._input_validation import Array, check_noise_weights
from evidence_core._labels import Names, get_row_index, require_same_rows
from evidence_core._solvers.protocol import PosteriorMoments
from evidence_core.prediction import Mixture


class BaseEvidence(Tabular):
    """The members that `IntegratedEvidence` and `GroupedEvidence` share."""

    model: Any

    @cached_property
    def _moments(self) -> PosteriorMoments:
        raise NotImplementedError

    @property
    def names(self) -> Names | None:
        """The labels of the design's columns, if it had any."""
        return self.model.names

    @property
    def mean(self) -> Array:
        """The posterior mean of the weights."""
        return self._moments.mean[self.model.intercept :].copy()

    @property
    def sd(self) -> Array:
        """The posterior SD of each weight: inf where its tails are too heavy to have one."""
        return self._moments.sd[self.model.intercept :]

    @property
    def covariance(self) -> Array:
        """The posterior covariance of the weights, k × k."""
        return self._moments.covariance[self.model.intercept :, self.model.intercept :].copy()

    @property
    def intercept(self) -> float | None:
        return float(self._moments.mean[0]) if self.model.intercept else None

    @property
    def intercept_sd(self) -> float | None:
        return float(self._moments.sd[0]) if self.model.intercept else None

    @property
    def noise_variance(self) -> float:
        """The posterior mean of 1/β."""
        return self._moments.noise_variance

    def predict(self, design: ArrayLike, noise_weights: ArrayLike | None = None) -> Mixture:
        """The distribution of a new target at each row, with the weights and the precisions integrated out.

        Parameters
        ----------
        design : array_like of shape (m, k)
            The new rows. A DataFrame's columns are matched by label.
        noise_weights : array_like of shape (m,), optional
            The noise precision of each new row, as a multiple of β. 1 by default.

        Returns
        -------
        Mixture
            With `mean`, `sd`, `function_sd`, `interval` and `log_density`.

        Raises
        ------
        ValueError
            If the rows are not finite or lack a column, or if a noise weight is not positive.

        Examples
        --------
        >>> from evidence_core import LinearModel, integrate
        >>> model = LinearModel([[1], [2], [3], [4], [5], [6]], [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
        >>> integrate(model).predict([[7]]).to_frame().round(2)
             mean    sd  function_sd
        row
        0    6.89  0.51         0.35
        """
        require_same_rows(design=design, noise_weights=noise_weights)
        rows = self.model.summary.check_new_rows(design)
        weights = check_noise_weights(noise_weights, rows.shape[0])
        return Mixture.from_predictive(self._moments.predict(rows), weights, get_row_index(design))

    def _build_table(self) -> ResultTable:
        return build_weights_table(self.names, {"mean": self.mean, "sd": self.sd}, (self.intercept, self.intercept_sd))
