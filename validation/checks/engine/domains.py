"""Domains, which define the cases on which a property is tested."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from hypothesis.strategies import SearchStrategy

from validation import strategies
from validation.checks.engine.check import derive_seed
from validation.checks.engine.property import Property, Statement
from validation.records import Mode, Tier
from validation.strategies import Case, Recipe

EXAMPLE_COUNTS: dict[Mode, int] = {"quick": 8, "default": 50, "full": 140}
LARGE_SHAPES = ((140, 70), (40, 130), (1100, 3))


@dataclass(frozen=True)
class Domain:
    """A set of cases: `fixed` ones, which cover each kind of design whatever the seed, then draws from `strategy`."""

    name: str
    description: str
    tier: Tier
    strategy: SearchStrategy[Case] | None
    fixed: Callable[[], Iterable[Case]] = tuple
    varies_condition: bool = False
    example_fraction: float = 1.0  # of EXAMPLE_COUNTS[mode]; below 1 where the oracle is slow

    def but(self, **changes: Any) -> "Domain":
        return replace(self, **changes)

    def with_large_designs(self) -> "Domain":
        """Add fixed cases of `LARGE_SHAPES`, where an implementation may switch to blocked or truncated methods."""
        large = build_lazily(*(Recipe(*shape, condition=0.5, sharpness=1) for shape in LARGE_SHAPES))
        return self.but(fixed=lambda: [*self.fixed(), *large()])


def build_lazily(*recipes: Recipe) -> Callable[[], list[Case]]:
    return lambda: [recipe.build() for recipe in recipes]


MILD = Domain(
    "well-conditioned",
    "Well-conditioned designs of every shape and rank",
    "mathematics",
    strategies.well_conditioned(),
    build_lazily(
        Recipe(7, 3, condition=0.5, signal_to_noise=0.5, sharpness=1, beta_error=0.5),
        Recipe(3, 6, condition=0.5, sharpness=2, beta_error=-0.5, design_unit=-2),
        Recipe(6, 4, lost_rank=2, repeated=1, zeros=1, sharpness=1, target_unit=2),
    ),
)
EVERYDAY = Domain(
    "everyday",
    "Well-conditioned realistic data: dummy variables, counts with zeros, repeated rows, outliers and "
    "mid-sized square designs",
    "mathematics",
    strategies.well_conditioned(families=strategies.EVERYDAY, size=16, units=(0, 0)),
    build_lazily(
        *(Recipe(40, 4, family=family, signal_to_noise=0.5, sharpness=2) for family in strategies.EVERYDAY),
        *(Recipe(side, side, condition=0.5, sharpness=2) for side in (20, 33)),
    ),
    example_fraction=0.5,
)
HARD = Domain(
    "hard",
    "Designs with condition numbers up to 1e13, column scales from 1e-9 to 1e9, rank deficiency and near-exact fits",
    "digits",
    strategies.cases(),
    build_lazily(
        Recipe(9, 4, condition=7, signal_to_noise=6, sharpness=16),
        Recipe(8, 5, condition=1, grading=9, signal_to_noise=2, sharpness=40),
        Recipe(4, 7, condition=1, grading=6, signal_to_noise=2, sharpness=14),
    ),
)


def stated(
    id: str, claim: str, statement: Statement, domains: Iterable[Domain], mode: Mode, seed: int, **settings: Any
) -> list[Property]:
    """Build one `Property` per domain. The domain's name replaces {} in `id`, or else is appended to it.

    `settings` are fields of `Property`, such as `needs`, `uses` and `witness`.
    """
    template = id if "{}" in id else id + "/{}"
    return [
        Property(
            id=template.format(domain.name),
            claim=claim,
            problem=domain.description,
            tier=domain.tier,
            cost=0.025 * EXAMPLE_COUNTS[mode],
            statement=statement,
            fixed=domain.fixed,
            varies_condition=domain.varies_condition,
            strategy=domain.strategy,
            count=max(round(domain.example_fraction * EXAMPLE_COUNTS[mode]), 3),
            seed=derive_seed(seed, template.format(domain.name)),
            **settings,
        )
        for domain in domains
    ]
