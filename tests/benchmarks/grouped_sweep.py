"""How often `GroupedModel.fit` is below a point that another method finds.

python tests/benchmarks/grouped_sweep.py starts [COUNT [FIRST_SEED]]   2 to 40 groups, against cheap starts and scans
python tests/benchmarks/grouped_sweep.py grid [COUNT [FIRST_SEED]]     2 or 3 groups, against a dense grid

In `starts`, the rival points are found by public calls and by scikit-learn, and evaluated at given precisions.
"""

import math
import sys
import warnings

import numpy as np
from sklearn.linear_model import ARDRegression

from evidence_core import GroupedModel, LinearModel
from validation.oracles.variance_grid import VarianceGrid

THRESHOLDS = {"starts": 1e-3, "grid": 1e-6}  # nats


def build_small_problem(seed):
    """Few rows, groups that overlap, columns of unlike sizes, and weights that need not follow the prior."""
    rng = np.random.default_rng(seed)
    rows, widths = rng.integers(6, 25), rng.integers(1, 7, size=2 + seed % 2)
    shared = rng.normal(size=(rows, 2))
    blocks = [
        (rng.normal(size=(rows, width)) + rng.choice([0, 1, 5]) * shared @ rng.normal(size=(2, width)))
        * np.exp(rng.choice([0, 1.5]) * rng.normal(size=width))
        for width in widths
    ]
    design = np.hstack(blocks)
    weights = rng.standard_t(2, widths.sum()) * np.repeat(rng.choice([0, 0.3, 1, 3], len(widths)), widths)
    targets = design / design.std(axis=0) @ weights + rng.normal(size=rows)
    groups = dict(enumerate(np.split(np.arange(widths.sum()), widths.cumsum()[:-1])))
    return {"design": design, "targets": targets, "groups": groups, "intercept": bool(rng.integers(2))}


def build_large_problem(seed):
    """Correlated columns in units from 1e-6 to 1e9, with contrasts. Even seeds have a group for each column."""
    rng = np.random.default_rng([21, seed])
    group_count = rng.integers(2, 41)
    widths = rng.choice([1, 1, 2, 3, 6], group_count) if seed % 2 else np.ones(group_count, int)
    column_count = widths.sum()
    row_count = max(int(column_count * rng.choice([0.7, 1.5, 3, 10])), 8)
    design = rng.normal(size=(row_count, column_count))
    design += rng.choice([0, 1, 5]) * rng.normal(size=(row_count, 3)) @ rng.normal(size=(3, column_count))
    weights = rng.standard_t(3, column_count) * np.repeat(rng.choice([0, 0, 0.3, 1], group_count), widths)
    for _ in range(rng.integers(3)):
        first, second = rng.choice(column_count, 2, replace=False)
        design[:, second] = design[:, first] + 0.05 * rng.normal(size=row_count)
        weights[[first, second]] += [-20, 20]
    targets = design @ weights + rng.choice([0.2, 1]) * rng.normal(size=row_count)
    exponents = [np.zeros(column_count), np.repeat(rng.uniform(-6, 9, group_count), widths)]
    exponents.append(rng.uniform(-6, 9, column_count))
    design *= 10 ** exponents[rng.choice(3, p=[0.25, 0.25, 0.5])]
    groups = dict(enumerate(np.split(np.arange(column_count), widths.cumsum()[:-1])))
    return {"design": design, "targets": targets, "groups": groups, "intercept": bool(rng.integers(2))}


def scan_one_group(problem, alphas, beta, group):
    """Return the best log Z along one group's precision, in which the other groups count as noise."""
    design, targets, columns = problem["design"], problem["targets"], problem["groups"][group]
    if problem["intercept"]:
        design, targets = design - design.mean(axis=0), targets - targets.mean()
    column_norms = np.linalg.norm(design, axis=0)
    sds = np.repeat(alphas, [len(each) for each in problem["groups"].values()]) ** -0.5
    sds[columns] = 0.0
    # Project the group's unit columns and the targets off the other groups' augmented columns.
    others = np.vstack([design[:, sds > 0] * sds[sds > 0] * beta**0.5, np.eye(np.count_nonzero(sds))])
    own = np.pad(np.column_stack([design[:, columns], targets]) * beta**0.5, [(0, others.shape[1]), (0, 0)])
    factor = np.linalg.qr(np.hstack([others, own]), mode="r")[others.shape[1] :, others.shape[1] :]
    low, high = 2 * np.log(column_norms[columns].min()) - 25, 2 * np.log(column_norms[columns].max()) + 15
    trials = np.exp(np.arange(low, high, 0.1))
    priors = np.eye(len(columns), len(columns) + 1) * np.sqrt(trials)[:, None, None]
    stacks = np.concatenate([np.broadcast_to(factor, (len(trials), *factor.shape)), priors], axis=1)
    pivots = np.abs(np.linalg.qr(stacks, mode="r").diagonal(axis1=1, axis2=2))
    values = len(columns) * np.log(trials) / 2 - np.log(pivots[:, :-1]).sum(axis=1) - pivots[:, -1] ** 2 / 2
    current = np.argmin(np.abs(np.log(trials / min(alphas[group], trials[-1]))))
    return trials[np.argmax(values)], values.max() - values[current]


def generate_rival_points(problem, model, fit):
    """Yield the name, α and β of each point that is cheap to find."""
    common = LinearModel(problem["design"], problem["targets"], intercept=problem["intercept"]).fit()
    yield "one precision", common.alpha, common.beta
    if common.alpha < math.inf and common.beta < math.inf:
        path = model.reestimate(alpha=common.alpha, beta=common.beta, max_steps=30)
        yield "fixed point", [values[-1] for values in path.alpha.values()], path.beta[-1]
    if len(problem["groups"]) == model.columns:
        with warnings.catch_warnings(action="ignore"):
            peer = ARDRegression(fit_intercept=problem["intercept"]).fit(problem["design"], problem["targets"])
        is_active = (peer.lambda_ > 0) & (peer.lambda_ < peer.threshold_lambda)  # Rounding can make one negative.
        yield "ARDRegression", np.where(is_active, peer.lambda_, np.inf), abs(peer.alpha_)
    if fit.beta < math.inf:
        alphas = np.array(list(fit.alpha.values()))
        scans = {group: scan_one_group(problem, alphas, fit.beta, group) for group in problem["groups"]}
        group = max(scans, key=lambda group: scans[group][1])
        yield "scan", fit.alpha | {group: scans[group][0]}, fit.beta


def compare_with_starts(seed):
    problem = build_large_problem(seed)
    model = GroupedModel(**problem)
    fit = model.fit()
    points = generate_rival_points(problem, model, fit)
    return max((model.log_evidence(alpha=alpha, beta=beta) - fit.log_evidence, name) for name, alpha, beta in points)


def compare_with_grid(seed):
    problem = build_small_problem(seed)
    return VarianceGrid(**problem).maximise() - GroupedModel(**problem).fit().log_evidence, "grid"


def main(kind, count=1000, first_seed=0):
    compare = {"starts": compare_with_starts, "grid": compare_with_grid}[kind]
    losses = 0
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        gap, name = compare(seed)
        if gap > THRESHOLDS[kind]:
            losses += 1
            print(f"Seed {seed}: {name} is higher by {gap:.3g} nat")
    print(f"fit() is over {THRESHOLDS[kind]:g} nat lower on {losses} of {count} problems.")


if __name__ == "__main__":
    main(*sys.argv[1:])
