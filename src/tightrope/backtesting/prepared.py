"""A table that has been read and checked once, and can then be played many times."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from tightrope.backtesting.result import Result
from tightrope.backtesting.rounds import round_order
from tightrope.backtesting.rules import Rule
from tightrope.memory import require_memory
from tightrope.problem import Problem
from tightrope.problem.derived import items_of
from tightrope.rows.fields import RowFormat
from tightrope.rows.keys import Directory
from tightrope.tables.long import LongTable
from tightrope.tables.reader import Table

if TYPE_CHECKING:
    from tightrope.dispatch.engine import Engine

Progress: TypeAlias = Callable[[int, int], None]
"""Takes the number of rounds done, and their total."""


def unwatched(done: int, total: int) -> None:
    pass


class Replay(ABC):
    problem: Problem
    table: Table | LongTable
    notes: list[str]
    directories: Mapping[str, Directory] = MappingProxyType({})
    """Dispatch: the keys of each column that a `by` names."""
    learned: "Engine"
    """Dispatch: the policy as the latest run left it."""

    @abstractmethod
    def __init__(self, problem: Problem, source: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def bind_ahead(problem: Problem) -> None:
        """With no table, bind every entry that a backtest of `problem` can call, with its yardsticks and rules."""

    @abstractmethod
    def play(
        self,
        problem: Problem,
        progress: Progress = unwatched,
        *,
        yardsticks: bool = True,
        most_rows: int | None = None,
    ) -> Result:
        """Run `problem`, which reads the same columns as `self.problem`: its seed, limits or policy may differ.

        Without `yardsticks`, all but the policy's own run is left out. `most_rows` stops the run early.
        """

    @abstractmethod
    def memory_needed(self, rounds: int, rows: int, yardsticks: bool) -> int:
        """About how many bytes a run takes at its peak, beside a table of `rows` rows. It errs on the low side."""

    def require_room(self, problem: Problem, yardsticks: bool, most_rows: int | None) -> None:
        """Refuse a run that cannot fit the machine, before any of it is played."""
        rows, drawn = self.table.height, problem.data.rounds
        rounds = min(drawn or rows, most_rows or drawn or rows)
        items = f"{len(items_of(problem)):,} {'actions' if problem.kind == 'dispatch' else 'variables'}"
        require_memory(
            self.memory_needed(rounds, rows, yardsticks),
            f"a backtest of {rounds:,} rounds{' (data.rounds)' if drawn else ''} on the {rows:,} rows of "
            f"{self.table.name}, with {items} and {len(problem.constraints):,} constraints,",
            f"{'lower data.rounds, or ' if drawn else ''}use fewer rows or {items.split()[1]}",
        )

    @abstractmethod
    def simple_rules(self, result: Result) -> dict[str, Rule]:
        """What some simple rules would have done in the rounds of `result`, by their names in words."""

    @abstractmethod
    def row_of(self, problem: Problem) -> RowFormat:
        """The cells that decisions for `problem` read, with which a row of the table starts."""

    def in_memory(self, most_rows: int) -> Self:
        """A replay that is quick to play again and again, with at least the rows of the first rounds."""
        if isinstance(self.table, Table):
            return self
        short = copy(self)
        short.table = self.table.held(np.unique(round_order(self.problem, self.table.height, most_rows)))
        return short
