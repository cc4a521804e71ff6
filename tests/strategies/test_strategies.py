"""The strategies generate each kind of design, as measured on the arrays and not read from the recipe."""

import numpy as np
import pytest

from validation import strategies
from validation.checks.engine.examples import draw_cases
from validation.oracles.scan import compute_rank_and_inverse_trace
from validation.strategies import Case, Recipe


def compute_rank(case):
    return compute_rank_and_inverse_trace(case.design)[0]


def compute_column_norms(case):
    return np.linalg.norm(case.design, axis=0)


def compute_relative_residual(case):
    """Return the fraction of ‖t‖ that lies outside the column space."""
    design = case.design[:, compute_column_norms(case) > 0] / compute_column_norms(case)[compute_column_norms(case) > 0]
    fitted = design @ np.linalg.lstsq(design, case.targets)[0]
    return np.linalg.norm(case.targets - fitted) / np.linalg.norm(case.targets)


def has_repeats(case):
    columns = [tuple(column) for column in case.design.T if column.any()]
    return len(set(columns)) < len(columns)


SHARED_KINDS = {
    "tall": lambda c: c.shape[0] > c.shape[1],
    "square": lambda c: c.shape[0] == c.shape[1] > 1,
    "wide": lambda c: c.shape[0] < c.shape[1],
    "one row": lambda c: c.shape[0] == 1,
    "full rank": lambda c: compute_rank(c) == min(c.shape) > 1,
    "lost rank": lambda c: (
        compute_rank(c) < min(c.shape[0], np.count_nonzero(compute_column_norms(c))) and not has_repeats(c)
    ),
    "zero column": lambda c: not compute_column_norms(c).all(),
    "repeated column": has_repeats,
    "no signal": lambda c: compute_relative_residual(c) > 1 - 1e-9,
    "tiny alpha": lambda c: c.alpha < 1e-6,
    "huge alpha": lambda c: c.alpha > 1e6,
    "tiny beta": lambda c: c.beta < 1e-6,
    "huge beta": lambda c: c.beta > 1e6,
}
HARD_KINDS = {
    "ill conditioned": lambda c: compute_rank(c) == min(c.shape) and c.scaled_condition > 1e8,
    "graded": lambda c: (
        compute_column_norms(c).max() > 1e12 * compute_column_norms(c)[compute_column_norms(c) > 0].min()
    ),
    "near-exact fit": lambda c: compute_rank(c) < c.shape[0] and compute_relative_residual(c) < 1e-9,
}


@pytest.fixture(scope="module")
def hard_cases():
    return draw_cases(strategies.cases(), 300, seed=0)


@pytest.fixture(scope="module")
def mild_cases():
    return draw_cases(strategies.well_conditioned(), 300, seed=0)


@pytest.mark.parametrize("kind", SHARED_KINDS | HARD_KINDS)
def test_cases_generate_each_kind(kind, hard_cases):
    assert any(map((SHARED_KINDS | HARD_KINDS)[kind], hard_cases))


@pytest.mark.parametrize("kind", SHARED_KINDS)
def test_well_conditioned_cases_generate_each_kind(kind, mild_cases):
    assert any(map(SHARED_KINDS[kind], mild_cases))


def test_well_conditioned_cases_have_a_bounded_condition_number(mild_cases):
    for case in mild_cases:
        hessian = case.alpha * np.eye(case.shape[1]) + case.beta * case.design.T @ case.design
        assert np.linalg.cond(hessian) < 10_002


@pytest.mark.parametrize(("rows", "columns"), [(9, 6), (6, 6), (6, 9)])
def test_rank_and_condition_match_the_recipe(rows, columns):
    for lost_rank in range(6):
        case = Recipe(rows, columns, lost_rank=lost_rank, condition=12, grading=9, repeated=2, zeros=1).build()
        assert (case.shape, compute_rank(case)) == ((rows, columns + 3), 6 - lost_rank)
    assert Recipe(rows, columns, condition=7).build().condition == pytest.approx(1e7, rel=1e-6)


def test_keywords_narrow_the_cases():
    narrow = strategies.cases(shapes=("tall",), full_rank=True, repeated=(0, 0), zeros=(0, 0))
    assert all(case.shape[0] > case.shape[1] == compute_rank(case) for case in draw_cases(narrow, 30, seed=0))


def test_impossible_requests_are_refused():
    with pytest.raises(ValueError, match="rank"):
        Recipe(3, 2, lost_rank=2).build()
    with pytest.raises(ValueError, match="thin"):
        draw_cases(strategies.cases(shapes=("thin",)), 1, seed=0)


def test_repr_round_trips(hard_cases):
    options = Recipe(4, 2, options=("intercept", "noise_weights", "prior_mean", "matrix")).build()
    others = [Case(np.zeros((2, 0)), [1, 2]), options, options.but(prior_precision="zellner", hyperprior={"g": 2})]
    assert len(set(others)) == 3
    for case in [*hard_cases[:40], *others]:
        rebuilt = eval(repr(case))
        assert (rebuilt, rebuilt.shape) == (case, case.shape)


def compute_row_norm_ratio(case):
    row_norms = np.linalg.norm(case.design, axis=1)
    return row_norms.max() / row_norms.min()


FAMILIES = {
    "graded_rows": lambda c: (
        compute_row_norm_ratio(c) > 1e8 and compute_column_norms(c).max() < 1e3 * compute_column_norms(c).min()
    ),
    "skewed_powers": lambda c: compute_row_norm_ratio(c) > 1e16,
    "year_powers": lambda c: c.scaled_condition > 1e15 and compute_rank(c) == c.shape[1],
    "gaussians": lambda c: c.scaled_condition > 1e15,
    "sigmoids": lambda c: c.scaled_condition > 1e15,
    "one_hot": lambda c: compute_rank(c) < min(c.shape) and compute_column_norms(c).all(),
    "dummies": lambda c: set(c.design.flat) == {0, 1} and c.design.sum(axis=1).max() > 1,
    "counts": lambda c: c.design.max() > 3 and not c.design.all() and (c.targets % 1 == 0).all(),
    "repeated_rows": lambda c: len(np.unique(c.design, axis=0)) < len(np.unique(c.targets)),
    "outliers": lambda c: np.abs(c.targets).max() > 30 * np.median(np.abs(c.targets)),
}


@pytest.mark.parametrize("family", strategies.HARD + strategies.EVERYDAY)
def test_each_family_has_its_defining_property(family):
    assert any(map(FAMILIES[family], draw_cases(strategies.hard_bases(families=(family,), units=(0, 0)), 40, seed=0)))


def test_a_case_with_infinite_precisions_prints_as_python():
    groups = {"groups": {"inf": [0], "b": [1]}, "relative_precisions": {"inf": np.inf, "b": np.inf}}
    case = Case([[1.0, 2.0]], [3.0], beta=np.inf, **groups)
    assert eval(repr(case)) == case
