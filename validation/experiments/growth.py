"""The Occam factor as rows are added: where it falls as (k/2) log n, and where it does not."""

from collections.abc import Iterator

import numpy as np

from evidence_core import LinearModel
from validation.experiments.base import Experiment, Numbers
from validation.records import Mode

ROW_COUNTS = np.round(np.logspace(1, 5, 13)).astype(int)
LAST_DECADE = -4  # The index of the size that is a tenth of the largest.
WEIGHTS = np.array([1.0, -0.5, 0.5, 1.0])
ALPHA, BETA = 1.0, 25.0
SLOW_POWER = 0.5
WEAK_SCALE = 1e-3


def measure_occam_growth(rng: np.random.Generator) -> Numbers:
    n, k = ROW_COUNTS[-1], len(WEIGHTS)
    # Columns of ±1 have a mean square of exactly 1, so ΦᵀΦ/n tends to the identity.
    full_rank = rng.choice(np.array([-1.0, 1.0]), (n, k))
    slow, weak = full_rank.copy(), full_rank.copy()
    slow[:, -1] *= np.sqrt(np.diff(np.arange(n + 1) ** SLOW_POWER))  # Its first n squares sum to nᵖ.
    weak[:, -1] *= WEAK_SCALE
    designs = {"full_rank": full_rank, "slow": slow, "low_rank": full_rank[:, [0, 1, 0, 1]], "faint": weak}
    noise = rng.normal(0, BETA**-0.5, n)
    fits = {
        name: [LinearModel(d[:m], d[:m] @ WEIGHTS + noise[:m]).posterior(alpha=ALPHA, beta=BETA) for m in ROW_COUNTS]
        for name, d in designs.items()
    }

    def summarise_curve(name: str, predicted: float) -> Numbers:
        occam = [p.log_occam_factor for p in fits[name]]
        slope = (occam[-1] - occam[LAST_DECADE]) / np.log(n / ROW_COUNTS[LAST_DECADE])
        return {"log_occam_factor": occam, "slope": slope, "predicted_slope": predicted}

    # BIC is the largest log likelihood less (k/2) log n. Least squares finds that largest value.
    misfit = [
        np.sum((noise[:m] - full_rank[:m] @ np.linalg.lstsq(full_rank[:m], noise[:m])[0]) ** 2) for m in ROW_COUNTS
    ]
    best_fit = ROW_COUNTS / 2 * np.log(BETA / (2 * np.pi)) - BETA / 2 * np.array(misfit)
    evidence_penalty = np.array([p.log_evidence for p in fits["full_rank"]]) - best_fit
    bic_penalty = -k / 2 * np.log(ROW_COUNTS)
    return {
        "rows": ROW_COUNTS,
        "columns": k,
        "slope_from": ROW_COUNTS[LAST_DECADE],
        "full_rank": summarise_curve("full_rank", -k / 2),
        "slow": summarise_curve("slow", -(k - 1 + SLOW_POWER) / 2) | {"power": SLOW_POWER},
        "low_rank": summarise_curve("low_rank", -1.0) | {"rank": 2},
        "bic": {
            "evidence_penalty": evidence_penalty,
            "bic_penalty": bic_penalty,
            "gap": evidence_penalty[-1] - bic_penalty[-1],
            "limit": k / 2 * np.log(ALPHA / BETA) - ALPHA / 2 * WEIGHTS @ WEIGHTS,
        },
        "faint": {
            "scale": WEAK_SCALE,
            "strongest": [p.direction_costs[0] for p in fits["faint"]],
            "weakest": [p.direction_costs[-1] for p in fits["faint"]],
            "half_log_rows": np.log(ROW_COUNTS) / 2,
        },
    }


def generate_experiments(mode: Mode) -> Iterator[Experiment]:
    claim = "The Occam factor against log n, beside BIC, with slowly growing, repeated and weak columns."
    yield Experiment("occam-growth", measure_occam_growth, claim, "random designs of ±1, grown row by row", cost=0.5)
