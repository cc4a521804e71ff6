"""Run Hypothesis so that the seed alone determines the examples, and no files are written."""

from collections.abc import Callable
from random import Random
from typing import Any
from unittest import mock

from hypothesis import HealthCheck, Phase, Verbosity, find, settings
from hypothesis.errors import NoSuchExample
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.strategies import SearchStrategy

from validation.strategies import Case

# The limit counts cases, not seconds, so that the counterexample does not depend on the machine's speed.
MAX_SHRINK_EVALUATIONS = 120


def draw_cases(strategy: SearchStrategy[Case], count: int, seed: int) -> list[Case]:
    """Draw up to `count` distinct cases from `strategy`."""
    drawn: list[Case] = []
    _find_example(strategy, count, seed, drawn.append)  # The predicate returns None, so every example is visited.
    return list(dict.fromkeys(drawn))


def shrink_failure(strategy: SearchStrategy[Case], count: int, seed: int, fails: Callable[[Case], bool]) -> Case | None:
    """Replay the cases of `draw_cases`, and shrink the first for which `fails` is true."""
    results: dict[Case, bool] = {}
    remaining_evaluations = MAX_SHRINK_EVALUATIONS

    def is_failure_within_budget(case: Case) -> bool:
        nonlocal remaining_evaluations
        if case not in results and remaining_evaluations:
            remaining_evaluations -= any(results.values())
            results[case] = fails(case)
        return results.get(case, False)

    return _find_example(strategy, count, seed, is_failure_within_budget)


def _find_example(
    strategy: SearchStrategy[Case], count: int, seed: int, predicate: Callable[[Case], Any]
) -> Case | None:
    options = settings(
        settings.get_profile("default"),
        max_examples=count,
        database=None,
        deadline=None,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    # Hypothesis mixes in constants from the source of whichever modules are loaded, and caches them in the
    # working directory. It has no setting to stop that. If this name goes, the patch raises AttributeError.
    with mock.patch.object(HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None):  # noqa: PT008
        try:
            return find(strategy, predicate, settings=options, random=Random(seed))
        except NoSuchExample:
            return None
