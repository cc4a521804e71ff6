"""The structure of the prior covariance of the weights."""
