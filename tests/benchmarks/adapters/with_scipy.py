import numpy as np
from scipy.stats import multivariate_normal


def log_evidence(design, targets, alpha, beta):
    covariance = design @ design.T / alpha + np.eye(len(targets)) / beta
    return multivariate_normal(cov=covariance).logpdf(targets)
