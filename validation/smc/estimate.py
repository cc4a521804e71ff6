"""The public entry point, `estimate_evidence`."""

import hashlib
import math
import time
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pymc as pm
from threadpoolctl import threadpool_limits

from validation.progress import show_progress
from validation.smc import bambi_models
from validation.smc.budget import Budget
from validation.smc.exact import compute_exact_estimate
from validation.smc.model_checks import evaluate_observed_values, resolve_pymc_model
from validation.smc.result import EvidenceEstimate
from validation.smc.run import EstimationRun
from validation.smc.supplied_draws import convert_draws, read_draws
from validation.smc.target import Target

#: For each method, the standard error and the budget that it takes by default.
DEFAULTS = {"importance": (0.002, 20_000_000), "smc": (0.01, 100_000_000)}
#: In seconds. Compilation to machine code can take half of this.
MIN_TIMEOUT_FOR_MACHINE_CODE = 60


def estimate_evidence(
    model: Any = None,
    *,
    idata: Any = None,
    method: Literal["importance", "smc"] = "importance",
    marginalise: bool = True,
    seed: int | np.random.Generator | None = None,
    standard_error: float | None = None,
    max_evaluations: int | None = None,
    timeout: float | None = None,
    progressbar: bool = True,
) -> EvidenceEstimate:
    """Estimate log Z of a PyMC model with continuous variables and proper priors.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        Inside a ``with`` block it may be left out. A `Potential` counts as likelihood.
    idata : InferenceData or DataTree, optional
        At least 400 posterior draws of this model, from `pm.sample`, nutpie or Bambi. The reference is fitted to
        them, in place of the pilots. They shape only the reference, so they cannot bias the estimate.
    method : {"importance", "smc"}
        Two tempered pilots run first. "importance" then weights draws from a reference fitted to the posterior
        that they found. "smc" takes fresh particles from the prior through their ladder, at far greater cost.
    marginalise : bool
        Whether to integrate in closed form the variables that are jointly Gaussian given the others, and sample
        only the others. With False, every variable is sampled. So it is under "smc" if none would be left.
    seed : int or numpy.random.Generator, optional
        One seed gives one result, unless `timeout` shortens the run.
    standard_error : float, optional
        The requested standard error, in nats: by default 0.002, or 0.01 for "smc".
    max_evaluations : int, optional
        The budget, in points at which the density is evaluated: by default 20 million, or 100 million for "smc".
    timeout : float, optional
        The wall time, in seconds, by which sampling stops. Compilation counts towards it, but is not interrupted.
        A run that a limit stops is reliable at the error that it reached, if it passes every diagnostic.
    progressbar : bool
        Whether to show progress on a terminal.

    Returns
    -------
    EvidenceEstimate
        Look at its `reliable` before using it.

    Raises
    ------
    ValueError
        If the model has no evidence that can be estimated, as with an improper prior or a discrete variable.
        The message names the variable. Also if `idata` is from another model.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as coin:
    ...     heads = pm.Binomial("heads", 9, pm.Uniform("p"), observed=6)
    >>> estimate = estimate_evidence(coin, seed=1)
    >>> estimate.reliable, round(estimate.log_evidence, 1)  # Z is 1/10
    (True, -2.3)
    """
    deadline = time.monotonic() + _check_positive("timeout", timeout, math.inf)
    if method not in DEFAULTS:
        raise ValueError(f'method must be "importance" or "smc", not {method!r}')
    requested_error = _check_positive("standard_error", standard_error, DEFAULTS[method][0])
    evaluation_limit = int(_check_positive("max_evaluations", max_evaluations, DEFAULTS[method][1]))
    if isinstance(seed, Integral) and seed < 0:
        raise ValueError(f"seed must not be negative, but it is {seed}")
    if idata is not None and method == "smc":
        raise ValueError('idata needs method="importance", since method="smc" starts from the prior')
    bambi_model = model if bambi_models.is_bambi_model(model) else None
    model = resolve_pymc_model(model)
    # Far tails overflow by design. The products are small, so BLAS threads would only cost time and repeatability.
    with show_progress(progressbar) as show, np.errstate(all="ignore"), threadpool_limits(1):
        show("Compiling", 0)
        target = Target(model, marginalise)
        if method == "smc" and not target.dimension:  # SMC needs particles, so a wholly Gaussian model is sampled.
            target = Target(model, marginalise=False)
        if timeout is not None and timeout < MIN_TIMEOUT_FOR_MACHINE_CODE:
            target.disable_machine_code()
        rng = np.random.default_rng(seed)
        draws = None if idata is None else read_draws(idata, model, bambi_model)
        if target.dimension:
            supplied = None if draws is None else convert_draws(draws, model, target)
            result = EstimationRun(Budget(target, evaluation_limit, deadline), rng, requested_error, show).estimate(
                method, supplied
            )
        else:
            result = compute_exact_estimate(target, rng)
    if bambi_model is not None:
        result = replace(result, draws=bambi_models.shift_intercepts(bambi_model, result.draws, -1))
    dims = {name: list(axes) for name, axes in model.named_vars_to_dims.items() if name in result.draws}
    dims = {name: axes for name, axes in dims.items() if None not in axes}
    coords = {name: list(labels) for name, labels in model.coords.items() if labels is not None}
    return replace(
        result,
        marginalised=target.layer.sizes if target.layer else {},
        dims=dims,
        coords=coords,
        data_digest=_compute_data_digest(model),
    )


def _check_positive(name: str, value: float | None, default: float) -> float:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}")
    return default if value is None else value


def _compute_data_digest(model: pm.Model) -> str:
    observed = [np.ravel(values) for values in evaluate_observed_values(model).values()]
    # Adding zero turns −0 into 0.
    return hashlib.sha256(np.sort(np.concatenate(observed, dtype=float)) + 0.0).hexdigest() if observed else ""
