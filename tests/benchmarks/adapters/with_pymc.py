from functools import cache

import numpy as np
import pymc as pm

COLUMNS = 256  # The covariance function needs their number beforehand, and columns of zeros change nothing.


@cache
def compiled():
    with pm.Model() as model:
        x, t = pm.Data("x", np.zeros((2, COLUMNS))), pm.Data("t", np.zeros(2))
        alpha, beta = pm.Flat("alpha"), pm.Flat("beta")
        process = pm.gp.Marginal(cov_func=(1 / alpha) * pm.gp.cov.Linear(COLUMNS, c=0))
        process.marginal_likelihood("y", X=x, y=t, sigma=beta**-0.5)
    return model, model.compile_logp()


def log_evidence(design, targets, alpha, beta):
    model, logp = compiled()
    model.set_data("x", np.pad(design, [(0, 0), (0, COLUMNS - design.shape[1])]))
    model.set_data("t", targets)
    return logp({"alpha": alpha, "beta": beta})
