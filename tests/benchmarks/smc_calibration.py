"""Test the calibration of the standard errors of `estimate_evidence`. Print two tables, and exit 1 on failure.

    python tests/benchmarks/smc_calibration.py [MULTIMODAL_ROUNDS HIERARCHICAL_ROUNDS OTHER_ROUNDS]

Each group of cases runs for its number of rounds, 10 by default. Run i has seed i, and is logged to standard error.
At least 90% must be called reliable. Of those, errors ÷ standard errors must pass tests of mean 0 and of 95% coverage,
each at level 1e-4, and none may be over 5.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from validation import estimate_evidence, problems

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.smc import applied_models as applied
from tests.smc import hierarchical_models as hierarchical
from tests.smc import known_models as known
from tests.smc import multimodal_models as multimodal

LINEAR = ["one-weight", "well-conditioned", "wide", "random-10"]
APPLIED = {
    "Gamma(0.001, 0.001), zero counts": applied.build_zero_counts,
    "the same, among other counts": applied.build_zero_counts_among_others,
    "InverseGamma(0.001, 0.001)": applied.build_vague_variance,
    "Dirichlet(0.05)": applied.build_sparse_dirichlet,
    "Beta(100, 50)": applied.build_integer_beta,
    "galaxies, ordered": applied.build_galaxies,
    "Pima, 5 weights": applied.build_pima,
    "Pima, 6 weights": lambda: applied.build_pima(with_age=True),
    "Dyestuff in Bambi": applied.build_dyestuff_in_bambi,
    "Dyestuff, vague precisions": applied.build_dyestuff_with_vague_precisions,
    "12 alike groups, centred": applied.build_alike_groups,
    "8 distinct groups, non-centred": applied.build_distinct_groups,
    "radon, 85 groups": applied.build_radon,
}
MULTIMODAL = {
    "period, 40 random times": multimodal.build_period_model,
    "galaxies, unordered": lambda: applied.build_galaxies(ordered=False),
    "two modes in 10 dimensions": lambda: known.build_modes((0.1, 0.15), dimension=10),
}
HIERARCHICAL = {
    "random slopes": hierarchical.build_random_slope_model,
    "local level": hierarchical.build_local_level_model,
    "horseshoe": hierarchical.build_horseshoe_model,
    "300 random intercepts": hierarchical.build_random_intercept_model,
    "1,000 random intercepts": lambda: hierarchical.build_random_intercept_model(1000),
}


def build_groups():
    """Return each group's cases, as (name, model, true log Z, options of `estimate_evidence`)."""
    # Marginalisation would leave little or nothing to sample in these.
    sampled = []
    for problem in map(problems.get, [*problems.names("non-gaussian"), *LINEAR]):
        # SMC is too slow on the first. On the second its ladder misses the mode, and it is flagged.
        for method in ["importance"] if problem.name in ("random-10", "period-search") else ["importance", "smc"]:
            options = {"method": method, "marginalise": False}
            sampled.append((f"{problem.name} ({method})", problem.pymc_model(), problem.log_evidence, options))
    sampled += [(name, *build(), {"marginalise": False}) for name, build in APPLIED.items()]
    # These goals are at least ten times the uncertainty of the reference values.
    return {
        "multimodal": [(name, *build(), {"standard_error": 0.005}) for name, build in MULTIMODAL.items()],
        "hierarchical": [(name, *build(), {"standard_error": 0.01}) for name, build in HIERARCHICAL.items()],
        "other": sampled,
    }


def summarise_runs(runs):
    scores = runs["score"][runs["reliable"]]
    covered = int(np.sum(scores.abs() <= stats.norm.ppf(0.975)))
    return {
        "Runs": len(runs),
        "Reliable": len(scores),
        "Mean of error ÷ SE": scores.mean(),
        "Its SD": scores.std(),
        "Largest": scores.abs().max(),
        "95% coverage": covered / max(len(scores), 1),
        "p, mean 0": stats.ttest_1samp(scores, 0).pvalue,
        "p, coverage": stats.binomtest(covered, max(len(scores), 1), 0.95).pvalue,
    }


def print_table(rows):
    header = ["Case", *next(iter(rows.values()))]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for name, row in rows.items():
        print("|", name, "|", " | ".join(f"{value:.3g}" for value in row.values()), "|")
    print()


if __name__ == "__main__":
    round_counts = list(map(int, sys.argv[1:])) or [10, 10, 10]
    groups = zip(build_groups().items(), round_counts, strict=True)
    schedule = [(group, *case) for (group, cases), round_count in groups for case in cases * round_count]
    rows = []
    for seed, (group, name, model, expected, options) in enumerate(schedule):
        start = time.process_time()
        result = estimate_evidence(model, seed=seed, progressbar=False, **options)
        score = (result.log_evidence - expected) / result.standard_error
        rows.append({"case": name, "group": group, "score": score, "reliable": result.reliable})
        summary_line = f"{score:+.2f} × {result.standard_error:.4f}, {time.process_time() - start:.1f} CPU s"
        print(seed, name, summary_line, result.reason, sep="\t", file=sys.stderr, flush=True)
    runs = pd.DataFrame(rows)
    print_table({name: summarise_runs(own) for name, own in runs.groupby("case", sort=False)})
    overall = summarise_runs(runs)
    print_table({name: summarise_runs(own) for name, own in runs.groupby("group", sort=False)} | {"all": overall})
    is_calibrated = min(overall["p, mean 0"], overall["p, coverage"]) >= 1e-4 and overall["Largest"] <= 5
    sys.exit(0 if is_calibrated and overall["Reliable"] >= 0.9 * overall["Runs"] else 1)
