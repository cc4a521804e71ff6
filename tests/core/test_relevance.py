"""RelevanceRegressor selects columns under a penalty, so it neither interpolates nor claims certainty."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import BayesianRidge

from evidence_core import GroupedFit, GroupedModel
from evidence_core.sklearn import EvidenceRegressor, RelevanceRegressor
from tests.benchmarks.relevance_accuracy import build_sparse_problem, cross_validate, load_nci60, load_numeric_table


def build_problem(weights, row_count, seed=0):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(row_count, len(weights)))
    return design, 5 + design @ weights + rng.normal(size=row_count)


def build_latent_problem(row_count, column_count):
    """Every column is a noisy measurement of the variable that drives the targets."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=row_count)
    return latent[:, None] + 2 * rng.normal(size=(row_count, column_count)), 3 * latent + rng.normal(size=row_count)


PROBLEMS = {
    "tall-sparse": build_problem([3, 0, 0, -2, 0, 0, 0, 0], 60),
    "tall-dense": build_latent_problem(60, 20),
    "wide-sparse": build_sparse_problem(3, 40, 100),
    "wide-dense": build_latent_problem(40, 100),
}


@pytest.mark.parametrize(
    ("load_data", "fold_count"),
    [
        (load_nci60, 5),
        (lambda: load_numeric_table("modeldata", "permeability_qsar"), 2),
        (lambda: load_numeric_table("dslabs", "tissue_gene_expression"), 5),
    ],
    ids=["NCI60", "permeability_qsar", "tissue_gene_expression"],
)
def test_real_wide_data_are_predicted_as_well_as_by_ridge(load_data, fold_count):
    design, targets = load_data()
    rmse, coverage = cross_validate(RelevanceRegressor(), design, targets, fold_count)
    assert coverage >= 0.85
    assert rmse <= 1.1 * cross_validate(BayesianRidge(), design, targets, fold_count)[0]


@pytest.mark.parametrize("true_count", [5, 15])
def test_sparse_truth_is_recovered(true_count):
    regressor = RelevanceRegressor().fit(*build_sparse_problem(true_count))
    assert np.flatnonzero(regressor.relevant_).tolist() == list(range(true_count))


@pytest.mark.parametrize(("row_count", "column_count"), [(3, 20), (10, 100), (30, 28), (30, 29), (20, 500)])
def test_noise_is_not_interpolated(row_count, column_count):
    for seed in range(10):
        regressor = RelevanceRegressor().fit(*build_problem(np.zeros(column_count), row_count, seed))
        assert regressor.noise_precision_ < np.inf
        assert sum(regressor.posterior_.gamma.values()) < row_count - 2


def test_columns_that_matter_only_together_are_selected():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(100, 9))
    design[:, 1] = design[:, 0] + 0.05 * rng.normal(size=100)
    regressor = RelevanceRegressor().fit(design, 20 * (design[:, 1] - design[:, 0]) + 0.2 * rng.normal(size=100))
    np.testing.assert_allclose(regressor.coef_, [-19.9, 19.9, 0, 0, 0, 0, 0, 0, 0], atol=0.05)


@pytest.mark.parametrize("name", PROBLEMS)
def test_result_does_not_depend_on_units_or_origins(name):
    design, targets = PROBLEMS[name]
    units = np.logspace(-6, 9, design.shape[1])
    rescaled = (design + 7) * units
    expected, actual = RelevanceRegressor().fit(design, targets), RelevanceRegressor().fit(rescaled, 1e3 * targets)
    assert expected.is_sparse_ == actual.is_sparse_ == name.endswith("sparse")
    np.testing.assert_allclose(actual.coef_ * units, 1e3 * expected.coef_, rtol=1e-6)
    np.testing.assert_allclose(actual.predict(rescaled, True)[1], 1e3 * expected.predict(design, True)[1], rtol=1e-6)


@pytest.mark.parametrize("name", PROBLEMS)
def test_attributes_describe_one_grouped_posterior(name):
    design, targets = PROBLEMS[name]
    table = pd.DataFrame(design).add_prefix("x").assign(constant=0.3)
    regressor = pickle.loads(pickle.dumps(RelevanceRegressor().fit(table, targets)))
    model = GroupedModel(table, targets, groups="each", intercept=True)
    expected = model.posterior(alpha=regressor.weight_precision_, beta=regressor.noise_precision_)
    assert regressor.log_evidence_ == pytest.approx(expected.log_evidence, rel=1e-10)
    np.testing.assert_allclose(regressor.coef_, expected.mean, rtol=1e-9)
    assert isinstance(regressor.posterior_, GroupedFit)
    assert regressor.posterior_.status == "interior"
    assert regressor.posterior_.irrelevant == tuple(table.columns[~regressor.relevant_])
    assert "constant" in regressor.posterior_.irrelevant
    assert "interior" in repr(regressor.posterior_)


def test_selected_columns_have_the_precisions_of_the_unpenalised_maximum():
    design, targets = PROBLEMS["tall-sparse"]
    expected = GroupedModel(design[:, [0, 3]], targets, groups="each", intercept=True).fit()
    assert RelevanceRegressor().fit(design, targets).log_evidence_ == pytest.approx(expected.log_evidence, abs=1e-8)


def test_tall_dense_fit_is_the_evidence_regressors():
    design, targets = PROBLEMS["tall-dense"]
    expected = EvidenceRegressor().fit(design, targets).coef_
    np.testing.assert_allclose(RelevanceRegressor().fit(design, targets).coef_, expected, rtol=1e-9)


@pytest.mark.parametrize("name", PROBLEMS)
def test_sample_weights_are_repeated_rows(name):
    design, targets = PROBLEMS[name]
    counts = np.arange(len(targets)) % 3
    actual = RelevanceRegressor().fit(design, targets, counts)
    expected = RelevanceRegressor().fit(design.repeat(counts, axis=0), targets.repeat(counts))
    np.testing.assert_allclose(actual.weight_precision_, expected.weight_precision_, rtol=1e-6)
    with pytest.raises(ValueError, match="scale them to a mean of 1"):
        RelevanceRegressor().fit(design, targets, np.full(len(targets), 0.05))


def test_repeated_records_do_not_force_interpolation():
    design, targets = PROBLEMS["wide-dense"]
    rows = np.r_[:40, :5]
    noise_sds = [RelevanceRegressor().fit(design[i], targets[i]).noise_precision_ ** -0.5 for i in (rows[:40], rows)]
    assert noise_sds[1] == pytest.approx(noise_sds[0], rel=0.2)


@pytest.mark.parametrize("name", ["tall-sparse", "wide-sparse"])
def test_exact_sparse_fit_is_found(name):
    design, _ = PROBLEMS[name]
    regressor = RelevanceRegressor().fit(design, 1 + 2 * design[:, 1] - design[:, 4])
    assert np.flatnonzero(regressor.relevant_).tolist() == [1, 4]
    np.testing.assert_allclose(regressor.coef_[[1, 4]], [2, -1], rtol=1e-12)


def test_first_of_duplicate_columns_is_selected_in_any_units():
    design, targets = PROBLEMS["wide-sparse"]
    for unit in (1e-7, 0.3, 11.0):
        regressor = RelevanceRegressor().fit(np.column_stack([design, unit * design[:, 0]]), targets)
        assert np.flatnonzero(regressor.relevant_).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("design", "targets"), [(np.ones((4, 2)), [1, 2, 4, 1]), (np.eye(4), [2, 2, 2, 2])])
def test_constant_data_give_the_mean(design, targets):
    regressor = RelevanceRegressor().fit(design, targets)
    assert not regressor.relevant_.any()
    assert regressor.intercept_ == pytest.approx(2)


def test_precisions_out_of_range_are_rejected():
    design, targets = PROBLEMS["wide-dense"]
    with pytest.raises(ValueError, match="beyond the range of a float"):
        RelevanceRegressor().fit(design * np.append(1e200, np.ones(99)), targets)
