"""Conversion between the variables that Bambi reports and the free variables of its PyMC model.

Bambi centres the predictors, so its PyMC intercept is the reported one plus mean(X) · coefficients. It also samples
a group-specific term as offset × scale, and omits the offset from its draws.
"""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors


def is_bambi_model(model: Any) -> bool:
    return any(base.__module__.startswith("bambi.") for base in type(model).__mro__)


def build_pymc_model(model: Any) -> pm.Model:
    """Return the PyMC model of a Bambi `model`. `set_priors` and `set_alias` leave a stale one, and clear `built`."""
    if not model.built:
        model.build()
    return model.backend.model


def shift_intercepts(model: Any, draws: dict[str, NDArray], sign: int) -> dict[str, NDArray]:
    """Add `sign` × mean(X) · coefficients to each intercept in `draws`, whose arrays are (chain, draw, ...).

    A `sign` of +1 converts Bambi's reported intercepts to the PyMC model's, and −1 converts back.
    """
    shifted = dict(draws)
    for component in model.backend.distributional_components.values():
        design = component.design_matrix_without_intercept
        if design is None:
            continue
        intercept_name = _get_term_name(component.component.intercept_term)
        coefficient_names = [_get_term_name(term) for term in component.component.common_terms.values()]
        if intercept_name not in draws:
            continue
        if missing := [name for name in coefficient_names if name not in draws]:
            raise ValueError(f"idata has no posterior draws of {missing[0]!r}, which {intercept_name!r} depends on")
        intercept = draws[intercept_name]
        # A categorical response has one intercept for each of its levels, on the last axis.
        shape = (*intercept.shape[:2], -1, intercept[0, 0].size)
        coefficients = np.concatenate([draws[name].reshape(shape) for name in coefficient_names], axis=2)
        shift = design.mean(axis=0) @ coefficients
        shifted[intercept_name] = intercept + sign * shift.reshape(intercept.shape)
    return shifted


def restore_offsets(pymc_model: pm.Model, posterior: xr.Dataset) -> xr.Dataset:
    """Return `posterior` with each omitted `<term>_offset`, which is the term divided by its scale."""
    for offset in pymc_model.free_RVs:
        term_name = offset.name.removesuffix("_offset")
        if offset.name in posterior or term_name not in posterior:
            continue
        parents = set(ancestors([pymc_model[term_name]], blockers=pymc_model.free_RVs))
        scale_names = [parent.name for parent in pymc_model.free_RVs if parent in parents and parent is not offset]
        if len(scale_names) == 1 and scale_names[0] in posterior:
            posterior = posterior.assign({offset.name: posterior[term_name] / posterior[scale_names[0]]})
    return posterior


def _get_term_name(term: Any) -> str:
    return term.alias or term.name
