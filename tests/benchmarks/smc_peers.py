"""Efficiency, 1 ÷ (mean squared error × seconds), of four samplers at their defaults. Prints a Markdown table.

    python tests/benchmarks/smc_peers.py [CAP_SECONDS [K ...]]

These problems are linear and Gaussian, so ours runs with `marginalise=False`, or it would have nothing to sample.
Each sampler repeats with new seeds in a process of its own, on one thread, until the cap. Cold start is the
time from launching that process to its first result. Seconds is the mean of the later runs, if there are any.
With under five runs, the sampler's own error bar stands in for the measured error. A peer that
finishes no run gets a bound: the time it had, with the error that its stopping rule aims at.
"""

import contextlib
import itertools
import json
import math
import os
import subprocess
import sys
import time

import numpy as np

from validation import problems

ROWS = {3: 50, 10: 100, 30: 200}
OURS = "estimate_evidence"
# nautilus stops at 10,000 effective draws. dynesty's variance is the information over its 500 live points,
# and these problems hold more than one nat.
# One chain of 2,000 particles has a variance of about its stages over that number.
AIMED_VARIANCE = {"nautilus": 1e-4, "dynesty": 1 / 500, "pm.sample_smc": 1 / 2000}


def run_estimate_evidence(problem, seed):
    from validation import estimate_evidence

    result = estimate_evidence(problem.pymc_model(), marginalise=False, seed=seed, progressbar=False)
    return result.log_evidence, result.standard_error, result.diagnostics.evaluations


def run_pymc_smc(problem, seed):
    from validation.oracles.stock import BoundedKernel, sample, split_by_chain

    kernels = []

    class Counting(BoundedKernel):
        def setup_kernel(self):
            super().setup_kernel()
            kernels.append(self)

    data = sample(problem, seed=seed, chains=1, kernel=Counting, max_passes=10**6)
    (stages,) = split_by_chain(data.sample_stats["log_marginal_likelihood"].values, 1)
    return stages[-1], math.nan, kernels[0].calls + kernels[0].draws


def run_dynesty(problem, seed):
    from dynesty import NestedSampler

    rng = np.random.default_rng(seed)
    sampler = NestedSampler(problem.log_likelihood, problem.prior_transform, problem.columns, rstate=rng)
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1], sampler.results.logzerr[-1], int(sampler.results.ncall.sum())


def run_nautilus(problem, seed):
    from nautilus import Sampler

    sampler = Sampler(problem.prior_transform, problem.log_likelihood, problem.columns, vectorized=True, seed=seed)
    sampler.run()
    return sampler.log_z, sampler.n_eff**-0.5, int(sampler.n_like)


SAMPLERS = {
    OURS: run_estimate_evidence,
    "pm.sample_smc": run_pymc_smc,
    "dynesty": run_dynesty,
    "nautilus": run_nautilus,
}


def run_worker(name, k, launched):
    problem = problems.gaussian(ROWS[k], k)
    for seed in itertools.count():
        start = time.time()
        value, bar, evaluations = SAMPLERS[name](problem, seed)
        now = time.time()
        print(json.dumps([value - problem.log_evidence, bar, evaluations, now - start, now - launched]), flush=True)


def collect_runs(name, k, cap):
    command = [sys.executable, __file__, "work", name, str(k), str(time.time())]
    try:
        ended = subprocess.run(command, capture_output=True, timeout=cap, env=os.environ | {"OMP_NUM_THREADS": "1"})
    except subprocess.TimeoutExpired as stopped:
        return np.array([json.loads(line) for line in (stopped.stdout or b"").splitlines()])
    raise RuntimeError(f"{name} crashed:\n{ended.stderr.decode()}")


def summarise(name, runs, cap):
    """The table's cells, and the efficiency."""
    if not len(runs) and name == OURS:
        raise SystemExit(f"{OURS} finished no run in {cap:g} s; raise the cap")
    if not len(runs):
        bound = 1 / (AIMED_VARIANCE[name] * cap)
        return f"0 | – | > {cap:g} | – | > {cap:g} | < {bound:.3g}", bound
    errors, bars, evaluations, seconds, elapsed = runs.T
    own = len(runs) < 5 and not np.isnan(bars).any()
    squared, each = np.mean((bars if own else errors) ** 2), np.mean(seconds[1:] if len(runs) > 1 else seconds)
    error = f"{squared**0.5:.2g}" + (" (own error bar)" if own else "")
    efficiency = 1 / (squared * each)
    cells = f"{len(runs)} | {error} | {each:.1f} | {evaluations.mean():,.0f} | {elapsed[0]:.1f} | {efficiency:.3g}"
    return cells, efficiency


def main(cap=28.0, *sizes):
    print("| k | Sampler | Runs | RMS error | Seconds | Evaluations | Cold start (s) | Efficiency | Ours ÷ this |")
    print("|---|---|---|---|---|---|---|---|---|")
    for k in map(int, sizes or ROWS):
        efficiencies = {}
        for name in SAMPLERS:
            runs = collect_runs(name, k, cap)
            cells, efficiencies[name] = summarise(name, runs, cap)
            ratio = f"{'' if len(runs) else '> '}{efficiencies[OURS] / efficiencies[name]:,.0f}"
            print(f"| {k} | {name} | {cells} | {ratio} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        with contextlib.suppress(BrokenPipeError):
            run_worker(sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
    else:
        main(*map(float, sys.argv[1:]))
