"""Fit one formula to the sample, and integrate its evidence under the default prior."""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import qr

from evidence_core import LinearModel, Summary, ZellnerSiow, integrate
from validation.progress import ProgressCallback
from validation.rendering.formatting import format_count
from validation.tables.formula.categories import Category
from validation.tables.formula.parsing import Formula
from validation.tables.formula.sample import Sample
from validation.tables.options import MAX_CELLS, MAX_COLUMNS, TableError, quote_text, require_size
from validation.tables.regression.basis_size import select_basis_sizes
from validation.tables.regression.chunking import MatrixBuilder, summarise_design
from validation.tables.regression.covariance import FormulaCovariance
from validation.tables.regression.design import Design
from validation.tables.regression.groups import GroupedTerms, SdFactors
from validation.tables.regression.posterior import FormulaPosterior
from validation.tables.regression.priors import PriorOptions
from validation.tables.regression.random_terms import RandomEffectsTerm
from validation.tables.regression.smooths import build_curves
from validation.tables.regression.span import Span
from validation.tables.regression.terms import Term, build_categorical_terms, build_numeric_term

_NEARLY_EXACT_TOLERANCE = 1e-9  # Empirical: in measured data, a smaller relative residual is rounding error.


class FormulaRegression:
    """A `LinearModel` if the formula has only numeric terms, and otherwise a `GroupedModel` with a group per term.

    `terms` are the groups of columns, and `covariance` has the random terms and the noise structure. `summary` reduces
    the model's design, or its fixed terms in a mixed model, and `to_working` maps the design's weights to those of the
    working columns. `relative_residual_norm` is the least-squares residual norm over `baseline_residual_norm`.
    `limited_smooths` are those whose basis size appears to limit the fit.
    """

    def __init__(self, formula: Formula, sample: Sample, prior: PriorOptions, progress: ProgressCallback) -> None:
        self.formula, self.sample, self.prior, self._progress = formula, sample, prior, progress
        if not formula.terms:
            raise TableError(f'{quote_text(formula.text)} has no terms. For the mean alone, write "y ~ 1".')
        self.expansion = sample.expander.expand(formula)
        self.design = Design(self.expansion.columns, sample.factors.variables, sample.rows)
        self.span, self.summary, residual = self._fit_least_squares()
        self.covariance = FormulaCovariance.from_formula(formula, sample)
        curves = [curve for smooth in formula.smooths for curve in build_curves(smooth, sample)]
        # A smooth on k knots adds k − 2 columns to its straight line.
        other_column_count = len(self.design.varying) - 2 * len(curves)
        require_size(
            quote_text(formula.text), len(sample.rows), other_column_count + sum(each.initial_size for each in curves)
        )

        baseline_summary = self.summary.select([])
        self.baseline_log_evidence = integrate(LinearModel.from_summary(baseline_summary)).log_evidence
        if self.baseline_log_evidence == math.inf:
            raise TableError(f"{quote_text(sample.response)} is the same in every row, so there is nothing to explain.")
        if self.covariance.baseline.is_mixed:
            baseline = self._build_groups([], self.covariance.baseline)
            self.baseline_log_evidence = baseline.integrate({}, {}).evidence.log_evidence
        self.baseline_residual_norm = _compute_residual_norm(baseline_summary.factor)
        self.relative_residual_norm = residual / self.baseline_residual_norm
        # With known variances, an exact fit has a finite evidence like any other.
        self.is_nearly_exact = self.relative_residual_norm < _NEARLY_EXACT_TOLERANCE and not sample.has_known_variances

        categorical = build_categorical_terms(self.expansion, self.design)
        self.numeric_term, self.numeric = build_numeric_term(
            self.expansion, self.design, self.span, sample, bool(categorical)
        )
        self.terms = [term for term in (self.numeric_term, *categorical) if term.column_count]
        self.limited_smooths: list[Term] = []
        self._groups: GroupedTerms | None = None
        # An exact fit has infinite evidence under any prior, so use the simpler model.
        is_exact = self.is_nearly_exact and self._integrate_zellner_siow(1.0).log_evidence == math.inf
        self.is_grouped = bool(categorical or curves or self.covariance.is_mixed) and not is_exact
        if self.is_grouped:
            max_total_size = min(MAX_COLUMNS, MAX_CELLS // len(sample.rows)) - other_column_count
            selected = select_basis_sizes(curves, self._add_smooths, sample, max_total_size)
            self._groups, self.posterior, self.limited_smooths = selected
            self.terms, self.summary = self.groups.terms, self.groups.summary or self.summary
            if self.evidence.log_evidence == math.inf:
                raise TableError(
                    f"{quote_text(formula.text)} fits every row exactly, so its variances cannot be estimated. "
                    "Was the response computed from these columns?"
                )
            no_columns = np.empty((len(self.design.names), 0))
            self.to_working = np.hstack([no_columns, *map(self._get_working_map, self.terms)])
        else:
            self.covariance = FormulaCovariance()
            self.to_working = np.eye(len(self.design.names))[:, self.span.independent_columns]
            build_matrix = self._bind_working_columns(self.span.independent_columns)
            self.posterior = FormulaPosterior(build_matrix, self.covariance, self._integrate_zellner_siow(1.0))
        self.is_exact = self.evidence.log_evidence == math.inf

    @property
    def evidence(self) -> Any:
        return self.posterior.evidence

    @property
    def scaled_terms(self) -> list[Term | RandomEffectsTerm]:
        """Every term that has a prior scale."""
        return [*self.terms, *self.covariance.random_terms]

    @property
    def column_count(self) -> int:
        """The number of weights, with the effects of the random terms and without the intercept."""
        return len(self.evidence.mean) + sum(term.column_count for term in self.covariance.random_terms)

    @cached_property
    def groups(self) -> GroupedTerms:
        return self._groups or self._add_smooths([])

    def compute_log_evidence(self, sd_factors: SdFactors, penalties: Mapping[Term, np.ndarray]) -> float:
        """Return log Z with some terms' prior SDs multiplied by `sd_factors`, or their `penalties` replaced."""
        if not (sd_factors or penalties):
            return self.evidence.log_evidence
        if self.is_grouped or penalties:
            return self.groups.integrate(sd_factors, penalties).evidence.log_evidence
        return self._integrate_zellner_siow(sd_factors[self.numeric_term]).log_evidence

    def _add_smooths(self, smooths: list[Term]) -> GroupedTerms:
        return self._build_groups([*self.terms, *smooths], self.covariance)

    def _build_groups(self, terms: list[Term], covariance: FormulaCovariance) -> GroupedTerms:
        has_intercept = self.span.has_intercept
        return GroupedTerms(
            self.formula.text, terms, covariance, self.sample, has_intercept, self.prior, self._progress
        )

    def _fit_least_squares(self) -> tuple[Span, Summary, float]:
        """Return the fixed terms' rank analysis, the summary of their independent columns, and the residual norm."""
        varying, row_count = self.design.varying, len(self.sample.rows)
        centred = summarise_design(self._bind_working_columns(varying), len(varying), self.sample, True, self._progress)
        span = Span(self.design, centred)
        if len(span.independent_columns) + span.has_intercept >= row_count:
            factors = self.sample.factors.evaluate_fixed_factors(self.formula).values()
            identifiers = [
                each.name for each in factors if isinstance(each, Category) and 2 * len(each.levels) > row_count
            ]
            advice = (
                f"Is {quote_text(identifiers[0])} a row identifier? Leave it out."
                if identifiers
                else "Use fewer terms or more rows."
            )
            raise TableError(
                f"{quote_text(self.formula.text)} has {format_count(len(self.design.names), 'coefficient')} for only "
                f"{format_count(row_count, 'row')}, so it would fit any data exactly. {advice}"
            )
        if span.has_intercept:
            independent_columns = np.searchsorted(varying, span.independent_columns)
            return (
                span,
                centred.select(independent_columns),
                _compute_residual_norm(centred.factor[:, [*independent_columns, -1]]),
            )
        summary = summarise_design(
            self._bind_working_columns(span.independent_columns),
            len(span.independent_columns),
            self.sample,
            False,
            self._progress,
        )
        return span, summary, _compute_residual_norm(summary.factor)

    @cached_property
    def _linear_model(self) -> LinearModel:
        try:
            return LinearModel.from_summary(self.summary, prior_precision="zellner")
        except ValueError as error:
            raise TableError(f"{quote_text(self.formula.text)} cannot be fitted: {error}") from None

    def _integrate_zellner_siow(self, factor: float) -> Any:
        return integrate(self._linear_model, ZellnerSiow(self.prior.get_term_prior("numeric").scale * factor))

    def _bind_working_columns(self, columns: np.ndarray) -> MatrixBuilder:
        return partial(self.design.build_matrix, [self.design.working_columns[j] for j in columns])

    def _get_working_map(self, term: Term) -> np.ndarray:
        return np.zeros((len(self.design.names), term.column_count)) if term.to_working is None else term.to_working


def _compute_residual_norm(factor: np.ndarray) -> float:
    """Return the least-squares residual norm from `factor`, which has independent columns and then the targets."""
    return float(np.abs(qr(factor, mode="r")[0][factor.shape[1] - 1 :, -1]).sum())
