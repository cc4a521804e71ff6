"""Summarise the posterior of the variance parameters and of the random effects."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from validation.tables.regression.noise import AutoregressiveTerm, GroupedNoiseTerm
from validation.tables.regression.posterior import FormulaPosterior
from validation.tables.regression.records import (
    SD_INTERVAL_PROBABILITY,
    CovarianceParameter,
    RandomEffectEstimates,
    TermScale,
)
from validation.tables.regression.terms import Term

_PROBABILITIES = (0.5, (1 - SD_INTERVAL_PROBABILITY) / 2, (1 + SD_INTERVAL_PROBABILITY) / 2)


def summarise_variances(
    terms: Sequence[Term], posterior: FormulaPosterior
) -> tuple[tuple[TermScale, ...], tuple[CovarianceParameter, ...]]:
    """Return the SDs of `terms` and of the random effects, with smooths last, and the other covariance parameters."""
    evidence, covariance = posterior.evidence, posterior.covariance
    if covariance.is_mixed:
        quantiles = [evidence.quantile(probability) for probability in _PROBABILITIES]
        group_quantiles = [each.group_sd for each in quantiles]
    else:
        quantiles = []
        group_quantiles = [evidence.group_sd_quantile(probability) for probability in _PROBABILITIES]
    gammas = evidence.gamma
    scales = []
    for index, term in enumerate(terms):
        median, low, high = (each[index] for each in group_quantiles)
        sd = evidence.group_sd[index]
        scales.append(TermScale(term.name, term.kind, sd, median, low, high, gammas[index], term.basis_size))
    for random_term in covariance.random_terms:
        name = random_term.name
        for index, effect in enumerate(random_term.effect_names):
            median, low, high = (float(each.sd[name][index]) for each in quantiles)
            sd = float(evidence.geometric_mean_sd[name][index])
            scales.append(TermScale(name, "random", sd, median, low, high, gammas[name], None, effect))
    scales.sort(key=lambda scale: scale.kind == "smooth")
    return tuple(scales), tuple(_generate_parameters(posterior, quantiles))


def _generate_parameters(posterior: FormulaPosterior, quantiles: Sequence) -> Iterator[CovarianceParameter]:
    """`quantiles` has the core's `VarianceParameters` at each of `_PROBABILITIES`."""
    for term in posterior.covariance.random_terms:
        for (i, first), (j, second) in combinations(enumerate(term.effect_names), 2):
            values = (float(each.correlation[term.name][i, j]) for each in quantiles)
            yield CovarianceParameter(term.name, "correlation", f"{first}, {second}", *values)
    match posterior.covariance.noise:
        case AutoregressiveTerm(name=name, grid=grid):
            values = (float(each.phi) for each in quantiles)
            yield CovarianceParameter(name, "autocorrelation", f"lag {grid.step:.4g}", *values)
        case GroupedNoiseTerm(grouping):
            for level, label in enumerate(grouping.labels[1:], 1):
                values = (float(each.noise_ratios[level]) for each in quantiles)
                yield CovarianceParameter(grouping.name, "noise SD ratio", f"{label} vs {grouping.labels[0]}", *values)


def summarise_random_effects(posterior: FormulaPosterior) -> Iterator[RandomEffectEstimates]:
    for term in posterior.covariance.random_terms:
        effects = posterior.evidence.effects[term.name]
        for effect, means, sds in zip(term.effect_names, effects.mean.T.tolist(), effects.sd.T.tolist(), strict=True):
            yield RandomEffectEstimates(term.name, effect, term.grouping.labels, tuple(means), tuple(sds))
