import functools
import itertools
import operator

import numpy as np
import pandas as pd
import pytest

from evidence_core import LinearModel, Summary
from tests.core import textbook
from tests.core.textbook import assert_close
from validation.oracles.ball import certify


@pytest.mark.parametrize("cuts", [(0, 0, 1, 3, 3, 20, 700, 1300), (0, 1, 2, 3), (0, 2, 4)])
@pytest.mark.parametrize("names", [(), ("intercept",), ("intercept", "weights"), ("weights",)])
def test_chunks_merge_to_the_whole(cuts, names):
    design, targets = textbook.build_data(cuts[-1], 4)
    design, keywords = design + 3, textbook.build_options(cuts[-1], 4, *names)
    chunks = [
        Summary.of(design[a:b], targets[a:b], **{key: v if v is True else v[a:b] for key, v in keywords.items()})
        for a, b in itertools.pairwise(cuts)
    ]
    model = LinearModel.from_summary(functools.reduce(operator.add, chunks))
    posterior, expected = (
        model.posterior(alpha=2, beta=3),
        textbook.compute_posterior(design, targets, 2, 3, **keywords),
    )
    assert_close([posterior.log_evidence, *posterior.mean], [expected.log_evidence, *expected.mean[:4]])
    if "intercept" in names:
        assert_close([posterior.intercept, posterior.intercept_sd**2], [expected.mean[4], expected.covariance[4, 4]])
    assert (model.rows, model.columns, model.intercept) == (cuts[-1], 4, "intercept" in names)
    assert model.fingerprint == LinearModel(design, targets).fingerprint


def test_factor_is_a_root_of_the_gram_matrix():
    design, targets = textbook.build_data(9, 3)
    summary, rows = Summary.of(design, targets), np.column_stack([design, targets])
    assert_close(summary.factor.T @ summary.factor, rows.T @ rows)
    assert repr(summary) == "Summary(rows=9, columns=3, intercept=False)"
    centred = Summary.of(design, targets, intercept=True)
    assert_close(centred.means, rows.mean(axis=0))
    assert_close(centred.factor.T @ centred.factor, 8 * np.cov(rows.T))


def test_unlike_summaries_do_not_merge():
    design, targets = textbook.build_data(9, 3)
    with pytest.raises(ValueError, match="3 and 2 columns"):
        Summary.of(design, targets) + Summary.of(design[:, :2], targets)
    with pytest.raises(ValueError, match="intercept"):
        Summary.of(design, targets) + Summary.of(design, targets, intercept=True)
    with pytest.raises(TypeError):
        Summary.of(design, targets) + 1


@pytest.mark.parametrize("rows", [8, 40_000])
def test_fingerprint_tells_targets_apart(rows):
    def fingerprint(targets):
        return Summary.of(np.zeros((len(targets), 0)), targets).fingerprint

    t = np.arange(float(rows))
    swapped, flipped, perturbed = t.copy(), t.copy(), t.copy()
    swapped[[1, -1]], flipped[[1, 3]], perturbed[2] = t[[-1, 1]], -t[[1, 3]], np.nextafter(2, 3)
    others = [t, swapped, flipped, perturbed, -t, 2 * t, t[::-1], np.append(t, 0), np.append(5, t[1:])]
    assert len(set(map(fingerprint, others))) == len(others)
    assert fingerprint(t) == fingerprint(np.append(-0.0, t[1:])) == fingerprint(t.astype(int))
    assert fingerprint(t) == fingerprint(t[:3]) + fingerprint(t[3:])


@pytest.mark.parametrize("shape", [(3, 5), (30, 4), (900, 4)])
@pytest.mark.parametrize("convert", [np.asfortranarray, np.float32, np.int8, pd.DataFrame, np.ndarray.tolist])
def test_form_of_the_input_does_not_matter(shape, convert):
    design, targets = textbook.build_data(*shape)
    design = np.round(20 * design)
    assert_close(
        LinearModel(convert(design), pd.Series(targets)).fit().log_evidence,
        LinearModel(design, targets).fit().log_evidence,
    )


@pytest.mark.parametrize("shape", [(3, 5), (4, 1), (30, 4), (900, 4)])
@pytest.mark.parametrize("names", [(), ("mean", "diagonal"), ("intercept", "matrix", "weights")])
@pytest.mark.parametrize("order", "CF")
def test_callers_arrays_are_neither_modified_nor_referenced(shape, names, order):
    design, targets = textbook.build_data(*shape)
    design, keywords = design.copy(order), textbook.build_options(*shape, *names)
    arrays = [design, targets, *(value for value in keywords.values() if value is not True)]
    before, expected = [array.copy() for array in arrays], textbook.compute_posterior(design, targets, 2, 3, **keywords)
    model = LinearModel(design, targets, **keywords)
    for array, copy in zip(arrays, before, strict=True):
        assert np.array_equal(array, copy)
        array[...] = np.nan
    assert_close(model.posterior(alpha=2, beta=3).mean, expected.mean[: shape[1]])


def test_fingerprint_tells_binary_targets_apart():
    every = itertools.product([0.0, 1.0], repeat=8)
    assert len({Summary.of(np.zeros((8, 0)), targets).fingerprint for targets in every}) == 2**8
    parity = np.bitwise_count(np.arange(2**13)) % 2  # it defeats any polynomial hash modulo a power of two
    assert len({Summary.of(np.zeros((2**13, 0)), targets).fingerprint for targets in (parity, 1 - parity)}) == 2


@pytest.mark.parametrize("chunks", [1, 20])
def test_jitter_in_timestamps_is_not_rounding(chunks):
    ticks = np.arange(10_000.0)
    stamps = 1.7e9 + ticks + 1e-4 * np.random.default_rng(0).normal(size=len(ticks))  # 400 units in the last place

    def model(design, targets):
        blocks = zip(np.array_split(design, chunks), np.array_split(targets, chunks), strict=True)
        return LinearModel.from_summary(
            functools.reduce(operator.add, (Summary.of(*p, intercept=True) for p in blocks))
        )

    shifted, near = (model(ticks[:, None], targets).fit() for targets in (stamps, stamps - 1.7e9))
    assert shifted.status == "interior"
    assert shifted.beta == pytest.approx(near.beta, rel=1 / 400)
    assert model(np.column_stack([ticks, stamps]), np.sin(ticks)).rank == 2


def test_rounding_of_many_merges_or_of_15_digits_is_not_a_direction():
    elapsed = np.random.default_rng(0).uniform(0, 100, 2000)
    design, targets = np.column_stack([elapsed, elapsed + 1.7e9]), np.sin(elapsed)
    rows = (Summary.of(row[None], [target], intercept=True) for row, target in zip(design, targets, strict=True))
    merged = functools.reduce(operator.add, rows)
    assert (merged.chunk_count, LinearModel.from_summary(merged).rank) == (2000, 1)
    saved = np.char.mod("%.15g", np.column_stack([elapsed, elapsed + 1e6])).astype(float)
    assert LinearModel(saved, targets, intercept=True).rank == 1


@pytest.mark.parametrize("weight", [1e15, 1e17, 1e100])
def test_few_rows_may_outweigh_the_rest_by_any_amount(weight):
    design, targets = textbook.build_data(9, 2)
    options = {"intercept": True, "noise_weights": np.where(np.arange(9) < 2, weight, 1)}
    actual = LinearModel(design, targets, **options).log_evidence(alpha=1, beta=2)
    assert_close(actual, certify(design, targets, 1, 2, **options).log_evidence)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("rows", "repeated"), [(4, False), (40, True), (20_000, False), (20_000, True)])
def test_selected_columns_are_those_columns_alone(rows, repeated, intercept):
    design, targets = textbook.build_data(rows, 5)
    design[:, 1] = design[:, 0] if repeated else design[:, 1] + 100
    summary = Summary.of(pd.DataFrame(design, columns=list("abcde")), targets, intercept=intercept)
    for chosen, indices in [(["d", 1], [3, 1]), ([], []), ([-1, 0, 0], [4, 0, 0])]:
        actual = LinearModel.from_summary(summary.select(chosen)).posterior(alpha=2, beta=3)
        expected = LinearModel(design[:, indices], targets, intercept=intercept).posterior(alpha=2, beta=3)
        assert_close([actual.log_evidence, *actual.mean], [expected.log_evidence, *expected.mean])
        assert actual.names == tuple("abcde"[index] for index in indices)
    for wrong in ("z", 5, True):
        with pytest.raises(ValueError, match="neither the position nor the label"):
            summary.select([wrong])
