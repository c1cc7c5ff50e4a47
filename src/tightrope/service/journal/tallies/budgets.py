"""How each account is doing, and pages of accounts in any order, at a cost that leaves the writer free."""

import math
from collections.abc import Callable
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
from tightrope.service.journal.listings import KEYS_READ_A_SECOND, is_still_good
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
SLICE = 10_000
"""The most accounts that are read in one go."""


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

    def catch_up(self, names: list[str], count: int) -> None:
        if (known := len(self.folded)) < count:
            self.folded += map(str.casefold, names[known:count])
            self._in_order += range(known, count)
            self._in_order.sort(key=self.folded.__getitem__)
            self.order = np.array(self._in_order, np.int64)


class _Reading:
    """All of a directory's accounts, a slice at a time."""

    def __init__(self, directory: Directory, names: _Names) -> None:
        self.directory, self.names, self.count = directory, names, len(directory.names)
        self.slices: list[Outlook] = []
        self._orders: dict[tuple[str, str, bool], Numbers] = {}

    @property
    def is_whole(self) -> bool:
        return len(self.slices) * SLICE >= max(self.count, 1)

    def column(self, of: Callable[[Outlook], NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([of(each) for each in self.slices])

    def in_order(self, query: overview.BudgetsQuery) -> Numbers:
        if (order := (query.search, query.sort, query.descending)) not in self._orders:
            if len(self._orders) == _ORDERS_KEPT:
                del self._orders[next(iter(self._orders))]
            self._orders[order] = self._sorted(*order)
        return self._orders[order]

    def _sorted(self, search: str, sort: overview.BudgetOrder, descending: bool) -> Numbers:
        """Ties are in the order of the names, so that pages neither repeat nor skip an account."""
        names, wanted = self.names, self.column(lambda each: each.standings.is_open)
        names.catch_up(self.directory.names, len(wanted))
        if text := search.casefold():
            wanted &= np.array([text in name for name in names.folded[: len(wanted)]], np.bool_)
        known = names.order[names.order < len(wanted)]
        numbers: Numbers = known[wanted[known]]
        if sort == "name":
            return numbers[::-1] if descending else numbers
        figures = self.column(lambda each: _sort_key(each, sort))[numbers]
        return numbers[np.argsort(-figures if descending else figures, kind="stable")]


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


class Budgets:
    def __init__(self, control: Control[Any], tallies: Tallies) -> None:
        self._control, self._tallies = control, tallies
        self._readings: dict[str, _Reading] = {}
        self._names = WeakKeyDictionary[Directory, _Names]()

    def refresh(self) -> None:
        """What an operator has changed must show at once."""
        self._readings = {}

    def outlook(self, constraint: str, numbers: Numbers | slice, now: float) -> Outlook:
        if isinstance(numbers, slice):  # The ledger has room for more keys than there are.
            numbers = slice(*numbers.indices(len(self._tallies.sheets[constraint].directory.names)))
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

    def read_on(self, constraint: str, now: float) -> bool:
        """Read one more slice of many accounts, and say if that was the last. Decisions can then go in between."""
        sheet = self._tallies.sheets.get(constraint)
        if sheet is None or len(sheet.directory.names) <= KEYS_READ_A_SECOND:
            return True
        reading = self._read_slice(constraint, now)
        reading.names.catch_up(reading.directory.names, min(len(reading.slices) * SLICE, reading.count))
        return reading.is_whole

    def _read_slice(self, constraint: str, now: float) -> _Reading:
        directory, reading = self._tallies.sheets[constraint].directory, self._readings.get(constraint)
        if not (
            reading
            and reading.directory is directory
            and is_still_good(reading.count, now - reading.slices[-1].time)
        ):
            reading = _Reading(directory, self._names.setdefault(directory, _Names()))
        return self._extended(constraint, reading, now)

    def _extended(self, constraint: str, reading: _Reading, now: float) -> _Reading:
        if not reading.is_whole:
            start = len(reading.slices) * SLICE
            reading.slices.append(
                self.outlook(constraint, slice(start, min(start + SLICE, reading.count)), now)
            )
        self._readings[constraint] = reading
        return reading

    def _read_all(self, constraint: str, now: float) -> _Reading:
        """With very many keys, it may be some seconds old."""
        reading = self._read_slice(constraint, now)
        while not reading.is_whole:
            self._extended(constraint, reading, now)
        return reading

    def page(self, query: overview.BudgetsQuery, now: float) -> overview.BudgetsPage:
        if (constraint := query.constraint) not in self._tallies.sheets:
            keyed = list(self._control.directories)
            raise InputError(f"{shown(constraint)} is not a constraint with by; {hint(constraint, keyed)}")
        reading = self._read_all(constraint, now)
        matches, states = (
            reading.in_order(query),
            reading.column(lambda each: each.state[each.standings.is_open]),
        )
        numbers = matches[query.offset : query.offset + query.limit]
        counts = np.bincount(states, minlength=len(_STATES)).tolist()
        return overview.BudgetsPage(
            now,
            now - reading.slices[0].time,
            self._listed(constraint, numbers, now) if len(numbers) else [],
            len(matches),
            {state: count for state, count in zip(_STATES, counts, strict=True) if count},
        )

    def _listed(self, constraint: str, numbers: Numbers, now: float) -> list[overview.Budget]:
        outlook, problem = self.outlook(constraint, numbers, now), self._control.policy.problem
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
        gauges, outlook = Gauges({}, {}), self.outlook(UNKEYED, slice(None), now)
        standings, names = outlook.standings, self._tallies.sheets[UNKEYED].directory.names
        for k in np.flatnonzero(standings.is_open).tolist():
            gauges.accounts[names[k]] = _known(
                limit=standings.limit[k],
                spent=standings.spent[k],
                runs_out_seconds=max(outlook.runs_out[k] - now, 0.0),
                running_out=outlook.is_running_out[k],
            )
        for constraint in self._control.directories:
            running_out = self._read_all(constraint, now).column(lambda each: each.is_running_out)
            gauges.keys_running_out[constraint] = int(running_out.sum())
        return gauges
