from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, WhiteKernel


def log_evidence(design, targets, alpha, beta):
    if not design.shape[1]:
        raise NotImplementedError("it needs a column")
    kernel = (1 / alpha) * DotProduct(sigma_0=0) + WhiteKernel(1 / beta)
    return GaussianProcessRegressor(kernel, optimizer=None).fit(design, targets).log_marginal_likelihood()
