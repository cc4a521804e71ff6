"""PyMC models in which the precisions are sampled, built from raw arrays.

An improper prior gives no draws, so each is replaced by something exact or nearly so. The flat intercept
is removed by keeping n − 1 orthonormal contrasts of the rows. p(σ²) = 1/σ² becomes a wide uniform prior on
log σ, and the ratio of the two densities is added back. Each model's log Z is then the evidence itself.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from validation.oracles.contrasts import Array, compute_contrasts, compute_span_basis
from validation.oracles.variance_grid import project_to_contrasts

Precision = float | tuple[float, float]


def _build_log_noise_sd(log_residual_rms: float, rows: int, intercept: bool, unit: float) -> tuple[Any, float]:
    """Return log σ, in units of the targets' RMS, and the constant of the log likelihood."""
    dof = rows - intercept
    # In this unit the posterior of σ lies between the residual's RMS and 1. Below, it dies as exp(−ν/2σ²),
    # and above as σ^−ν, so these bounds cut off under 1e-8 of it.
    low, high = log_residual_rms - 3, 3 + 20 / dof
    # 1/σ² is a density of 2 in log σ, and integrating out a unit density on the intercept leaves 1/√n.
    constant = math.log(2 * (high - low)) - intercept * math.log(rows) / 2 - dof * math.log(unit * math.sqrt(math.tau))
    return pm.Uniform("log_sigma", low, high), constant


def build_zellner_siow_model(
    design: ArrayLike, targets: ArrayLike, *, scale: float = 1.0, intercept: bool = True, g: float | None = None
) -> pm.Model:
    """Build a regression under the Zellner–Siow prior, with w, g and σ all sampled and any intercept flat.

    `design` has no column of ones. The rows are rotated so that r of them hold the signal and the rest
    enter through their sum of squares: a density then costs O(r), however many rows there are.
    Give `g` to hold it fixed, which is Zellner's g-prior.
    """
    design, targets = np.asarray(design, dtype=float), np.asarray(targets, dtype=float)
    basis, observed = compute_span_basis(design, intercept), compute_contrasts(targets) if intercept else targets
    rows, (dof, rank) = len(targets), basis.shape
    unit = float(np.hypot.reduce(observed, initial=0.0)) / math.sqrt(max(dof, 1))
    if rank >= dof or unit == 0:
        raise ValueError("the model fits the targets exactly, so there is no evidence to estimate")
    signal = basis.T @ observed / unit
    residual_square = float(np.sum((observed / unit - basis @ signal) ** 2))

    with pm.Model() as model:
        log_sigma, constant = _build_log_noise_sd(math.log(residual_square / dof) / 2, rows, intercept, unit)
        sigma, squares = pt.exp(log_sigma), residual_square
        if rank:
            variance_ratio = pm.InverseGamma("g", alpha=0.5, beta=rows * scale**2 / 2) if g is None else np.float64(g)
            weights = pm.Normal("weights", 0, sigma * pt.sqrt(variance_ratio), shape=rank)
            squares += pt.sum((signal - weights) ** 2)
        pm.Potential("likelihood", constant - dof * log_sigma - squares / (2 * sigma**2))
    return model


def build_gamma_model(
    design: Array,
    targets: Array,
    *,
    beta: Precision,
    alpha: Precision | None = None,
    ratio: float | None = None,
    prior_mean: ArrayLike = 0.0,
    prior_precision: ArrayLike = 1.0,
    intercept: bool = False,
    apply_design: Callable[[Any], Any] | None = None,
) -> pm.Model:
    """Build a regression with a diagonal prior. A precision given as (shape, rate) is sampled from that gamma.

    Give `ratio` in place of `alpha` for the normal-gamma prior, α = ratio · β. Without an intercept,
    `apply_design` may compute `design @ weights` by other operations, such as indexing.
    """

    def build_precision(name: str, value: Precision | None) -> pt.TensorVariable:
        return pm.Gamma(name, *value) if isinstance(value, tuple | list) else pt.as_tensor(np.float64(value))

    rows = len(targets)
    if intercept:
        design, targets = compute_contrasts(design), compute_contrasts(targets)
    with pm.Model() as model:
        if intercept:
            pm.Potential("intercept", pt.as_tensor(np.float64(-math.log(rows) / 2)))
        noise = build_precision("beta", beta)
        prior = build_precision("alpha", alpha) if ratio is None else ratio * noise
        sd = (prior * np.asarray(prior_precision, dtype=float)) ** -0.5
        weights = pm.Normal("weights", np.asarray(prior_mean, dtype=float), sd, shape=design.shape[1])
        mean = apply_design(weights) if apply_design else pt.dot(design, weights)
        pm.Normal("targets", mean, noise**-0.5, observed=targets)
    return model


def build_grouped_model(
    design: Array, targets: Array, *, alphas: Sequence[float], beta: float, **options: Any
) -> pm.Model:
    """Build a regression with groups, at the precisions `alphas` and `beta`."""
    signals, observed, constant = project_to_contrasts(design, targets, **options)
    sds = np.repeat(np.power(alphas, -0.5), [signal.shape[1] for signal in signals])
    with pm.Model() as model:
        weights = pm.Normal("weights", 0, sds, shape=len(sds))
        pm.Potential("flat directions", pt.as_tensor(np.float64(constant)))
        pm.Normal("targets", pt.dot(np.hstack(signals), weights), np.float64(beta**-0.5), observed=observed)
    return model


def build_model_for_prior(prior: dict[str, Any], design: Array, targets: Array, **options: Any) -> pm.Model:
    """Build the model for `prior`, which holds its "kind" and its parameters."""
    parameters = {name: value for name, value in prior.items() if name != "kind"}
    if prior["kind"] in ("zellner-siow", "g"):
        return build_zellner_siow_model(design, targets, **parameters, **({"intercept": False} | options))
    if prior["kind"] == "normal-gamma":
        parameters = {"beta": (prior["shape"], prior["rate"]), "ratio": prior.get("ratio", 1.0)}
    return build_gamma_model(design, targets, **parameters, **options)


def build_term_scales_model(
    blocks: Sequence[Array], targets: Array, priors: Sequence[tuple[float, bool]], intercept: bool
) -> pm.Model:
    """Build a regression with a prior scale for each of `blocks`.

        targets = Σ blockₖ·wₖ + intercept + noise,   wₖ ~ N(0, gₖ σ² I)

    Each of `priors` is (r, is_half_cauchy): √gₖ ~ HalfCauchy(r) if so, and otherwise gₖ ~ InverseGamma(1/2, r²/2).
    The rows are rotated down to one for each column, so a density costs the same however many there are.
    """
    rows = len(targets)
    if intercept:
        blocks, targets = list(map(compute_contrasts, blocks)), compute_contrasts(targets)
    blocks = list(map(_restrict_to_row_space, blocks))
    dof = len(targets)
    unit = float(np.hypot.reduce(targets)) / math.sqrt(dof)
    triangular_factor = _triangularise_blocks(blocks, targets / unit)
    # The posterior of σ lies between the least-squares residual's RMS and 1, or lower if the columns fill the rows.
    residual_norm = np.linalg.norm(
        triangular_factor[:, -1]
        - triangular_factor[:, :-1] @ np.linalg.lstsq(triangular_factor[:, :-1], triangular_factor[:, -1])[0]
    )

    with pm.Model() as model:
        log_sigma, constant = _build_log_noise_sd(
            math.log(max(residual_norm / math.sqrt(dof), 1e-12)), rows, intercept, unit
        )
        weights = []
        for k, (block, (scale, is_half_cauchy)) in enumerate(zip(blocks, priors, strict=True)):
            if is_half_cauchy:
                g = pm.HalfCauchy(f"sd_ratio{k}", beta=scale) ** 2
            else:
                g = pm.InverseGamma(f"g{k}", alpha=0.5, beta=scale**2 / 2)
            weights.append(pt.exp(log_sigma) * pt.sqrt(g) * pm.Normal(f"weights{k}", shape=block.shape[1]))
        squares = pt.sum((triangular_factor[:, -1] - pt.dot(triangular_factor[:, :-1], pt.concatenate(weights))) ** 2)
        pm.Potential("likelihood", constant - dof * log_sigma - squares / (2 * pt.exp(2 * log_sigma)))
    return model


def _triangularise_blocks(blocks: Sequence[Array], targets: Array) -> Array:
    """Return Qᵀ [blocks, targets] for an orthogonal Q that leaves the widest block diagonal, and so cheap to integrate.

    The columns within each block must be orthogonal.
    """
    widths = [block.shape[1] for block in blocks]
    is_widest = np.repeat(np.arange(len(blocks) + 1) == np.argmax(widths), [*widths, 1])
    order, width = np.argsort(~is_widest, kind="stable"), max(widths)
    triangular_factor = np.asarray(np.linalg.qr(np.column_stack([*blocks, targets])[:, order], mode="r"))
    triangular_factor[:width, :width] *= np.eye(width)  # The other entries are rounding errors.
    return triangular_factor[:, np.argsort(order)]


def _restrict_to_row_space(block: Array) -> Array:
    """Rotate `block` to its principal axes and drop its null space, whose weights integrate to 1."""
    left, singular, _ = np.linalg.svd(block, full_matrices=False)
    return (left * singular)[:, singular >= 1e-10 * singular[0]]
