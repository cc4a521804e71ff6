"""The limits on a run: a number of density evaluations, and a deadline in wall time."""

import math
import time
from dataclasses import dataclass, field, replace

from validation.smc.target import Target


@dataclass(frozen=True)
class Budget:
    """`max_evaluations` bounds `target.evaluations`. `deadline` and `start_time` are `time.monotonic` values.

    `exceeded_limits` names the limit behind the latest refusal. It is shared with the budgets derived from this one.
    """

    target: Target
    max_evaluations: int
    deadline: float = math.inf
    start_time: float = field(default_factory=lambda: time.monotonic())
    exceeded_limits: list[str] = field(default_factory=list)

    def allows(self, evaluation_count: int) -> bool:
        """Return whether `evaluation_count` more evaluations fit within both limits."""
        if self.target.evaluations + evaluation_count > self.max_evaluations:
            self.exceeded_limits[:] = ["max_evaluations"]
            return False
        if not self._allows_time(evaluation_count):
            self.exceeded_limits[:] = ["timeout"]
            return False
        return True

    def take_fraction(self, fraction: float) -> "Budget":
        """Return a budget with `fraction` of the remaining evaluations and of the remaining time."""
        now, used = time.monotonic(), self.target.evaluations
        return replace(
            self,
            max_evaluations=used + int(fraction * (self.max_evaluations - used)),
            deadline=now + fraction * (self.deadline - now),
        )

    def _allows_time(self, evaluation_count: int) -> bool:
        """Predict the duration from the mean time per evaluation so far, which includes fitting and compilation."""
        now = time.monotonic()
        # A step that is larger than all the work so far is predicted as equal to it: early timings are mostly set-up.
        relative_size = evaluation_count / max(self.target.evaluations, evaluation_count, 1)
        return now + relative_size * (now - self.start_time) < self.deadline
