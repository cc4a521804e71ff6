"""An independent implementation: `pm.sample_smc`, with its default kernel and settings.

Each chain gives one log Z and one set of posterior moments. The scatter between chains gives the error bars.
"""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import arviz as az
import numpy as np
import pymc as pm
import pytensor
from numpy.typing import NDArray
from pytensor.compile.mode import Mode, get_default_mode

if TYPE_CHECKING:
    from validation.problems import Problem

MAX_R_HAT = 1.05
MIN_ESS = 400


class EvaluationBudgetError(Exception):
    pass


class BoundedKernel(pm.smc.IMH):
    """PyMC's default kernel, stopped once a chain has made too many passes over its particles.

    It changes no number: it only counts calls of the likelihood.
    """

    def __init__(self, *args: Any, max_passes: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.max_calls = max_passes * self.draws

    def setup_kernel(self) -> None:
        super().setup_kernel()
        self.calls = 0

    def mutate(self) -> None:
        likelihood: Any = self.likelihood_logp_func  # type: ignore[has-type]

        def count_call(point: NDArray) -> NDArray:
            self.calls += 1
            if self.calls > self.max_calls:
                raise EvaluationBudgetError(
                    f"a chain used its {self.max_calls:,} evaluations by temperature {self.beta:.3g}"
                )
            return likelihood(point)

        self.likelihood_logp_func = count_call
        try:
            super().mutate()
        finally:
            self.likelihood_logp_func = likelihood


@dataclass(frozen=True)
class StockRun:
    """`weights` is (chain, particle, weight). `failure` names a failed diagnostic; a stopped run holds NaN."""

    log_evidences: NDArray
    weights: NDArray
    stages: int = 0
    r_hat: float = math.nan
    ess_bulk: float = math.nan
    failure: str = ""

    @property
    def finished(self) -> bool:
        return self.stages > 0

    @property
    def bias(self) -> float:
        """An allowance for the sampler's own bias, in nats or posterior SDs, which no scatter shows.

        Each stage tunes its temperature, and a proposal of k(k + 3)/2 numbers, on the particles that it then
        uses. Each costs O(1/particles). The factor 0.1 is twice what PyMC's bias at k = 30 implies.
        """
        _, particles, k = self.weights.shape
        return self.stages * (1 + 0.1 * k * (k + 3) / 2) / particles


def run_stock(problem: "Problem", *, seed: int, chains: int, particles: int, max_passes: int = 400) -> StockRun:
    with _suppress_pymc_output():
        try:
            data = sample(
                problem, seed=seed, chains=chains, draws=particles, kernel=BoundedKernel, max_passes=max_passes
            )
        except (EvaluationBudgetError, np.linalg.LinAlgError) as error:
            missing = np.full((chains, particles, problem.columns), np.nan)
            return StockRun(missing[:, 0, 0], missing, failure=str(error))
        # Both ArviZ generations read a dataset; they differ in what else they read.
        posterior = data.posterior["weights"].to_dataset()
        r_hat, ess = float(az.rhat(posterior)["weights"].max()), float(az.ess(posterior)["weights"].min())
    stages = split_by_chain(data.sample_stats["log_marginal_likelihood"].values, chains)
    failure = ""
    if not (r_hat <= MAX_R_HAT and ess >= MIN_ESS):
        failure = f"R-hat is {r_hat:.3f} (limit {MAX_R_HAT}) and the bulk ESS is {ess:.0f} (floor {MIN_ESS})"
    log_evidences = np.array([chain[-1] for chain in stages])
    return StockRun(log_evidences, posterior["weights"].values, max(map(len, stages)), r_hat, ess, failure)


def sample(problem: "Problem", *, seed: int, **settings: Any) -> Any:
    """Run `pm.sample_smc` in this process. Only the log densities are compiled, since the rest is rebuilt per chain."""
    # PyTensor's C backend calls a small function at less cost than its numba backend, and reloads it sooner.
    mode = Mode("cvm", "fast_run").excluding("BlasOpt") if pytensor.config.cxx else get_default_mode()
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        return pm.sample_smc(
            model=problem.pymc_model(),
            random_seed=seed,
            cores=1,
            progressbar=False,
            compute_convergence_checks=False,
            compile_kwargs={"mode": mode},
            **settings,
        )


def split_by_chain(statistic: NDArray, chains: int) -> list[NDArray]:
    """Return each chain's `statistic` by stage. PyMC gives one row, a rectangle, or an array of ragged lists."""
    cells = np.asarray(statistic, dtype=object).reshape(chains, -1)
    return [np.hstack(list(row)).astype(float) for row in cells]


@contextmanager
def _suppress_pymc_output() -> Iterator[None]:
    """Hide PyMC's log of each run, and its warning about the layout of its own statistics."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
