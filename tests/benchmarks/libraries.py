"""Hold real libraries to the suite, at their default settings, and print the tables of docs/libraries.md.

    python tests/benchmarks/libraries.py [--mode quick] [--out DIR] [ADAPTER ...]

Each is run as it is, then under the tolerance that this first run names, and then with 0.01 nat added. The adapters
are in adapters/. tinygp comes with the `benchmark` extra.
"""

import argparse
import sys
import warnings
from functools import partial
from importlib import import_module, metadata
from pathlib import Path

import numpy as np

from validation import validate
from validation.oracles.ball import certify
from validation.oracles.scan import scan
from validation.report import diagnosis

sys.path.insert(0, str(Path(__file__).resolve().parent / "adapters"))

LIBRARIES = {
    "with_scipy": ("scipy", "`multivariate_normal`"),
    "with_sklearn_gp": ("scikit-learn", "`GaussianProcessRegressor`"),
    "with_ridge_score": ("scikit-learn", "`BayesianRidge`, its score"),
    "with_pymc": ("pymc", "`gp.Marginal`"),
    "with_statsmodels": ("statsmodels", "`KalmanFilter`"),
    "with_tinygp": ("tinygp", "`GaussianProcess`, on JAX"),
    "with_ridge_fit": ("scikit-learn", "`BayesianRidge`, its fit"),
}
ADDED = 0.01
CONDITIONS = (0, 3, 6, 9)  # powers of ten
# Each is the design, the targets and, for log Z, α and β.
COUNTEREXAMPLES = {
    "with_statsmodels": ([[1e-7]], [1e-7], 1.0, 1e14),
    "with_ridge_fit": ([[10, 0], [0, 1], [0, 0]], [20, 20, 1]),
    "with_sklearn_gp": ([[1e-6]], [1e-6], 1.0, 1e12),
    "with_pymc": ([[1e-4]], [1e-4], 1.0, 1e8),
    "with_scipy": ([[1e5], [0]], [1, 1], 1.0, 1.0),
    "with_ridge_score": ([[1e9, 1, 0], [1e9, 0, 1]], [1, 2], 1.0, 1.0),
    "with_tinygp": ([[1e4], [1e4]], [1, 1], 1.0, 1.0),
}


def with_error(adapter, *case):
    return import_module(adapter).log_evidence(*case) + ADDED


def row(adapter, mode, out):
    def run(name, subject, **settings):
        report = validate(subject, mode=mode, out=out and out / adapter / name, progress=False, **settings)
        print(f"\n== {adapter}, {name}\n{report}", file=sys.stderr)
        return report

    package, what = LIBRARIES[adapter]
    as_it_is = run("as-it-is", adapter)
    records = {record.id: record for record in as_it_is.records}
    tolerance = max(record.numbers.get("passes_at", 0) for record in records.values())
    link = f"[{what}](../tests/benchmarks/adapters/{adapter}.py)"
    cells = [f"{package} {metadata.version(package)}", link, f"{tolerance:g}" if tolerance else "rounding"]
    if diagnosis.INCORRECT in map(
        diagnosis.classify_failure, filter(judges_mathematics, diagnosis.list_failures(as_it_is.document))
    ):
        cells[-1] = "none"
    settings = {"tolerance": tolerance, "mathematics_only": True}
    cells.append(run("declared", adapter, **settings).verdict)
    if sweep := records.get("accuracy/conditioning/log-evidence"):
        cells.append(run("added", partial(with_error, adapter), **settings).verdict)
        cells.append(", ".join(f"{sweep.numbers['curve']['digits'][power]:.0f}" for power in CONDITIONS))
    else:
        cells += ["", ""]
    return f"| {' | '.join(cells)} |"


def judges_mathematics(entry):
    return entry["tier"] == "mathematics"


def rows(matrix):
    return "; ".join(" ".join(f"{entry:g}" for entry in row) for row in matrix)


def counterexample(adapter, design, targets, *precisions):
    """What the library gives, and what is right: log Z, or for a fit the log Z that it reaches."""
    module, data = import_module(adapter), (np.array(design, float), np.array(targets, float))
    if not precisions:
        return f"{certify(*data, *module.fit(*data)).log_evidence:.4f}", scan(*data).log_evidence
    try:
        found = f"{float(module.log_evidence(*data, *precisions)):.4f}"
    except ValueError as error:
        found = f"`{type(error).__name__}`"
    return found, certify(*data, *precisions).log_evidence


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapters", nargs="*", default=list(LIBRARIES), metavar="ADAPTER")
    parser.add_argument("--mode", default="quick")
    parser.add_argument("--out", type=Path, help="keep each report under this folder")
    args = parser.parse_args()
    print("| Library | Code, linked to its adapter | Tolerance (nats) | Well-conditioned designs ", end="")
    print("| With 0.01 nat added | Correct digits |")
    print("|---|---|--:|---|---|---|")
    for adapter in args.adapters:
        print(row(adapter, args.mode, args.out), flush=True)
    warnings.simplefilter("ignore")
    print("\n| Code | Φ | t | α, β | Result | Exact |\n|---|---|---|---|--:|--:|")
    for adapter in args.adapters:
        design, targets, *precisions = case = COUNTEREXAMPLES[adapter]
        found, right = counterexample(adapter, *case)
        given = ", ".join(f"{precision:g}" for precision in precisions) or "fitted"
        print(f"| {LIBRARIES[adapter][1]} | {rows(design)} | {rows([targets])} | {given} | {found} | {right:.4f} |")


if __name__ == "__main__":
    main()
