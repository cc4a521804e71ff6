"""How the evidence sets α and β, and chooses an order, for a noisy sine (MacKay 1992; Bishop 2006, §3.5)."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from evidence_core import LinearModel, Posterior, bases
from validation.experiments.base import Experiment, Numbers
from validation.records import Mode

NOISE_SD = 0.2
ROWS = 40
BASIS_SIZE = 12
ALPHA, BETA = 1.0, NOISE_SD**-2  # For the polynomials, whose precisions are held fixed.
SURPLUS = (6, 12)  # Orders between which further weights add nothing to the fit of a sine.


def simulate_sine(rng: np.random.Generator, rows: int) -> tuple[NDArray, NDArray]:
    x = np.linspace(-1, 1, rows)
    return x, np.sin(np.pi * x) + rng.normal(0, NOISE_SD, rows)


def build_gaussian_basis(x: NDArray) -> NDArray:
    return bases.gaussian(x, np.linspace(-1, 1, BASIS_SIZE), 0.25)


def fit_polynomial(x: NDArray, t: NDArray, order: int) -> Posterior:
    return LinearModel(bases.legendre(x, order), t).posterior(alpha=ALPHA, beta=BETA)


def measure_precisions(rng: np.random.Generator) -> Numbers:
    x, t = simulate_sine(rng, ROWS)
    model = LinearModel(build_gaussian_basis(x), t)
    fit = model.fit()
    path = model.reestimate(alpha=fit.alpha * 100, beta=fit.beta / 20)
    alphas, betas = fit.alpha * np.logspace(-3, 2.5, 45), fit.beta * np.logspace(-1.6, 0.8, 33)
    surface = model.log_evidence(alpha=alphas, beta=betas[:, None])
    slices = [model.posterior(alpha=alpha, beta=fit.beta) for alpha in alphas]

    new_x, new_t = simulate_sine(rng, 2000)
    new_design = build_gaussian_basis(new_x)
    errors = [np.sqrt(np.mean((new_design @ p.mean - new_t) ** 2)) for p in [*slices, fit]]
    return {
        "rows": ROWS,
        "columns": BASIS_SIZE,
        "noise_sd": NOISE_SD,
        "fit": {"alpha": fit.alpha, "beta": fit.beta, "gamma": fit.gamma, "noise_sd": fit.beta**-0.5},
        "alphas": alphas,
        "betas": betas,
        "below_peak": np.round(fit.log_evidence - surface, 3),
        "path": {
            "alpha": path.alpha,
            "beta": path.beta,
            "steps": len(path.alpha) - 1,
            "shortfall": abs(fit.log_evidence - path.log_evidence[-1]),
        },
        "log_evidence": [p.log_evidence for p in slices],
        "gamma": [p.gamma for p in slices],
        "weight_penalty": [p.alpha * p.mean @ p.mean for p in slices],
        "direction_costs": fit.direction_costs,
        "held_out": {"rows": len(new_t), "error": errors[:-1], "at_fit": errors[-1], "least": min(errors)},
    }


def measure_order_selection(rng: np.random.Generator) -> Numbers:
    x, t = simulate_sine(rng, ROWS)
    orders = np.arange(SURPLUS[1] + 1)
    fits = [fit_polynomial(x, t, order) for order in orders.tolist()]

    row_counts = [10, 30, 100, 300, 1000, 3000, 10_000, 30_000]
    measured = [compute_surplus_cost(*simulate_sine(rng, n)) for n in row_counts]
    # The mean square of the Legendre polynomial of order j is 1/(2j + 1).
    mean_squares = 1 / (2 * orders[SURPLUS[0] + 1 :] + 1)
    predicted = np.log(np.outer(row_counts, BETA * mean_squares / ALPHA)).mean(axis=1) / 2
    return {
        "rows": ROWS,
        "alpha": ALPHA,
        "beta": BETA,
        "orders": orders,
        "log_evidence": [p.log_evidence for p in fits],
        "log_likelihood": [p.log_likelihood for p in fits],
        "log_occam_factor": [p.log_occam_factor for p in fits],
        "best_order": int(np.argmax([p.log_evidence for p in fits])),
        "surplus": {"orders": SURPLUS, "rows": row_counts, "measured": measured, "predicted": predicted},
    }


def compute_surplus_cost(x: NDArray, t: NDArray) -> float:
    """Return the fall of the log Occam factor for each weight added beyond the best order."""
    near, far = (fit_polynomial(x, t, order).log_occam_factor for order in SURPLUS)
    return (near - far) / (SURPLUS[1] - SURPLUS[0])


def generate_experiments(mode: Mode) -> Iterator[Experiment]:
    claim = "How the training data alone set α and β, and what each direction costs."
    yield Experiment("precisions", measure_precisions, claim, "a noisy sine on Gaussian basis functions")
    claim = "The evidence over polynomial order, split into fit and Occam factor."
    yield Experiment("occam-hill", measure_order_selection, claim, "a noisy sine on Legendre polynomials")
