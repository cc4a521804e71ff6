"""The subject against unmodified `pm.sample_smc`, on problems small and well-conditioned enough for it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from validation import problems
from validation.checks.engine.sampler import SamplerCheck, SamplerResult
from validation.records import Mode, Verdict
from validation.subjects import Subject
from validation.verdicts import Decision, Estimate, compare_with_estimate

if TYPE_CHECKING:
    from validation.oracles.stock import StockRun

CHAINS = 24
#: In nats for log Z, and in posterior SDs for each weight's mean and SD.
MARGIN = 0.25
# Particles for each problem: a chain's variance is about stages ÷ particles, and the margin needs 1/120.
_QUICK = {"weak-data": 350, "wide": 450}
_DEFAULT = _QUICK | {"collinear": 700, "rank-deficient": 700, "sine-polynomial": 1200, "sine-gaussian": 1400}
_FULL = _DEFAULT | {"well-conditioned": 1500, "diabetes": 3500}
PARTICLES = {"quick": _QUICK, "default": _DEFAULT, "full": _FULL}


def run_sampler(name: str, particles: int, seed: int) -> "StockRun":
    from validation.oracles.stock import run_stock

    return run_stock(problems.get(name), seed=seed, chains=CHAINS, particles=particles)


def compare_with_run(name: str, subject: Subject, run: "StockRun") -> Iterator[SamplerResult]:
    """Compare log Z with `run`, and the posterior means and variances if the subject has them."""
    problem = problems.get(name)
    arguments = problem.design, problem.targets, problem.alpha, problem.beta
    numbers = {"rows": problem.rows, "columns": problem.columns, "chains": CHAINS, "particles": run.weights.shape[1]}
    diagnostics = {"stages": run.stages, "r_hat": run.r_hat, "ess_bulk": run.ess_bulk, "bias_allowance": run.bias}
    build_result = partial(SamplerResult, numbers=numbers | diagnostics)
    estimate = Estimate.from_log_replicates(run.log_evidences, bias=run.bias, failure=run.failure)
    yield build_result(compare_with_estimate(estimate, subject.log_evidence(*arguments), MARGIN))
    if "posterior" in subject.capabilities and run.finished:
        posterior = subject.posterior(*arguments)
        # The unit is the sampler's own SD, so that a subject cannot widen its margin.
        unit = run.weights.std(axis=(0, 1))
        with np.errstate(invalid="ignore"):
            sds = np.sqrt(np.diag(posterior.covariance))
        mean_decision = _select_worst_weight(run, run.weights.mean(axis=1) / unit, np.ravel(posterior.mean) / unit)
        yield build_result(
            mean_decision, name="mean", claim="Each posterior mean agrees with PyMC's SMC, in posterior SDs."
        )
        sd_decision = _select_worst_weight(run, run.weights.std(axis=1, ddof=1) / unit, sds / unit)
        claim = "Each posterior variance agrees with PyMC's SMC, compared as an SD."
        yield build_result(sd_decision, name="variance", claim=claim)


def _select_worst_weight(run: "StockRun", split_by_chain: NDArray, values: NDArray) -> Decision:
    """Test every weight, and return the worst decision with the total false alarm rate."""
    decisions = [
        compare_with_estimate(
            Estimate.from_replicates(replicates, bias=run.bias, failure=run.failure), float(value), MARGIN
        )
        for replicates, value in zip(split_by_chain.T, values, strict=True)
    ]
    severity = [Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL].index
    index, worst = max(enumerate(decisions), key=lambda j: (severity(j[1].verdict), abs(j[1].numbers["difference"])))
    alarms = sum(decision.numbers["false_alarm"] for decision in decisions)
    detectable = max(decision.numbers["detectable"] for decision in decisions)
    return replace(worst, numbers=worst.numbers | {"weight": index, "false_alarm": alarms, "detectable": detectable})


def checks(mode: Mode, seed: int) -> Iterator[SamplerCheck]:
    claim = "The log marginal likelihood agrees with PyMC's SMC."
    build_check = partial(SamplerCheck, claim=claim, witness="pm.sample_smc", uses={"posterior"}, seed=seed)
    for name, particles in PARTICLES[mode].items():
        run, cost = partial(run_sampler, name, particles), 4 + particles / 70
        yield build_check(
            id=f"stock/{name}/log-evidence",
            problem=name,
            cost=cost,
            draw=run,
            statement=partial(compare_with_run, name),
        )
