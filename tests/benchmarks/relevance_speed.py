"""The time of `RelevanceRegressor.fit` beside `ARDRegression.fit`, in CPU seconds on one thread.

python tests/benchmarks/relevance_speed.py
"""

import time
import timeit
from functools import partial

import numpy as np
from sklearn.linear_model import ARDRegression
from threadpoolctl import threadpool_limits

from evidence_core.sklearn import RelevanceRegressor

SHAPES = [(100, 10), (1000, 30), (10_000, 200), (100, 400), (200, 1000)]
TRUE_COLUMN_COUNT = 10


def measure_milliseconds(regressor, design, targets):
    return 1e3 * min(timeit.repeat(partial(regressor.fit, design, targets), timer=time.process_time, number=1))


def main():
    print("| n × k | `RelevanceRegressor` (ms) | `ARDRegression` (ms) | Speed-up |\n|---|--:|--:|--:|")
    for row_count, column_count in SHAPES:
        rng = np.random.default_rng(0)
        design = rng.normal(size=(row_count, column_count))
        weights = rng.normal(scale=2, size=TRUE_COLUMN_COUNT)
        targets = 3 + design[:, :TRUE_COLUMN_COUNT] @ weights + rng.normal(size=row_count)
        ours, peer = (measure_milliseconds(each(), design, targets) for each in (RelevanceRegressor, ARDRegression))
        print(f"| {row_count:,} × {column_count:,} | {ours:.3g} | {peer:.3g} | {peer / ours:.1f} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
