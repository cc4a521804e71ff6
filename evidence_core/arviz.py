"""Exact posterior draws, in the form that ArviZ reads. Importing this module imports ArviZ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import arviz
import numpy as np
from numpy.typing import ArrayLike

from evidence_core._error_state import isolate_error_state
from evidence_core._input_validation import check_count, to_dense
from evidence_core._labels import resolve_names
from evidence_core._limits import check_array_size
from evidence_core._solvers.spectral.leave_one_out import check_training_rows
from evidence_core._student_mixture import split_rows
from evidence_core.grouped import GroupedPosterior
from evidence_core.posterior import Posterior


def to_arviz(
    posterior: Posterior | GroupedPosterior,
    design: ArrayLike,
    targets: ArrayLike,
    noise_weights: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int | np.random.Generator | None = None,
) -> Any:
    """Export exact posterior draws and each row's log likelihood, for `az.summary` and `az.loo`.

    Parameters
    ----------
    posterior : Posterior
        From a model's `fit` or `posterior`. The draws are at its α and β.
    design, targets, noise_weights : array_like
        The rows that the model was built from.
    names : sequence of str, optional
        A name for each column. By default the design's labels, or else 0, 1, 2, ….
    draws, chains : int, default 1000 and 4
        The draws are independent. They are split into chains only because ArviZ's diagnostics require several.
    seed : int or numpy.random.Generator, optional
        The same seed gives the same draws. By default, the generator is seeded by the operating system.

    Returns
    -------
    xarray.DataTree or arviz.InferenceData
        The first under ArviZ 1, and the second under 0.x. It has a posterior, a log likelihood and observed data.

    Raises
    ------
    TypeError
        If `posterior` is not a `Posterior`.
    ValueError
        If the rows are not the training rows, if β is infinite, or if chains × draws × rows is over 500 million.

    Examples
    --------
    >>> from evidence_core import LinearModel
    >>> design, targets = [[0.0], [1.0], [2.0], [3.0]], [0.9, 3.2, 4.8, 7.1]
    >>> fit = LinearModel(design, targets, intercept=True).fit()
    >>> to_arviz(fit, design, targets, names=["dose"], seed=1).posterior["weights"].shape
    (4, 1000, 1)
    """
    if not isinstance(posterior, Posterior | GroupedPosterior):
        raise TypeError(f"posterior must come from a model's fit() or posterior(), not be a {type(posterior).__name__}")
    summary = posterior.decomposition.summary
    total_draws = check_count(draws, "draws") * check_count(chains, "chains")
    if posterior.beta == math.inf:
        raise ValueError("beta is infinite, so no row has a finite log likelihood: export a posterior at a finite beta")
    if not total_draws:
        raise ValueError(f"draws and chains must be at least 1, not {draws} and {chains}")
    check_array_size("the log likelihood", {"draws": total_draws, "rows": summary.rows}, "take fewer draws or chains")
    check_array_size("the dense design", {"rows": summary.rows, "columns": summary.columns}, "use leave_one_out")
    columns = list(resolve_names(names, summary.names, range(summary.columns)))
    rows = check_training_rows(summary, design, targets, noise_weights)
    gaussian = posterior.gaussian
    weights, steps = gaussian.draw(total_draws, np.random.default_rng(seed))
    variables: dict[str, Any] = {"weights": weights[:, summary.intercept :].reshape(chains, draws, summary.columns)}
    if summary.intercept:
        variables["intercept"] = weights[:, 0].reshape(chains, draws)

    # Evaluate the function along the axes, since x·w can cancel. The large array is updated in place.
    matrix = to_dense(rows.design)
    row_weights = rows.get_weights()
    scales = math.sqrt(posterior.beta / 2) * np.sqrt(row_weights)
    derivatives = gaussian.axes.compute_coordinates(matrix).T * scales
    residuals = scales * gaussian.predict(matrix, offset=rows.targets[:, 0])[0]
    log_normalisers = np.log(scales) - math.log(math.pi) / 2
    log_likelihood = np.empty((total_draws, rows.row_count))
    for draw_slice in split_rows(total_draws, rows.row_count // 2 + 1):  # each block fits in the cache
        block = np.matmul(steps[draw_slice], derivatives, out=log_likelihood[draw_slice])
        block += residuals
        np.subtract(log_normalisers, np.square(block, out=block), out=block)

    groups = {
        "posterior": variables,
        "log_likelihood": {"targets": log_likelihood.reshape(chains, draws, -1)},
        "observed_data": {"targets": np.array(targets, dtype=float)},
    }
    axes: dict[str, Any] = {"coords": {"column": columns}, "dims": {"weights": ["column"], "targets": ["row"]}}
    from_dict: Any = arviz.from_dict  # its signature changed in ArviZ 1
    data = from_dict(**groups, **axes) if arviz.__version__.startswith("0.") else from_dict(groups, **axes)
    data.posterior.attrs.update(alpha=posterior.alpha, beta=posterior.beta, log_evidence=posterior.log_evidence)
    return data


isolate_error_state(__name__)
