"""Monte Carlo estimates of the log marginal likelihood of a PyMC model, from its log density and prior draws.

`target` is the samplers' interface to the model; `gaussian_layer` integrates its Gaussian variables in closed form.
Adaptive tempering locates the posterior (`pilot`), `audit` searches for missed modes, and the proposals are then
frozen. New particles give log Z and its standard error, by importance sampling (`tuning`, `importance`) or by SMC
through the pilot's temperatures (`ladder`). `run` sequences these steps, and `diagnostics` decides reliability.
"""

from validation.smc.comparison import EstimateComparison, compare_estimates
from validation.smc.diagnostics import Diagnostics
from validation.smc.estimate import estimate_evidence
from validation.smc.result import EvidenceEstimate, Ladder

__all__ = ["Diagnostics", "EstimateComparison", "EvidenceEstimate", "Ladder", "compare_estimates", "estimate_evidence"]
