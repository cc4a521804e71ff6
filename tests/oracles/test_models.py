import numpy as np
import pytest

from validation.oracles import published
from validation.oracles.models import build_model_for_prior, build_zellner_siow_model
from validation.records import Verdict
from validation.smc import estimate_evidence
from validation.verdicts import Estimate, compare_with_estimate

pytestmark = pytest.mark.slow


# RcppSMC prints Williams's pair as −309.9 and −301.4. Their further digits are recomputed.
@pytest.mark.parametrize(
    ("version", "column", "value"),
    [
        ("friel-wyse", 0, -310.12828554),
        ("friel-wyse", 1, -301.70460213),
        ("williams", 0, -309.924328),
        ("williams", 1, -301.435102),
    ],
)
def test_the_sampler_agrees_with_the_published_evidence(version, column, value):
    design, targets, prior, options = published.load_radiata(version, column)
    model = build_model_for_prior(prior, design, targets, **options)
    actual = estimate_evidence(model, marginalise=False, seed=0, standard_error=0.001, progressbar=False)
    result = compare_with_estimate(
        Estimate(actual.log_evidence, actual.standard_error, failure=actual.reason), value, 0.0125
    )
    assert result.verdict == Verdict.PASS, result.detail


def test_a_saturated_model_is_refused():
    with pytest.raises(ValueError, match="fits the targets exactly"):
        build_zellner_siow_model(np.eye(3), [1.0, 2.0, 4.0])
