import numpy as np
import pytest

from validation import problems
from validation.oracles import stock

pytestmark = pytest.mark.slow


def test_all_three_layouts_give_one_value_for_each_chain():
    ragged = np.array([[np.nan, -1.0], [np.nan, np.nan, -2.0]], dtype=object)
    assert [chain[-1] for chain in stock.split_by_chain(np.array([np.nan, np.nan, -1.0]), 1)] == [-1]
    assert [chain[-1] for chain in stock.split_by_chain(np.array([[np.nan, -1], [np.nan, -2]], dtype=object), 2)] == [
        -1,
        -2,
    ]
    assert [chain[-1] for chain in stock.split_by_chain(ragged, 2)] == [-1, -2]
    assert [chain[-1] for chain in stock.split_by_chain(ragged[None], 2)] == [-1, -2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("chains", [1, 3])
def test_the_bound_on_work_changes_no_number(chains):
    problem = problems.get("two-weights")
    unbounded = stock.sample(problem, seed=1, chains=chains, draws=100)
    bounded = stock.run_stock(problem, seed=1, chains=chains, particles=100)
    np.testing.assert_array_equal(bounded.weights, unbounded.posterior["weights"])
    assert np.isfinite(bounded.log_evidences).sum() == chains
    assert "bulk ESS" in bounded.failure


def test_a_vague_prior_stops_instead_of_hanging():
    run = stock.run_stock(problems.gaussian(100, 5, 1e-6, 100), seed=1, chains=2, particles=100, max_passes=20)
    assert not run.finished
    assert "2,000 evaluations" in run.failure
