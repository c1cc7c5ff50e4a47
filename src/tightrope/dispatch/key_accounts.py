"""Reading and changing the accounts of keys from Python."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tightrope.dispatch.core.calls import Calls
from tightrope.dispatch.core.step import State
from tightrope.jit.state import Floats, Ints, column
from tightrope.ledger import keys
from tightrope.ledger.statements import FIGURES, statement_from
from tightrope.problem import Problem
from tightrope.rows.keys import Directory, key_text
from tightrope.types import AccountStatement, KeySummary

MOST_LISTED = 1000
"""With more keys than this, a listing has only those nearest their limits."""
_NEAREST_LISTED = 100
_CHUNK = 65_536
_BALANCE, _GRANTED, _REFUSED = FIGURES.index("balance"), len(FIGURES), len(FIGURES) + 1


class KeyAccounts:
    """A view of one state's keys. An account is named `constraint[key]`, and found as (seat, number)."""

    def __init__(
        self, problem: Problem, state: State, directories: dict[str, Directory], calls: Calls
    ) -> None:
        keyed = {name: each.by for name, each in problem.constraints.items() if each.by is not None}
        self.constraints = list(keyed)
        self._directories = [directories[by] for by in keyed.values()]
        self._state, self._calls = state, calls

    def parse(self, name: object) -> tuple[int, str] | None:
        """The seat and the key that a name stands for, if it is that of a key's account, opened or not."""
        if isinstance(name, str) and name.endswith("]"):
            constraint, _, key = name[:-1].partition("[")
            if constraint in self.constraints:
                seat = self.constraints.index(constraint)
                return seat, key_text(key, self._directories[seat].column)
        return None

    def directory(self, seat: int) -> Directory:
        return self._directories[seat]

    def _lines(self, seat: int) -> slice:
        first, capacity = self._state.keys.seats[seat].first, self._state.keys.seats[seat].capacity
        return slice(first, first + capacity)

    def opened(self, seat: int) -> Ints:
        """The numbers of the keys that have an account, in the order of first sight."""
        return np.flatnonzero(column(self._state.keys.store.accounts, "opened")[self._lines(seat)])

    def count(self) -> int:
        return int(np.count_nonzero(column(self._state.keys.store.accounts, "opened")))

    def number_of(self, seat: int, key: str) -> int | None:
        """None if the key has no account."""
        number, lines = self._directories[seat].numbers.get(key), self._lines(seat)
        if number is None or lines.start + number >= lines.stop:
            return None
        return number if self._state.keys.store.accounts[lines.start + number].opened else None

    def name_of(self, seat: int, number: int) -> str:
        return f"{self.constraints[seat]}[{self._directories[seat].names[number]}]"

    def figures(self, seat: int, numbers: Ints) -> Floats:
        """A line for each key: `FIGURES`, then its allowance for the open period, and its refused jobs."""
        figures = np.zeros((len(numbers), _REFUSED + 1))
        self._calls.read_keys(seat, np.ascontiguousarray(numbers, np.int64), figures)
        return figures

    def statements(self, seat: int, numbers: Sequence[int] | Ints) -> dict[str, AccountStatement]:
        chosen = np.array(numbers, np.int64)
        lines = zip(chosen.tolist(), self.figures(seat, chosen).tolist(), strict=True)
        return {self.name_of(seat, number): statement_from(line) for number, line in lines}

    def _in_chunks(self, seat: int) -> Iterator[tuple[Ints, Floats]]:
        numbers = self.opened(seat)
        for start in range(0, len(numbers), _CHUNK):
            yield numbers[start : start + _CHUNK], self.figures(seat, numbers[start : start + _CHUNK])

    def overview(
        self, most: int | None = MOST_LISTED
    ) -> tuple[dict[str, AccountStatement], dict[str, KeySummary]]:
        """Every key's statement, or past `most` keys those nearest their limits; and each constraint's summary."""
        listed: dict[str, AccountStatement] = {}
        summaries, lists_all = {}, most is None or self.count() <= most
        for seat, constraint in enumerate(self.constraints):
            totals, short, left = np.zeros(_REFUSED + 1), 0, [np.zeros(0)]
            for _, figures in self._in_chunks(seat):
                totals += figures.sum(axis=0)
                short += int(np.count_nonzero(figures[:, FIGURES.index("shortfall")]))
                left.append(figures[:, _BALANCE] / np.maximum(abs(figures[:, _GRANTED]), 1e-200))
            numbers, total = self.opened(seat), statement_from(totals.tolist())
            summaries[constraint] = KeySummary(
                keys=len(numbers),
                allowance=total.allowance,
                used=total.used,
                held=total.held,
                short=short,
                breaches=total.breaches,
                refused=int(totals[_REFUSED]),
            )
            nearest = np.argsort(np.concatenate(left), kind="stable")[:_NEAREST_LISTED]
            listed |= self.statements(seat, numbers if lists_all else numbers[nearest])
        return listed, summaries

    @contextmanager
    def seated(self, seat: int, number: int) -> Iterator[int]:
        """The key's account, up to date, at the position in the ledger that this yields. Use a checkpoint."""
        state = self._state
        keys.seat_key(state.keys, state.ledger, seat, number, math.nan)
        yield int(state.keys.seats[seat].account)
        keys.unseat_key(state.keys, state.ledger, seat)

    def override(self, seat: int, number: int, allowance: float | None) -> None:
        with self.seated(seat, number):
            pass  # A period that is over must close under its own limit.
        key = self._state.keys.store.accounts[self._lines(seat).start + number]
        key.override, key.has_override = allowance or 0.0, allowance is not None
        with self.seated(seat, number):
            pass
