"""Time of `estimate_evidence`, once PyMC is loaded. Prints a Markdown table.

    python tests/benchmarks/smc_speed.py [marginalised]

With the argument it leaves out the cases in which every variable is sampled.
"""

import sys
from functools import partial
from pathlib import Path

from timer import once

from validation import estimate_evidence, problems

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.smc import applied_models as applied
from tests.smc import hierarchical_models as hierarchical


def build_linear_case(rows, columns, alpha=1.0):
    problem = problems.gaussian(rows, columns, alpha)
    return problem.pymc_model(), problem.log_evidence


MARGINALISED_CASES = [
    ("Correlated random slopes, 18 subjects", hierarchical.build_random_slope_model),
    ("Horseshoe, 10 weights", hierarchical.build_horseshoe_model),
    *((f"Local level, {n:,} steps", partial(hierarchical.build_local_level_model, n)) for n in (100, 5000)),
    *((f"{n:,} random intercepts", partial(hierarchical.build_random_intercept_model, n)) for n in (300, 1000, 5000)),
]
SAMPLED_CASES = [
    *(
        (f"Linear, {n} × {k}", partial(build_linear_case, n, k), {})
        for n, k in [(50, 3), (100, 10), (200, 30), (300, 100)]
    ),
    ("Linear, 100 × 5, prior SD 1e8 noise SDs", partial(build_linear_case, 100, 5, 4e-16), {}),
    ("Dyestuff in Bambi, 6 groups", applied.build_dyestuff_in_bambi, {}),
    ("Radon, 85 groups, 919 rows", applied.build_radon, {"standard_error": 0.01}),
    (
        "100 groups that differ widely, 3,000 rows",
        partial(applied.build_distinct_groups, 100),
        {"standard_error": 0.01},
    ),
    *((f"Linear, {n} × {k}", partial(build_linear_case, n, k), {"method": "smc"}) for n, k in [(50, 3), (100, 10)]),
]

if __name__ == "__main__":
    cases = [(name, build, {"standard_error": 0.01}) for name, build in MARGINALISED_CASES]
    if sys.argv[1:] != ["marginalised"]:
        cases += [(name, build, settings | {"marginalise": False}) for name, build, settings in SAMPLED_CASES]
    estimate_evidence(problems.get("one-weight").pymc_model(), seed=0)
    print("| Model | Method | Integrated | Error | Standard error | Reliable | Evaluations | Seconds | CPU seconds |")
    print("|---|---|--:|--:|--:|---|--:|--:|--:|")
    for name, build, settings in cases:
        model, exact = build()
        seconds, cpu_seconds, result = once(partial(estimate_evidence, model, seed=0, **settings))
        print(
            f"| {name} | {settings.get('method', 'importance')} | {sum(result.marginalised.values()):,} "
            f"| {result.log_evidence - exact:+.4f} | {result.standard_error:.4f} "
            f"| {'yes' if result.reliable else 'no'} | {result.evaluations:,} | {seconds:.1f} | {cpu_seconds:.1f} |",
            flush=True,
        )
