"""Policies that repeat a run's decisions, and do nothing else. What the ledger makes of those is the truth."""

import numpy as np
from numpy.typing import ArrayLike

from tightrope.allocate.policies.custom import AllocatePolicy, RoundView
from tightrope.backtesting.result import Result
from tightrope.dispatch.policies.custom import DispatchPolicy, JobView
from tightrope.problem import Problem


def echo_of(result: Result, problem: Problem) -> type:
    decided, actions = result.decisions.drop("row"), np.array(problem.actions, object)

    class SameActions(DispatchPolicy):
        def score(self, job: JobView) -> ArrayLike:
            return np.where(actions == decided["action"][job.round - 1], np.inf, -np.inf)

    class SameAllocations(AllocatePolicy):
        def choose(self, seen: RoundView) -> ArrayLike:
            return decided.row(seen.round - 1)

    return SameActions if problem.kind == "dispatch" else SameAllocations
