"""The yardsticks of a dispatch backtest, as totals over its rounds. Rewards are maximised."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.result import Yardstick
from tightrope.backtesting.yardsticks import plans, ridge
from tightrope.backtesting.yardsticks.programme import Programme
from tightrope.backtesting.yardsticks.solving import NEGLIGIBLE, conflict, solve, widest_margin
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of

MOST_ROWS = 100_000
MOST_OUTCOMES = 1_000_000
"""Rows x actions x (1 + constraints + action features). Beyond any of these sizes, rows are sampled."""
MOST_CONTEXT = 20_000_000
"""Rows x (numbers + categories that get a weight)."""
FEWEST_ROWS = 200
MOST_ACCOUNTS = 2_000
"""With more accounts there are no yardsticks: each step of the solver takes their number cubed."""
NO_MIX = "No fixed mix of the actions meets the limits: that takes choosing row by row."


@dataclass(frozen=True, kw_only=True)
class Assessment:
    hindsight: float | None
    """The best total with every outcome known; None if no plan meets the limits."""
    yardsticks: dict[str, Yardstick]
    infeasible: list[str]
    """A small set of accounts that no plan can meet together."""
    notes: list[str]
    prices: Floats | None = None
    """(K,) those behind hindsight."""
    predictions: Floats | None = None
    """(O, N) the rewards that the offline model expects, if it was fitted on every row."""
    plans: dict[str, Floats] = field(default_factory=dict)
    """(O, N) for the yardsticks that planned every row."""


def assess(outcomes: Outcomes, usable: Floats | None = None, sampled: bool = False) -> Assessment:
    """`usable` is the yardsticks' allowances, where they differ from those of hindsight.

    If the outcomes are `sampled` already, hindsight bounds nothing, and no note says that it does.
    """
    if len(outcomes.names) > MOST_ACCOUNTS:
        note = f"Hindsight and the yardsticks are worked out for at most {MOST_ACCOUNTS:,} accounts."
        return Assessment(hindsight=None, yardsticks={}, infeasible=[], notes=[note])
    played = np.flatnonzero(outcomes.plays)
    rows = _sample(outcomes, played)
    whole = Programme.of(outcomes, played)
    sample = whole if len(rows) == len(played) else Programme.of(outcomes, rows)

    solved, best = sample, solve(sample)
    if not best.feasible and sample is not whole and whole.least_excess(best.prices) <= 0:
        solved, best = whole, solve(whole)  # The sample alone was to blame, perhaps.
    if not best.feasible:
        names = [outcomes.names[account] for account in conflict(solved, best.prices)]
        return Assessment(hindsight=None, yardsticks={}, infeasible=names, notes=[])

    hindsight = whole.bound(best.prices) * float(outcomes.plays.sum())
    if usable is not None:
        limits = outcomes.signs * usable / outcomes.plays.sum()
        whole, sample = replace(whole, limits=limits), replace(sample, limits=limits)

    notes = []
    yardsticks, planned = {}, {}
    if (mix := plans.best_fixed_mix(whole)) is not None:
        yardsticks["best_fixed_mix"], planned["best_fixed_mix"] = _scored(outcomes, whole, mix), mix
    else:
        notes.append(NO_MIX)
    if (expected := plans.predicted(outcomes, rows, sample)) is not None:
        plan = plans.offline_model(sample, expected)
        yardsticks["offline_model"] = _scored(outcomes, sample, plan)
        planned |= {"offline_model": plan} if len(rows) == len(played) else {}
    elif mix is not None:
        yardsticks["offline_model"], planned["offline_model"] = yardsticks["best_fixed_mix"], mix
    if len(rows) < len(played) and not sampled:
        notes.append(
            f"The offline model and the prices behind hindsight come from a sample of {len(rows):,} of the "
            f"{len(played):,} rows. Hindsight is still an upper bound on them all, but may be a little loose."
        )
    predictions = None if expected is None or len(rows) < len(played) else expected.rewards
    return Assessment(
        hindsight=hindsight,
        yardsticks=yardsticks,
        infeasible=[],
        notes=notes,
        prices=best.prices,
        predictions=predictions,
        plans=planned,
    )


def bytes_a_row(problem: Problem) -> int:
    """The memory that one row's outcomes take, with the copies that `assess` makes of them, as measured."""
    copies = 20 * len(problem.constraints) if len(accounts_of(problem)) <= MOST_ACCOUNTS else 0
    return len(problem.actions) * (20 + copies + 8 * len(problem.action_context))


def best_total(outcomes: Outcomes) -> float | None:
    """Hindsight alone, from every row however many there are; None if no plan meets the limits."""
    programme = Programme.of(outcomes, np.flatnonzero(outcomes.plays))
    best = solve(programme)
    return programme.bound(best.prices) * float(outcomes.plays.sum()) if best.feasible else None


def slater_margin(outcomes: Outcomes, scales: Floats) -> float:
    """The largest s for which some plan has mean `sign * (usage - allowance) / scales <= -s` everywhere.

    It is negative if no plan meets the limits, and infinite if there are none.
    """
    if not outcomes.names:
        return math.inf
    return widest_margin(Programme.of(outcomes, np.flatnonzero(outcomes.plays)), scales)


def _sample(outcomes: Outcomes, played: Ints) -> Ints:
    _, constraints, actions = outcomes.usage.shape
    per_row = actions * (1 + constraints + outcomes.action_features.shape[1])
    categories = sum(len(np.unique(column[played[:MOST_ROWS]])) for column in outcomes.categories.T)
    context = 1 + outcomes.numbers.shape[1] + min(categories, ridge.MOST_CATEGORIES)
    size = max(FEWEST_ROWS, min(MOST_ROWS, MOST_OUTCOMES // per_row, MOST_CONTEXT // context))
    if len(played) <= size:
        return played
    return np.sort(np.random.default_rng(0).choice(played, size, replace=False))


def _scored(outcomes: Outcomes, programme: Programme, plan: Floats) -> Yardstick:
    rounds = float(outcomes.plays.sum())
    overrun = programme.overrun(plan)
    behind = np.flatnonzero(overrun > NEGLIGIBLE * programme.units())
    return Yardstick(
        objective=programme.reward(plan) * rounds,
        shortfall={outcomes.names[account]: float(overrun[account]) * rounds for account in behind},
    )
