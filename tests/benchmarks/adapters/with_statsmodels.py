import numpy as np
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter


def log_evidence(design, targets, alpha, beta):
    """The weights are a state that never moves, and each row of the design observes it once."""
    k = design.shape[1]
    if not k:
        raise NotImplementedError("it needs a state")
    kalman = KalmanFilter(k_endog=1, k_states=k, transition=np.eye(k), obs_cov=[[1 / beta]])
    kalman.bind(np.array(targets, dtype=float)[:, None])
    kalman["design"] = design.T[None]
    kalman.initialize_known(np.zeros(k), np.eye(k) / alpha)
    return kalman.loglike()
