"""The prior of a PyMC model on its unconstrained scale: a log density, and draws that match it.

Half of Gamma(0.001, 0.001) underflows float64. So the gamma and related priors (inverse gamma, beta, Dirichlet)
are drawn and evaluated as logarithms, which hold all of their mass. Other priors are PyMC's own.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.graph import Apply
from pytensor.graph.traversal import ancestors

from validation.smc.interpolated import make_batchable
from validation.smc.model_checks import is_exchangeable, is_ordered
from validation.smc.ordered import tabulate_ordered_prior
from validation.smc.rewrites import rebuild_graph, upcast_node

_IN_LOGARITHMS = {
    "GammaRV": type(transforms.log),
    "InvGammaRV": type(transforms.log),
    "BetaRV": type(transforms.logodds),
    "DirichletRV": type(transforms.simplex),
}
#: Under its usual transform, the last two parameters of each are a location and a scale.
_LOCATION_SCALE = {"NormalRV", "StudentTRV", "LaplaceRV", "CauchyRV", "LogisticRV", "LogNormalRV"}
#: The exponential of this, and its reciprocal, are ordinary doubles.
_LARGEST_LOG = 700.0


def build_log_prior(model: pm.Model, variables: list[Any]) -> Any:
    """Return the symbolic normalised log density of `variables`, including Jacobians."""
    total = pt.zeros((), dtype="float64")
    for variable in variables:
        value = model.rvs_to_values[variable]
        transform = model.rvs_to_transforms[variable]
        if kind := _get_log_space_kind(variable, model):
            parameters = model.replace_rvs_by_values(_get_parameters(variable))
            total += _build_log_density(kind, value, *parameters).sum()
            if _has_free_children(variable, model):
                # Past this its children cannot be drawn, so the density and the draws both stop here.
                total = pt.switch(pt.all(pt.abs(value) <= _LARGEST_LOG), total, -np.inf)
            continue
        total += model.logp(vars=[variable])
        if is_ordered(transform) and not is_exchangeable(variable):
            total -= np.float64(tabulate_ordered_prior(variable, model).log_probability)
        elif is_ordered(transform):
            # K exchangeable components have K! orders, and the transform keeps one.
            components = value.shape[-1]
            total += value.size / components * pt.gammaln(components + 1.0)
        if isinstance(transform, type(transforms.circular)):
            # This transform repeats the density along the whole line. One turn holds the prior.
            total = pt.switch(pt.all(pt.abs(value) <= np.pi), total, -np.inf)
    return total


def build_prior_draws(model: pm.Model, variables: list[Any]) -> list[Any]:
    """Return a symbolic draw of each value variable, given the observed values of any parents."""
    unconstrained = {}

    def visit(node: Apply, inputs: list[Any]) -> list[Any]:
        outputs = list(upcast_node(node, inputs))
        originals: list[Any] = node.outputs
        for index, variable in enumerate(originals):
            if variable in model.observed_RVs:
                outputs[index] = pt.cast(model.rvs_to_values[variable], variable.dtype)
            elif variable in model.free_RVs:
                unconstrained[variable], outputs[index] = _draw(variable, outputs[index], model)
        return outputs

    rebuild_graph(variables, visit)
    return [unconstrained[variable] for variable in variables]


def find_centred_variables(model: pm.Model, variables: list[Any]) -> dict[int, list[Any]]:
    """Return the location and log scale of each of `variables` whose scale is random, by index."""
    parameters = {}
    for index, variable in enumerate(variables):
        kind = type(variable.owner.op).__name__
        default_transform = transforms.log if kind == "LogNormalRV" else None
        if kind not in _LOCATION_SCALE or model.rvs_to_transforms[variable] is not default_transform:
            continue
        *_, location, scale = _get_parameters(variable)
        if set(ancestors([scale])) & set(model.free_RVs):
            pair = model.replace_rvs_by_values([location, pt.log(scale)])
            parameters[index] = [pt.atleast_Nd(part, n=variable.ndim) for part in pair]
    return parameters


def _has_free_children(variable: Any, model: pm.Model) -> bool:
    others = [other for other in model.free_RVs if other is not variable]
    return variable in ancestors(others, blockers=model.observed_RVs)


def _get_parameters(variable: Any) -> list[Any]:
    return [pt.cast(parameter, "float64") for parameter in variable.owner.op.dist_params(variable.owner)]


def _get_log_space_kind(variable: Any, model: pm.Model) -> str:
    kind = type(variable.owner.op).__name__
    return kind if type(model.rvs_to_transforms[variable]) is _IN_LOGARITHMS.get(kind) else ""


def _draw(variable: Any, drawn: Any, model: pm.Model) -> tuple[Any, Any]:
    """Return the unconstrained draw of `variable`, and the constrained value passed to its children."""
    transform = model.rvs_to_transforms[variable]
    if kind := _get_log_space_kind(variable, model):
        value = _draw_in_logarithms(kind, pt.zeros(drawn.shape), *_get_parameters(drawn))
        return value, transform.backward(pt.clip(value, -_LARGEST_LOG, _LARGEST_LOG))
    natural = make_batchable(drawn)
    if is_ordered(transform) and not is_exchangeable(variable):
        natural = pt.specify_shape(tabulate_ordered_prior(variable, model).build_draw(), variable.type.shape)
    elif is_ordered(transform):
        natural = pt.sort(natural, axis=-1)
    return transform.forward(natural, *drawn.owner.inputs) if transform else natural, natural


def _draw_in_logarithms(kind: str, zeros: Any, shape: Any, second: Any = None) -> Any:
    def draw_log_gamma(shape: Any) -> Any:
        # Gamma(a) = Gamma(a + 1) × Uniform^(1/a), and only the second factor underflows.
        larger = pm.Gamma.dist(zeros + pt.abs(shape) + 1, 1.0)
        return pt.log(larger) - pm.Exponential.dist(zeros + 1) / shape

    if kind == "GammaRV":
        return pt.log(second) + draw_log_gamma(shape)
    if kind == "InvGammaRV":
        return pt.log(second) - draw_log_gamma(shape)
    if kind == "BetaRV":
        return draw_log_gamma(shape) - draw_log_gamma(second)
    logs = draw_log_gamma(shape)
    return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]


def _build_log_density(kind: str, value: Any, shape: Any, second: Any = None) -> Any:
    if kind == "DirichletRV":
        logs = pt.concatenate([value, -value.sum(axis=-1, keepdims=True)], axis=-1)
        logs -= logs.max(axis=-1, keepdims=True)
        logs -= pt.log(pt.exp(logs).sum(axis=-1, keepdims=True))
        shape += pt.zeros_like(logs)
        terms = pt.switch(shape > 0, shape * logs - pt.gammaln(shape), -np.inf)
        return terms.sum(axis=-1) + pt.gammaln(shape.sum(axis=-1)) + pt.log(1.0 * logs.shape[-1])
    if kind == "BetaRV":
        log_beta = pt.gammaln(shape) + pt.gammaln(second) - pt.gammaln(shape + second)
        density = -shape * pt.softplus(-value) - second * pt.softplus(value) - log_beta
    else:
        standard = value - pt.log(second) if kind == "GammaRV" else pt.log(second) - value
        density = shape * standard - pt.exp(standard) - pt.gammaln(shape)
    return pt.switch((shape > 0) & (second > 0), density, -np.inf)
