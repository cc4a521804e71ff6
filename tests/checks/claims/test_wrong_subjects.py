"""Implementation errors that the fixed cases of a quick run must detect, whatever the seed."""

import numpy as np
import pytest

from evidence_core import LinearModel
from validation.checks import checks_for
from validation.subjects import control, core_subject

pytestmark = pytest.mark.slow

compute_log_evidence = control.log_evidence


def misread_fortran_order(design, *rest):
    return compute_log_evidence(design.ravel(order="K").reshape(design.shape), *rest)


def ignore_stride(design, targets, *rest):
    buffer = targets if targets.base is None else targets.base.ravel()
    return compute_log_evidence(design, buffer[: len(targets)], *rest)


def truncate_to_integers(design, targets, alpha, beta):
    scaled = np.empty_like(design)
    scaled[:] = design * np.sqrt(beta)
    return compute_log_evidence(scaled / np.sqrt(beta), targets, alpha, beta)


def mutate_inputs(design, targets, *rest):
    targets *= -1
    return compute_log_evidence(design, targets, *rest)


def read_stale_cache(design, targets, *rest, cache={}):  # noqa: B006
    _, design, targets = cache.setdefault(id(design), (design, design.copy(), targets.copy()))
    return compute_log_evidence(design, targets, *rest)


def assume_orthogonal_dummies(design, targets, alpha, beta):
    if not np.isin(design, [0, 1]).all():
        return compute_log_evidence(design, targets, alpha, beta)
    diagonal, cross = alpha + beta * design.sum(axis=0), beta * targets @ design
    squares = beta * targets @ targets - np.sum(cross**2 / diagonal)
    return (len(targets) * np.log(beta / (2 * np.pi)) - np.log(diagonal / alpha).sum() - squares) / 2


def average_equal_rows(design, targets, *rest):
    groups = np.unique(design, axis=0, return_inverse=True)[1].ravel()
    if len(targets) < 20 or groups.max() < 8:  # skip the repeated blocks of the log n checks
        return compute_log_evidence(design, targets, *rest)
    return compute_log_evidence(design, (np.bincount(groups, targets) / np.bincount(groups))[groups], *rest)


def drop_zero_counts(design, targets, *rest):
    retained_rows = (targets != 0) | (design % 1 != 0).any() | (len(targets) < 20)
    return compute_log_evidence(design[retained_rows], targets[retained_rows], *rest)


def clip_outliers(design, targets, *rest):
    limit = 20 * np.median(np.abs(targets)) if len(targets) > 20 else np.inf
    return compute_log_evidence(design, targets.clip(-limit, limit), *rest)


def transpose_large_square(design, *rest):
    return compute_log_evidence(design.T if design.shape[0] == design.shape[1] > 16 else design, *rest)


def drop_last_block(design, targets, alpha, beta):
    retained_rows = len(targets) - len(targets) % 4096 or len(targets)
    return LinearModel(design[:retained_rows], targets[:retained_rows]).log_evidence(alpha=alpha, beta=beta)


CHECK_IDS_BY_MUTANT = {
    misread_fortran_order: "identity/layouts",
    ignore_stride: "identity/layouts",
    truncate_to_integers: "identity/integers",
    mutate_inputs: "identity/untouched",
    read_stale_cache: "identity/fresh",
    assume_orthogonal_dummies: "accuracy/everyday",
    average_equal_rows: "accuracy/everyday",
    drop_zero_counts: "accuracy/everyday",
    clip_outliers: "accuracy/everyday",
    transpose_large_square: "accuracy/everyday",
    drop_last_block: "accuracy/long",
}


@pytest.mark.parametrize("mutant", CHECK_IDS_BY_MUTANT, ids=lambda mutant: mutant.__name__)
def test_a_quick_run_catches_the_mutant(mutant):
    [check] = checks_for(mutant, groups=CHECK_IDS_BY_MUTANT[mutant])
    assert check.on(*check.fixed()).catches(mutant)


def test_many_targets_that_return_nothing_fail():
    subject = core_subject().replace(name="silent", many_fits=lambda *_, **__: None)
    [check] = checks_for(subject, groups="library/many-targets")
    assert check.run(subject)[0].verdict == "fail"
