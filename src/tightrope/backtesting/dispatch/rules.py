"""Simple rules for dispatch. They run in the same step as the policy, and so behind the same hard guard."""

from copy import copy
from typing import Any

import numpy as np

from tightrope.backtesting.prepared import Replay
from tightrope.backtesting.result import Result, shortfalls_of, trace_of
from tightrope.backtesting.rules import Rule
from tightrope.backtesting.unrated import FEWEST_RATINGS
from tightrope.jit.state import Floats
from tightrope.problem import Problem

MOST_ROUNDS = 2_000_000
"""That all the rules may play together, beyond the first two."""
_ALL_SHOWN, _ALWAYS_TRIED, _MOST_TRIED = 3, 8, 50


def as_rule(problem: Problem, **settings: Any) -> Problem:
    return problem.replace(policy={"name": "random", **settings})


def played_rules(replay: Replay, result: Result, means: Floats) -> dict[str, Rule]:
    """Always one action: each of a few, or the best and the best within the limits. Then choosing at random.

    `means` has each action's mean reward. Where a rule's action does not fit, it takes the best that does.
    """
    problem, sign = replay.problem, 1.0 if result.goal == "reward" else -1.0
    length = result.rounds if result.log is None else result.log.rows
    if length > MOST_ROUNDS:
        return {}
    ranked = [problem.actions[action] for action in np.argsort(-means, kind="stable")]

    def play(name: str, action: str | None = None, **settings: Any) -> dict[str, Rule]:
        # On a copy, since a replay remembers the policy of its latest run.
        run = copy(replay).play(as_rule(problem, **settings), yardsticks=False)
        trace, scale = trace_of(run), result.rounds / run.rounds
        so_far = np.interp(trace_of(result).rounds, trace.rounds * scale, trace.objective * scale)
        if run.rated is not None and run.rated < FEWEST_RATINGS:
            return {}
        rule = Rule(
            objective=run.objective * scale,
            shortfall=shortfalls_of(run, problem),
            periods=run.periods,
            so_far=so_far,
            action=action,
        )
        return {name + " where it fits" * (run.actions.get(action or "", run.rounds) < run.rounds): rule}

    tried: dict[str, Rule] = {}
    for action in ranked[: min(_MOST_TRIED, 1 + MOST_ROUNDS // length)]:
        tried |= play(
            f"Always {action}", action, prefer=[action, *(other for other in ranked if other != action)]
        )
        if len(tried) >= _ALWAYS_TRIED and any(rule.keeps_limits for rule in tried.values()):
            break
    names = sorted(tried, key=lambda name: -sign * tried[name].objective)
    if len(ranked) > _ALL_SHOWN:
        names = [*names[:1], *[name for name in names if tried[name].keeps_limits][:1]]
    today = play("The baseline", prefer=ranked, follow_baseline=True) if problem.baseline else {}
    return today | {name: tried[name] for name in names} | play("At random")
