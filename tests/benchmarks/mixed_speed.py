"""Mixed models from the table to the estimates, beside lme4, nlme and the Python peers.

Usage: OMP_NUM_THREADS=1 python tests/benchmarks/mixed_speed.py [RSCRIPT [NAME ...]]
It needs mixedlm-rs, gpboost and statsmodels. Times are mean CPU seconds. Each contestant runs in its own process.
A peer's log likelihood is shown less ours, except gpboost's, which maximises the unrestricted likelihood.
"""

import json
import resource
import signal
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np
from mixed_models import Model, build_model, fit_in_r, load_table

MIN_SECONDS = 1.0
MAX_CPU_SECONDS = 25  # for a Python peer
MODELS = {
    "sleepstudy": Model("lme4/sleepstudy", "Reaction", "Days", "Days | Subject"),
    "Ovary": Model("nlme/Ovary", "follicles", "sine cosine", "1 | Mare", ar1="Mare"),
    "egsingle": Model("mlmRev/egsingle", "math", "year", "year | childid, year | schoolid"),
    "Chem97": Model("mlmRev/Chem97", "score", "gcsescore", "1 | school, 1 | lea"),
    "InstEval": Model("lme4/InstEval", "y", "service", "1 | s, 1 | d, 1 | dept"),
    "million": Model("simulated", "y", "x", "1 | inner, 1 | outer"),
}
# Each peer is timed on the models that it can state.
CONTESTANTS = {
    "ours": list(MODELS),
    "mixedlm-rs": ["sleepstudy"],
    "gpboost": ["Chem97", "InstEval", "million"],
    "statsmodels": ["sleepstudy", "Chem97"],
}


def fit_ours(model, table):
    fit = build_model(model, table).fit()
    _ = fit.parameters, fit.mean, fit.sd
    return fit.log_evidence


def build_arrays(model, table):
    return table[model.response].to_numpy(float), np.column_stack([np.ones(len(table)), table[model.fixed].to_numpy()])


def fit_mixedlm(model, table):
    from mixedlm_rs import MixedLM

    targets, design = build_arrays(model, table)
    return MixedLM(targets, design, groups=table.Subject.to_numpy(), exog_re=design).fit().llf


def fit_gpboost(model, table):
    from gpboost import GPModel

    targets, design = build_arrays(model, table)
    factors = table[[names[0] for names, _, _ in model.parse_terms()]].to_numpy()
    GPModel(group_data=factors, num_parallel_threads=1).fit(targets, design)


def fit_statsmodels(model, table):
    from statsmodels.regression.mixed_linear_model import MixedLM

    if "Subject" in table:
        targets, design = build_arrays(model, table)
        return MixedLM(targets, design, groups=table.Subject.to_numpy(), exog_re=design).fit().llf
    options = {"groups": "lea", "re_formula": "1", "vc_formula": {"school": "0 + C(school)"}}
    return MixedLM.from_formula("score ~ gcsescore", table, **options).fit().llf


def time_contestant(contestant, name):
    """Print the log likelihood, the mean CPU seconds and the peak memory in MB."""
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    fit = dict(zip(CONTESTANTS, (fit_ours, fit_mixedlm, fit_gpboost, fit_statsmodels), strict=True))[contestant]
    model, seconds = MODELS[name], []
    table = load_table(model)
    fit(model, table[:1000])  # The imports are not timed.
    while sum(seconds) < MIN_SECONDS:
        start = time.process_time()
        log_likelihood = fit(model, table)
        seconds.append(time.process_time() - start)
    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([log_likelihood, statistics.mean(seconds), peak_memory]))


def run_contestant(contestant, name):
    """Return what `time_contestant` prints, or None at its limit of CPU time."""
    process = subprocess.run(
        [sys.executable, __file__, "--time", contestant, name], stdout=subprocess.PIPE, check=False
    )
    if process.returncode == -signal.SIGXCPU:
        return None
    process.check_returncode()
    return json.loads(process.stdout.splitlines()[-1])


def main(rscript="Rscript", *names):
    for name in names or MODELS:
        log_evidence, seconds, peak_memory = run_contestant("ours", name)
        print(f"{name}: {seconds:.3g} s, {peak_memory:.0f} MB", flush=True)
        results = {"R": fit_in_r(MODELS[name], load_table(MODELS[name]), rscript, MIN_SECONDS)}
        results |= {peer: run_contestant(peer, name) for peer in list(CONTESTANTS)[1:] if name in CONTESTANTS[peer]}
        for peer, result in results.items():
            if result is None:
                print(f"  {peer}: unfinished after {MAX_CPU_SECONDS} s", flush=True)
                continue
            difference = "" if result[0] is None else f", log likelihood {result[0] - log_evidence:+.1e}"
            print(f"  {peer}: {result[1]:.3g} s, {result[1] / seconds:.2g} times ours{difference}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--time"]:
        time_contestant(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
