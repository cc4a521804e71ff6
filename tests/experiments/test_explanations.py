"""Each experiment must show what the report's prose says of it, at any seed."""

import math
from functools import cache

import numpy as np
import pytest

from validation.experiments import growth, list_experiments

seeds = pytest.mark.parametrize("seed", range(5))


@cache
def run_experiment(name, seed=0, mode="quick"):
    (experiment,) = (e for e in list_experiments(mode, seed) if e.id == f"experiment/{name}")
    record = experiment.run()
    assert record.id == experiment.id
    assert record.verdict is None
    return record.numbers


@pytest.mark.parametrize("mode", ["quick", "default", "full"])
def test_ids_are_distinct(mode):
    ids = [experiment.id for experiment in list_experiments(mode, 0)]
    assert len(set(ids)) == len(ids)


def test_the_seed_alone_sets_the_draws():
    first = run_experiment("occam-hill")["log_evidence"]
    assert run_experiment.__wrapped__("occam-hill")["log_evidence"] == first
    assert run_experiment("occam-hill", 1)["log_evidence"] != first


@seeds
def test_reestimation_ends_where_gamma_crosses_the_penalty(seed):
    x = run_experiment("precisions", seed)
    assert x["path"]["alpha"][-1] == pytest.approx(x["fit"]["alpha"], rel=1e-6)
    excess = np.subtract(x["gamma"], x["weight_penalty"])
    assert np.array_equal(np.sign(excess.round(6)), np.sign(np.log(x["fit"]["alpha"] / x["alphas"]).round(6)))
    assert x["below_peak"].min() >= 0


@seeds
def test_the_chosen_alpha_predicts_better_than_the_extremes(seed):
    held_out = run_experiment("precisions", seed)["held_out"]
    assert held_out["least"] <= held_out["at_fit"] < held_out["error"][-1]


@seeds
def test_the_cost_of_a_surplus_weight_is_asymptotic(seed):
    x = run_experiment("occam-hill", seed)
    assert np.add(x["log_likelihood"], x["log_occam_factor"]) == pytest.approx(x["log_evidence"])
    assert 0 < x["best_order"] < x["orders"][-1]
    surplus = x["surplus"]
    gaps = np.abs(surplus["measured"] - surplus["predicted"])
    # An even grid misses the mean square of the polynomial of order j by a share of about 2j/n.
    assert gaps[-1] < 2 * x["orders"][-1] / surplus["rows"][-1]
    assert surplus["rows"][0] == 10
    assert gaps[0] > 0.25


@seeds
@pytest.mark.parametrize(("design", "slope"), [("full_rank", -2), ("slow", -1.75), ("low_rank", -1)])
def test_slopes(design, slope, seed):
    curve = run_experiment("occam-growth", seed)[design]
    assert curve["predicted_slope"] == slope
    # The slowest weight is known to an SD of (β nᵖ)^(−1/2), and α‖m‖²/2 moves with it.
    sd = (growth.BETA * growth.ROW_COUNTS[growth.LAST_DECADE] ** growth.SLOW_POWER) ** -0.5
    assert curve["slope"] == pytest.approx(slope, abs=5 * sd / math.log(10))


@seeds
def test_bic_stays_a_constant_away(seed):
    bic = run_experiment("occam-growth", seed)["bic"]
    sd = np.linalg.norm(growth.WEIGHTS) / math.sqrt(growth.BETA * growth.ROW_COUNTS[-1])
    assert bic["gap"] == pytest.approx(bic["limit"], abs=5 * sd)
    assert bic["limit"] == pytest.approx(-2 * math.log(25) - 1.25)


def test_a_weak_direction_costs_according_to_its_eigenvalue():
    x = run_experiment("occam-growth")
    assert x["faint"]["weakest"][-1] == pytest.approx(math.log1p(25 * 1e-6 * x["rows"][-1]) / 2, rel=1e-3)


def test_one_peak_is_enough_only_for_like_scales():
    x = run_experiment("dominant-peak")
    assert (x["like"]["peaks"], x["unlike"]["peaks"]) == (1, 2)
    assert abs(x["like"]["error"]) < 0.05
    assert x["unlike"]["error"] < -0.5  # Two like peaks, of which it counts one: about −log 2.


@seeds
def test_each_tenfold_widening_costs_the_cubic_two_log_ten(seed):
    x = run_experiment("prior-width", seed)
    assert x["log_bayes_factor"][-1] < 0 < x["highest"]["log_bayes_factor"]
    slope = np.diff(x["log_bayes_factor"]) / np.diff(np.log(x["prior_sd"]))
    assert slope[-1] == pytest.approx(-2)


@seeds
def test_the_gaussian_formula_is_exact_only_for_the_linear_model(seed):
    linear, saturating, degenerate = (
        run_experiment(f"gaussian-formula/{name}", seed)["error"] for name in ("linear", "saturating", "degenerate")
    )
    assert abs(linear) < 1e-6
    assert saturating < -0.1
    assert degenerate > 1


def test_smc_sides_with_quadrature_on_the_degenerate_model():
    x = run_experiment("gaussian-formula/degenerate", mode="default")
    assert x["smc"]["reliable"]
    assert x["smc"]["estimate"] == pytest.approx(x["quadrature"], abs=5 * x["smc"]["standard_error"])
