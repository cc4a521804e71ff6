"""Decompositions for a grouped model, whose precisions are part of the prior, so that each is used at one α and β."""

from evidence_core._covariance.weight_prior import WeightPrior
from evidence_core._optimise.optimum import Optimum, maximise, optimise
from evidence_core._reduction.summary import Summary
from evidence_core._solvers.spectral.decomposition import Decomposition


def decompose_at_beta(summary: Summary, prior: WeightPrior, beta: float) -> Decomposition:
    """Return a decomposition that meets the accuracy guarantee at α = 1 and `beta`."""
    return Decomposition(summary, prior).specialise_at(1.0, beta)


def decompose_at_optimum(summary: Summary, prior: WeightPrior) -> tuple[Decomposition, Optimum]:
    """Return the α and β that maximise log Z, after a decomposition that meets the accuracy guarantee there."""
    decomposition = Decomposition(summary, prior)
    specialised = decomposition.specialise_at_maximum(lambda spectra: maximise(spectra, None, None)[0])
    return specialised or (decomposition, optimise(decomposition, None, None)[0])
