"""All that the rest of the package may ask of a live policy beyond what users can.

It is apart from `LivePolicy` so that these names are no part of the public surface.
"""

from collections.abc import Mapping, Set
from typing import Any, Generic, TypeVar

from tightrope.jit.state import Floats, Ints, column
from tightrope.ledger.standings import HeldBefore, Standings, of_accounts
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.rows.keys import Directory
from tightrope.runtime.checkpoint import AnyEngine
from tightrope.runtime.live import LivePolicy
from tightrope.types import AccountStatement

_Policy = TypeVar("_Policy", bound=LivePolicy)  # type: ignore[type-arg]


def opened(kind: type[_Policy], engine: AnyEngine) -> _Policy:
    """A live policy of this class, which goes on with the engine."""
    policy = kind.__new__(kind)
    policy._open(engine)
    return policy


class Control(Generic[_Policy]):
    def __init__(self, policy: _Policy) -> None:
        self.policy = policy

    @property
    def columns(self) -> Set[str]:
        """Those that the policy reads from a row."""
        columns: Set[str] = self.policy._engine.row.columns
        return columns

    @property
    def latest_time(self) -> float:
        """Minus infinity if none has been seen."""
        return self.policy._read(lambda engine: float(engine.latest_time()))

    def leave_the_clock(self) -> None:
        """From now on, time passes only as calls give it."""
        self.policy._engine.on_wall_clock = False

    def is_behind(self, now: float) -> bool:
        """Would `catch_up` open a period, or expire a decision?"""
        return bool(self.policy._engine.is_behind(now))

    def catch_up(self, now: float) -> None:
        self.policy._catch_up(now)

    def status_at(self, now: float) -> tuple[int, dict[str, AccountStatement]]:
        """The decisions waiting, and the accounts, as they would be at `now`. Nothing changes."""
        return self.policy._read(lambda engine: (engine.waiting, engine.statements()), lambda: now)

    def alarms(self) -> dict[str, float]:
        return self.policy._alarms()

    def pending_at(self, now: float) -> int:
        return self.policy._read(lambda engine: int(engine.waiting), lambda: now)

    @property
    def directories(self) -> Mapping[str, Directory]:
        """The keys of each constraint with `by`."""
        return {}

    # The next three are about a constraint's keys by their numbers; or, with "", the ledger's own accounts.

    def usage_so_far(self, constraint: str) -> tuple[Any, Floats]:
        """The accounts' rules, and all that each has been charged."""
        ledger = self.policy._engine.ledger
        return ledger.rules, column(ledger.accounts, "used")

    def standings(self, constraint: str, numbers: Ints | slice, now: float) -> Standings:
        def look(engine: Any) -> Standings:
            terms, held_before = accounts_of(engine.problem), self._held_before(engine)
            return of_accounts(engine.ledger, terms, now, held_before)

        return Standings._make(each[numbers] for each in self.policy._read(look, lambda: now))

    def prices(self, constraint: str, numbers: Ints, now: float) -> list[float]:
        terms, accounts = accounts_of(self.policy.problem), self.unkeyed_status_at(now)[1]
        return [accounts[terms[k].name].price for k in numbers.tolist()]

    def _held_before(self, engine: Any) -> HeldBefore | None:
        return None

    def unkeyed_status_at(self, now: float) -> tuple[int, dict[str, AccountStatement]]:
        """`status_at`, without the cost of reading every key."""
        return self.status_at(now)

    def change_to(self, problem: Problem) -> None:
        self.policy._change_to(problem)

    def replay_limit(self, name: str, allowance: object) -> None:
        """`set_limit`, without refusing the allowances that earlier releases took."""
        self.policy._set_limit(name, allowance)

    def encoded(self) -> bytes:
        """What `save` would write."""
        return self.policy._encoded()

    def compile_all(self) -> None:
        """Compile what otherwise waits for its first use."""
        self.policy._compile_all()
