import jax
from tinygp import GaussianProcess, kernels


@jax.jit
def log_evidence(design, targets, alpha, beta):
    return GaussianProcess((1 / alpha) * kernels.DotProduct(), design, diag=1 / beta).log_probability(targets)
