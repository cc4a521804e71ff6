"""PyMC models that are not linear-Gaussian, each with a log Z known in closed form or by quadrature."""

import math

import numpy as np
import pymc as pm
from scipy import integrate, special, stats

from validation.problems.portable import generate_normals

Y = 1 + 2 * generate_normals("known models", 12)


def compute_log_integral(log_f, low, high):
    """Simpson's rule on a grid far finer than any feature of these smooth integrands."""
    grid = np.linspace(low, high, 40_001)
    logs = log_f(grid)
    return logs.max() + math.log(integrate.simpson(np.exp(logs - logs.max()), x=grid))


def build_beta_binomial(**prior):
    with pm.Model() as model:
        pm.Binomial("y", 40, pm.Beta("p", 0.5, 2.0, **prior), observed=3)
    return model, stats.betabinom.logpmf(3, 40, 0.5, 2.0)


def build_gamma_poisson(shape=2.0, rate=0.5):
    counts = np.array([3, 0, 7, 4, 2, 5])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", shape, rate), observed=counts)
    total = shape + counts.sum()
    prior = shape * math.log(rate) - special.gammaln(shape)
    return model, prior + special.gammaln(total) - total * math.log(rate + 6) - special.gammaln(counts + 1).sum()


def build_vague_gamma_poisson():
    """Half of this prior's draws underflow to 0."""
    return build_gamma_poisson(1e-3, 1e-3)


def build_unknown_variance():
    design = generate_normals("unknown variance", 12, 3)
    with pm.Model() as model:
        sd = pm.InverseGamma("variance", 2.0, 3.0) ** 0.5
        pm.Normal("y", design @ pm.Normal("w", 0, 2 * sd, shape=3), sd, observed=Y)
    return model, stats.multivariate_t(shape=1.5 * (np.eye(12) + 4 * design @ design.T), df=4).logpdf(Y)


def build_student_location():
    with pm.Model() as model:
        pm.StudentT("y", nu=3, mu=pm.Normal("mu", 0, 5), sigma=1, observed=Y)
    return model, compute_log_integral(
        lambda mu: stats.norm.logpdf(mu, 0, 5) + stats.t.logpdf(Y[:, None] - mu, 3).sum(0), -30, 30
    )


def build_logistic():
    x, y = np.linspace(-2, 2, 12), Y > 1
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Uniform("slope", -4, 4) * x, observed=y)
    signed = np.where(y, x, -x)[:, None]
    return model, compute_log_integral(lambda slope: special.log_expit(signed * slope).sum(0) - math.log(8), -4, 4)


def build_dirichlet_multinomial():
    concentration, counts = np.array([0.5, 1, 2, 3]), [0, 5, 2, 13]
    with pm.Model() as model:
        pm.Multinomial("y", 20, pm.Dirichlet("p", concentration), observed=counts)
    return model, stats.dirichlet_multinomial.logpmf(counts, concentration, 20)


def build_angle():
    with pm.Model() as model:
        pm.Potential("pull", 2 * pm.math.cos(pm.VonMises("angle", 3.0, 1.0) - 3.0))
    return model, math.log(special.i0(3) / special.i0(1))


def build_correlated_prior():
    covariance = 0.5 + np.eye(12)
    with pm.Model() as model:
        pm.Normal("y", pm.MvNormal("w", np.zeros(12), covariance), 1, observed=Y)
    return model, stats.multivariate_normal(cov=covariance + np.eye(12)).logpdf(Y)


def build_hierarchy(groups=8, noise=2.0, centred=True):
    """Centred, and with groups that barely differ, its posterior is a funnel."""
    y = 1.2 * noise * generate_normals("hierarchy", groups)
    with pm.Model() as model:
        log_sd = pm.Normal("log_sd", 0, 1.5)
        sd = pm.math.exp(log_sd)
        effects = pm.Normal("effects", 0, sd, shape=groups) if centred else sd * pm.Normal("z", shape=groups)
        pm.Normal("y", effects, noise, observed=y)

    def log_joint(s):
        return stats.norm.logpdf(s, 0, 1.5) + stats.norm.logpdf(y[:, None], 0, np.hypot(np.exp(s), noise)).sum(0)

    return model, compute_log_integral(log_joint, -15, 15)


def build_non_centred():
    return build_hierarchy(centred=False)


def build_modes(widths=(0.1, 0.15), dimension=4, apart=3.0):
    with pm.Model() as model:
        w = pm.Normal("w", 0, 3, shape=dimension)
        first, second = (pm.logp(pm.Normal.dist(c, s), w).sum() for c, s in zip((-apart, apart), widths, strict=True))
        pm.Potential("modes", pm.math.logaddexp(first, second))
    return model, special.logsumexp([dimension * stats.norm.logpdf(apart, 0, math.hypot(3, s)) for s in widths])


def build_conflict(distance=300.0):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w", 0, 1), 0.1, observed=pm.Data("distance", distance))
    return model, stats.norm.logpdf(distance, 0, math.hypot(1, 0.1))
