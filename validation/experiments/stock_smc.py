"""Where unmodified `pm.sample_smc` goes wrong: a finding about that sampler, outside the verdict."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from validation import problems
from validation.experiments.base import Experiment, Numbers
from validation.records import Mode
from validation.verdicts import Estimate

CHAINS, PARTICLES = 4, 2000
SWEEPS = {
    "dimension": ("the number of weights", [(50, 3, 1.0), (100, 10, 1.0), (150, 20, 1.0), (200, 30, 1.0)]),
    "prior-width": ("the width of the prior", [(100, 5, alpha) for alpha in (4.0, 4e-2, 4e-4, 4e-6, 4e-8)]),
}


def measure_error(rows: int, columns: int, alpha: float, seed: int) -> Numbers:
    from validation.oracles.stock import run_stock

    problem = problems.gaussian(rows, columns, alpha)
    run = run_stock(problem, seed=seed, chains=CHAINS, particles=PARTICLES)
    # The mean of the logs shows a chain that is far too low, which the mean of Z would hide.
    error = Estimate.from_replicates(run.log_evidences - problem.log_evidence)
    setting = {"rows": rows, "columns": columns, "prior_sd": (problem.beta / alpha) ** 0.5}
    result = {"error": error.value, "standard_error": error.standard_error}
    return setting | result | {"finished": run.finished, "failure": run.failure}


def measure_errors(settings: list[tuple[int, int, float]], rng: np.random.Generator) -> Numbers:
    points = [measure_error(*setting, seed=int(rng.integers(2**32))) for setting in settings]
    return {"points": points, "chains": CHAINS, "particles": PARTICLES}


def generate_experiments(mode: Mode) -> Iterator[Experiment]:
    oracle = "pm.sample_smc, against ball arithmetic"
    for name, (varied, settings) in SWEEPS.items() if mode == "full" else ():
        claim = f"The error of PyMC's own SMC against {varied}."
        yield Experiment(
            f"stock-smc/{name}", partial(measure_errors, settings), claim, "random designs", oracle, cost=80
        )
