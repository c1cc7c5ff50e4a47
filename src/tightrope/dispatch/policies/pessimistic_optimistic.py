"""The pessimistic-optimistic algorithm (Liu, Li, Shi and Ying, NeurIPS 2021).

In round t it takes the action with the largest min(cap, f.theta + radius |f|) - sum_k Q_k g_k / V_t,
where |f| is the width of LinUCB's confidence set and g_k is usage less allowance. Then each queue
becomes Q_k = max(0, Q_k + g_k + epsilon_t). Unless they are given, with K accounts, d parameters,
Slater margin delta and horizon T (or t, if there is none):

    V_t = delta K^(1/4) sqrt(2t / 3)        epsilon_t = K^(3/4) sqrt(6 / t)
    radius = theta_bound + noise sqrt(2 ln T + d ln((d + t - 1) / d))

Late usage is learned by a regression of its own. Its lower confidence bound stands in for g_k in both steps,
and V_t and epsilon_t gain the factor d ln(1 + T).

The theorem wants rewards in [0, 1], |f| <= 1 and |g_k| <= 1. The bounds among the settings rescale a
problem into that form.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job, expected_usage
from tightrope.dispatch.core.options import Options, score_against_prices
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder, TableStats
from tightrope.dispatch.core.traffic import Traffic
from tightrope.dispatch.theory import linear, needs, units
from tightrope.dispatch.theory.linear import Linear
from tightrope.errors import InputError
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats, Kept
from tightrope.ledger.accounts import Ledger
from tightrope.numerics.schedules import packed_schedule, scheduled
from tightrope.persistence.parts import stored
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks, Schedule, schedule

_SETTINGS: Checks = (
    units.SETTINGS
    | linear.SETTINGS
    | {
        "V": partial(schedule, check=checks.positive),
        "epsilon": partial(schedule, check=units.not_negative),
        "radius": partial(schedule, check=units.not_negative),
        "slater_margin": checks.positive,
        "theta_bound": units.not_negative,
        "noise": units.not_negative,
        "ridge": checks.positive,
    }
)


@stored("policy")
class PessimisticOptimistic(NamedTuple):
    model: Linear
    queues: Annotated[Floats, Kept("account")]
    prices: Floats
    usage_bounds: Floats
    weight: Floats
    tightening: Floats
    radius: Floats
    theta_bound: float
    noise: float
    stretch_v: bool
    stretch_epsilon: bool


linear.learns(PessimisticOptimistic)


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    """Nothing, unless the problem asks for the theorem's schedules without saying what they are built from."""
    if {"V", "slater_margin"} & settings.keys():
        return {}
    for name in (name for name, constraint in problem.constraints.items() if constraint.on_calendar):
        needs.refuse(
            problem,
            f"has no calendar in its theorem; for constraints.{name}, set policy.V and policy.epsilon",
        )

    def slater_margin(stats: TableStats, found: Mapping[str, Any]) -> float:
        margin = stats.slater_margin(units.usage_bounds(problem, found))
        if not margin > 1e-9:
            needs.refuse(
                problem,
                "needs a plan that meets every limit with room to spare, and this table has none "
                f"(its Slater margin is {margin:.3g}); loosen a limit, or set policy.V and policy.epsilon",
            )
        return min(margin, 1.0)

    limits: dict[str, Finder] = {
        "usage_bound": lambda stats, _: stats.largest_excess(),
        "slater_margin": slater_margin,
    }
    return units.REWARD_FINDERS | linear.FINDERS | (limits if problem.constraints else {})


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> PessimisticOptimistic:
    accounts, bounds = len(accounts_of(problem)), units.usage_bounds(problem, settings)
    if accounts and "V" not in settings and "slater_margin" not in settings:
        raise InputError(
            "pessimistic-optimistic needs policy.V, or policy.slater_margin for the theorem's schedule; "
            "a backtest works that out from its table, and prints the settings to use"
        )
    weight = Schedule(
        (settings.get("slater_margin", 1.0) * max(accounts, 1) ** 0.25 * math.sqrt(2 / 3),), 0.5
    )
    tightening = Schedule((accounts**0.75 * math.sqrt(6),), -0.5)
    return PessimisticOptimistic(
        model=linear.new_linear(job, level_room, settings, bounds),
        queues=np.zeros(accounts),
        prices=np.zeros(accounts),
        usage_bounds=bounds,
        weight=packed_schedule(settings.get("V", weight)),
        tightening=packed_schedule(settings.get("epsilon", tightening)),
        radius=packed_schedule(settings.get("radius")),
        theta_bound=settings.get("theta_bound", 1.0),
        noise=settings.get("noise", 1.0),
        stretch_v=bool(job.late.any()) and "V" not in settings,
        stretch_epsilon=bool(job.late.any()) and "epsilon" not in settings,
    )


@inlined
def _stretch(state: PessimisticOptimistic, ledger: Ledger, t: int) -> float:
    return linear.size_of(state.model) * math.log(1.0 + max(ledger.horizon, t))


@policy.reprice.register(PessimisticOptimistic)
def _reprice(state: PessimisticOptimistic, ledger: Ledger) -> None:
    t = ledger.clock[0].rounds + 1
    weight = scheduled(state.weight, t) * (_stretch(state, ledger, t) if state.stretch_v else 1.0)
    for k in range(len(state.queues)):
        state.prices[k] = state.queues[k] / weight * state.model.rewards.spread / state.usage_bounds[k]


@inlined
def _radius(state: PessimisticOptimistic, ledger: Ledger) -> float:
    t = ledger.clock[0].rounds + 1
    if len(state.radius):
        return scheduled(state.radius, t)
    size = linear.size_of(state.model)
    spread = 2.0 * math.log(max(ledger.horizon, t)) + size * math.log((size + t - 1) / size)
    return state.theta_bound + state.noise * math.sqrt(spread)


@inlined
def _clip_excess(state: PessimisticOptimistic, job: Job, ledger: Ledger) -> None:
    """Keep each learned g_k in [-1, 1]."""
    for c in range(len(job.late)):
        for action in range(job.account_of.shape[1] if job.late[c] else 0):
            k = job.account_of[c, action]
            centre, bound = (
                job.allowance.values[0, k] if ledger.rules[k].per_round else 0.0,
                state.usage_bounds[k],
            )
            if not ledger.rules[k].per_round and not ledger.rules[k].on_calendar:
                centre = ledger.accounts[k].granted / ledger.horizon
            job.expected[c, action] = min(max(job.expected[c, action], centre - bound), centre + bound)


@policy.score.register(PessimisticOptimistic)
def _score(state: PessimisticOptimistic, job: Job, ledger: Ledger, options: Options) -> float:
    linear.read(state.model, job)
    radius = _radius(state, ledger)
    linear.estimate_rewards(state.model, job, options, radius, 1.0)
    linear.estimate_usage(state.model, job, ledger, -radius)
    _clip_excess(state, job, ledger)
    policy.reprice(state, ledger)
    score_against_prices(options, job, ledger, state.prices)
    return 1e-13 * state.model.rewards.spread


@policy.record.register(PessimisticOptimistic)
def _record(state: PessimisticOptimistic, job: Job, ledger: Ledger, traffic: Traffic, action: int) -> None:
    t, actions = ledger.clock[0].rounds, job.account_of.shape[1]
    tightening = scheduled(state.tightening, t) * (
        _stretch(state, ledger, t) if state.stretch_epsilon else 1.0
    )
    for c in range(len(job.late)):
        for k in range(job.account_of[c, 0], job.account_of[c, -1] + 1):
            rule = ledger.rules[k]
            used = action < actions and job.account_of[c, action] == k
            usage = rule.sign * expected_usage(job, c, action) if used else 0.0
            allowance = rule.sign * job.allowance.values[0, k]
            if not rule.per_round:
                allowance = (ledger.accounts[k].balance + usage) / traffic.outlooks[c].remaining
            queue = state.queues[k] + (usage - allowance) / state.usage_bounds[k]
            state.queues[k] = queue if rule.exact else max(0.0, queue + tightening)


@policy.refund.register(PessimisticOptimistic)
def _refund(state: PessimisticOptimistic, ledger: Ledger, account: int, net_usage: float) -> None:
    rule = ledger.rules[account]
    queue = state.queues[account] - rule.sign * net_usage / state.usage_bounds[account]
    state.queues[account] = queue if rule.exact else max(0.0, queue)


POLICY = DispatchSpec(build, settings=_SETTINGS, check_fit=needs.plain_context, calibrate=_calibrate)
