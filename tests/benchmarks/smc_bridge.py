"""Efficiency, 1 ÷ (mean squared error × CPU seconds), beside NUTS followed by R's bridgesampling.

    python tests/benchmarks/smc_bridge.py [RUN_COUNT [MODEL ...]]

Prints a Markdown table. It needs Rscript on PATH, with that package.
Run i has seed i. NUTS is `pm.sample` with four chains of 1,000 draws, one after another.
A model without a Gaussian layer gives the same draws to `estimate_evidence(idata=)`, and both sides pay for them.
"""

import logging
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
from scipy import special, stats
from timer import once

from validation import estimate_evidence

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.smc import applied_models as applied
from tests.smc import hierarchical_models as hierarchical

BRIDGE_PROGRAM = Path(__file__).with_suffix(".R")


def build_logistic_intercept_model(level_count=200, trial_count=8):
    """Return a logistic regression with random intercepts, and its log Z by nested quadrature."""
    rng = np.random.default_rng(0)
    successes = rng.binomial(trial_count, special.expit(0.3 + rng.normal(size=level_count)))
    with pm.Model() as model:
        logits = pm.Normal("mu", 0, 2) + pm.HalfNormal("tau", 2) * pm.Normal("z", shape=level_count)
        pm.Binomial("y", trial_count, logit_p=logits, observed=successes)

    mu, log_tau, z = np.ogrid[-1:1.5:0.02, -1.5:1:0.02, -8:8:0.1]
    probabilities = special.expit(mu + np.exp(log_tau) * z)
    log_joint = stats.norm.logpdf(mu, 0, 2) + stats.halfnorm.logpdf(np.exp(log_tau), 0, 2) + log_tau
    for value, frequency in zip(*np.unique(successes, return_counts=True), strict=True):
        densities = stats.binom.pmf(value, trial_count, probabilities) * stats.norm.pdf(z)
        log_joint = log_joint + frequency * np.log(0.1 * densities.sum(axis=-1, keepdims=True))
    return model, special.logsumexp(log_joint) + 2 * np.log(0.02)


#: Each builder, and whether its model has a Gaussian layer.
MODELS = {
    "random-slopes": (hierarchical.build_random_slope_model, True),
    "local-level": (hierarchical.build_local_level_model, True),
    "horseshoe": (hierarchical.build_horseshoe_model, True),
    "random-intercepts": (hierarchical.build_random_intercept_model, True),
    "logistic": (applied.build_pima, False),
    "logistic-intercepts": (build_logistic_intercept_model, False),
}


def sample_posterior(model, seed):
    options = {"progressbar": False, "compute_convergence_checks": False, "idata_kwargs": {"include_transformed": True}}
    return pm.sample(model=model, chains=4, cores=1, random_seed=seed, **options)


def run_bridge_sampler(model, idata, seed):
    """Return bridgesampling's log Z from the draws on PyMC's unconstrained scale. R asks Python for each density."""
    columns = [idata.posterior[value.name].to_numpy() for value in model.value_vars]
    draws = np.hstack([column.reshape(4000, -1) for column in columns])
    (log_density,), vector = pm.pytensorf.join_nonshared_inputs(model.initial_point(), [model.logp()], model.value_vars)
    compiled = pm.compile([vector], log_density)
    command = ["Rscript", BRIDGE_PROGRAM, str(seed), *map(str, draws.shape)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        reply = draws.tobytes(order="F")
        while True:
            process.stdin.write(reply)
            process.stdin.flush()
            is_final, *values = np.frombuffer(process.stdout.read(8 * (1 + draws.shape[1])))
            if is_final:
                return values[0]
            reply = np.float64(compiled(np.array(values))).tobytes()


def measure_run(build, has_gaussian_layer, seed):
    """Return our error and CPU seconds, the peer's, the part of them that NUTS took, and whether ours was reliable."""
    model, expected = build()
    _, nuts_seconds, idata = once(partial(sample_posterior, model, seed))
    _, bridge_seconds, bridge_estimate = once(partial(run_bridge_sampler, model, idata, seed))
    options = {} if has_gaussian_layer else {"idata": idata}
    _, own_seconds, result = once(partial(estimate_evidence, model, seed=seed, progressbar=False, **options))
    own = result.log_evidence - expected, own_seconds + (0 if has_gaussian_layer else nuts_seconds)
    return *own, bridge_estimate - expected, nuts_seconds + bridge_seconds, nuts_seconds, result.reliable


def main(run_count=5, *names):
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print("| Model | Reliable | RMS error | Seconds | Peer's RMS error | Peer's seconds | Of them NUTS | Ours ÷ peer |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in names or MODELS:
        runs = np.array([measure_run(*MODELS[name], seed) for seed in range(int(run_count))])
        error, peer_error = np.sqrt(np.mean(runs[:, [0, 2]] ** 2, axis=0))
        # The median leaves out the compilation that PyTensor caches after the first run.
        seconds, peer_seconds, nuts_seconds = np.median(runs[:, [1, 3, 4]], axis=0)
        print(
            f"| {name} | {runs[:, 5].sum():.0f} of {len(runs)} | {error:.2g} | {seconds:.1f} | {peer_error:.2g} "
            f"| {peer_seconds:.1f} | {nuts_seconds:.1f} | {peer_error**2 * peer_seconds / (error**2 * seconds):,.3g} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
