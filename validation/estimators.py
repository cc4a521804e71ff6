"""Score an estimator of log Z on the reference problems: its bias, scatter, error bars and cost."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from validation import problems as catalogue
from validation.problems import ReferenceProblem
from validation.progress import show_progress
from validation.verdicts import Estimate, compute_critical_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The chance that an unbiased estimator is called biased on one problem, or honest error bars dishonest.
LEVEL = 1e-3
_SMALL = ("one-weight", "well-conditioned", "collinear", "wide")


@dataclass(frozen=True)
class Score:
    """One problem's runs.

    Attributes
    ----------
    problem : str
    errors, error_bars, likelihood_calls, seconds : ndarray
        For each run that gave an estimate: estimate − true log Z, the standard error that it claimed, the points at
        which it evaluated the likelihood, and its time. NaN stands for what is not known.
    failures : dict
        The seed of each other run, with what went wrong.
    """

    problem: str
    errors: NDArray = field(repr=False)
    error_bars: NDArray = field(repr=False)
    likelihood_calls: NDArray = field(repr=False, default_factory=lambda: np.empty(0))
    seconds: NDArray = field(repr=False, default_factory=lambda: np.empty(0))
    failures: dict[int, str] = field(default_factory=dict)

    @property
    def bias(self) -> float:
        """The mean error."""
        return _compute_nanmean(self.errors)

    @property
    def scatter(self) -> float:
        """The SD of the errors."""
        return float(self.errors.std(ddof=1)) if len(self.errors) > 1 else math.nan

    @property
    def bias_error(self) -> float:
        """The standard error of `bias`."""
        return Estimate.from_replicates(self.errors).standard_error if len(self.errors) else math.inf

    @property
    def biased(self) -> bool:
        """Whether a t test rejects zero bias."""
        return abs(self.bias) > compute_critical_value(len(self.errors) - 1, LEVEL) * self.bias_error

    @property
    def coverage(self) -> float:
        """Among the runs that gave an error bar, the fraction whose 95% interval holds the true log Z."""
        has_error_bar = ~np.isnan(self.error_bars)
        return _compute_nanmean(
            np.abs(self.errors[has_error_bar]) <= stats.norm.ppf(0.975) * self.error_bars[has_error_bar]
        )

    @property
    def honesty(self) -> str:
        """Whether the errors, bias included, are as large as the error bars that were given: a two-sided χ² test."""
        has_error_bar = ~np.isnan(self.error_bars)
        if not has_error_bar.any():
            return "not given"
        # A run that claims to be exact, and is, says nothing either way.
        is_informative = has_error_bar & ((self.errors != 0) | (self.error_bars != 0))
        if not is_informative.any():
            return "honest"
        with np.errstate(divide="ignore"):
            squares = np.sum((self.errors[is_informative] / self.error_bars[is_informative]) ** 2)
        low, high = stats.chi2.ppf([LEVEL / 2, 1 - LEVEL / 2], is_informative.sum())
        if squares > high:
            return "too small"
        return "too large" if squares < low or np.isinf(self.error_bars).any() else "honest"


class Scores(dict[str, Score]):
    """Scores by problem name. Prints as a Markdown table, followed by any failures."""

    def to_frame(self) -> pd.DataFrame:
        """One row for each problem."""
        rows = {
            name: {
                "runs": len(score.errors),
                "failures": len(score.failures),
                "bias": score.bias,
                "bias_error": score.bias_error,
                "biased": score.biased,
                "scatter": score.scatter,
                "rms_error": math.sqrt(_compute_nanmean(score.errors**2)),
                "likelihood_calls": _compute_nanmean(score.likelihood_calls),
                "seconds": _compute_nanmean(score.seconds),
                "coverage": score.coverage,
                "honesty": score.honesty,
            }
            for name, score in self.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("problem")

    def plot(self, ax: Axes | None = None, label: str | None = None) -> Axes:
        """Draw each problem's RMS error against its cost: likelihood calls, or seconds if those were not counted.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Pass the axes of an earlier call to set estimators side by side.
        label : str, optional
            The estimator's name, for the legend.

        Returns
        -------
        matplotlib.axes.Axes
        """
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots(layout="constrained")[1]
        table = self.to_frame().query("runs > 0")
        is_counted = table["likelihood_calls"].notna().all() and ax.get_xlabel() != "Seconds"
        if not is_counted and ax.get_xlabel() == "Likelihood calls":
            raise ValueError("this estimator's likelihood calls were not counted; plot it first, to compare by time")
        costs = table["likelihood_calls" if is_counted else "seconds"]
        ax.loglog(costs, table["rms_error"], "o", label=label)
        for name, point in zip(table.index, zip(costs, table["rms_error"], strict=True), strict=True):
            ax.annotate(name, point, xytext=(4, 4), textcoords="offset points", fontsize="small", parse_math=False)
        ax.set(xlabel="Likelihood calls" if is_counted else "Seconds", ylabel="RMS error of log Z (nats)")
        ax.margins(0.15)
        if label:
            ax.legend()
        return ax

    def __str__(self) -> str:
        cells = pd.DataFrame(map(_format_cells, self.values()))
        rows = [cells.columns, ["---"] * cells.shape[1], *cells.to_numpy()]
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        failures = [
            f"- On {name}, seed {seed} failed: {cause}"
            for name, score in self.items()
            for seed, cause in score.failures.items()
        ]
        return "\n".join([table, "", *failures]) if failures else table

    def _repr_html_(self) -> str:
        return pd.DataFrame(map(_format_cells, self.values())).to_html(index=False)


def _format_cells(score: Score) -> dict[str, str]:
    def format_value(value: float, form: str) -> str:
        return "–" if math.isnan(value) else format(value, form)

    failed = f" ({len(score.failures)} more failed)" if score.failures else ""
    bias = f"{score.bias:+.2g} ± {score.bias_error:.2g}" if len(score.errors) else "–"
    return {
        "Problem": score.problem,
        "Runs": f"{len(score.errors)}{failed}",
        "Bias (nats)": f"{bias} (biased)" if score.biased else bias,
        "Scatter": format_value(score.scatter, ".2g"),
        "Likelihood calls": format_value(_compute_nanmean(score.likelihood_calls), ",.0f"),
        "Mean error bar": format_value(_compute_nanmean(score.error_bars), ".2g"),
        "95% coverage": format_value(score.coverage, ".0%"),
        "Error bars": score.honesty,
    }


def _compute_nanmean(values: NDArray) -> float:
    """Return the mean of the `values` that are not NaN, or NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan


def score_estimator(
    estimator: Callable[[Any, int], Any],
    problems: Iterable[str | ReferenceProblem] | str | ReferenceProblem = _SMALL,
    *,
    runs: int = 20,
    seed: int = 0,
    progressbar: bool = True,
) -> Scores:
    """Run an estimator of log Z several times on each of some reference problems, and judge its errors.

    Parameters
    ----------
    estimator : callable
        ``estimator(problem, seed)`` returns log Z, or (log Z, standard error), or an object with `log_evidence` and
        perhaps `standard_error` and `evaluations`. A run that raises, or gives no finite number, is a failure.
    problems : name, problem, or an iterable of them
    runs : int
        The runs on each problem, each with a new seed.
    seed : int
        Fixes those seeds.
    progressbar : bool
        Whether to show progress on a terminal.

    Returns
    -------
    Scores
        A `Score` for each problem's name. It has `to_frame` and `plot`.

    Raises
    ------
    ValueError
        If there are fewer than two runs, two problems share a name, or every run fails.

    Examples
    --------
    >>> import numpy as np
    >>> def from_the_prior(problem, seed):
    ...     cube = np.random.default_rng(seed).random((1000, problem.columns))
    ...     likelihoods = np.exp(problem.log_likelihood(problem.prior_transform(cube)))
    ...     return np.log(likelihoods.mean()), likelihoods.std() / likelihoods.mean() / 1000**0.5
    >>> score = score_estimator(from_the_prior, "eight-schools")["eight-schools"]
    >>> score.honesty, int(score.likelihood_calls[0])
    ('honest', 1000)
    """
    if runs < 2:
        raise ValueError(f"runs must be at least 2 to show a scatter, not {runs}")
    listed = [problems] if isinstance(problems, str | ReferenceProblem) else problems
    chosen = [catalogue.get(problem) if isinstance(problem, str) else problem for problem in listed]
    if len({problem.name for problem in chosen}) < len(chosen):
        raise ValueError("two of the problems have the same name; rename one with dataclasses.replace")
    rng = np.random.default_rng(seed)
    scores = Scores()
    first_error = None
    for problem in chosen:
        expected = problem.log_evidence
        results: list[tuple[float, ...]] = []
        failures = {}
        with show_progress(progressbar) as show:
            for run_index, run_seed in enumerate(rng.integers(2**32, size=runs).tolist()):
                show(problem.name, run_index / runs)
                try:
                    results.append(_run_estimator(estimator, problem, run_seed))
                except Exception as error:
                    failures[run_seed] = f"{type(error).__name__}: {error}"
                    first_error = first_error or (f"on {problem.name} with seed {run_seed}", error)
        values, error_bars, calls, seconds = np.reshape(results, (-1, 4)).T
        scores[problem.name] = Score(problem.name, values - expected, error_bars, calls, seconds, failures)
    if first_error and not any(len(score.errors) for score in scores.values()):
        where, cause = first_error
        raise ValueError(f"every run failed, first {where}: {cause}") from cause
    return scores


@dataclass
class _CountedLikelihood:
    problem: ReferenceProblem
    points: int = 0

    def __call__(self, weights: ArrayLike) -> NDArray:
        values = self.problem.log_likelihood(weights)
        self.points += np.size(values)
        return values


def _run_estimator(estimator: Callable[[Any, int], Any], problem: ReferenceProblem, seed: int) -> tuple[float, ...]:
    """Return log Z, its standard error, the likelihood calls and the seconds of one run."""
    counter = _CountedLikelihood(problem)
    counted = copy.copy(problem)
    object.__setattr__(counted, "log_likelihood", counter)
    start = time.perf_counter()
    result = estimator(counted, seed)
    seconds = time.perf_counter() - start
    calls: float = float(counter.points) or getattr(result, "evaluations", math.nan)
    return *_parse_result(result), float(calls), seconds


def _parse_result(result: Any) -> tuple[float, float]:
    if hasattr(result, "log_evidence"):
        result = result.log_evidence, getattr(result, "standard_error", math.nan)
    message = f"the estimator returned {result!r:.80}"
    try:
        numbers = np.asarray(result, dtype=float).ravel()
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.size not in (1, 2):
        raise TypeError(f"{message}; it must return log Z or (log Z, standard error)")
    value = numbers[0]
    error_bar = numbers[1] if numbers.size == 2 else math.nan
    if not math.isfinite(value) or error_bar < 0:
        raise ValueError(f"{message}; log Z must be finite, and its standard error not negative")
    return value, error_bar
