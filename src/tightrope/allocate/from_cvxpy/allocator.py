"""The Allocator that `Allocator.from_cvxpy` returns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np

from tightrope.allocate.allocator import Allocator
from tightrope.allocate.callables import bend_along, nudge_inwards
from tightrope.allocate.engine import Engine
from tightrope.allocate.from_cvxpy.functions import CvxpyFunctions, Steps
from tightrope.allocate.from_cvxpy.program import Program
from tightrope.allocate.model import Model
from tightrope.allocate.policies import new_policy
from tightrope.compiled.arrays import Floats
from tightrope.errors import InputError
from tightrope.problem import Box, Problem, checks
from tightrope.types import AllocationDecision as Decision


class CvxpyAllocator(Allocator):
    """Its `problem` has the accounts and the box around the domain, but not the functions."""

    def __init__(self, program: Any, over_time: Mapping[str, Any], **keys: Any) -> None:
        keys = checks.table("from_cvxpy", keys, ("known", "horizon", "policy"))
        self._program = parts = Program(program, over_time)
        if keys.get("known") != "before":
            for parameter in cp.Problem(cp.Minimize(0), parts.domain).parameters():
                raise InputError(
                    f"parameter {parameter.name()!r} is in a constraint that must hold in every round, but comes "
                    'after the decision: name that constraint in over_time, or set known="before"'
                )
        lower, upper = parts.extent()
        every = np.ones(len(lower))
        constraints = {
            name: limit.kind(
                f"{name} ", usage=np.tile(every, (limit.usage.size, 1)) if limit.usage.size > 1 else every
            )
            for name, limit in parts.limits.items()
        }
        problem = Problem("allocate", variables=Box(lower, upper), constraints=constraints, **keys)
        if problem.policy.name not in ("auto", "vqb") or problem.policy.settings.get("schedule", 3) != 3:
            raise InputError(
                "a CVXPY problem takes the policy auto, or vqb with its third schedule or explicit ones"
            )
        model, self._steps = Model(problem), Steps(parts)
        model.functions = CvxpyFunctions(
            model.functions.bound, model.functions.limits, self._steps, model.functions.bends
        )  # type: ignore[assignment]
        model.forecastable, model.usage_varies = False, True
        # The centre of the box need not lie in the domain.
        model.domain.centre[:] = np.clip(self._steps.project(model.domain.centre), lower, upper)
        self._open(Engine(model, new_policy(model)))

    def _read(self, row: Mapping[str, Any]) -> None:
        self._steps.take(self._program.checked_values(row))
        if self._known_before:
            self._steps.at(self._model.domain.centre)
        else:
            played = self._engine.allocation
            nudge = nudge_inwards(self._model.domain, played)
            change = self._steps.at(played + nudge)[2] - self._steps.at(played)[2]
            self._model.functions.bends[-1] = bend_along(nudge, change)
        limits = self._program.limits.items()
        allowances = {f"{name} ": np.squeeze(limit.allowance.value).tolist() for name, limit in limits}
        self._model.outcome_row.read(allowances, self._cells)

    def _play(self, row: Mapping[str, Any] | None, time: float | None, caller: str) -> None:
        # As in compiled code, a scale of 0 gives infinity, which the policies expect.
        with np.errstate(all="ignore"):
            super()._play({} if row is None else row, time, caller)

    def _decision(self, id: str, prices: Floats | None) -> Decision:
        decision, split = super()._decision(id, prices if self._engine.rounds else None), self._program.split
        if (reasons := decision.explanation) is not None:
            reasons = replace(
                reasons, marginal_cost=split(reasons.marginal_cost), priced_usage=split(reasons.priced_usage)
            )
        return Decision(id, split(decision.allocation), reasons)

    def _change_to(self, problem: Problem) -> NoReturn:
        raise InputError("an allocator from CVXPY cannot be changed; make what varies a parameter")

    def save(self, path: object) -> NoReturn:
        raise InputError("an allocator from CVXPY cannot be saved, because a saved policy holds no code")
