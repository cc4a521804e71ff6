"""The integral over any number of groups' precisions, for a model whose parts share nothing but the noise level.

Each part has rows and columns of its own, and few enough groups for a dense grid. Alone it has an evidence Z_p, and
a posterior density f_p of s = log σ². The prior is flat in s, and given s the parts are independent, so

    Z = Π Z_p · ∫ Π f_p(s) ds

With one part that integral is 1. It is done by the trapezoid rule, and the moments by the law of total variance.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from validation.oracles.variance_grid import GroupPrior, VarianceGrid

ERROR = 1e-6  # of each part's log Z, at this step and this range in log g
_STEP, _MAX_LOG_RATIO = 0.6, 19.0


class IndependentPart:
    """`priors` has an entry for each group. The options are those of `VarianceGrid`."""

    def __init__(self, design: np.ndarray, targets: np.ndarray, priors: Sequence[GroupPrior], **options: Any) -> None:
        grid = VarianceGrid(design, targets, **options)
        self.dof = grid.dof
        self.log_evidence, self.probabilities, self.ratios, self.distances = grid.integrate(
            priors, _STEP, _MAX_LOG_RATIO
        )
        rows = np.column_stack([design, np.ones((len(design), int(options.get("intercept", False))))])
        weighted = rows.T * options.get("noise_weights", 1.0)
        penalties = np.zeros((len(priors), len(weighted), len(weighted)))
        for penalty, (name, columns) in zip(penalties, options["groups"].items(), strict=True):
            penalty[np.ix_(columns, columns)] = options.get("penalties", {}).get(name, np.eye(len(columns)))
        # The posterior at each node, with σ = 1.
        self.covariances = np.linalg.inv(weighted @ rows + np.tensordot(1 / self.ratios, penalties, 1))
        self.means = self.covariances @ (weighted @ targets)
        unresolved = np.tensordot(self.covariances, penalties, ((1, 2), (1, 2))) / self.ratios
        self.gammas = np.linalg.matrix_rank(penalties) - unresolved

    def compute_joint_density(self, log_noises: np.ndarray) -> np.ndarray:
        """Return the joint density of `log_noises` and the nodes. Given a node, 1/σ² is gamma distributed."""
        variates = np.exp(-log_noises)[:, None] * self.distances / 2
        return self.probabilities * np.exp(self.dof / 2 * np.log(variates) - variates - math.lgamma(self.dof / 2))


def integrate(parts: Sequence[IndependentPart]) -> dict[str, Any]:
    """Return log Z and the posterior moments, with the weights and the groups in the order of `parts`."""
    dof = sum(part.dof for part in parts)
    centre = math.log(sum(part.probabilities @ part.distances for part in parts) / dof)
    step = math.sqrt(2 / dof) / 2  # half the SD of s
    log_noises = centre + step * np.arange(-20, 40)
    joints = [part.compute_joint_density(log_noises) for part in parts]
    densities = np.prod([joint.sum(axis=1) for joint in joints], axis=0)
    probabilities, noises = densities / densities.sum(), np.exp(log_noises)

    means, covariances, gammas, log_ratios = [], [], [], []
    for part, joint in zip(parts, joints, strict=True):
        given_noise = joint / joint.sum(axis=1, keepdims=True)
        nodes, conditional_means = probabilities @ given_noise, given_noise @ part.means
        within = np.tensordot(probabilities * noises @ given_noise, part.covariances, 1)
        covariances.append(
            within + part.means.T * nodes @ part.means - conditional_means.T * probabilities @ conditional_means
        )
        means.append(conditional_means)
        gammas.append(nodes @ part.gammas)
        log_ratios.append(nodes @ np.log(part.ratios))
    mean = probabilities @ np.hstack(means)
    offsets = np.hstack(means) - mean
    return {
        "log_evidence": sum(part.log_evidence for part in parts) + math.log(step * densities.sum()),
        "error": len(parts) * ERROR,
        "mean": mean,
        "covariance": linalg.block_diag(*covariances) + offsets.T * probabilities @ offsets,
        "noise_variance": probabilities @ noises,
        "gamma": np.concatenate(gammas),
        "group_sd": np.exp((np.concatenate(log_ratios) + probabilities @ log_noises) / 2),
    }
