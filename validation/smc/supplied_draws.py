"""The posterior draws that a user passes as `idata`: reading them, checking their origin, and their convergence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph.replace import clone_replace, vectorize_graph

from validation.smc import bambi_models
from validation.smc.model_checks import evaluate_observed_values
from validation.smc.rewrites import rebuild_graph, upcast_node
from validation.smc.target import Target

#: Each half of the draws must be enough to fit a proposal and to compare with the other half.
MIN_DRAW_COUNT = 400
#: The draws at which the sampler's recorded log density is compared with the model's.
COMPARED_DRAW_COUNT = 16
#: The absolute and relative tolerances of that comparison. They allow for a sampler that ran in single precision.
LOG_DENSITY_ATOL, LOG_DENSITY_RTOL = 1e-3, 1e-5
#: PyMC and nutpie record the log density under these names.
_LOG_DENSITY_STATISTICS = ("lp", "logp")
#: Statistics of Metropolis and slice steps. Beside one of those, NUTS records its density before the draw is complete.
_COMPOUND_STEP_STATISTICS = {"accept", "accepted", "nstep_in"}


@dataclass(frozen=True)
class SuppliedDraws:
    """`points` is (chain, draw, coordinate) on the target's unconstrained scale. `r_hat` has one entry a coordinate."""

    points: NDArray
    r_hat: NDArray

    def split_halves(self) -> list[NDArray]:
        """Return two equally large sets of points, from different chains where there are several."""
        points = self.points.reshape(-1, self.points.shape[-1])
        half_count = len(points) // 2
        return [points[:half_count], points[-half_count:]]


def read_draws(idata: Any, model: pm.Model, bambi_model: Any = None) -> dict[str, NDArray]:
    """Return the free variables of `model` that `idata` holds, as (chain, draw, ...) on their natural scales.

    Raise ValueError if the observed data or the log densities that `idata` records belong to another model.
    """
    posterior = _get_group(idata, "posterior")
    if posterior is None or not {"chain", "draw"} <= set(posterior.dims):
        raise ValueError(
            "idata must be the result of pm.sample, nutpie or Bambi, with a posterior group that has the dimensions "
            f"chain and draw; this {type(idata).__name__} has none"
        )
    draw_count = posterior.sizes["chain"] * posterior.sizes["draw"]
    if draw_count < MIN_DRAW_COUNT:
        raise ValueError(f"idata has {draw_count} posterior draws; at least {MIN_DRAW_COUNT} are needed")
    _check_observed_data(_get_group(idata, "observed_data"), model)
    if bambi_model is not None:
        posterior = bambi_models.restore_offsets(model, posterior)
    names = [variable.name for variable in model.free_RVs if variable.name in posterior]
    shapes = model.eval_rv_shapes()
    draws = {name: _read_variable(posterior[name], model, tuple(map(int, shapes[name]))) for name in names}
    if bambi_model is not None:
        draws = bambi_models.shift_intercepts(bambi_model, draws, +1)
    if len(draws) == len(model.free_RVs):
        _check_log_density(_get_group(idata, "sample_stats"), posterior, draws, model)
    return draws


def convert_draws(draws: dict[str, NDArray], model: pm.Model, target: Target) -> SuppliedDraws:
    """Map the `draws` of the variables that `target` samples to its vectors, and compute their R-hat."""
    import arviz as az

    if missing := [name for name in target.names if name not in draws]:
        raise ValueError(f"idata has no posterior draws of {missing[0]!r}, so it is from another model or incomplete")
    values = _transform_draws(draws, model, target.names)
    points = np.concatenate([value.reshape(*value.shape[:2], -1) for value in values], axis=-1)
    chains = points if len(points) > 1 else points[0, : points.shape[1] // 2 * 2].reshape(2, -1, points.shape[-1])
    r_hat = az.rhat(xr.Dataset({"points": (("chain", "draw", "coordinate"), chains)}))["points"].to_numpy()
    # A coordinate that never moves has an undefined R-hat.
    return SuppliedDraws(points, np.nan_to_num(r_hat, nan=np.inf, posinf=np.inf))


def _get_group(idata: Any, name: str) -> xr.Dataset | None:
    """Return a group of an `InferenceData` (ArviZ 0) or of a `DataTree` (ArviZ 1)."""
    group = getattr(idata, name, None)
    if isinstance(group, xr.DataTree):
        return group.to_dataset()
    return group if isinstance(group, xr.Dataset) else None


def _read_variable(array: xr.DataArray, model: pm.Model, shape: tuple[int, ...]) -> NDArray:
    dims = [dim for dim in model.named_vars_to_dims.get(array.name, ()) if dim in array.dims]
    leading_dims = dims if len(dims) == len(shape) else []
    values = array.transpose("chain", "draw", *leading_dims, ...).to_numpy().astype(float)
    if values.shape[2:] != shape:
        raise ValueError(
            f"idata is from another model: its draws of {array.name!r} have shape {values.shape[2:]}, not {shape}"
        )
    return values


def _transform_draws(draws: dict[str, NDArray], model: pm.Model, names: list[str]) -> list[NDArray]:
    """Return the unconstrained values of the variables `names`. A transform's bounds may depend on other variables."""
    inputs = {model[name]: model[name].type() for name in draws}
    outputs = []
    for name in names:
        variable, transform = model[name], model.rvs_to_transforms[model[name]]
        outputs.append(transform.forward(variable, *variable.owner.inputs) if transform else variable.copy())
    batches = {value: pt.tensor(dtype=value.dtype, shape=(None, *value.type.shape)) for value in inputs.values()}
    graph = vectorize_graph(rebuild_graph(clone_replace(outputs, inputs), upcast_node), batches)
    function = pytensor.function(
        list(batches.values()), graph, mode="FAST_COMPILE", on_unused_input="ignore", allow_input_downcast=True
    )
    values = function(*(array.reshape(-1, *array.shape[2:]) for array in draws.values()))
    for name, value in zip(names, values, strict=True):
        if not np.isfinite(value).all():
            raise ValueError(f"idata is from another model: its draws of {name!r} are NaN or outside the support")
    return [value.reshape(*draws[name].shape[:2], *value.shape[1:]) for name, value in zip(names, values, strict=True)]


def _check_observed_data(observed_data: xr.Dataset | None, model: pm.Model) -> None:
    if observed_data is None:
        return
    for name, expected in evaluate_observed_values(model).items():
        if name not in observed_data:
            continue
        actual = observed_data[name].to_numpy()
        if actual.size != expected.size or not np.allclose(actual.ravel(), expected.ravel(), 1e-6, 0, equal_nan=True):
            raise ValueError(f"idata is from another model: it observed other values of {name!r}")


def _check_log_density(
    statistics: xr.Dataset | None, posterior: xr.Dataset, draws: dict[str, NDArray], model: pm.Model
) -> None:
    """Raise ValueError unless the recorded log densities equal those of `model`, up to a constant."""
    if statistics is None or _COMPOUND_STEP_STATISTICS & set(statistics):
        return
    recorded = next((statistics[name] for name in _LOG_DENSITY_STATISTICS if name in statistics), None)
    if recorded is None or recorded.dims != ("chain", "draw"):
        return
    indices = np.linspace(0, posterior.sizes["draw"] - 1, COMPARED_DRAW_COUNT).astype(int)
    actual = recorded.reindex(chain=posterior["chain"][:1], draw=posterior["draw"]).to_numpy()[0, indices]
    subset = {name: values[:1, indices] for name, values in draws.items()}
    values = _transform_draws(subset, model, list(subset))
    value_variables = [model.rvs_to_values[model[name]] for name in subset]
    compute_log_density = pytensor.function(
        value_variables, model.logp(), mode="FAST_COMPILE", on_unused_input="ignore", allow_input_downcast=True
    )
    expected = np.array([compute_log_density(*(value[0, index] for value in values)) for index in range(len(indices))])
    # NumPyro records the potential energy, which has the opposite sign.
    discrepancy = min(np.ptp(expected - actual), np.ptp(expected + actual))
    if discrepancy > LOG_DENSITY_ATOL + LOG_DENSITY_RTOL * np.abs(actual).max():
        raise ValueError(
            f"idata is from another model: the log densities in its sample_stats differ from this model's by up to "
            f"{discrepancy:.2g}; sample this model again, with its present priors and data"
        )
