"""The tables of docs/speed.md, in Markdown.

    python tests/benchmarks/core_speed.py [TABLE ...]

The tables are fits, regressor, exact, chunks and wide. All of them take about five minutes.
"""

import functools
import operator
import sys
import warnings

import numpy as np
import pandas as pd
from fastridge import RidgeEM
from sklearn.linear_model import BayesianRidge
from timer import milliseconds, timed

from evidence_core import LinearModel, Summary, bases, fit_targets
from evidence_core.sklearn import EvidenceRegressor

ORDINARY = [(100, 10), (1000, 20), (30_000, 70), (100_000, 200), (1_000_000, 20), (10_000, 1000), (300, 5000)]
FITS = [
    *((n, k, "") for n, k in ORDINARY),
    (30_000, 70, "noise weights"),
    (1_000_000, 20, "noise weights"),
    (100_000, 60, "correlated columns"),
    (100_000, 60, "redundant dummies"),
    (100_000, 60, "signal 1e7 times the noise"),
    *((n, k, kind) for kind in ("like units", "") for n, k in [(500, 500), (1200, 1000)]),
    *((n, k, "condition 1e8") for n, k in [(10_000, 50), (1_000_000, 20), (50_000, 200), (5000, 500), (20_000, 1000)]),
    (10_000, 100, "500 targets"),
]
EXACT = [
    (100, 15, "raw powers"),
    (100, 15, "wide Gaussians"),
    (10_000, 50, "raw powers"),
    (10_000, 50, "wide Gaussians"),
    (100_000, 50, "wide Gaussians"),
    (1_000_000, 50, "wide Gaussians"),
    (5000, 300, "wide Gaussians"),
    (200, 2000, "condition 1e8"),
]


def data(n, k, kind=""):
    """Offset columns in units from 1e-3 to 1e3, and R² = 0.8, unless `kind` says otherwise."""
    rng = np.random.default_rng(0)
    if kind in ("raw powers", "wide Gaussians"):
        x = rng.uniform(0, 100, n)
        design = (
            bases.polynomial(x, k)[:, 1:] if kind == "raw powers" else bases.gaussian(x, np.linspace(0, 100, k), 20)
        )
        return design, np.sin(x / 15) + rng.normal(0, 0.2, n)
    design = rng.standard_normal((n, k))
    if kind in ("condition 1e8", "correlated columns"):
        size = min(n, k)
        values = np.logspace(0, -8 if kind == "condition 1e8" else -2, size)
        design = design[:, :size] @ (values[:, None] * np.linalg.qr(rng.normal(size=(k, size)))[0].T)
    if kind == "redundant dummies":
        design[:, 10:] = np.eye(k - 10)[rng.integers(k - 10, size=n)]
    shape = (500,) if kind == "500 targets" else ()
    targets = design @ rng.standard_normal((k, *shape))
    targets += targets.std() * (1e-7 if "signal" in kind else 0.5) * rng.standard_normal((n, *shape)) + 10
    if kind not in ("like units", "redundant dummies"):
        design = (design + rng.uniform(0, 10, k) * design.std()) * 10 ** rng.uniform(-3, 3, k)
    return design, targets


def seconds(run):
    return timed(run, most=2.0).seconds


def ratio(slower, faster):
    return f"{slower / faster:.1f}"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---|" + "--:|" * (len(cells) - 1))


def label(n, k, kind=""):
    return f"{n:,} × {k}" + (kind and f", {kind}")


def race(n, k, kind):
    """Each contestant goes from arrays to α, β and the weights. fastridge takes no weights, so it runs without."""
    x, t = data(n, k, kind)
    weights = np.linspace(0.5, 1.5, n) if kind == "noise weights" else None
    if t.ndim == 1:
        ours = seconds(lambda: LinearModel(x, t, intercept=True, noise_weights=weights).fit().mean)
        ridge = seconds(lambda: BayesianRidge().fit(x, t, sample_weight=weights))
    else:
        ours, ridge = seconds(lambda: fit_targets(x, t, intercept=True)), None
    fast = seconds(lambda: RidgeEM(normalize=False).fit(x, t))
    times = [milliseconds(each) if each else "" for each in (ours, ridge, fast)]
    row(label(n, k, kind), *times, ratio(min(ridge or fast, fast), ours))


def fits():
    header("n × k", "core (ms)", "`BayesianRidge` (ms)", "fastridge (ms)", "Speed-up")
    for case in FITS:
        race(*case)


def exact():
    """fastridge is left out, since it has no limit on its iterations."""
    header("n × k", "core (ms)", "`BayesianRidge` (ms)")
    for case in EXACT:
        x, t = data(*case)
        runs = functools.partial(fit_in_chunks, x, t, len(t)), functools.partial(BayesianRidge().fit, x, t)
        row(label(*case), *(milliseconds(seconds(run)) for run in runs))


def time_wide_designs():
    """Time wide designs with dependent rows, beside the same design with independent rows."""
    design, targets = data(200, 20_000, "like units")
    repeated = np.r_[1, 1:200]
    variants = {
        "Independent rows, with an intercept": (design, targets, True),
        "A repeated row": (design[repeated], targets, True),
        "A repeated row and target": (design[repeated], targets[repeated], True),
        "Columns centred by hand, no intercept": (design - design.mean(axis=0), targets, False),
        "Columns and targets centred by hand": (design - design.mean(axis=0), targets - targets.mean(), False),
    }
    header(label(*design.shape), "core (ms)")
    for name, (x, t, intercept) in variants.items():
        model = functools.partial(LinearModel, x, t, intercept=intercept)
        row(name, milliseconds(seconds(lambda model=model: model().fit().mean)))


def regressor():
    header("n × k", "`fit` (ms)", "Speed-up", "`predict` with SD (ms)", "Speed-up", "Leave-one-out (ms)")
    for n, k in [(100, 10), (30_000, 70), (200_000, 200), (1_000_000, 20)]:
        x, t = data(n, k)
        for form, rows in {"DataFrame": pd.DataFrame(x).rename(columns=str), "array": x}.items():
            ours, peer, cells = EvidenceRegressor(), BayesianRidge(), []
            for call in operator.methodcaller("fit", rows, t), operator.methodcaller("predict", rows, return_std=True):
                mine, theirs = (seconds(functools.partial(call, each)) for each in (ours, peer))
                cells += [milliseconds(mine), ratio(theirs, mine)]
            left_out = seconds(functools.partial(ours.posterior_.leave_one_out, rows, t))
            row(label(n, k, form), *cells, milliseconds(left_out))


def fit_in_chunks(x, t, step):
    parts = (Summary.of(x[i : i + step], t[i : i + step], intercept=True) for i in range(0, len(t), step))
    return LinearModel.from_summary(functools.reduce(operator.add, parts)).fit().mean


def chunks():
    header("n × k", "Rows in a chunk", "Whole (ms)", "In chunks (ms)", "Ratio")
    for n, k, step in [
        (1_000_000, 20, 10_000),
        (1_000_000, 20, 1000),
        (100_000, 20, 100),
        (50_000, 200, 100),
        (300, 5000, 10),
    ]:
        x, t = data(n, k)
        whole, in_chunks = (seconds(functools.partial(fit_in_chunks, x, t, each)) for each in (n, step))
        row(label(n, k), f"{step:,}", milliseconds(whole), milliseconds(in_chunks), ratio(in_chunks, whole))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tables = {table.__name__: table for table in (fits, regressor, exact, chunks)} | {"wide": time_wide_designs}
    for name in sys.argv[1:] or tables:
        tables[name]()
