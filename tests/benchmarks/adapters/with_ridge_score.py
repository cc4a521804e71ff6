from sklearn.linear_model import BayesianRidge

# Its score adds their density. With shapes of exactly 0, the step after the score could take the logarithm of 0.
NO_HYPERPRIOR = {"alpha_1": 1e-100, "alpha_2": 0, "lambda_1": 1e-100, "lambda_2": 0}


def log_evidence(design, targets, alpha, beta):
    if not design.shape[1]:
        raise NotImplementedError("it needs a column")
    model = BayesianRidge(max_iter=1, fit_intercept=False, compute_score=True, **NO_HYPERPRIOR)
    return model.set_params(lambda_init=alpha, alpha_init=beta).fit(design, targets).scores_[0]
