"""The Allocator that `Allocator.from_cvxpy` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightrope.allocate.allocator import Allocator
from tightrope.allocate.building import new_policy
from tightrope.allocate.callables import bend_along, nudge_inwards
from tightrope.allocate.policies import vqb
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.errors import InputError
from tightrope.integrations.cvxpy.functions import CvxpyFunctions, Steps
from tightrope.integrations.cvxpy.program import Program
from tightrope.jit.state import Floats
from tightrope.problem import Box, Problem, checks
from tightrope.types import AllocationDecision as Decision


class CvxpyAllocator(Allocator):
    """Its `problem` has the accounts and the box around the domain, but not the functions."""

    def __init__(self, program: Any, over_time: Mapping[str, Any], **keys: Any) -> None:
        keys = checks.table("from_cvxpy", keys, ("known", "horizon", "policy"))
        self._program = parts = Program(program, over_time)
        if keys.get("known") != "before":
            for parameter in parts.domain_parameters:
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
        self._typical_centre = model.domain.centre.copy()
        self._values: list[Any] | None = None
        """The parameters in the last round that ended."""
        policy: Any = new_policy(model)
        if (
            "start" in problem.policy.settings
            and not parts.domain_parameters
            and not parts.allows(policy.planned)
        ):
            raise InputError("policy.start breaks a constraint that must hold in every round")
        self._open(Engine(model, policy))

    def _read_row(self, row: Mapping[str, Any]) -> None:
        values = self._program.checked_values(row)
        if self._program.domain_parameters:
            self._follow_domain(values)
        self._steps.take(values)
        self._values = values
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

    def _follow_domain(self, values: list[Any]) -> None:
        """Bring the centre, and a plan that was made before this row, into this row's domain."""
        steps, program, state = self._steps, self._program, self._engine.state
        steps.take(values)
        self._model.domain.centre[:] = self._typical_centre
        try:
            steps.at(self._typical_centre)
        except InputError:
            self._model.domain.centre[:] = steps.project(self._typical_centre)
        if not isinstance(state.policy, vqb.Vqb):
            return
        if self._values is None:
            state.policy.planned[:] = steps.project(state.policy.planned)
            return
        # Projecting the plan would confine each round to the last one's domain as well as its own.
        moving = {parameter.id for parameter in program.domain_parameters}
        pairs = zip(program.parameters, values, self._values, strict=True)
        mixed = [new if parameter.id in moving else old for parameter, new, old in pairs]
        if not all(map(np.array_equal, mixed, self._values)):
            steps.take(mixed)
            vqb.plan_again(state.policy, state.current)

    def _play(self, row: Mapping[str, Any] | None, time: float | None, caller: str) -> None:
        # A solver can fail after the ledger has booked the round.
        earlier, values = [(array, array.copy()) for array in _arrays(self._engine.state)], self._values
        try:
            # As in compiled code, a scale of 0 gives infinity, which the policies expect.
            with np.errstate(all="ignore"):
                super()._play({} if row is None else row, time, caller)
        except BaseException:
            for array, content in earlier:
                array[...] = content
            self._values = values
            if values is not None:
                self._steps.take(values)
            raise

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


def _arrays(state: Any) -> Iterator[NDArray[Any]]:
    """Scratch space too, since `plan_again` and an explanation read what the last round left there."""
    for part in state:
        if hasattr(part, "_fields"):
            yield from _arrays(part)
        elif isinstance(part, np.ndarray) and part.flags.writeable:
            yield part
