import math

import numpy as np
import pytest

from evidence_core._integrate import quadrature
from evidence_core._integrate.quadrature import build_clenshaw_curtis_rule, integrate_log_functions


def build_log_gaussian(centre, width):
    return lambda x: -(((x - centre) / width) ** 2) / 2 - math.log(width * math.sqrt(math.tau))


@pytest.mark.parametrize("order", [2, 16, 32])
def test_the_rule_is_exact_on_polynomials(order):
    nodes, weights = build_clenshaw_curtis_rule(order)
    powers = np.arange(order + 1)
    assert weights @ nodes[:, None] ** powers == pytest.approx(1 / (powers + 1), abs=1e-14)
    assert (nodes[0], nodes[-1]) == (0, 1)


@pytest.mark.parametrize("centre", [0.0, 1.2345, -700.3, 3000.7])
@pytest.mark.parametrize("width", [1e-3, 1.0, 1e4])
def test_a_mode_of_any_width_and_location_is_integrated(centre, width):
    result = integrate_log_functions(build_log_gaussian(centre, width), 0.0, 5.0)
    # The nodes are rounded too, by eps × centre.
    assert abs(result.log_values[0]) < 1e-12 + 1e-15 * abs(centre) / width
    assert 0 < result.errors[0] < 1e-10
    assert result.node_weights[0] @ result.nodes == pytest.approx(centre, abs=1e-8 * width)
    # Up to 26 panels to start with, and one more for each halving down to the mode's width.
    assert len(result.nodes) <= 33 * (30 + math.log2(4**7 / 1e-3))


@pytest.mark.parametrize("centre", np.linspace(30, 34, 9))
def test_a_narrow_mode_beside_a_broad_one_is_included(centre):
    result = integrate_log_functions(
        lambda x: np.logaddexp(build_log_gaussian(0, 0.1)(x), build_log_gaussian(centre + 0.01, 1e-3)(x)), -10, 50
    )
    assert result.log_values[0] == pytest.approx(math.log(2), abs=1e-10)


def test_integrands_of_any_magnitude_use_common_nodes():
    result = integrate_log_functions(
        lambda x: np.stack([build_log_gaussian(-50, 0.01)(x) + 1e4, build_log_gaussian(7, 3e3)(x) - 1e5]), 0, 0
    )
    assert result.log_values == pytest.approx([1e4, -1e5], abs=1e-10, rel=0)
    assert result.node_weights.sum(axis=1) == pytest.approx([1, 1])
    assert np.all(result.errors >= np.spacing([1e4, 1e5]))


@pytest.mark.parametrize("shape", [1e-9, 1e-3, 0.5, 40.0])
@pytest.mark.parametrize("side", [1, -1])
def test_slow_tails(shape, side):
    result = integrate_log_functions(lambda x: shape * side * x - np.exp(side * x), 0, 0)
    assert result.log_values[0] == pytest.approx(math.lgamma(shape), abs=1e-11)


def test_a_tail_that_does_not_decay_is_refused():
    with pytest.raises(ValueError, match="too diffuse"):
        integrate_log_functions(lambda x: -np.logaddexp(0, x), 0, 0)


def test_declared_rounding_error_stops_refinement_and_is_reported():
    result = integrate_log_functions(
        lambda x: build_log_gaussian(0, 1)(x) + 1e-7 * np.sin(1e6 * x), -4, 4, rounding_error=1e-6
    )
    assert 1e-6 < result.errors[0] < 2e-6
    assert len(result.nodes) < 700


def test_the_panel_limit_is_reflected_in_the_error(monkeypatch):
    monkeypatch.setattr(quadrature, "MAX_PANELS", 100)
    result = integrate_log_functions(lambda x: build_log_gaussian(0, 1)(x) + 1e-3 * np.sin(1e6 * x), -4, 4)
    assert 100 * 33 < len(result.nodes) <= 200 * 33
    assert 1e-5 < result.errors[0] < 1e-3


def test_panels_are_even_where_there_is_structure_and_widen_outside():
    edges = quadrature._build_panel_edges(lambda x: build_log_gaussian(0, 1)(x)[None], -6, 6)
    reach = [10, 22, 70, 262, 1030, 4102]
    assert edges.tolist() == [*(-x for x in reversed(reach)), -6, -2, 2, 6, *reach]


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(("slope", "reach"), [(60 / 4**6, 4**6), (58 / 4**6, 4**12), (1e-9, 4**24)])
def test_the_range_grows_until_the_tail_mass_is_the_tolerance_squared(side, slope, reach):
    # log(4⁶ / 1e-22) is 58.97.
    edges = quadrature._build_panel_edges(lambda x: -np.abs(x)[None] * np.where(side * x > 0, slope, 1), 0, 0)
    assert (edges[0], edges[-1]) == (-reach, reach)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-9, -3, 0, -1.5, -9], 3),
        ([-9, -1.5, 0, -0.5, -9], 1.5),
        ([-9, -0.9, 0, -0.5, -9], -np.inf),
        ([0, -0.5, -2, -9, -20], 2),
        ([-20, -9, -2, -0.5, 0], 2),
    ],
)
def test_a_sharp_local_maximum_is_bounded_by_its_drop(values, expected):
    assert quadrature._bound_unresolved_maxima(np.array([values])) == [expected]
