"""The posterior over all subsets of the columns, under a prior of Zellner's family."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evidence_core._display import ResultTable, Tabular
from evidence_core._input_validation import Array, check_count, check_noise_weights
from evidence_core._integrate.integration import integrate
from evidence_core._labels import align_columns, get_column_labels, get_row_index, require_same_rows, resolve_names
from evidence_core._reduction.summary import Summary
from evidence_core._subsets.averaging import SubsetAverage, SubsetsPredictive
from evidence_core._subsets.fits import fit_subsets
from evidence_core._subsets.shrinkage import PosteriorOfG
from evidence_core.model import LinearModel
from evidence_core.prediction import Coefficients, Mixture
from evidence_core.priors import DEFAULT_PRIOR, Hyperprior, ZellnerFamily, check_positive_number

MAX_COLUMNS = 24


class Subset(NamedTuple):
    """One subset: the names of its columns, its log Bayes factor against the smallest subset, and its probability."""

    columns: tuple[str, ...]
    log_bayes_factor: float
    probability: float


@dataclass(frozen=True, eq=False, repr=False)
class Subsets(Tabular):
    """The posterior over the subsets of a design's columns, which `all_subsets` returns.

    Look a subset up by its names, as in ``subsets["age", "dose"]``. Kept columns may be named or not.

    Attributes
    ----------
    names : tuple of str
        The name of each column.
    optional : tuple of str
        The names of the columns that are not kept in every subset.
    inclusion_probabilities : ndarray of shape (k,)
        For each column, the total probability of the subsets that have it.
    log_bayes_factors, probabilities : ndarray of shape (2 ** len(optional),)
        For each subset. Bit j of its index says whether it has ``optional[j]``. Bayes factors are against the first
        subset, which has the kept columns alone, or none.
    coefficients : Coefficients
        The mean and SD of each weight, averaged over the subsets.
    """

    names: tuple[str, ...]
    optional: tuple[str, ...]
    inclusion_probabilities: Array
    log_bayes_factors: Array
    probabilities: Array
    _summary: Summary = field(repr=False)
    _order: list[int] = field(repr=False)  # of the columns in `_average`: the kept ones come first
    _average: SubsetAverage = field(repr=False)

    def __getitem__(self, columns: Iterable[str] | str) -> Subset:
        """Return the subset that has the names in `columns`."""
        bits = dict.fromkeys(self.names, 0) | {name: 2**j for j, name in enumerate(self.optional)}
        selected = [columns] if isinstance(columns, str) else columns
        return self._get_subset(sum({bits[name] for name in selected}))

    def best(self, number: int = 5) -> list[Subset]:
        """The most probable subsets, in order.

        Parameters
        ----------
        number : int, default 5
            How many to list, at most.

        Returns
        -------
        list of Subset
            Each has `columns`, `log_bayes_factor` and `probability`.

        Examples
        --------
        >>> from evidence_core import LinearModel, all_subsets
        >>> design = [[1, 0], [2, 1], [3, 0], [4, 1], [5, 1], [6, 0]]
        >>> model = LinearModel(design, [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
        >>> [subset.columns for subset in all_subsets(model, names=["age", "dose"]).best(2)]
        [('age',), ('age', 'dose')]
        """
        number = min(check_count(number, "number"), len(self.probabilities))
        selected = np.argpartition(-self.probabilities, number - 1)[:number]
        return sorted(map(self._get_subset, selected), key=lambda subset: -subset.probability)

    @cached_property
    def coefficients(self) -> Coefficients:
        """The weights averaged over the subsets. A weight is zero in the subsets that leave its column out.

        Raises ValueError if some columns are redundant.
        """
        self._require_independent_columns()
        count = len(self.names)
        # The last row is the origin, where the function is the intercept.
        rows = np.eye(count + 1, count)[:, self._order]
        means, sds = self._average.compute_moments(rows, np.append(np.zeros(count), 1.0))
        intercept = (float(means[-1]), float(sds[-1])) if self._summary.intercept else (None, None)
        return Coefficients(self.names, means[:-1], sds[:-1], self.inclusion_probabilities, *intercept)

    def predict(self, design: ArrayLike, noise_weights: ArrayLike | None = None) -> Mixture:
        """The distribution of a new target at each row, averaged over the subsets.

        Parameters
        ----------
        design : array_like of shape (m, k)
            The new rows, with all the model's columns. A DataFrame's are matched by label.
        noise_weights : array_like of shape (m,), optional
            The noise precision of each new row, as a multiple of β. 1 by default.

        Returns
        -------
        Mixture
            Means, SDs, intervals and densities. Each takes time in proportion to the rows times the subsets.

        Raises
        ------
        ValueError
            If the rows are not finite or lack a column, or if some of the model's columns are redundant.

        Examples
        --------
        >>> from evidence_core import LinearModel, all_subsets
        >>> design = [[1, 0], [2, 1], [3, 0], [4, 1], [5, 1], [6, 0]]
        >>> model = LinearModel(design, [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
        >>> all_subsets(model).predict([[7, 1]]).mean.round(2)
        array([6.87])
        """
        self._require_independent_columns()
        require_same_rows(design=design, noise_weights=noise_weights)
        rows = self._summary.check_new_rows(align_columns(design, self._select_labels(design), "design"))
        weights = check_noise_weights(noise_weights, rows.shape[0])
        return Mixture.from_predictive(
            SubsetsPredictive(self._average, rows, self._order), weights, get_row_index(design)
        )

    def _select_labels(self, design: ArrayLike) -> tuple[str, ...] | None:
        """Return `names` if the model has no labels of its own and the new rows use some of them."""
        design_labels = get_column_labels(design) or ()
        return self.names if self._summary.names is None and set(design_labels) & set(self.names) else None

    def _require_independent_columns(self) -> None:
        if (rank := self._summary.rank_analysis.rank) < len(self.names):
            raise ValueError(
                f"only {rank} of the {len(self.names)} columns are independent, so some subsets do not fix their "
                "weights: drop the redundant columns, such as one dummy of each category, to average or predict"
            )

    def _build_table(self) -> ResultTable:
        name = "inclusion_probability"
        return ResultTable("column", self.names, {name: self.inclusion_probabilities}, {name: ".4f"})

    def _build_tables(self) -> list[ResultTable]:
        best = self.best()
        names = [" ".join(subset.columns) or "(none)" for subset in best]
        formats = {"log_bayes_factor": ".3f", "probability": ".4g"}
        columns = {name: [getattr(subset, name) for subset in best] for name in formats}
        return [self._build_table(), ResultTable("subset", names, columns, formats)]

    def _get_subset(self, index: int) -> Subset:
        absent = {name for j, name in enumerate(self.optional) if not index >> j & 1}
        columns = tuple(name for name in self.names if name not in absent)
        return Subset(columns, float(self.log_bayes_factors[index]), float(self.probabilities[index]))


def all_subsets(
    model: LinearModel,
    prior: Hyperprior = DEFAULT_PRIOR,
    *,
    names: Sequence[str] | None = None,
    inclusion: float | None = None,
    keep: Iterable[Hashable] | str = (),
) -> Subsets:
    """Compute the posterior probability of every subset of a model's columns.

    Nothing is sampled, and an intercept is in every subset.

    Parameters
    ----------
    model : LinearModel
        The model with all the columns, and with no prior mean or precision of its own.
    prior : ZellnerSiow or GPrior, default ZellnerSiow()
        The prior on the weights within each subset.
    names : sequence of str, optional
        A name for each column. By default a DataFrame's labels, or else "x0", "x1" and so on.
    inclusion : float, optional
        The probability with which each optional column comes in, independently. By default each number of optional
        columns is equally probable: the beta-binomial(1, 1) prior.
    keep : iterable of str or int, optional
        The names or positions of columns that are in every subset. At most 24 other columns may remain.

    Returns
    -------
    Subsets
        The probability of each subset and of each column, averaged coefficients, and predictions.

    Raises
    ------
    ValueError
        If there are too many columns, if the prior is not of Zellner's family, or if `integrate` refuses the model.
        Also if the columns fit the targets exactly, or imitate an intercept that the model does not have.

    Examples
    --------
    >>> from evidence_core import LinearModel, all_subsets
    >>> design = [[1, 0], [2, 1], [3, 0], [4, 1], [5, 1], [6, 0]]
    >>> model = LinearModel(design, [1.1, 1.8, 3.2, 3.9, 5.2, 5.8], intercept=True)
    >>> subsets = all_subsets(model, names=["age", "dose"])
    >>> subsets.inclusion_probabilities.round(2)
    array([1.  , 0.16])
    >>> subsets.coefficients.mean.round(2)
    array([ 0.96, -0.01])
    >>> all_subsets(model, names=["age", "dose"], keep=["dose"]).best(1)[0].columns
    ('age', 'dose')
    """
    if not isinstance(model, LinearModel):
        raise TypeError(f"model must be a LinearModel, not {type(model).__name__}")
    column_names = _resolve_subset_names(names, model)
    required_columns = _resolve_required_columns(keep, column_names)
    optional = sorted(set(range(model.columns)) - set(required_columns))
    if (k := len(optional)) > MAX_COLUMNS:
        raise ValueError(
            f"{k} columns have 2^{k} subsets, and the limit is {MAX_COLUMNS} columns: "
            "put some in keep=, or use compare()"
        )
    full_evidence = integrate(model, prior)
    if not isinstance(prior, ZellnerFamily) or model.decomposition.prior.mean is not None:
        raise ValueError("all_subsets needs a ZellnerSiow or GPrior prior, and a model with no prior_mean")
    if model.summary.spans_constant:
        raise ValueError(
            "the model has a column of ones, or columns that add up to one, but no intercept. This prior would shrink "
            "the mean of the targets towards zero, so the probabilities would depend on their origin: give the model "
            "intercept=True, and drop the column of ones"
        )
    if full_evidence.log_evidence == math.inf:
        raise ValueError("the columns fit the targets exactly, so the evidence is infinite and no Bayes factor exists")
    log_priors = _compute_log_size_priors(k, inclusion)

    order = required_columns + optional
    summary = model.summary.select(order) if required_columns else model.summary
    factors = prior.build_factors(model.rows)
    fits = fit_subsets(summary, len(required_columns))
    log_factors = np.zeros(2**k)
    for rank in range(max(int(fits.ranks.min()), 1), int(fits.ranks.max()) + 1):
        has_rank = fits.ranks == rank
        log_factors[has_rank] = PosteriorOfG(factors, summary.dof, rank).compute_log_bayes_factors(
            fits.residual_fractions[has_rank]
        )
    log_factors -= log_factors[0]

    log_posteriors = log_factors + log_priors[np.bitwise_count(np.arange(2**k, dtype=np.uint32))]
    log_posteriors -= log_posteriors.max()
    probabilities = np.exp(log_posteriors, out=log_posteriors)
    probabilities /= probabilities.sum()
    probabilities.flags.writeable = False  # the averages are read from it later
    included = np.ones(model.columns)
    included[optional] = [min(probabilities.reshape(-1, 2, 2**j)[:, 1].sum(), 1.0) for j in range(k)]
    average = SubsetAverage(summary, len(required_columns), factors, fits, probabilities)
    optional_names = tuple(column_names[j] for j in optional)
    return Subsets(column_names, optional_names, included, log_factors, probabilities, model.summary, order, average)


def _resolve_subset_names(names: Sequence[str] | None, model: LinearModel) -> tuple[str, ...]:
    default = [f"x{j}" for j in range(model.columns)]
    resolved = tuple(map(str, resolve_names(names, model.names, default)))
    if len(set(resolved)) < model.columns:
        raise ValueError(f"names must be {model.columns} different names, one for each column")
    return resolved


def _resolve_required_columns(keep: Iterable[Hashable] | str, names: tuple[str, ...]) -> list[int]:
    if isinstance(keep, str) or not isinstance(keep, Iterable):
        keep = [keep]
    index_by_name = {name: index for index, name in enumerate(names)}
    positions = set()
    for column in keep:
        is_integer = isinstance(column, int | np.integer) and not isinstance(column, bool)
        if is_integer and index_by_name.get(str(column), column) != column:
            raise ValueError(f"keep holds {column}, which is both a position and a name: write '{column}' for the name")
        if is_integer and column in range(-len(names), len(names)):
            positions.add(range(len(names))[column])  # type: ignore[call-overload]
        elif str(column) in index_by_name:
            positions.add(index_by_name[str(column)])
        else:
            raise ValueError(f"keep holds {column!r}, which is neither the name nor the position of a column")
    return sorted(positions)


def _compute_log_size_priors(k: int, inclusion: float | None) -> Array:
    """Return the log prior of one subset of each size, up to a constant."""
    if inclusion is None:
        return -np.log([math.comb(k, size) for size in range(k + 1)])
    inclusion = check_positive_number("inclusion", inclusion)
    if inclusion >= 1:
        raise ValueError(f"inclusion must be below 1, not {inclusion!r}")
    return np.arange(k + 1, dtype=np.float64) * math.log(inclusion / (1 - inclusion))
