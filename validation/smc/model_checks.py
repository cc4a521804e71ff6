"""Reject models whose marginal likelihood is undefined or cannot be estimated, naming the variable."""

import math
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.distributions import transforms
from pymc.distributions.custom import CustomSymbolicDistRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from validation.smc import bambi_models
from validation.smc.rewrites import LKJ_DISTRIBUTIONS

# Either maps the whole positive line, so one may stand in for the other.
_POSITIVE = {type(transforms.log), type(transforms.log_exp_m1)}
# Operations that put mass on single points, which a density cannot represent. A hurdle holds a DiracDelta.
_POINT_MASSES = {"CensoredRV", "DiracDeltaRV", "Clip", "Maximum", "Minimum", "ScalarMaximum", "ScalarMinimum"}
_IMPROPER = {"ICARRV", "FlatRV", "HalfFlatRV"}


def resolve_pymc_model(model: Any) -> pm.Model:
    """Return the PyMC model for `model`: itself, that of a Bambi model, or that of the enclosing `with` block."""
    if bambi_models.is_bambi_model(model):
        return bambi_models.build_pymc_model(model)
    model = pm.modelcontext(model)
    if not isinstance(model, pm.Model):
        raise TypeError(f"model must be a PyMC or Bambi model, not {type(model).__name__}")
    return model


def evaluate_observed_values(model: pm.Model) -> dict[str, NDArray]:
    """Return the current data of each observed variable of `model`, by name."""
    values = {variable.name: model.rvs_to_values[variable] for variable in model.observed_RVs}
    return {
        name: data.get_value() if hasattr(data, "get_value") else data.eval(mode="FAST_COMPILE")
        for name, data in values.items()
    }


def check_model(model: pm.Model) -> None:
    if not model.free_RVs:
        raise ValueError("the model has no free variable, so its log evidence is its log likelihood")
    for variable in model.basic_RVs:
        if not isinstance(variable, TensorVariable):
            raise ValueError(f"{variable.name!r} is from pymc.dims, which cannot be batched; use pm's own with dims=")
    for variable in model.free_RVs:
        if not variable.dtype.startswith("float"):
            raise ValueError(
                f"{variable.name!r} is discrete; sum it out with pymc_extras.marginalize(model, [{variable.name!r}]), "
                "or write the model with pm.Mixture"
            )
        if problem := _describe_invalid_prior(set(_iterate_operation_names(variable, model))):
            raise ValueError(f"{variable.name!r} {problem}")
        _check_transform(variable, model.rvs_to_transforms[variable])
    for variable in model.observed_RVs:
        if problem := _describe_unnormalised_density(set(_iterate_operation_names(variable, model)), "likelihood"):
            raise ValueError(f"{variable.name!r} {problem}")


def is_ordered(transform: Any) -> bool:
    return any(isinstance(step, transforms.Ordered) for step in _list_transform_steps(transform))


def _list_transform_steps(transform: Any) -> list[Any]:
    return list(getattr(transform, "transform_list", [] if transform is None else [transform]))


def _check_transform(variable: TensorVariable, transform: Any) -> None:
    steps = _list_transform_steps(transform)
    if not steps:
        return
    last = steps[-1]
    if isinstance(last, transforms.Ordered) and last.ascending and not last.positive:
        steps.pop()
    given = [type(step) for step in steps]
    default = [type(step) for step in _list_transform_steps(_get_default_transform(variable))]
    if given != default and not (len(given) == len(default) == 1 and {*given, *default} == _POSITIVE):
        names = " and ".join(step.name for step in _list_transform_steps(transform))
        raise ValueError(
            f"{variable.name!r} has the transform {names}, which is not its distribution's own and can leave "
            "the prior unnormalised; drop the transform, and write any bounds with pm.Truncated"
        )


def is_exchangeable(variable: TensorVariable) -> bool:
    """Whether the components along the last axis are independent given their parents, and share their parameters."""
    op = variable.owner.op
    if op.ndim_supp or not variable.ndim or not (isinstance(op, RandomVariable) or op.extended_signature):
        return False
    parameters = pm.draw(list(op.dist_params(variable.owner)), mode="FAST_COMPILE", random_seed=0)
    return all(np.all(values == values[..., :1]) for values in map(np.atleast_1d, parameters))


def find_undefined_term(model: pm.Model, point: dict[str, NDArray]) -> str:
    """Return the name of the first variable or potential whose log density at `point` is not finite."""
    terms = model.basic_RVs + model.potentials
    values = model.compile_logp(terms, sum=False, mode="FAST_COMPILE")(point)
    return next(
        (repr(t.name) for t, value in zip(terms, values, strict=True) if not np.isfinite(value).all()), "the model"
    )


def check_priors_are_drawable(model: pm.Model) -> None:
    """Raise ValueError for the first free variable of `model` whose prior cannot be sampled."""
    for variable in model.free_RVs:
        try:
            pm.draw(variable, mode="FAST_COMPILE", random_seed=0)
        except Exception as error:
            cause = str(error).splitlines()[0]
            raise ValueError(f"{variable.name!r} has an improper prior, or one that gives no draws: {cause}") from error


def _describe_invalid_prior(operation_names: set[str]) -> str:
    """Return why a prior built from `operation_names` has no normalised density, or an empty string."""
    if operation_names & _POINT_MASSES:
        return "has a prior with a point mass, so it is partly discrete; estimate each part as a model of its own"
    return _describe_unnormalised_density(operation_names, "prior")


def _describe_unnormalised_density(operation_names: set[str], role: str) -> str:
    """Return why a density of `operation_names` is unnormalised, or "". `role` is "prior" or "likelihood"."""
    if "CARRV" in operation_names:
        return f"has a CAR {role}, whose density PyMC leaves unnormalised; write it as pm.MvNormal with tau="
    if operation_names & _IMPROPER:
        return (
            f"has an improper {role}, so there is no evidence; replace ICAR, Flat or HalfFlat by a proper distribution"
        )
    if operation_names & LKJ_DISTRIBUTIONS and not _is_lkj_normalised():
        return f"has an LKJ {role}, whose density PyMC {pm.__version__} leaves unnormalised; upgrade PyMC"
    return ""


def _iterate_operation_names(variable: TensorVariable, model: pm.Model) -> Iterator[str]:
    """Yield the distribution names of `variable` and its constituents, such as mixture components."""
    for node in ancestors([variable], blockers=[other for other in model.basic_RVs if other is not variable]):
        if node.owner is None or (node is not variable and node in model.basic_RVs):
            continue
        yield type(op := node.owner.op).__name__
        if isinstance(op, CustomSymbolicDistRV):
            # Clipping a parameter is harmless. Only what is done to a draw counts.
            for inner in ancestors(op.inner_outputs):
                drawn = any(isinstance(source.type, RandomType) for source in ancestors([inner]))
                if drawn and inner.owner and getattr(inner, "dtype", "").startswith("float"):
                    yield type(getattr(inner.owner.op, "scalar_op", inner.owner.op)).__name__


@cache
def _is_lkj_normalised() -> bool:
    """PyMC 5 gives the constant the wrong sign. With n = 2 and η = 1 the correlation is uniform on (−1, 1)."""
    prior = pm.LKJCholeskyCov.dist(n=2, eta=1, sd_dist=pm.Exponential.dist(1.0), compute_corr=False)
    return math.isclose(pm.logp(prior, [1.0, 0.0, 1.0]).eval(mode="FAST_COMPILE"), -2 - math.log(2), abs_tol=1e-5)


def _get_default_transform(variable: TensorVariable) -> object:
    scratch = pm.Model(model=None)
    # PyMC already issued any warnings when the original variable was registered.
    with warnings.catch_warnings(action="ignore"):
        clone = scratch.register_rv(variable.owner.clone().outputs[variable.index], "twin")
    return scratch.rvs_to_transforms[clone]
