"""The control: a textbook implementation that is independent of the core.

Its formulae are correct but lose precision on ill-conditioned designs, so a check that rejects it on well-conditioned
designs is itself faulty. Each public function is named after the capability that it implements, so that the module can
be loaded as a subject.
"""

import math
from itertools import product
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

from validation.subjects.base import Subject


def posterior(
    design: np.ndarray,
    targets: np.ndarray,
    alpha: Any,
    beta: float,
    intercept: bool = False,
    noise_weights: Any = 1.0,
    prior_mean: Any = 0.0,
    prior_precision: Any = 1.0,
) -> SimpleNamespace:
    """Compute the posterior at `alpha`, a scalar or an array. An intercept is a last weight with a flat prior."""
    (n, k), intercept_count = design.shape, int(intercept)
    row_weights = np.broadcast_to(noise_weights, n)
    if isinstance(prior_precision, str):
        centred = design - intercept_count * np.average(design, axis=0, weights=row_weights)
        prior_precision = centred.T * row_weights @ centred
    relative_precision = prior_precision if np.ndim(prior_precision) == 2 else np.eye(k) * prior_precision
    prior = np.multiply.outer(alpha, np.pad(relative_precision, (0, intercept_count)))
    padded_prior_mean = np.pad(np.broadcast_to(prior_mean, k), (0, intercept_count))
    rows = np.column_stack([design, np.ones((n, intercept_count))])
    shifted = targets - rows @ padded_prior_mean

    cholesky_factor = np.linalg.cholesky(prior + beta * rows.T * row_weights @ rows)
    inverse = np.linalg.inv(cholesky_factor)
    mean_offset = np.vecdot(inverse.mT, (inverse @ (beta * row_weights * shifted @ rows))[..., None, :])
    result = SimpleNamespace(
        mean=padded_prior_mean + mean_offset, sd=np.linalg.norm(inverse, axis=-2), joint=inverse.mT @ inverse
    )
    result.covariance = result.joint[..., :k, :k]
    result.gamma = k - (prior * result.joint).sum(axis=(-2, -1))
    result.penalty = np.einsum("...i,...ij,...j", mean_offset, prior, mean_offset)
    result.misfit = beta * (shifted - mean_offset @ rows.T) ** 2 @ row_weights
    log_intercept_precision = intercept_count * math.log(beta * row_weights.sum())  # Conditional on the weights.
    log_noise_normaliser = (
        np.log(beta * row_weights / math.tau).sum() + intercept_count * math.log(math.tau) - log_intercept_precision
    )
    result.log_likelihood = (log_noise_normaliser - result.misfit) / 2
    log_prior_normaliser = (k * np.log(alpha) + np.linalg.slogdet(relative_precision)[1] + log_intercept_precision) / 2
    log_volume = log_prior_normaliser - np.log(np.linalg.diagonal(cholesky_factor)).sum(-1)
    result.log_occam_factor = log_volume - result.penalty / 2
    result.log_normaliser = log_noise_normaliser / 2 + log_volume  # log Z without the sums of squares.
    result.log_evidence = result.log_likelihood + result.log_occam_factor
    return result


def log_evidence(design: np.ndarray, targets: np.ndarray, alpha: float, beta: float) -> float:
    return posterior(design, targets, alpha, beta).log_evidence


def gradient(design: np.ndarray, targets: np.ndarray, alpha: float, beta: float, **options: Any) -> tuple[float, float]:
    result, dof = posterior(design, targets, alpha, beta, **options), len(targets) - options.get("intercept", False)
    return (result.gamma - result.penalty) / 2, (dof - result.gamma - result.misfit) / 2


def reestimate(design: np.ndarray, targets: np.ndarray, alpha: float, beta: float) -> tuple[float, float]:
    result = posterior(design, targets, alpha, beta)
    return alpha * result.gamma / result.penalty, beta * (len(targets) - result.gamma) / result.misfit


def fit(design: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Profile out β, scan log(β/α) on a grid, and refine every local maximum of log Z."""
    from scipy.optimize import minimize_scalar  # Imported here to shorten each worker's start-up.

    n = len(targets)
    eigenvectors, singular_values, _ = np.linalg.svd(design)
    signal, squares = np.pad(singular_values**2, (0, n - len(singular_values))), (eigenvectors.T @ targets) ** 2

    def compute_loss(log_ratio: np.ndarray) -> np.ndarray:
        variances = 1 + np.multiply.outer(np.exp(log_ratio), signal)
        return np.log(variances).sum(axis=-1) + n * np.log((squares / variances).sum(axis=-1))

    grid = np.linspace(-30, 36, 265) - np.log(signal[0])
    losses = compute_loss(grid)
    grid_minima = grid[1:-1][np.minimum(losses[:-2], losses[2:]) > losses[1:-1] + 1e-12]
    refined = [minimize_scalar(compute_loss, bounds=(centre - 0.25, centre + 0.25)).x for centre in grid_minima]
    ratio = np.exp(min([grid[losses.argmin()], *refined], key=compute_loss))
    beta = n / np.sum(squares / (1 + ratio * signal))
    return beta / ratio, beta


def compute_log_evidence_by_eigenvalues(design: np.ndarray, targets: np.ndarray, alpha: float, beta: float) -> float:
    """Compute log Z from the eigenvalues of βΦᵀΦ (Bishop 3.87–3.88). A rounded negative eigenvalue can give NaN."""
    n, k = design.shape
    eigenvalues, eigenvectors = np.linalg.eigh(beta * design.T @ design)
    mean = beta * eigenvectors @ (eigenvectors.T @ (design.T @ targets) / (alpha + eigenvalues))
    penalised_rss = beta * np.sum((targets - design @ mean) ** 2) + alpha * mean @ mean
    return (k * np.log(alpha) + n * np.log(beta / (2 * np.pi)) - penalised_rss - np.log(alpha + eigenvalues).sum()) / 2


def predict(design: np.ndarray, targets: np.ndarray, alpha: float, beta: float, new: Any, **options: Any) -> Any:
    result = posterior(design, targets, alpha, beta, **options)
    rows = np.column_stack([new[0], np.ones(len(new[0]))])[:, : len(result.mean)]
    mean = rows @ result.mean
    sd = np.sqrt(np.vecdot(rows @ result.joint, rows) + 1 / beta / (1.0 if new[2] is None else new[2]))
    return mean, sd, -np.log(sd) - (math.log(math.tau) + ((new[1] - mean) / sd) ** 2) / 2


def leave_one_out(design: np.ndarray, targets: np.ndarray, alpha: float, beta: float, **options: Any) -> Any:
    """Compute leave-one-out log densities from the leverages (Rasmussen and Williams, 5.12)."""
    precisions = beta * options.get("noise_weights", 1.0)
    mean, sd, _ = predict(design, targets, alpha, beta, (design, targets, options.get("noise_weights")), **options)
    one_minus_leverage = 2 - precisions * sd**2
    return [
        (np.log(precisions * one_minus_leverage / math.tau) - precisions * (targets - mean) ** 2 / one_minus_leverage)
        / 2
    ]


def sample(design: Any, targets: Any, alpha: float, beta: float, draws: int, seed: int, **options: Any) -> Any:
    result = posterior(design, targets, alpha, beta, **options)
    return np.random.default_rng(seed).multivariate_normal(result.mean, result.joint, draws, method="cholesky")


def _build_quadrature_grid(
    design: np.ndarray, targets: np.ndarray, prior: dict[str, Any], **options: Any
) -> tuple[Any, ...]:
    """Return the posterior at each α/β with β = 1, and each grid node's β and log contribution to the integral.

    At a fixed ratio, β only scales the covariance and the sums of squares in log Z.
    """
    kind, n, dof = prior["kind"], len(targets), len(targets) - options.get("intercept", False)
    if kind in ("zellner-siow", "g"):
        options["prior_precision"] = "zellner"
    fixed_ratio = _get_fixed_ratio(prior)
    # A wide design is singular, and at a smaller ratio it could not be factored.
    ratio = (
        np.exp(np.arange(-70 if design.shape[1] <= dof else -30, 40, 0.1))
        if fixed_ratio is None
        else np.array([fixed_ratio])
    )
    result = posterior(design, targets, ratio, 1.0, **options)
    squares, ratio = (result.misfit + result.penalty)[:, None], ratio[:, None]
    step = 0.5 / math.sqrt(dof + 20)  # Gamma priors narrow the mode, and bound β where the fit is exact.
    beta = dof / (squares + (kind == "gamma")) * np.exp(step * np.arange(-160, 60))
    log_prior = math.log(step)
    if kind == "gamma":
        if not np.ndim(prior["alpha"]):
            beta, log_prior = prior["alpha"] / ratio, 0.0
        if not np.ndim(prior["beta"]):
            beta, log_prior = np.full_like(ratio, prior["beta"]), 0.0
    log_prior += _compute_log_prior(prior, n, ratio, beta) + (fixed_ratio is None) * math.log(0.1)
    return result, beta, log_prior + result.log_normaliser[:, None] + (dof * np.log(beta) - beta * squares) / 2


def integrated(design: np.ndarray, targets: np.ndarray, prior: dict[str, Any], **options: Any) -> Any:
    result, beta, log_joint = _build_quadrature_grid(design, targets, prior, **options)
    node_weights = special.softmax(log_joint)
    mean = node_weights.sum(axis=1) @ result.mean
    variance = (node_weights / beta).sum(axis=1) @ result.sd**2 + node_weights.sum(axis=1) @ (result.mean - mean) ** 2
    return special.logsumexp(log_joint), mean, np.sqrt(variance)


def mixture(design: Any, targets: Any, prior: Any, sizes: list[int], new: Any, level: float, **options: Any) -> Any:
    """Predict from a Gaussian mixture with one component per quadrature node of each model."""
    components = []
    for k in sizes:
        result, beta, log_joint = _build_quadrature_grid(design[:, :k], targets, prior, **options)
        rows = np.column_stack([new[0][:, :k], np.ones(len(new[0]))])[:, : result.mean.shape[1]]
        i, j = np.nonzero(log_joint > log_joint.max() - 40)
        noise = 1 / beta[i, j, None]
        components.append(
            (log_joint[i, j], result.mean[i] @ rows.T, np.vecdot(rows @ result.joint, rows)[i] * noise, noise)
        )
    log_joint, means, variances, noise = map(np.concatenate, zip(*components, strict=True))
    node_weights, noisy = special.softmax(log_joint), variances + noise / new[2]
    fields = {"mean": node_weights @ means}
    fields["log_density"] = np.log(
        node_weights @ (np.exp(-((new[1] - means) ** 2) / noisy / 2) / np.sqrt(math.tau * noisy))
    )
    tails = np.array([[1 - level], [1 + level]]) / 2
    for kind, component_variances in {"": noisy, "function_": variances}.items():
        fields[kind + "sd"] = np.sqrt(node_weights @ (component_variances + (means - fields["mean"]) ** 2))
        quantiles, sds = fields["mean"] + special.ndtri(tails) * fields[kind + "sd"], np.sqrt(component_variances)
        for _ in range(4):  # Newton's method, started at the Gaussian quantiles.
            scores = (quantiles[:, None] - means) / sds
            density = node_weights @ (np.exp(-(scores**2) / 2) / sds) / math.sqrt(math.tau)
            quantiles += (tails - node_weights @ special.ndtr(scores)) / density
        fields[kind + "interval"] = quantiles
    return fields


def error_bars(design: np.ndarray, targets: np.ndarray, **options: Any) -> Any:
    def compute_gradient(logs: np.ndarray) -> np.ndarray:
        return np.array(gradient(design, targets, *np.exp(logs), **options))

    log_maximum = np.log(_maximise_evidence(design, targets, {}, **options))
    curvature = [
        (compute_gradient(log_maximum - step) - compute_gradient(log_maximum + step)) / 2e-4
        for step in 1e-4 * np.eye(2)
    ]
    return np.sqrt(np.linalg.inv(curvature).diagonal())


def dominant_peak(design: np.ndarray, targets: np.ndarray, prior: dict[str, Any], **options: Any) -> Any:
    """Apply MacKay's Gaussian width to each free precision. If α/β is fixed, every row informs β."""
    if prior["kind"] in ("zellner-siow", "g"):
        options["prior_precision"] = "zellner"
    alpha, beta = _maximise_evidence(design, targets, prior, **options)
    result, dof = posterior(design, targets, alpha, beta, **options), len(targets) - options.get("intercept", False)
    counts = {"alpha": result.gamma, "beta": dof - result.gamma} if _get_fixed_ratio(prior) is None else {"beta": dof}
    log_widths = sum(
        math.log(math.tau * 2 / n) / 2 for name, n in counts.items() if _get_fixed_precision(prior, name) is None
    )
    log_density_at_mode = result.log_evidence + _compute_log_prior(prior, len(targets), alpha / beta, beta)
    return [log_density_at_mode + log_widths - integrated(design, targets, prior, **options)[0]]


def _maximise_evidence(
    design: np.ndarray, targets: np.ndarray, prior: dict[str, Any], **options: Any
) -> tuple[float, float]:
    """Find the α and β that maximise log Z under the constraints of `prior`, by fixed-point iteration."""
    ratio, dof = _get_fixed_ratio(prior), len(targets) - options.get("intercept", False)
    alpha, beta = _get_fixed_precision(prior, "alpha") or ratio or 1e-6, _get_fixed_precision(prior, "beta") or 1.0
    for _ in range(60):
        result = posterior(design, targets, alpha, beta, **options)
        steps = (result.gamma / result.penalty, (dof - result.gamma) / result.misfit)
        if ratio:
            steps = (dof / (result.penalty + result.misfit),) * 2
        alpha, beta = (
            _get_fixed_precision(prior, "alpha") or alpha * steps[0],
            _get_fixed_precision(prior, "beta") or beta * steps[1],
        )
    return alpha, beta


def _get_fixed_precision(prior: dict[str, Any], precision: str) -> Any:
    """Return the value at which `prior` fixes `precision`, or None if it is free."""
    return None if np.ndim(prior.get(precision, 0)) else prior.get(precision)


def _get_fixed_ratio(prior: dict[str, Any]) -> Any:
    if _get_fixed_precision(prior, "alpha") and _get_fixed_precision(prior, "beta"):
        return prior["alpha"] / prior["beta"]
    return {"g": 1 / prior.get("g", 1.0), "normal-gamma": prior.get("ratio", 1.0)}.get(prior.get("kind", ""))


def _compute_log_prior(prior: dict[str, Any], rows: int, ratio: Any, beta: Any) -> Any:
    """Compute the log prior density of log(α/β) and log β, omitting any that is fixed."""
    if prior["kind"] == "gamma":
        return _compute_gamma_log_density(ratio * beta, prior["alpha"]) + _compute_gamma_log_density(
            beta, prior["beta"]
        )
    if prior["kind"] == "normal-gamma":
        return _compute_gamma_log_density(beta, (prior["shape"], prior["rate"]))
    return (
        _compute_gamma_log_density(ratio, (0.5, rows * prior.get("scale", 1.0) ** 2 / 2))
        if prior["kind"] == "zellner-siow"
        else 0.0
    )


def _compute_gamma_log_density(x: Any, parameters: Any) -> Any:
    """Compute the log density of log `x` for a gamma (shape, rate) in `parameters`, or 0 for a fixed scalar."""
    if not np.ndim(parameters):
        return 0.0
    shape, rate = parameters
    return shape * np.log(rate * x) - rate * x - math.lgamma(shape)


def model_probabilities(models: list[dict[str, Any]], weights: list[float]) -> Any:
    if len({(model["targets"].tobytes(), model["intercept"]) for model in models}) > 1:
        raise ValueError("the models differ in their targets or their improper priors")
    if any(model["design"].shape[1] + model["intercept"] >= len(model["targets"]) for model in models):
        raise ValueError("a model is saturated")
    log_evidences = [integrated(prior={"kind": "zellner-siow"}, **model)[0] for model in models]
    return [special.softmax(log_evidences + np.log(weights))]


def inclusion_probabilities(design: np.ndarray, targets: np.ndarray) -> Any:
    subsets = np.array(list(product([False, True], repeat=design.shape[1])))
    models = [{"design": design[:, subset], "targets": targets, "intercept": True} for subset in subsets]
    return [model_probabilities(models, 1 / special.comb(design.shape[1], subsets.sum(axis=1)))[0] @ subsets]


general_posterior = posterior
CONTROL = Subject(
    name="plain Cholesky",
    source=f"{__name__}:CONTROL",
    log_evidence=log_evidence,
    posterior=posterior,
    gradient=gradient,
    reestimate=reestimate,
    fit=fit,
    general_posterior=general_posterior,
    predict=predict,
    leave_one_out=leave_one_out,
    sample=sample,
    error_bars=error_bars,
    integrated=integrated,
    dominant_peak=dominant_peak,
    model_probabilities=model_probabilities,
    inclusion_probabilities=inclusion_probabilities,
    mixture=mixture,
)


def get_control_subject() -> Subject:
    """Return the Cholesky implementation, which must pass every check on well-conditioned designs."""
    return CONTROL
