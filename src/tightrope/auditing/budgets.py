"""When each team's budget would have run out, had nothing been refused or rerouted."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import polars as pl

from tightrope.errors import InputError, hint, shown
from tightrope.ledger.calendar import EARLIEST, LATEST, period_at
from tightrope.problem import checks

_ROUNDING = 1e-9


class Budgets(NamedTuple):
    every_team: float | None
    by_team: Mapping[str, float]
    per: str
    zone: tzinfo


def parse_budgets(stated: Sequence[str], per: str, zone: tzinfo) -> Budgets:
    """Each is an amount for every team, or TEAM=AMOUNT."""
    amounts: dict[str, float] = {}
    for each in stated:
        team, _, amount = each.rpartition("=")
        try:
            number = float(amount)
        except ValueError:
            raise InputError(f"--budget must be a number, or TEAM=NUMBER, not {shown(each)}") from None
        if team.strip() in amounts:
            raise InputError(f"--budget is given twice for {shown(team) if team else 'every team'}")
        amounts[team.strip()] = checks.number("--budget", number, least=0)
    return Budgets(amounts.pop("", None), amounts, per, zone)


def team_periods(requests: pl.DataFrame, budgets: Budgets) -> pl.DataFrame:
    """One row for each team that has a budget, and each period in which it spent."""
    teams = requests["team"].unique().sort().to_list()
    for team in budgets.by_team.keys() - set(teams):
        raise InputError(f"--budget names the team {shown(team)}, which the log lacks; {hint(team, teams)}")
    budget = pl.coalesce(
        pl.col("team").replace_strict(dict(budgets.by_team), default=None, return_dtype=pl.Float64),
        pl.lit(budgets.every_team, pl.Float64),
        pl.col("budget").forward_fill().backward_fill().over("team"),
    )
    spend = pl.col("spend").fill_null(0)
    over = spend.cum_sum().over("team", "start") > pl.col("budget") * (1 + _ROUNDING)
    return (
        requests.with_columns(start=_period_starts(requests, budgets), budget=budget)
        .drop_nulls("budget")
        .with_columns(over=over)
        .group_by("team", "start")
        .agg(
            pl.col("budget").last(),
            spend.sum(),
            ran_out=pl.col("time").filter("over").first(),
            requests_beyond=pl.col("over").sum(),
        )
        .with_columns(
            overspend=(pl.col("spend") - pl.col("budget")).clip(0) * (pl.col("requests_beyond") > 0)
        )
        .sort("team", "start")
    )


def _period_starts(requests: pl.DataFrame, budgets: Budgets) -> pl.Series:
    times, row = requests["time"].to_numpy(), 0
    if times[0] < EARLIEST or times[-1] >= LATEST:
        raise InputError("the log's times must be in the years 1900 to 2999")
    starts = np.empty(len(times))
    while row < len(times):
        start, end = period_at(times[row], budgets.per, budgets.zone)
        until = max(row + 1, int(np.searchsorted(times, end)))
        starts[row:until], row = start, until
    return pl.Series(starts)
