"""The Gaussian Occam formula outside linear models, against quadrature and importance sampling.

Each model is t = f(w) x + noise, with one weight, w ~ N(0, PRIOR_SD²).
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import integrate, optimize, stats

from validation.experiments.base import Experiment, Numbers
from validation.records import Mode

ROWS, NOISE_SD, PRIOR_SD = 30, 0.3, 2.0

# The formula for f, f itself (of arrays or of PyMC variables), and the data's least-squares slope.
MODELS: dict[str, tuple[str, Callable[[Any], Any], float]] = {
    "linear": ("w", lambda w: w, 0.85),
    # The data cannot rule out a slope of 1, which every large w gives: the posterior has a long shoulder.
    "saturating": ("tanh w", np.tanh, 0.85),
    # At w = 0 the likelihood has no curvature, and yet it confines w.
    "degenerate": ("w³", lambda w: w**3, 0.0),
}


def estimate_by_sampling(f: Callable[[Any], Any], x: NDArray, t: NDArray, seed: int) -> Numbers:
    import pymc as pm

    from validation.smc import estimate_evidence

    with pm.Model() as model:
        pm.Normal("t", f(pm.Normal("w", 0, PRIOR_SD)) * x, NOISE_SD, observed=t)
    smc = estimate_evidence(model, marginalise=False, seed=seed, standard_error=0.005, progressbar=False)
    return {"estimate": smc.log_evidence, "standard_error": smc.standard_error, "reliable": smc.reliable}


def measure_laplace_error(name: str, sampled: bool, rng: np.random.Generator) -> Numbers:
    formula, f, slope = MODELS[name]
    x = np.linspace(-1, 1, ROWS)
    noise = rng.normal(0, NOISE_SD, ROWS)
    t = slope * x + noise - x * (x @ noise) / (x @ x)  # Noise along x would move the maximum.

    def compute_log_joint(w: Any) -> Any:
        log_likelihood = stats.norm.logpdf(t, np.multiply.outer(f(w), x), NOISE_SD).sum(axis=-1)
        return log_likelihood + stats.norm.logpdf(w, 0, PRIOR_SD)

    mode = optimize.minimize_scalar(lambda w: -compute_log_joint(w), bounds=(-3, 3), options={"xatol": 1e-9}).x
    step = 1e-4  # About the fourth root of machine epsilon, where a second difference is most exact.
    log_maximum = compute_log_joint(mode)
    sd = step / np.sqrt(2 * log_maximum - compute_log_joint(mode - step) - compute_log_joint(mode + step))
    gaussian = log_maximum + np.log(np.sqrt(2 * np.pi) * sd)
    half_width = 10 * PRIOR_SD
    area, _ = integrate.quad(
        lambda w: np.exp(compute_log_joint(w) - log_maximum),
        -half_width,
        half_width,
        points=mode + np.array([-1, 0, 1]),
    )
    weights = mode + np.linspace(-4, 4, 161)
    return {
        "formula": formula,
        "rows": ROWS,
        "gaussian": gaussian,
        "quadrature": log_maximum + np.log(area),
        "error": gaussian - log_maximum - np.log(area),
        "smc": estimate_by_sampling(f, x, t, int(rng.integers(2**32))) if sampled else None,
        "weights": weights,
        "posterior": np.round(np.exp(compute_log_joint(weights) - log_maximum), 4),
        "approximation": np.round(np.exp(-(((weights - mode) / sd) ** 2) / 2), 4),
    }


def generate_experiments(mode: Mode) -> Iterator[Experiment]:
    sampled = mode != "quick"  # Compiling three more PyMC models would take too much of its minute.
    oracle, cost = ("quadrature, and importance sampling", 4) if sampled else ("quadrature", 0.2)
    for name, (formula, _, _) in MODELS.items():
        claim = f"The Gaussian Occam formula against the true evidence, for a {name} model."
        measure = partial(measure_laplace_error, name, sampled)
        yield Experiment(f"gaussian-formula/{name}", measure, claim, f"t = ({formula}) x + noise", oracle, cost)
