"""Small data sets for which others have published values. published.json credits each."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

NIST = ("Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6)))
#: Log Z with the density as predictor, and with the adjusted density. The first pair is from the radiata notebook of
#: `harmonic` (McEwen and others), and the second from the `LinReg` help page of RcppSMC.
RADIATA = {"friel-wyse": ("-310.12828554", "-301.70460213"), "williams": ("-309.9", "-301.4")}
#: Log Bayes factors against the intercept alone at g = 13, from the R package BAS (M. Clyde).
HALD = {
    (0, 1): "11.72735",
    (0, 3): "11.3597547",
    (0, 1, 3): "10.6354335",
    (0, 1, 2): "10.6322138",
    (0, 1, 2, 3): "9.31845348",
}
HALD_INCLUSION = ("0.9019245", "0.6895830", "0.4652762", "0.6329266")
#: The restricted log likelihood at its maximum, from lme4 2.0.6 and, for mcycle, mgcv 1.9.4.
REML = {
    "Dyestuff": -159.8271384,
    "Dyestuff2": -80.9141389,
    "sleepstudy": -893.2325427,
    "sleepstudy with slopes": -871.8346468,
    "Penicillin": -165.4302945,
    "mcycle": -614.5687232,
}


@cache
def load_values(name: str) -> dict[str, Any]:
    """Load data set `name`. One of NIST's includes the certified `coefficients`, their `sds` and the `noise_sd`."""
    return json.loads(files(__package__).joinpath("published.json").read_bytes())[name]


def load_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the predictors of data set `name`, as columns, and its response."""
    return np.array(load_values(name)["x"]).T, np.array(load_values(name)["y"])


def load_nist(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the design and the response of NIST's model `name`."""
    x, y = load_table(name)
    return np.column_stack([np.ones(len(y)), x]) if name == "Longley" else x ** np.array(load_values(name)["powers"]), y


def load_radiata(version: str, column: int) -> tuple[np.ndarray, np.ndarray, dict[str, Any], dict[str, Any]]:
    """Return the design, the targets, the prior on the precisions and the options for predictor `column`."""
    x, y = load_table(f"radiata-{version}")
    design = np.column_stack([np.ones(len(y)), x[:, column] - x[:, column].mean()])
    prior: dict[str, Any] = {"kind": "normal-gamma", "shape": 3.0, "rate": 180_000.0}
    precision = [0.06, 6.0]
    if version == "williams":
        prior, precision = {"kind": "gamma", "alpha": 1.0, "beta": [3.0, 180_000.0]}, [1e-6, 1e-4]
    return design, y, prior, {"prior_mean": np.array([3000.0, 185.0]), "prior_precision": np.array(precision)}


def load_reml(name: str) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Return the design, the targets and the options of the model whose value is `REML[name]`."""
    x, y = load_table(name.split()[0])
    if name == "mcycle":
        knots = x.min() + np.ptp(x) / 17 * np.arange(-3, 21)
        differences = np.diff(np.eye(20), 2, axis=0)
        options = {"groups": {"curve": list(range(20))}, "penalties": {"curve": (differences.T @ differences).tolist()}}
        return BSpline.design_matrix(x[:, 0], knots, 3, extrapolate=True).toarray(), y, options
    blocks = [1.0 * (column[:, None] == np.unique(column)) for column in x.T[: 1 + (name == "Penicillin")]]
    if name.endswith("slopes"):
        blocks.append(blocks[0] * x[:, 1:])
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    groups = {f"term {i}": list(range(edges[i], edges[i + 1])) for i in range(len(blocks))}
    days = [x[:, 1:]] if name.startswith("sleepstudy") else []
    return np.hstack(blocks + days), y, {"groups": groups, "intercept": True}
