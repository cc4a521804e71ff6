"""The means of a long table are within 1e-6 SD up to a misfit of 1e12, even if its rounding errors add up."""

import numpy as np
import pytest

from evidence_core import LinearModel
from validation.oracles.ball import certify

MISFIT = 9e11


def build_distinct_rows(rng, column_count, condition, signal):
    """Return a design with one weak direction, and targets with `signal` times as much norm inside its span."""
    basis = np.linalg.qr(rng.normal(size=(column_count + 1, column_count + 1)))[0]
    rotation = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
    singular_values = np.append(np.ones(column_count - 1), 1 / condition)
    coordinates = rng.normal(size=column_count) * singular_values**2
    targets = basis @ np.append(signal * coordinates / np.linalg.norm(coordinates), 1.0)
    return basis[:, :-1] * singular_values @ rotation, targets


@pytest.mark.parametrize("signal", [3.8, 300.0, 1000.0, 8000.0])
@pytest.mark.parametrize("condition", [2.0, 11.0, 500.0])
@pytest.mark.parametrize(("row_count", "column_count"), [(4000, 17), (8000, 9)])
def test_means_are_within_a_millionth_of_an_sd(row_count, column_count, condition, signal):
    rng = np.random.default_rng(0)
    for _ in range(4):
        design, targets = build_distinct_rows(rng, column_count, condition, signal)
        count = row_count // len(targets)
        beta = MISFIT / count
        model = LinearModel(design.repeat(count, axis=0), targets.repeat(count))
        exact = certify(design, targets, 1.0, beta, noise_weights=np.full(len(targets), count))
        errors = np.abs(model.posterior(alpha=1.0, beta=beta).mean - exact.mean)
        assert np.all(errors <= 1e-6 * exact.sd + 4 * np.finfo(float).eps * np.abs(exact.mean))
