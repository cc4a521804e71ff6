"""Oracles for mixed models, which all work with the dense covariance of the targets."""
