"""The Bayesian evidence (marginal likelihood) of linear-Gaussian models, in closed form.

Start with `LinearModel`. It gives the log evidence at a precision α of the weights and a precision β of the noise,
and `fit` finds the best of both. `integrate` averages over them instead, `compare` ranks models by that average, and
`all_subsets` weighs every choice of columns. `GroupedModel` gives each group of columns its own α, for splines, random
effects and relevance. `bases` builds designs, and `Summary` takes rows in chunks.

All this needs only NumPy and SciPy. The modules `evidence_core.sklearn` and `evidence_core.arviz` connect it to those
libraries, and the package `validation` checks it.

Examples
--------
>>> from evidence_core import LinearModel, bases, compare
>>> x, t = [0, 1, 2, 3, 4, 5], [3.1, 4.9, 7.2, 8.8, 11.1, 12.9]
>>> models = {f"degree {d}": LinearModel(bases.polynomial(x, d), t, intercept=True) for d in range(4)}
>>> compare(models).best.name
'degree 1'
"""

from evidence_core import bases
from evidence_core._covariance.noise import AR1Noise, GroupedNoise
from evidence_core._covariance.random_effects import RandomEffects
from evidence_core._covariance.variance_parameters import LevelEffects, VarianceParameters
from evidence_core._error_state import isolate_error_state as _isolate_error_state
from evidence_core._integrate.grouped.evidence import GroupedEvidence
from evidence_core._integrate.grouped.mixed_evidence import MixedEvidence
from evidence_core._integrate.integration import IntegratedEvidence, integrate
from evidence_core._optimise.many_targets import Fits, fit_targets
from evidence_core._optimise.optimum import Peak, Status
from evidence_core._optimise.reestimation import Reestimation
from evidence_core._reduction.summary import Summary
from evidence_core._subsets.enumeration import Subsets, all_subsets
from evidence_core.comparison import Comparison, compare
from evidence_core.grouped import GroupedFit, GroupedModel, GroupedPosterior, GroupedReestimation
from evidence_core.mixed import MixedFit, MixedPosterior
from evidence_core.model import LinearModel
from evidence_core.posterior import Draws, Fit, Posterior
from evidence_core.prediction import Coefficients, Mixture, Prediction
from evidence_core.priors import Gamma, GammaPriors, GPrior, GroupScales, HalfCauchy, NormalGamma, ZellnerSiow

__all__ = [
    "AR1Noise",
    "Coefficients",
    "Comparison",
    "Draws",
    "Fit",
    "Fits",
    "GPrior",
    "Gamma",
    "GammaPriors",
    "GroupScales",
    "GroupedEvidence",
    "GroupedFit",
    "GroupedModel",
    "GroupedNoise",
    "GroupedPosterior",
    "GroupedReestimation",
    "HalfCauchy",
    "IntegratedEvidence",
    "LevelEffects",
    "LinearModel",
    "MixedEvidence",
    "MixedFit",
    "MixedPosterior",
    "Mixture",
    "NormalGamma",
    "Peak",
    "Posterior",
    "Prediction",
    "RandomEffects",
    "Reestimation",
    "Status",
    "Subsets",
    "Summary",
    "VarianceParameters",
    "ZellnerSiow",
    "all_subsets",
    "bases",
    "compare",
    "fit_targets",
    "integrate",
]

_isolate_error_state(__name__, __all__)
