"""How each account is doing, and pages of accounts in any order, at a cost that leaves the writer free."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, get_args
from weakref import WeakKeyDictionary

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tightrope.errors import InputError, hint, shown
from tightrope.ledger.standings import Standings
from tightrope.problem.derived import accounts_of
from tightrope.rows.keys import Directory
from tightrope.runtime.control import Control
from tightrope.service import overview
from tightrope.service.journal.listings import is_still_good
from tightrope.service.journal.tallies import sheets
from tightrope.service.journal.tallies.sheets import Floats
from tightrope.service.journal.tallies.tallies import LATELY, UNKEYED, Tallies

Numbers = NDArray[np.int64]
_STATES = get_args(overview.BudgetState)
_NEARLY_GONE, _WELL_BEGUN = 0.9, 0.5
"""Shares of a budget. Before the second, the first jobs of a period would set off false alarms."""
_REFUSALS_REMEMBERED = 86_400.0
"""Seconds, where a limit has no periods."""
_ORDERS_KEPT = 8


class Outlook(NamedTuple):
    """An entry for each number that was asked for."""

    time: float
    standings: Standings
    lines: Floats
    share: Floats
    """Of all that the period had, what is spent or held."""
    runs_out: Floats
    """Infinite if it will not in this period."""
    is_running_out: NDArray[np.bool_]
    state: Numbers


class Gauges(Struct):
    """For the metrics. Keys are only counted, by constraint."""

    accounts: dict[str, dict[str, float]]
    """Infinity and NaN are not JSON, so a figure that an account does not have is left out."""
    keys_running_out: dict[str, int]


def _finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def _known(**figures: float) -> dict[str, float]:
    return {name: float(figure) for name, figure in figures.items() if math.isfinite(figure)}


class _Names:
    """A directory's names in lower case, and their order. Only the new ones cost anything."""

    def __init__(self) -> None:
        self.folded: list[str] = []
        self._in_order: list[int] = []
        self.order: Numbers = np.zeros(0, np.int64)

    def catch_up(self, names: list[str]) -> None:
        if (known := len(self.folded)) < len(names):
            self.folded += map(str.casefold, names[known:])
            self._in_order += range(known, len(names))
            self._in_order.sort(key=self.folded.__getitem__)
            self.order = np.array(self._in_order, np.int64)


class _Reading(NamedTuple):
    directory: Directory
    outlook: Outlook
    in_order: Callable[[str, overview.BudgetOrder, bool], Numbers]


def _sort_key(outlook: Outlook, sort: overview.BudgetOrder) -> Floats:
    columns = {
        "refused": sheets.REFUSED,
        "shadow_jobs": sheets.SHADOW_JOBS,
        "shadow_usage": sheets.USAGE,
        "suggested_usage": sheets.SUGGESTED_USAGE,
    }
    if sort in columns:
        return outlook.lines[:, columns[sort]]
    if sort == "state":
        return outlook.state + 0.5 * outlook.share / (1.0 + outlook.share)
    figures: Floats = outlook.runs_out if sort == "runs_out" else getattr(outlook.standings, sort)
    return figures


def _in_order(
    names: _Names, directory: Directory, outlook: Outlook, search: str, sort: Any, descending: bool
) -> Numbers:
    """Ties are in the order of the names, so that pages neither repeat nor skip an account."""
    names.catch_up(directory.names)
    wanted = outlook.standings.is_open
    if text := search.casefold():
        wanted = wanted & np.array([text in name for name in names.folded[: len(wanted)]], np.bool_)
    numbers = names.order[names.order < len(wanted)]
    numbers = numbers[wanted[numbers]]
    if sort == "name":
        return numbers[::-1] if descending else numbers
    figures = _sort_key(outlook, sort)[numbers]
    return numbers[np.argsort(-figures if descending else figures, kind="stable")]


class Budgets:
    def __init__(self, control: Control[Any], tallies: Tallies) -> None:
        self._control, self._tallies = control, tallies
        self._readings: dict[str, _Reading] = {}
        self._names = WeakKeyDictionary[Directory, _Names]()

    def refresh(self) -> None:
        """What an operator has changed must show at once."""
        self._readings = {}

    def _outlook(self, constraint: str, numbers: Numbers | slice, now: float) -> Outlook:
        standings = self._control.standings(constraint, numbers, now)
        rules, left = standings.rules, standings.left
        lines = self._tallies.sheets[constraint].lines()[numbers][: len(left)].copy(order="F")
        is_budget = (rules["sign"] > 0) & ~rules["exact"] & ~rules["per_round"] & ~np.isnan(standings.limit)
        room, taken = left + rules["overdraft"], np.maximum(standings.spent + standings.held, 0.0)
        pace = sheets.pace(lines, sheets.stretches(rules), standings.used, now)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            whole = taken + rules["sign"] * room
            share = np.where(whole > 0.0, taken / whole, 1.0).clip(0.0, 1e6)
            runs_out = np.where(room <= 0.0, now, np.where(pace > 0.0, now + room / pace, math.inf))
        # A run ends after so many rounds, whenever that is.
        horizon, rounds = self._control.policy.problem.horizon or math.inf, self._control.policy.rounds
        is_early = np.where(rules["on_calendar"], runs_out < standings.end, share > rounds / horizon)
        runs_out = np.where(is_budget & ((is_early & ~rules["rolling"]) | (room <= 0.0)), runs_out, math.inf)
        is_running_out = is_budget & standings.is_open
        is_running_out &= (share >= _NEARLY_GONE) | ((share >= _WELL_BEGUN) & (runs_out < math.inf))
        last_refused = lines[:, sheets.LAST_REFUSED]
        since = np.where(standings.start > -math.inf, standings.start, now - _REFUSALS_REMEMBERED)
        holds = {
            "refusing": last_refused >= now - LATELY,
            "short": standings.shortfall > 0.0,
            "spent": is_budget & (room <= 0.0),
            "running_out": is_running_out,
            "refused": last_refused >= since,
            "spending_fast": runs_out < math.inf,
        }
        state = np.select(list(holds.values()), [_STATES.index(name) for name in holds])
        return Outlook(now, standings, lines, share, runs_out, is_running_out, state)

    def of_all(self, constraint: str, now: float) -> Outlook:
        """With very many keys, it may be some seconds old."""
        return self._reading(constraint, now).outlook

    def _reading(self, constraint: str, now: float) -> _Reading:
        directory, last = self._tallies.sheets[constraint].directory, self._readings.get(constraint)
        if (
            last
            and last.directory is directory
            and is_still_good(len(directory.names), now - last.outlook.time)
        ):
            return last
        outlook = self._outlook(constraint, slice(len(directory.names)), now)
        names = self._names.setdefault(directory, _Names())
        in_order = lru_cache(_ORDERS_KEPT)(partial(_in_order, names, directory, outlook))
        self._readings[constraint] = _Reading(directory, outlook, in_order)
        return self._readings[constraint]

    def page(self, query: overview.BudgetsQuery, now: float) -> overview.BudgetsPage:
        if (constraint := query.constraint) not in self._tallies.sheets:
            keyed = list(self._control.directories)
            raise InputError(f"{shown(constraint)} is not a constraint with by; {hint(constraint, keyed)}")
        _, of_all, in_order = self._reading(constraint, now)
        matches = in_order(query.search, query.sort, query.descending)
        numbers = matches[query.offset : query.offset + query.limit]
        counts = np.bincount(of_all.state[of_all.standings.is_open], minlength=len(_STATES)).tolist()
        return overview.BudgetsPage(
            now,
            now - of_all.time,
            self._listed(constraint, numbers, now) if len(numbers) else [],
            len(matches),
            {state: count for state, count in zip(_STATES, counts, strict=True) if count},
        )

    def _listed(self, constraint: str, numbers: Numbers, now: float) -> list[overview.Budget]:
        outlook, problem = self._outlook(constraint, numbers, now), self._control.policy.problem
        standings, sheet, budgets = outlook.standings, self._tallies.sheets[constraint], []
        prices = self._control.prices(constraint, numbers, now)
        for i, (number, line) in enumerate(zip(numbers.tolist(), outlook.lines.tolist(), strict=True)):
            name, shadow = sheet.directory.names[number], None
            terms: Any = problem.constraints.get(constraint) or accounts_of(problem)[number].constraint
            if line[sheets.SHADOW_JOBS]:
                chosen, suggested = (
                    {action: counts[name] for action, counts in each.items() if counts.get(name)}
                    for each in (sheet.chosen, sheet.suggested)
                )
                shadow = overview.KeyShadow(
                    chosen, suggested, line[sheets.USAGE], line[sheets.SUGGESTED_USAGE]
                )
            budget = overview.Budget(
                name=f"{constraint}[{name}]" if constraint else name,
                kind=terms.key,
                limit=_finite(standings.limit[i]),
                per=terms.per,
                rolling=terms.rolling,
                hard=terms.hard,
                period_end=_finite(standings.end[i]),
                spent=float(standings.spent[i]),
                held=float(standings.held[i]),
                left=float(standings.left[i]),
                shortfall=float(standings.shortfall[i]),
                breaches=int(standings.breaches[i]),
                price=prices[i],
                runs_out=_finite(outlook.runs_out[i]),
                refused=int(line[sheets.REFUSED]),
                last_refused=line[sheets.LAST_REFUSED] or None,
                state=_STATES[outlook.state[i]],
                shadow=shadow,
            )
            budgets.append(budget)
        return budgets

    def gauges(self, now: float) -> Gauges:
        gauges, outlook = Gauges({}, {}), self.of_all(UNKEYED, now)
        standings, names = outlook.standings, self._tallies.sheets[UNKEYED].directory.names
        for k in np.flatnonzero(standings.is_open).tolist():
            gauges.accounts[names[k]] = _known(
                limit=standings.limit[k],
                spent=standings.spent[k],
                runs_out_seconds=max(outlook.runs_out[k] - now, 0.0),
                running_out=outlook.is_running_out[k],
            )
        for constraint in self._control.directories:
            gauges.keys_running_out[constraint] = int(self.of_all(constraint, now).is_running_out.sum())
        return gauges
