"""Models with several modes. Each builder returns the model and its log Z."""

import math

import numpy as np
import pymc as pm
from scipy import special, stats


def build_period_model():
    """A sinusoid of period 3.7 at 40 random times. Its peak holds a millionth of the prior of the period.

    The pilots converge on another peak, which is 35 nats lower. log Z is by quadrature over the frequency.
    """
    rng = np.random.default_rng(11)
    times = np.sort(rng.uniform(0, 1000, 40))
    targets = 2.5 * np.sin(math.tau * times / 3.7) + rng.normal(size=40)
    with pm.Model() as model:
        phases = math.tau * times / pm.Uniform("period", 1, 1000)
        amplitudes = pm.Normal("amplitudes", 0, 10, shape=2)
        pm.Normal("y", amplitudes[0] * pm.math.sin(phases) + amplitudes[1] * pm.math.cos(phases), observed=targets)

    def compute_log_density(frequency):
        covariance = np.eye(40) + 100 * np.cos(math.tau * frequency * (times[:, None] - times))
        return stats.multivariate_normal.logpdf(targets, cov=covariance) - math.log(999 * frequency**2)

    # The peak's SD is 5e-5, so this grid covers 20 SDs on each side.
    step = 1e-5
    frequencies = 1 / 3.7 + step * np.arange(-100, 101)
    return model, special.logsumexp(list(map(compute_log_density, frequencies))) + math.log(step)
