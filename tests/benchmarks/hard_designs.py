"""Hold the core to its promise on 10,000 hard designs, against ball arithmetic.

    python tests/benchmarks/hard_designs.py [DESIGNS]

Design i comes from seed i, and from nothing else. The report's own statements judge each one's posterior, and in turn
its predictions, its leave-one-out densities or its Zellner–Siow evidence. Half come in chunks. A miss is printed.
"""

import sys
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from validation import strategies
from validation.checks.claims import guarantee
from validation.checks.engine.context import CheckContext, OracleCache
from validation.strategies import Recipe
from validation.subjects import core_subject

FAMILIES = (*strategies.HARD, "random")


def recipe(seed):
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    rows = int(rng.integers(500, 700) if rng.random() < 0.02 else rng.integers(1, 41))
    columns = int(rng.integers(1, 17))
    options = [option for option in ("intercept", "noise_weights", "prior_mean") if rng.random() < 0.4]
    options += [[], [], ["diagonal"], ["matrix"]][rng.integers(4)]
    drawn = Recipe(
        rows,
        columns,
        family=family,
        options=tuple(options),
        signal=str(rng.choice(["present", "present", "absent", "orthogonal"])),
        signal_to_noise=int(rng.integers(-1, 15)),
        sharpness=int(rng.integers(0, 81)),
        beta_error=int(rng.integers(-3, 4)),
        design_unit=int(rng.integers(-12, 13)),
        target_unit=int(rng.integers(-12, 13)),
        seed=seed,
    )
    if family != "random":
        return drawn
    condition, grading, repeated, lost = (int(rng.integers(top)) for top in (17, 10, 3, min(rows, columns)))
    return replace(drawn, condition=condition, grading=grading, repeated=repeated, lost_rank=lost * (seed % 2))


def gaps(drawn):
    """Each gap, with the column of the table that it belongs in."""
    probe, case = CheckContext(core_subject(), OracleCache("digits")), drawn.build()
    chunked, further = divmod(drawn.seed // len(FAMILIES) % 6, 3)
    ways = slice(chunked, chunked + 1)
    for gap in guarantee.check_posterior(probe, case, ways):
        yield {"log_evidence": "log Z", "gamma": "γ"}.get(gap.label, "Posterior"), gap
    if further == 0:
        yield from (("Predictions", gap) for gap in guarantee.check_prediction(probe, case, ways))
    elif further == 1:
        yield from (("Leave-one-out", gap) for gap in guarantee.check_leave_one_out(probe, case, ways))
    elif drawn.rows > 2:
        for gap in guarantee.check_zellner(probe, case.but(prior_mean=None, prior_precision=None), ways):
            yield "Refused" if "refusal" in gap.label else "Zellner–Siow", gap


def main(designs):
    worst, counts = defaultdict(float), Counter()
    for seed in range(designs):
        drawn = recipe(seed)
        try:
            found = list(gaps(drawn))
            misses = [str(gap) for _, gap in found if gap.error_ratio > 1]
        except Exception as error:
            found, misses = [], [repr(error)]
        if misses:
            print(f"MISS {drawn}: {misses[0]}", flush=True)
        for family in (drawn.family, "All"):
            counts.update({(family, "Designs"): 1, (family, "Misses"): bool(misses)})
            counts[family, "Refused"] += any(name == "Refused" for name, _ in found)
            for name, gap in found:
                if gap.error_bound:  # a claim that is just true or false counts only among the misses
                    worst[family, name] = max(worst[family, name], gap.error_ratio)
    counted = ("Designs", "Misses", "Refused")
    shares = ("log Z", "γ", "Posterior", "Predictions", "Leave-one-out", "Zellner–Siow")
    print("| Family |", " | ".join(counted + shares), "|\n|---|" + "--:|" * len(counted + shares))
    for family in (*FAMILIES, "All"):
        cells = [f"{counts[family, name]:,}" for name in counted] + [f"{worst[family, name]:.1g}" for name in shares]
        print(f"| {family} |", " | ".join(cells), "|")
    return counts["All", "Misses"]


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(bool(main(int(sys.argv[1]) if sys.argv[1:] else 10_000)))
