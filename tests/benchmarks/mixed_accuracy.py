"""The maximum of the restricted likelihood on 30 real models, beside lme4's or nlme's.

Usage: python tests/benchmarks/mixed_accuracy.py [RSCRIPT]. It fails if a maximum is over 1e-4 nat below the peer's.
"""

import sys

from mixed_models import ACCURACY_MODELS, build_model, fit_in_r, load_table

TOLERANCE = 1e-4


def main(rscript="Rscript"):
    differences = []
    print("| Data | Model | log Z | Less the peer's | Singular |\n|---|---|--:|--:|---|")
    for model in ACCURACY_MODELS:
        table = load_table(model)
        fit = build_model(model, table).fit()
        differences.append(fit.log_evidence - fit_in_r(model, table, rscript)[0])
        formula = model.describe() + ", AR(1)" * bool(model.ar1) + f", noise by {model.noise_by}" * bool(model.noise_by)
        cells = model.source, formula.replace("|", r"\|"), f"{fit.log_evidence:.6f}", f"{differences[-1]:.1e}"
        print("| " + " | ".join([*cells, ", ".join(fit.singular)]) + " |", flush=True)
    print(f"\nDifferences run from {min(differences):.1e} to {max(differences):.1e}.")
    return min(differences) < -TOLERANCE


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
