"""The prior of each term's variance ratio g, where the term's weights are N(0, g σ² penalty⁻¹).

    numeric and categorical terms:   g ~ InverseGamma(1/2, r²/2)   (Rouder and others, 2012)
    random terms and smooths:        √g ~ HalfCauchy(r)            (Gelman, 2006)

The inverse gamma has no mass near zero, so it would give a random term or a smooth an SD that the data rule out.
"""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from validation.tables.options import PRIOR_SCALE_RANGE, RANDOM_PRIORS, TableError


class TermPrior(NamedTuple):
    """`scale` is r. The family is the inverse gamma unless `is_half_cauchy`."""

    scale: float
    is_half_cauchy: bool


_DEFAULT_PRIORS = {
    "numeric": TermPrior(1.0, is_half_cauchy=False),
    "categorical": TermPrior(0.5, is_half_cauchy=False),
    "random": TermPrior(0.5, is_half_cauchy=True),
    "smooth": TermPrior(0.5, is_half_cauchy=True),
}
_BAYESFACTOR_RANDOM_PRIOR = TermPrior(1.0, is_half_cauchy=False)


@dataclass(frozen=True)
class PriorOptions:
    """The arguments `prior_scale` and `random_prior` of `fit` and `compare`."""

    scale: float = 1.0
    random_prior: str = RANDOM_PRIORS[0]

    def __post_init__(self) -> None:
        if not (isinstance(self.scale, Real) and PRIOR_SCALE_RANGE[0] <= self.scale <= PRIOR_SCALE_RANGE[1]):
            raise TableError(f"--prior-scale takes a number from {PRIOR_SCALE_RANGE[0]:g} to {PRIOR_SCALE_RANGE[1]:g}.")
        if self.random_prior not in RANDOM_PRIORS:
            raise TableError(f"--random-prior takes {' or '.join(RANDOM_PRIORS)}, not {self.random_prior!r}.")

    def get_term_prior(self, kind: str) -> TermPrior:
        """Return the prior for a term of this `kind`."""
        is_bayesfactor = kind == "random" and self.random_prior == "bayesfactor"
        prior = _BAYESFACTOR_RANDOM_PRIOR if is_bayesfactor else _DEFAULT_PRIORS[kind]
        return prior._replace(scale=float(self.scale) * prior.scale)
