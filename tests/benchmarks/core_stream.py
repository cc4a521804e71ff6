"""Fit 100 million × 20 rows that arrive in chunks, and print the time and the peak memory.

The chunks cycle through one million distinct rows. Rows repeated c times are the same rows with c times the noise
precision, so the model of the million, held in memory, says what the result must be.
"""

import math
import resource

import numpy as np
from timer import once

from evidence_core import LinearModel, Summary

CHUNK, DISTINCT, REPEATS, COLUMNS = 100_000, 10, 100, 20


def chunk(index):
    rng = np.random.default_rng(index)
    design = rng.standard_normal((CHUNK, COLUMNS))
    return design, design @ np.linspace(-1, 1, COLUMNS) + rng.standard_normal(CHUNK)


if __name__ == "__main__":
    design, targets = np.empty((DISTINCT * CHUNK, COLUMNS)), np.empty(DISTINCT * CHUNK)
    parts = [slice(i * CHUNK, (i + 1) * CHUNK) for i in range(DISTINCT)]
    for index, part in enumerate(parts):
        design[part], targets[part] = chunk(index)

    def stream():
        summary = Summary.of(design[:0], targets[:0])
        for part in parts * REPEATS:
            summary += Summary.of(design[part], targets[part])
        return summary, LinearModel.from_summary(summary).fit()

    seconds, _, (summary, fit) = once(stream)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    in_memory = LinearModel(design, targets).log_evidence(alpha=fit.alpha, beta=REPEATS * fit.beta)
    expected = in_memory + (summary.rows - len(targets)) * math.log(fit.beta / math.tau) / 2
    expected -= len(targets) * math.log(REPEATS) / 2
    print(f"{summary.rows:,} rows in {seconds:.1f} s, with a peak of {megabytes:.0f} MB")
    print(f"log Z differs from the in-memory value by {abs(fit.log_evidence / expected - 1):.1e} of itself")
