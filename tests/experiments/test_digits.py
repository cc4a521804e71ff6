import pytest

from validation.experiments import digits


@pytest.fixture(scope="module")
def sweeps():
    return {
        experiment.id.rpartition("/")[2]: experiment.run().numbers
        for experiment in digits.generate_experiments("quick")
    }


def test_every_method_is_accurate_on_a_well_conditioned_design(sweeps):
    assert all(method[0] > 12 for kind in ("collinear", "graded") for method in sweeps[kind]["digits"].values())


def test_the_core_meets_its_accuracy_guarantee(sweeps):
    assert all(min(sweep["digits"]["evidence_core"]) >= sweep["promised"] for sweep in sweeps.values())
    assert all(max(sweep["condition"]) > 1e15 for sweep in sweeps.values())


@pytest.mark.parametrize("kind", ["collinear", "skewed-powers", "year-powers", "gaussians", "sigmoids"])
def test_the_other_methods_lose_their_digits(sweeps, kind):
    _, *others = sweeps[kind]["digits"].values()
    assert all(min(method) < 3 for method in others)
