"""Tolerances for comparing the numbers of a record between two environments.

Rounding changes the last digits of a computed value. It can also change a sampler's trajectory, and another release of
Hypothesis generates other cases. Numbers therefore fall into three classes:

- Deterministic values must agree to rounding: settings, limits, the subject's value and an experiment's curves.
- Monte Carlo estimates must agree within the two runs' standard errors, which must be of similar magnitude.
- Rounding errors and sampler diagnostics have no bound. Their differences are counted but not verified.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

# Empirical. Experiments differentiate and maximise numerically, which loses about half of the digits.
ROUNDING_TOLERANCE = 1e-6
# At 15 degrees of freedom, Student's t and the ratio of two standard errors exceed these with probability about 1e-6.
MAX_STANDARD_ERRORS = 8.0
MAX_STANDARD_ERROR_RATIO = 4.4
MAX_CASE_COUNT_RATIO = 2.0  # Empirical: Hypothesis may discard some of the cases that it is asked for.

DETERMINISTIC_KEYS = {"margin", "threshold", "rows", "columns", "draws", "checks"}
LIMIT_KEYS = {"ratio": "threshold", "error": "limit"}
ROUNDING_DEPENDENT_KEYS = {"digits", "condition"}

Numbers = Mapping[str, Any]


class ValueDifference(NamedTuple):
    name: str
    stored: Any
    rerun: Any
    is_allowed: bool | None  # None where no bound is known


def iter_leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the key path and value of each scalar or empty container in the JSON `value`."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_leaves(item, (*path, str(key)))
    else:
        yield path, value


def iter_differences(stored: Mapping[str, Any], rerun: Mapping[str, Any]) -> Iterator[ValueDifference]:
    """Yield each number that differs between the `stored` and `rerun` records, and whether that is allowed."""
    stored_values, rerun_values = dict(iter_leaves(stored["numbers"])), dict(iter_leaves(rerun["numbers"]))
    sampled_paths = {path[:-1] for path in rerun_values if path[-1:] == ("standard_error",)}
    for path in filter(None, rerun_values | stored_values):
        old, new = stored_values.get(path, "absent"), rerun_values.get(path, "absent")
        if old == new:
            continue
        if rerun["verdict"]:
            is_allowed = _compare_check_value(
                path[0], stored["numbers"], rerun["numbers"], has_passed=rerun["verdict"] == "pass"
            )
        elif ROUNDING_DEPENDENT_KEYS & set(path) or any(path[: len(prefix)] == prefix for prefix in sampled_paths):
            is_allowed = None
        else:
            is_allowed = _is_number(new) and _is_close(old, new, ROUNDING_TOLERANCE * (1 + abs(new)))
        yield ValueDifference(".".join(path), old, new, is_allowed)


def _compare_check_value(key: str, stored: Numbers, rerun: Numbers, *, has_passed: bool) -> bool | None:
    old, new = stored.get(key), rerun.get(key, "absent")
    if not _is_number(new):
        return None
    if key in DETERMINISTIC_KEYS:
        return _is_close(old, new, ROUNDING_TOLERANCE * abs(new))
    if key in ("examples", "comparisons"):
        return _is_within_factor(old, new, MAX_CASE_COUNT_RATIO)
    if has_passed and _is_number(limit := rerun.get(LIMIT_KEYS.get(key, ""), "absent")):
        return None if _is_close(old, 0, limit * (1 + ROUNDING_TOLERANCE)) else False
    if "difference" in rerun and _is_number(rerun.get("standard_error")):
        return _compare_estimate_value(key, stored, rerun)
    return None


def _compare_estimate_value(key: str, stored: Numbers, rerun: Numbers) -> bool | None:
    old, new = stored.get(key), rerun[key]
    if key in ("standard_error", "detectable"):
        return _is_within_factor(old, new, MAX_STANDARD_ERROR_RATIO)
    if not all(_is_number(stored.get(name)) for name in ("subject", "estimate", "difference", "standard_error")):
        return False
    sampling_tolerance = MAX_STANDARD_ERRORS * math.hypot(stored["standard_error"], rerun["standard_error"])
    rounding_tolerance = ROUNDING_TOLERANCE * (1 + abs(stored["subject"]))
    if key == "difference":
        return _is_close(old, new, sampling_tolerance) and old == stored["estimate"] - stored["subject"]
    if key in ("low", "high"):
        return _is_within_factor(
            old - stored["difference"] if _is_number(old) else old, new - rerun["difference"], MAX_STANDARD_ERROR_RATIO
        )
    # Else another weight was the worst.
    if key in ("subject", "estimate") and stored.get("weight") == rerun.get("weight"):
        return _is_close(old, new, rounding_tolerance + (sampling_tolerance if key == "estimate" else 0))
    return None


def _is_number(value: Any) -> Any:
    return isinstance(value, int | float) and abs(value) < 1e300


def _is_close(old: Any, new: Any, tolerance: float) -> bool:
    return _is_number(old) and _is_number(new) and abs(old - new) <= tolerance


def _is_within_factor(old: Any, new: float, factor: float) -> bool:
    return _is_number(old) and new != 0 and 1 / factor <= old / new <= factor
