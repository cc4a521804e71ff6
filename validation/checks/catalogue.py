"""Discovery and selection of the checks in `validation.checks.claims`."""

from dataclasses import replace
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, get_args

from validation.checks import claims
from validation.checks.engine.check import Check
from validation.checks.engine.tolerance import validate_tolerance
from validation.groups import GROUPS, get_group_id, has_id_prefix
from validation.records import Mode
from validation.subjects import as_subject


def all_checks(mode: Mode = "default", seed: int = 0, tolerance: float | None = None) -> list[Check]:
    """Return every check for `mode` and `seed`, in the order of the report, without running any."""
    if mode not in get_args(Mode):
        raise ValueError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r}")
    modules = (import_module(f"{claims.__name__}.{module.name}") for module in iter_modules(claims.__path__))
    settings: dict[str, Any] = {"origin": (mode, seed), "tolerance": validate_tolerance(tolerance)}
    checks = [replace(check, **settings) for module in modules for check in module.checks(mode, seed)]
    if unknown := {get_group_id(check.id) for check in checks} - GROUPS.keys():
        raise LookupError(f"validation.groups has no group {', '.join(sorted(unknown))}")
    return sorted(checks, key=lambda check: list(GROUPS).index(get_group_id(check.id)))


def find_check(id: str, *, mode: Mode = "default", seed: int = 0, tolerance: float | None = None) -> Check:
    """Return the check whose id is `id`, or that produces the record with that id.

    Parameters
    ----------
    id : str
    mode : {"quick", "default", "full"}
    seed : int
    tolerance : float, optional
        The error in nats that the subject declares.

    Returns
    -------
    Check
        `check(subject)` raises AssertionError on failure, and `check.run(subject)` returns its records.

    Raises
    ------
    ValueError
        If that mode has no such check.

    Examples
    --------
    >>> from validation.subjects.control import log_evidence
    >>> [record] = find_check("identity/row-order/well-conditioned", mode="quick").run(log_evidence)
    >>> print(record.verdict)
    pass
    """
    matches = [check for check in all_checks(mode, seed, tolerance) if has_id_prefix(id, check.id)]
    if not matches:
        raise ValueError(f"a {mode} run has no check {id!r}")
    return max(matches, key=lambda check: len(check.id))


def checks_for(
    subject: Any,
    *,
    mode: Mode = "quick",
    seed: int = 0,
    mathematics_only: bool = False,
    tolerance: float | None = None,
    groups: str | tuple[str, ...] = (),
) -> list[Check]:
    """Return the checks that apply to `subject`. Calling `check(subject)` raises AssertionError on failure.

    Parameters
    ----------
    subject : Subject, callable, object or module
    mode : {"quick", "default", "full"}
        How many cases each check tries.
    seed : int
        Determines the generated cases.
    mathematics_only : bool
        Omit the checks of numerical accuracy on ill-conditioned designs.
    tolerance : float, optional
        The error in nats that the subject declares. By default only float64 rounding error is accepted.
    groups : str or tuple of str
        Keep only the ids under these prefixes. "identity" and "accuracy" need no sampler.

    Returns
    -------
    list of Check

    Raises
    ------
    ValueError
        For an unknown mode or group.
    TypeError
        If `subject` cannot be converted to a `Subject`.

    Examples
    --------
    >>> from validation.subjects.control import log_evidence
    >>> [str(check) for check in checks_for(log_evidence, groups="identity/units")]
    ['identity/units/well-conditioned', 'identity/units/hard']
    """
    subject, checks = as_subject(subject), all_checks(mode, seed, tolerance)
    groups = (groups,) if isinstance(groups, str) else groups
    for prefix in groups:
        if not any(has_id_prefix(check.id, prefix) for check in checks):
            raise ValueError(f"no check is in the group {prefix!r}; the groups are {', '.join(GROUPS)}")
    selected = [
        check for check in checks if check.applies_to(subject) and (not groups or has_id_prefix(check.id, *groups))
    ]
    return [check for check in selected if check.tier == "mathematics" or not mathematics_only]
