"""The definition of an experiment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from validation.checks.engine.check import derive_seed
from validation.records import Record

Numbers = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """A measurement that illustrates, and has no verdict. `cost` is a rough count of CPU seconds, for scheduling."""

    name: str
    measure: Callable[[np.random.Generator], Numbers]
    claim: str
    problem: str
    witness: str = "none: the closed form alone"
    cost: float = 0.2
    seed: int = 0

    @property
    def id(self) -> str:
        return f"experiment/{self.name}"

    def run(self) -> Record:
        """Measure, with a random stream of this experiment's own."""
        numbers = self.measure(np.random.default_rng(derive_seed(self.seed, self.id)))
        return Record(id=self.id, claim=self.claim, problem=self.problem, witness=self.witness, numbers=numbers)
