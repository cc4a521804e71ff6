"""The core's other calls, at a usual size and with ten times the work: the last two tables of docs/speed.md.

python tests/benchmarks/features_speed.py [WORD ...]

With words, it times only the rows that hold one of them. The data are those of core_speed.py.
"""

import functools
import sys

import numpy as np
import pandas as pd
from core_speed import data
from timer import milliseconds, timed

from evidence_core import Gamma, GammaPriors, GroupedModel, LinearModel, Summary, all_subsets, compare, integrate
from evidence_core.arviz import to_arviz
from evidence_core.sklearn import RelevanceRegressor

GAMMAS = GammaPriors(alpha=Gamma(1, 1), beta=Gamma(1, 1))


def from_summary(work):
    """Does `work` to a fresh model of k columns, whose rows have been read."""

    def prepare(k):
        summary = Summary.of(*data(10_000, k), intercept=True)
        return lambda: work(LinearModel.from_summary(summary))

    return prepare


def doubtful(k):
    """Half of the columns have no effect, and the rest a weak one, so the probability is spread over many subsets."""
    x, _ = data(300, k)
    targets = (x / x.std(axis=0))[:, ::2].sum(axis=1) / 5 + np.random.default_rng(1).normal(size=len(x))
    return x, targets, LinearModel(x, targets, intercept=True)


def grouped(groups, rows=3000):
    """The columns of a group share their unit."""
    x, targets = data(rows, 6 * groups, "like units")
    x = (x + 3) * np.logspace(-3, 3, groups).repeat(6)
    columns = {group: range(6 * group, 6 * group + 6) for group in range(groups)}
    return x, targets, functools.partial(GroupedModel, x, targets, groups=columns, intercept=True)


def intervals(rows):
    x, targets = data(200, 12)
    evidence = integrate(LinearModel(x, targets, intercept=True))
    return lambda: evidence.predict(np.resize(x, (rows, 12))).interval()


def draws(rows):
    x, targets = data(rows, 20)
    return functools.partial(to_arviz, LinearModel(x, targets, intercept=True).fit(), x, targets)


def ranking(count):
    x, targets = data(1000, 20)
    summary = Summary.of(pd.DataFrame(x).add_prefix("x"), targets, intercept=True)
    rng = np.random.default_rng(0)
    summaries = {str(j): summary.select(rng.permutation(20)[:8]) for j in range(count)}

    def run():
        ranked = compare({name: LinearModel.from_summary(each) for name, each in summaries.items()})
        return ranked.coefficients, [ranked[name] for name in summaries]

    return run


def subsets(k):
    return functools.partial(all_subsets, doubtful(k)[2])


def subset_predictions(work):
    def prepare(rows):
        x, targets, model = doubtful(15)
        return lambda: work(all_subsets(model).predict(np.resize(x, (rows, 15))), np.resize(targets, rows))

    return prepare


def grouped_intervals(rows):
    x, _, model = grouped(4)
    evidence = integrate(model())
    return lambda: evidence.predict(np.resize(x, (rows, 24))).interval()


def from_groups(work):
    def prepare(groups):
        model = grouped(groups)[2]
        return lambda: work(model())

    return prepare


def prepare_fit_by_column(columns):
    x, targets = data(columns // 5, columns)
    return lambda: GroupedModel(x, targets, groups="each", intercept=True).fit()


def prepare_relevance(rows):
    x, targets = data(rows, 50)
    return lambda: RelevanceRegressor().fit(x, targets)


def compute_sd_intervals(model):
    return integrate(model).group_sd_interval()


def with_matrix(model):
    return model.with_prior(prior_mean=np.ones(model.columns), prior_precision=np.eye(model.columns) + 1).fit()


ROWS = [
    ("`fit`, with SDs", "columns", (20, 200), from_summary(lambda model: model.fit().sd)),
    ("`fit` under a prior mean and matrix", "columns", (20, 200), from_summary(with_matrix)),
    ("`fit` and 4,000 draws", "columns", (20, 200), from_summary(lambda model: model.fit().sample(4000))),
    ("`integrate`, Zellner–Siow, with SDs", "columns", (20, 200), from_summary(lambda model: integrate(model).sd)),
    ("`integrate`, gamma on both, with SDs", "columns", (20, 200), from_summary(lambda m: integrate(m, GAMMAS).sd)),
    ("Its 95% intervals", "new rows", (1000, 10_000), intervals),
    ("`to_arviz`, 4,000 draws", "rows", (1000, 10_000), draws),
    ("`compare`, with coefficients and look-ups", "models", (10, 100), ranking),
    ("`all_subsets`", "columns", (17, 20), subsets),
    ("Its means and SDs, at 15 columns", "new rows", (20, 200), subset_predictions(lambda found, _: found)),
    ("Its intervals", "new rows", (10, 100), subset_predictions(lambda found, _: found.interval())),
    ("Its densities", "new rows", (1, 10), subset_predictions(lambda found, targets: found.log_density(targets))),
    ("`GroupedModel.fit`, six columns to a group", "groups", (3, 30), from_groups(lambda model: model.fit().sd)),
    ("`integrate` of that, with SDs", "groups", (3, 30), from_groups(lambda model: integrate(model).sd)),
    ("Intervals from `integrate`, at four groups", "new rows", (300, 3000), grouped_intervals),
    ("Many of those intervals", "new rows", (10_000, 100_000), grouped_intervals),
    ("`integrate` and `group_sd_interval`", "groups", (2, 20), from_groups(compute_sd_intervals)),
    ('`groups="each"`, five columns to a row', "columns", (100, 1000), prepare_fit_by_column),
    ("`RelevanceRegressor`, 50 columns", "rows", (1000, 10_000), prepare_relevance),
    (
        '`fit` under the `"scaled"` prior',
        "columns",
        (20, 200),
        from_summary(lambda m: m.with_prior(prior_precision="scaled").fit()),
    ),
]


def main(words):
    print("| Work | Usual size | ms | Larger | ms |\n|---|---|--:|---|--:|")
    for name, unit, sizes, prepare in ROWS:
        if not words or any(word in name for word in words):
            cells = (f"{size:,} {unit} | {milliseconds(timed(prepare(size), most=1.5).seconds)}" for size in sizes)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
