"""What a backtest found."""

from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any, Literal

import polars as pl

from tightrope.backtesting.keys import KeyResults
from tightrope.backtesting.trace import Trace
from tightrope.problem import Problem
from tightrope.types import AccountStatement, KeySummary

_MOST_KEYS, _NEAREST_KEYS = 1000, 100


@dataclass(frozen=True)
class Interval:
    """An estimate of a mean per round, with its 95% interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Periods:
    """How an account with a calendar limit fared, period by period.

    Attributes
    ----------
    per
        The period, as the constraint states it.
    count, missed
        The periods that were judged, and those that ended beyond the limit, whatever they inherited or later repaid.
    worst_shortfall
        The most by which one did.
    """

    per: str
    count: int
    missed: int
    worst_shortfall: float


@dataclass(frozen=True, kw_only=True)
class Yardstick:
    """Another way to decide the same rounds."""

    objective: float
    """Its total reward or cost."""
    shortfall: dict[str, float] = field(default_factory=dict)
    """The accounts that it ends behind on, and by how much."""
    periods: dict[str, Periods] = field(default_factory=dict)
    """For the accounts with a calendar limit."""
    lead: Interval | None = None
    """The policy's mean less its own, where both are estimates."""


@dataclass(frozen=True, kw_only=True)
class LogEstimates:
    """What a log says of the policy. All figures are means per round.

    Attributes
    ----------
    rows
        The rows of the log. They stand for the result's `rounds`, which are fewer.
    objective, usage
        The policy's reward or cost, and its usage by account, over a run of that many rounds.
    doubly_robust
        A second opinion on the objective, over all the rows; None where usage is late.
    logged_objective, logged_usage
        What the policy that wrote the log did.
    """

    rows: int
    objective: Interval
    usage: dict[str, Interval]
    doubly_robust: Interval | None
    logged_objective: Interval
    logged_usage: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class AccountMeasures:
    """One account's excess, which is usage above a ceiling or below a floor, over all rounds."""

    signed_violation: float
    """The sum of the excess, in which slack repays."""
    hard_violation: float
    """The sum of the excess in the rounds that had any."""
    peak_backlog: float
    mean_backlog: float
    """The real queue grows by each round's excess, and is never below 0."""


@dataclass(frozen=True, kw_only=True)
class Measures:
    """An allocate run as the literature measures it. A figure that could not be worked out is None."""

    dynamic_regret: float | None
    """The cost above that of each round's own optimum. Trading between rounds can make it negative."""
    regret: float | None
    """The cost above hindsight."""
    path_length: float | None
    """The Euclidean distance that the rounds' own optima travel."""
    constraint_variation: float | None
    """The sum over rounds of the most that the vector of excesses changed, anywhere in the domain."""
    constraint_variation_is_exact: bool
    """If not, it is an upper bound."""
    constraints: dict[str, AccountMeasures]
    lost: dict[str, float] = field(default_factory=dict)
    """For each account with a `penalty`, the shortfall that was paid for and never made up."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of a backtest. Totals are over all rounds, in the problem's own units.

    Attributes
    ----------
    goal
        What `objective` measures: a "reward", maximised, or a "cost", minimised.
    hindsight
        The best total with every outcome known; None if no plan meets the limits, or many outcomes are unknown.
    rated
        How many decisions had a reward, if some had none and there is no default.
    interval
        For the mean a round, if some rewards are unknown or the table is a log.
    yardsticks
        For dispatch "best_fixed_mix" and "offline_model"; for allocate "resolve_last_round", or with
        `known="before"` "resolve_this_round", and where it pays to look ahead "mpc".
        One that cannot meet the limits at all is left out.
    rules
        Dispatch: simple rules, such as "At random", played behind the same hard limits.
    periods
        For each account with a calendar limit, the periods that it missed.
    constraints
        Each account at the end of the run. Those of keys, such as "team[search]", come last.
    keys
        For each constraint with `by`, all its keys together.
    pooled
        For "hindsight" or a yardstick, the constraints that it does not keep for every key or in every window.
    infeasible
        Accounts whose limits no plan can meet together.
    actions
        Dispatch: how many jobs each action took.
    declined
        Dispatch: how many jobs were declined.
    log
        Intervals and a second opinion, if the table is a log (`data.logged`).
    measures
        Allocate: regret, violation and queues.
    notes
        What a reader should know before trusting the figures.
    decisions
        One line per round: `row`, then `action` and `probability`, or one column per variable.
    """

    kind: Literal["dispatch", "allocate"]
    policy: str
    seed: int
    rounds: int
    goal: Literal["reward", "cost"]
    objective: float
    hindsight: float | None
    yardsticks: dict[str, Yardstick]
    constraints: dict[str, AccountStatement]
    interval: Interval | None = None
    rated: int | None = None
    rules: dict[str, Yardstick] = field(default_factory=dict)
    periods: dict[str, Periods] = field(default_factory=dict)
    keys: dict[str, KeySummary] = field(default_factory=dict)
    pooled: dict[str, list[str]] = field(default_factory=dict)
    infeasible: list[str]
    actions: dict[str, int] = field(default_factory=dict)
    declined: int = 0
    log: LogEstimates | None = None
    measures: Measures | None = None
    notes: list[str]
    decisions: pl.DataFrame = field(repr=False, compare=False)
    _uncounted: tuple[str, ...] = field(default=(), repr=False, compare=False)
    _trace: Trace | None = field(default=None, repr=False, compare=False)
    _keys: dict[str, KeyResults] = field(default_factory=dict, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the decisions, as the plain data that `--json` prints.

        Of more than 1,000 keys, `constraints` has only each constraint's 100 that are nearest their limits.
        """
        rules = {
            name: Yardstick(objective=rule.objective, shortfall=rule.shortfall, periods=rule.periods)
            for name, rule in self.rules.items()
        }
        fields = asdict(replace(condensed(self), rules=rules, _trace=None))
        optional = ("interval", "rules", "periods", "keys", "pooled")
        hidden = [
            "decisions",
            "_trace",
            "_keys",
            "_uncounted",
            *(name for name in optional if not fields[name]),
        ]
        hidden += ["rated"] * (self.rated is None)
        return {name: value for name, value in fields.items() if name not in hidden}


def keys_of(result: Result) -> dict[str, KeyResults]:
    return result._keys  # noqa: SLF001


def uncounted(result: Result) -> tuple[str, ...]:
    """The constraints with a late usage that never came and had no hold, and so was charged as 0."""
    return result._uncounted  # noqa: SLF001


def unkeyed(result: Result) -> dict[str, AccountStatement]:
    """The accounts that are not keys, which are those of the trace."""
    return dict(islice(result.constraints.items(), trace_of(result).balances.shape[1]))


def allowance_of(result: Result, name: str) -> float:
    """Of an account, or of all the keys of a constraint."""
    return (result.keys.get(name) or result.constraints[name]).allowance


def shortfalls_of(result: Result, problem: Problem) -> dict[str, float]:
    """The accounts that ended behind. A window, or a key's period, cannot make up for it later, so its worst counts."""
    found = {name: account.shortfall for name, account in result.constraints.items()}
    for name, rule in problem.constraints.items():
        if rule.on_calendar and (rule.rolling or rule.by):
            names = keys_of(result)[name].accounts if name in keys_of(result) else [name]
            found |= {each: result.constraints[each].worst_shortfall for each in names if each in found}
    return {name: amount for name, amount in found.items() if amount}


def condensed(result: Result) -> Result:
    """Without each key's results and, if keys are many, with the accounts of only those nearest their limits."""
    keys = keys_of(result).values()
    if sum(len(each.accounts) for each in keys) <= _MOST_KEYS:
        return replace(result, _keys={})
    nearest = (each.accounts[at] for each in keys for at in each.nearest[:_NEAREST_KEYS])
    accounts = unkeyed(result) | {name: result.constraints[name] for name in nearest}
    return replace(result, constraints=accounts, _keys={})


def trace_of(result: Result) -> Trace:
    trace = result._trace  # noqa: SLF001
    assert trace is not None, "only a result that was played has a trace"
    return trace
