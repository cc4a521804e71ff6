"""A mixed model in PyMC, in which every level's effects are sampled."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from validation.oracles.mixed.model import DenseModel, Parameters
from validation.oracles.variance_grid import project_to_contrasts


def build_mixed_model(model: DenseModel, parameters: Parameters) -> pm.Model:
    """Build `model`, which has random terms and AR(1) noise in series, at the given `parameters`.

    The rows become the innovations of the AR(1) recursion, and then contrasts that the flat directions cannot reach.
    """
    blocks = [model.columns[:, : model.weight_count]]
    for term, covariance in zip(model.terms, parameters.covariances, strict=True):
        factor = linalg.block_diag(*[np.linalg.cholesky(covariance)] * term.level_count)
        blocks.append(model.columns[:, term.columns][:, : len(factor)] @ factor)
    table = np.column_stack([*blocks, model.targets])
    order = np.lexsort((model.noise["time"], model.noise["series"]))
    table, time, series = table[order], np.take(model.noise["time"], order), np.take(model.noise["series"], order)
    correlations = np.where(np.diff(series) == 0, parameters.phi ** np.abs(np.diff(time)), 0)
    table[1:] -= correlations[:, None] * table[:-1]
    (signal,), observed, constant = project_to_contrasts(
        table[:, :-1],
        table[:, -1],
        groups={"effects": range(model.weight_count, table.shape[1] - 1)},
        noise_weights=1 / np.append(1, 1 - correlations**2),
    )
    with pm.Model() as pymc_model:
        effects = pm.Normal("standardised effects", shape=signal.shape[1])
        pm.Potential("flat directions", pt.as_tensor(np.float64(constant)))
        pm.Normal("targets", pt.dot(signal, effects), np.float64(parameters.beta**-0.5), observed=observed)
    return pymc_model
