from sklearn.linear_model import BayesianRidge


def fit(design, targets):
    model = BayesianRidge(fit_intercept=False).fit(design, targets)
    return model.lambda_, model.alpha_  # Its names for α and β.
