"""The fixed-ridge baseline: a frozen policy, run through the same step and ledger as `auto`.

It fits one ridge regression of strength 1 per action, adds a confidence bonus, and subtracts prices from
queues that scale themselves. It is the yardstick for changes to `auto`, so it must not be improved.
"""

from benchmarks.dispatch_family.baseline.fixed_ridge import build
from benchmarks.dispatch_family.baseline.levels import MOST_LEVELS
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.engine import Engine
from tightrope.problem import Problem


class BaselineEngine(Engine):
    """`levels` is how many categories will come, over all columns: room for them is made at the start."""

    def __init__(self, problem: Problem, levels: int = 0) -> None:
        self._levels = min(levels, MOST_LEVELS)
        super().__init__(problem)

    def _new_policy(self, job: Job, capacity: object) -> tuple[object, float]:
        return build(self.problem, job, self._levels), 0.0
