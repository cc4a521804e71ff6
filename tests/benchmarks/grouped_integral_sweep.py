"""Whether `integrate` is within its stated error of nested quadrature. Odd seeds take the default prior.

python tests/benchmarks/grouped_integral_sweep.py orthogonal [COUNT [FIRST_SEED]]    orthogonal groups in unlike units
python tests/benchmarks/grouped_integral_sweep.py overlapping [COUNT [FIRST_SEED]]   pairs of groups that share a signal
"""

import sys
import time

import numpy as np
from scipy.linalg import block_diag

from evidence_core import GroupedModel, GroupScales, HalfCauchy, integrate
from validation.oracles import group_integral
from validation.oracles.orthogonal_blocks import ERROR, OrthogonalIntegral


def build_orthogonal_problem(seed):
    """2 to 30 groups, up to 300 columns that are correlated within a group, and 1 to 2,000 rows to spare."""
    rng = np.random.default_rng([21, seed])
    widths = rng.choice([1, 1, 2, 3, 6, 20, 40], rng.integers(2, 31))
    while widths.sum() > 300:
        widths[np.argmax(widths)] //= 2
    intercept = bool(rng.integers(2))
    row_count = widths.sum() + intercept + rng.choice([1, 3, 8, 20, 60, 400, 2000])
    columns = rng.normal(size=(row_count, widths.sum()))
    bases = np.split(np.linalg.qr(columns - intercept * columns.mean(axis=0))[0], widths.cumsum()[:-1], axis=1)
    blocks, targets = [], rng.normal(size=row_count)
    for basis in bases:
        width = basis.shape[1]
        block = basis @ (np.eye(width) + rng.choice([0, 0.5]) * np.triu(rng.normal(size=(width, width))) / width**0.5)
        effect_sd = rng.choice([0, 1]) * 10 ** rng.uniform(-0.5, 2)
        targets += block @ (effect_sd * rng.normal(size=width) * (rng.random(width) < rng.choice([0.3, 1])))
        exponents = rng.uniform(-6, 9, width) if rng.random() < 0.4 else rng.uniform(-6, 9) + rng.normal(0, 0.3, width)
        blocks.append(block * 10**exponents)
    groups = dict(enumerate(np.split(np.arange(widths.sum()), widths.cumsum()[:-1])))
    return {"design": np.hstack(blocks), "targets": targets, "groups": groups, "intercept": intercept}


def build_orthogonal_case(seed):
    problem = build_orthogonal_problem(seed)
    prior, family, scale = (None, "half-cauchy", 0.5) if seed % 2 else (GroupScales(), "inverse-gamma", 1.0)
    expected = OrthogonalIntegral(**problem, priors=[(family, None)] * len(problem["groups"]), scale=scale)
    return problem, prior, expected.log_evidence, ERROR


def build_overlapping_case(seed):
    """1 to 6 pairs of groups, each pair on rows of its own. Both of a pair nearly span the same signal."""
    rng = np.random.default_rng([22, seed])
    family = "half-cauchy" if seed % 2 else "inverse-gamma"
    designs, targets, parts, groups = [], [], [], {}
    for _ in range(rng.integers(1, 7)):
        row_count, widths = rng.integers(12, 25), rng.integers(1, 5, 2)
        design = rng.normal(size=(row_count, widths.sum()))
        design[:, -1] = design[:, 0] + rng.choice([0.003, 0.05, 0.5]) * design[:, -1]
        designs.append(design)
        targets.append(rng.choice([0, 1, 10]) * (design[:, 0] + design[:, -1]) / 2 + rng.normal(size=row_count))
        pair = dict(enumerate(np.split(np.arange(widths.sum()), widths[:1])))
        parts.append(group_integral.IndependentPart(design, targets[-1], [(family, 1.0)] * 2, groups=pair))
        offset = sum(map(len, groups.values()))
        groups |= {len(groups) + index: offset + columns for index, columns in pair.items()}
    prior = GroupScales(dict.fromkeys(groups, HalfCauchy(1.0) if seed % 2 else 1.0))
    expected = group_integral.integrate(parts)
    problem = {"design": block_diag(*designs), "targets": np.concatenate(targets), "groups": groups}
    return problem, prior, expected["log_evidence"], expected["error"]


def compute_error_ratio(kind, seed):
    """Return the actual error over the stated one, the stated error, and the CPU seconds of the integral."""
    build_case = {"orthogonal": build_orthogonal_case, "overlapping": build_overlapping_case}[kind]
    problem, prior, expected, oracle_error = build_case(seed)
    start = time.process_time()
    result = integrate(GroupedModel(**problem), prior)
    return (
        abs(result.log_evidence - expected) / (result.error + oracle_error),
        result.error,
        time.process_time() - start,
    )


def main(kind, count=300, first_seed=0):
    rows = []
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        try:
            rows.append(compute_error_ratio(kind, seed))
        except ValueError as error:
            print(f"Seed {seed} is refused: {error}")
            continue
        if rows[-1][0] > 1:
            print(f"Seed {seed}: the actual error is {rows[-1][0]:.3g} times the stated {rows[-1][1]:.2g}")
    ratios, errors, seconds = np.transpose(rows)
    print(f"{int(count) - len(rows)} of {count} are refused, and {np.sum(ratios > 1)} exceed their stated error.")
    print(f"The largest actual error is {ratios.max():.2f} of the stated one.")
    print(f"Stated errors: median {np.median(errors):.1g}, largest {errors.max():.1g} nat.")
    print(f"CPU seconds: median {np.median(seconds):.2g}, largest {seconds.max():.2g}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
