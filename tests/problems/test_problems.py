import json

import numpy as np
import pytest
from scipy import stats

from validation import problems

# Others store results under these names, so no release may change the numbers behind one.
DIGESTS = {
    "one-weight": "e6cc99d9bc26769b",
    "weak-data": "226b0188151784bf",
    "two-weights": "568af462e5d8657c",
    "well-conditioned": "e0e6f7cb5070a61d",
    "collinear": "7c34793146ab6521",
    "wide": "1a0e01ce174b3de3",
    "rank-deficient": "43b09e785c8d97c3",
    "sine-polynomial": "27a2b64fdd88bfc1",
    "sine-gaussian": "c714f98bd73fc79f",
    "diabetes": "a383193fc74b8899",
    "longley": "7f087def36de259e",
    "vague-prior": "89c1c5f5f16587bd",
    "tight-prior": "467372eadf0aba70",
    "tiny-units": "f4dc4308b190518d",
    "huge-units": "22b15aae24df4d5f",
    "mixed-units": "2538b967395c512d",
    "wide-vague": "21de4cb99d9b25e1",
    "wide-30": "8a5f218706001b57",
    "random-10": "5907d32583a9940e",
    "random-30": "66c75deb9b0f6486",
    "tall-30": "5a438d4fa2be15e2",
    "random-60": "5678b099c8e73058",
    "random-100": "059a9906f12e5a0f",
}


def test_every_problem_keeps_its_digest():
    assert {name: problems.get(name).digest[:16] for name in problems.names()} == DIGESTS


def test_diabetes_has_its_known_evidence():
    assert problems.get("diabetes").log_evidence == pytest.approx(-2405.7713, abs=5e-5)


@pytest.mark.parametrize("name", ["one-weight", "wide", "sine-gaussian"])
def test_densities_transform_and_evidence_describe_one_model(name):
    p = problems.get(name)
    cube = np.random.default_rng(0).random((5, p.columns))
    weights = p.prior_transform(cube)
    prior, noise = stats.norm(0, p.alpha**-0.5), stats.norm(0, p.beta**-0.5)
    assert prior.cdf(weights) == pytest.approx(cube, rel=1e-12)
    assert p.log_prior(weights) == pytest.approx(prior.logpdf(weights).sum(1), rel=1e-12)
    assert p.log_likelihood(weights) == pytest.approx(noise.logpdf(p.targets - weights @ p.design.T).sum(1), rel=1e-12)
    assert p.log_likelihood(weights[0]) == pytest.approx(p.log_likelihood(weights)[0], rel=1e-12)
    marginal = stats.multivariate_normal(cov=np.eye(p.rows) / p.beta + p.design @ p.design.T / p.alpha)
    assert p.log_evidence == pytest.approx(marginal.logpdf(p.targets), rel=1e-12)


def test_the_pymc_model_has_the_same_density():
    p, weights = problems.get("collinear"), np.array([0.3, -1.0, 2.0])
    log_density = p.pymc_model().compile_logp(mode="FAST_COMPILE")({"weights": weights})
    assert log_density == pytest.approx(p.log_prior(weights) + p.log_likelihood(weights), rel=1e-12)


def test_json_reads_back_to_the_same_bits():
    p = problems.get("longley")
    stored = json.loads(p.to_json())
    assert (stored.pop("format_version"), stored.pop("log_evidence")) == (1, p.log_evidence)
    assert stored.pop("digest") == p.digest == problems.Problem(**stored).digest


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"no problem named 'longly'.*longley"):
        problems.get("longly")
    with pytest.raises(ValueError, match="has 4 weights"):
        problems.get("wide").log_prior([1.0])
    with pytest.raises(ValueError, match="read-only"):
        problems.get("wide").design[0, 0] = 1


def test_a_malformed_problem_is_refused():
    with pytest.raises(ValueError, match="targets n long"):
        problems.Problem("mine", "", [[1], [2]], [[1], [2]], 1, 1)
    with pytest.raises(ValueError, match="alpha and beta must be positive"):
        problems.gaussian(3, 2, alpha=0)
