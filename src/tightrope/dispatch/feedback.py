"""Feedback as users give it: its checks, and the reasons for which the step refuses it."""

import logging
import math
from collections.abc import Mapping, Sequence

from tightrope.dispatch.core import policy, step
from tightrope.dispatch.core.pending import NO_SLOT, TAG_BITS, find_slot
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError, NotPendingError, hint, shown
from tightrope.problem import Problem
from tightrope.rows.arguments import Feedback, Usage, id_prefix, parse_id
from tightrope.rows.fields import read_number

_log = logging.getLogger("tightrope")


def _check_goal(problem: Problem, reward: object, cost: object) -> None:
    if problem.cost is not None and reward is not None:
        raise InputError("this problem minimises cost, so feedback gives cost=, not reward=")
    if problem.cost is None and cost is not None:
        raise InputError("this problem maximises reward, so feedback gives reward=; a bill goes in usage=")


def made_plain(problem: Problem, given: Feedback) -> Feedback:
    """The same feedback as the compiled step reads it: with floats, a dict, and the id as it was issued."""
    _check_goal(problem, given.reward, given.cost)
    reward = None if given.reward is None else read_number(given.reward, "reward")
    cost = None if given.cost is None else read_number(given.cost, "cost")
    ticket, issuer = parse_id(given.id)
    amounts = zip(
        problem.constraints, reported_usage(problem, {} if given.usage is None else given.usage), strict=True
    )
    usage = {name: amount for name, amount in amounts if not math.isnan(amount)}
    return Feedback(f"{id_prefix(issuer)}{ticket}", reward, cost, usage)


def reported_usage(problem: Problem, usage: Usage) -> list[float]:
    """One number per constraint; NaN where the feedback has none."""
    if not isinstance(usage, Mapping):
        raise InputError(f"usage must map late constraints to numbers, not be {shown(usage)}")
    constraints = problem.constraints
    for name in usage:
        if name not in constraints:
            raise InputError(f"usage names an unknown constraint {shown(name)}; {hint(name, constraints)}")
        if not constraints[name].late:
            raise InputError(
                f"usage.{name} was paid when the job was decided; "
                "declare it late=True to report it with feedback, or mend it with correct()"
            )
    return [
        math.nan if (amount := usage.get(name)) is None else read_number(amount, f"usage.{name}")
        for name in constraints
    ]


def _declined(id: str) -> bool:
    return bool(parse_id(id)[0] % 2**TAG_BITS == 0)


def is_moot(id: str, usage: Usage | None) -> bool:
    """Is this about a declined job, with no usage that would be lost if it were ignored?"""
    return _declined(id) and all(amount is None for amount in (usage or {}).values())


def refusal(engine: Engine, status: int, id: str, usage: Usage | None) -> InputError:
    ticket, issuer = parse_id(id)
    if status == step.NOT_PENDING and _declined(id):
        return NotPendingError(
            f"decision {id} declined its job, so it has no usage; to enter some, use correct()"
        )
    if status == step.NOT_PENDING and find_slot(engine.state.awaiting, ticket, issuer) != NO_SLOT:
        return NotPendingError(
            f"decision {id} is settled, and awaits only its reward; to mend its usage, use correct()"
        )
    if status == step.NOT_PENDING:
        return NotPendingError(
            f"decision {id} is not pending: it has had its final feedback, was cancelled, expired, "
            "or is unknown here. To mend what it was charged, use correct()"
        )
    state = engine.state
    holding = state.pending.holding[find_slot(state.pending, ticket, issuer)]
    given = [
        (c, name, (usage or {}).get(name) is not None) for c, name in enumerate(engine.problem.constraints)
    ]
    for c, name, is_given in given:
        if is_given and not holding[c]:
            return InputError(
                f"usage.{name} of decision {id} is already settled, its hold has expired, or the constraint "
                "has been added or put back since; to enter it, use correct()"
            )
    name = next(
        name for c, name, is_given in given if holding[c] and not is_given and not state.job.has_hold[c]
    )
    return InputError(
        f"usage.{name} is missing, and constraints.{name} has no hold to charge in its place; "
        "give it, or pass final=False if it comes later"
    )


def check_batch(engine: Engine, batch: Sequence[Feedback], final: bool) -> None:
    """Make certain that the step will take all of it."""
    seen, state = set(), engine.state
    for position, given in enumerate(batch):
        id, usage = given.id, given.usage
        try:
            amounts, parsed = made_plain(engine.problem, given).usage or {}, parse_id(id)
            if parsed in seen and not _declined(id):
                raise InputError(f"decision {id} is in the batch twice")
            seen.add(parsed)
            state.reported[:] = [amounts.get(name, math.nan) for name in engine.problem.constraints]
            status = step.check_feedback(state, *parsed, step.END if final else step.KEEP)
            state.reported[:] = math.nan
            if status != step.DONE and not is_moot(id, usage):
                raise refusal(engine, status, id, usage)
        except InputError as error:
            raise type(error)(f"entry {position} of the batch: {error}") from None


def log_news(engine: Engine) -> None:
    goal, sign = ("reward", 1.0) if engine.problem.cost is None else ("cost", -1.0)
    for kind, action, amount in policy.take_news(engine.state.policy):
        name = engine.problem.actions[action]
        if kind == policy.WORSE:
            _log.warning("action %r has got worse, by about %.3g in %s a job", name, amount, goal)
        elif kind == policy.RECOVERED:
            _log.warning("action %r has recovered", name)
        elif kind == policy.BELIEVED:
            message = "a %s of %.3g for action %r is like one that was held back, so now they are learned"
            _log.warning(message, goal, sign * amount, name)
        else:
            message = "a %s of %.3g for action %r is far outside all others, and is held back unless more like it come"
            _log.warning(message, goal, sign * amount, name)
