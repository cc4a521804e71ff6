"""REML fits of small published data sets, from lme4 2.0.6, nlme 3.1.170 and glmmTMB 1.1.14."""

from typing import Any

import numpy as np

from validation.oracles.published import load_table

#: The restricted log likelihood at its maximum, and the estimates under the labels of `DenseModel.list_entries`.
FITS: dict[str, tuple[float, dict[str, float]]] = {
    "sleepstudy": (
        -871.8141360,
        {
            "SD 0 of unit": 24.74066,
            "SD 1 of unit": 5.922138,
            "correlation 0, 1 of unit": 0.065551,
            "the noise SD": 25.59180,
        },
    ),
    "Oxide": (-227.0110347, {"SD 0 of unit": 11.39796, "SD 0 of subunit": 5.988803, "the noise SD": 3.545330}),
    "Machines": (-107.8437840, {"SD 0 of unit": 4.781051, "SD 0 of subunit": 3.729538, "the noise SD": 0.9615766}),
    "LakeHuron": (-108.9152062, {"φ": 0.8247674, "the noise SD": 1.260554}),
    "Ovary": (-775.2233488, {"SD 0 of unit": 2.807268, "φ": 0.6074423, "the noise SD": 3.665450}),
    "InsectSprays": (
        -177.8599249,
        {f"noise ratio {k}": ratio for k, ratio in enumerate([0.905015, 0.418535, 0.530372, 0.367007, 1.316561], 1)}
        | {"the noise SD": 4.719391},
    ),
    "BCG": (-13.28246348, {"covariance 0, 0 of unit": 0.07634796}),
}


def load_model(name: str) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Return the design, the targets and the options of the model whose fit is `FITS[name]`."""
    x, y = load_table(name)
    labels = x[:, 0].astype(int).tolist()
    terms: dict[str, Any] = {"unit": {"levels": labels}}
    options: dict[str, Any] = {"intercept": True, "random_effects": terms}
    match name:
        case "sleepstudy":
            terms["unit"]["slopes"] = x[:, 1:].tolist()
            return x[:, 1:], y, options
        case "Oxide" | "Machines":
            terms["subunit"] = {"levels": (10 * x[:, 0] + x[:, 1]).tolist()}
            return _build_dummies(x[:, 1]) if name == "Machines" else x[:, :0], y, options
        case "LakeHuron":
            return x, y, {"intercept": True, "noise": {"time": labels}}
        case "Ovary":
            angles = 2 * np.pi * x[:, 1:]
            noise = {"time": list(range(len(y))), "series": labels}
            return np.hstack([np.sin(angles), np.cos(angles)]), y, options | {"noise": noise}
        case "InsectSprays":
            return _build_dummies(x[:, 0]), y, {"intercept": True, "noise": {"levels": labels}}
        case _:  # BCG, where y is the number of vaccinated people who fell ill
            latitude, vaccinated, other_cases, others = x[:, 1:].T
            variances = 1 / y - 1 / vaccinated + 1 / other_cases - 1 / others
            log_risk_ratios = np.log(y / vaccinated / (other_cases / others))
            return latitude[:, None], log_risk_ratios, options | {"noise_weights": 1 / variances}


def _build_dummies(labels: np.ndarray) -> np.ndarray:
    return 1.0 * np.equal.outer(labels, np.unique(labels)[1:])
