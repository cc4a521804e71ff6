"""How the evidence depends on its priors: the maximum in α, and the width of the prior on the weights."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from evidence_core import LinearModel, bases
from validation.experiments.base import Experiment, Numbers
from validation.records import Mode


def compare_laplace_with_integral(scales: NDArray, targets: NDArray) -> Numbers:
    """Integrate Z over log α, at β = 1, by a sum and by a Gaussian at the global maximum (MacKay 18)."""
    model = LinearModel(np.diag(scales), targets)
    fit = model.fit(beta=1.0)
    assert fit.log_alpha_sd is not None
    log_alphas, step = np.linspace(np.log(1e-5), np.log(1e8), 151, retstep=True)
    log_relative = model.log_evidence(alpha=np.exp(log_alphas), beta=1.0) - fit.log_evidence
    standardised = (log_alphas - np.log(fit.alpha)) / fit.log_alpha_sd
    return {
        "columns": len(scales),
        "peaks": 1 + len(fit.other_peaks),
        "alphas": np.exp(log_alphas),
        "relative_evidence": np.exp(log_relative),
        "gaussian": np.exp(-(standardised**2) / 2),
        "error": np.log(np.sqrt(2 * np.pi) * fit.log_alpha_sd / step) - logsumexp(log_relative),
    }


def measure_dominant_peak(_: np.random.Generator) -> Numbers:
    # A column of scale s with target t pulls α towards s²/(t² − 1), so unlike scales pull two ways.
    scales = np.array([1000.0, 1.0])
    return {
        "like": compare_laplace_with_integral(np.full(10, 30.0), np.full(10, 4.0)),
        "unlike": compare_laplace_with_integral(scales, np.array([4.0, 4.0])) | {"ratio": scales[0] / scales[1]},
    }


def measure_prior_width(rng: np.random.Generator) -> Numbers:
    rows, noise_sd = 40, 0.2
    x = np.linspace(-1, 1, rows)
    cubic = bases.legendre(x, 3)
    t = cubic @ [0.0, 1.0, 0.3, 0.4] + rng.normal(0, noise_sd, rows)
    widths = np.logspace(-2, 12, 57)
    true, false = (
        LinearModel(design, t).log_evidence(alpha=widths**-2, beta=noise_sd**-2) for design in (cubic, cubic[:, :2])
    )
    log_factor = true - false
    return {
        "rows": rows,
        "prior_sd": widths,
        "log_bayes_factor": log_factor,
        "highest": {"prior_sd": widths[log_factor.argmax()], "log_bayes_factor": log_factor.max()},
    }


def generate_experiments(mode: Mode) -> Iterator[Experiment]:
    claim = "Setting α at its best value, against integrating it out."
    problem = "diagonal designs with like and unlike scales"
    yield Experiment("dominant-peak", measure_dominant_peak, claim, problem, witness="a sum over a grid of log α")
    claim = "The Bayes factor for the true model, as the prior widens."
    yield Experiment("prior-width", measure_prior_width, claim, "a noisy cubic, fitted by a cubic and by a line")
