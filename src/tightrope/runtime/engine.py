"""What a live policy needs of either shape's engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeAlias
from zoneinfo import ZoneInfo

from numpy.typing import NDArray

from tightrope.jit.state import column, history
from tightrope.ledger import periods
from tightrope.ledger.accounts import Ledger
from tightrope.ledger.changes import open_under_new_terms
from tightrope.ledger.dormant import Dormant, exchanged, new_dormant
from tightrope.persistence.parts import Saved
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.rows.fields import RowFormat
from tightrope.runtime.slips import RestorePoint
from tightrope.types import AccountStatement, Correction

Stake: TypeAlias = Mapping[str, Any]
"""By the name of a large table in the state: the numbers of the lines that a call may change. Or, by the
dotted name of any part, None if the call leaves it alone."""


class Engine(ABC):
    """A problem's state, and the history that is kept beside it in Python.

    Attributes are replaced, never changed in place, so that a shallow copy remembers them. The exceptions are
    the arrays of `state`, and `corrections`, which only grows.
    """

    state: Any
    row: RowFormat
    """The columns that a row is read from."""
    on_new_period: Callable[["Engine"], None] | None = None
    """Lets a backtest see the ledger whenever a row has opened a period."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.zone = periods.local_zone(accounts_of(problem))
        self.corrections: list[Correction] = []
        self.on_wall_clock = False
        """Did the latest decision take its time from the clock? Then time passes between decisions too."""
        self.dormant = new_dormant()
        self.undo_plans: tuple[Any, dict[Any, Any]] = None, {}
        """A state, and what checkpoints have worked out about it."""
        self.restore_points: tuple[RestorePoint, ...] = ()

    @property
    @abstractmethod
    def ledger(self) -> Ledger: ...

    @property
    @abstractmethod
    def waiting(self) -> int:
        """How many decisions wait for feedback."""

    @abstractmethod
    def statements(self) -> dict[str, AccountStatement]: ...

    @abstractmethod
    def is_behind(self, now: float | None) -> bool:
        """Would `catch_up` open a period, or expire a decision?"""

    @abstractmethod
    def catch_up(self, now: float | None) -> None:
        """Let time pass without a job. With None, only as far as a decision has already taken it."""

    @abstractmethod
    def latest_time(self) -> float:
        """Minus infinity if none has been seen."""

    @abstractmethod
    def rewind(self, time: float) -> None: ...

    @abstractmethod
    def price_history(self) -> Saved:
        """Views of all that the policy has learned from the balances, which a slip would spoil."""

    def forget_slip(self, account: int, ordinary_size: float) -> None:  # noqa: B027
        """Drop whatever else the policy learned from an outsized amount that has been taken back."""

    def undoable(self) -> Iterator[tuple[str, NDArray[Any], tuple[str, ...]]]:
        """Every array that a call may change for good, as `history` gives them."""
        return history(self.state)

    def at_stake(self, now: float | None) -> Stake:
        """What may change if time passes until `now`."""
        return {}

    def after_undoing(self) -> None:  # noqa: B027
        """Mend what follows from the arrays that have just been put back."""

    def keep_dormant(self, dormant: Dormant) -> None:
        """A time without an offset must mean what it did while their constraints were there."""
        self.dormant = dormant
        zones = {
            each.timezone
            for each, rule in zip(dormant.identities, dormant.ledger.rules, strict=True)
            if rule.on_calendar
        }
        if len(zones) == 1 and not any(each.on_calendar for each in self.problem.constraints.values()):
            self.zone = ZoneInfo(zones.pop())

    def take_over(self, old: Self) -> None:
        """Finish an engine for a changed problem, whose state has the history of `old`."""
        self.on_wall_clock, self.corrections = old.on_wall_clock, old.corrections
        was, now = accounts_of(old.problem), accounts_of(self.problem)
        self.keep_dormant(exchanged(old.dormant, old.ledger, was, self.ledger, now))
        open_under_new_terms(old.ledger, old.problem, self.ledger, self.problem)
        if [account.name for account in was] == [account.name for account in now]:
            self.restore_points = old.restore_points

    @property
    def rounds(self) -> int:
        return int(column(self.ledger.clock, "rounds")[0])
