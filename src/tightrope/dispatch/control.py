"""What a journal, or a warm start, may ask of a Dispatcher beyond what users can."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from tightrope.dispatch import holds, key_tables
from tightrope.dispatch.core.pending import NO_SLOT, RETIRED, TAG_BITS, find_slot, needs_resizing, take_slot
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.dispatch.engine import Engine
from tightrope.dispatch.feedback import check_batch
from tightrope.dispatch.key_accounts import KeyAccounts
from tightrope.errors import InputError
from tightrope.jit.state import Floats, Ints, column
from tightrope.ledger.standings import HeldBefore, Standings, of_keys
from tightrope.problem.derived import accounts_of
from tightrope.rows.arguments import Feedback, FeedbackLists, Row, id_prefix, parse_id
from tightrope.rows.keys import Directory
from tightrope.runtime.control import Control
from tightrope.types import AccountStatement, Decision

_Result = TypeVar("_Result")


class Awaited(NamedTuple):
    """All that learning a settled decision's reward needs."""

    id: str
    action: str | None
    """None if it has been removed."""
    time: float
    reward: float | None
    """The parts so far, as the policy maximises them."""
    context: bytes
    suggested: str | None = None
    """Only in shadow mode: what the policy would have chosen, or "" to decline."""


def round_of(id: str) -> int:
    return parse_id(id)[0] >> TAG_BITS


class DispatchControl(Control[Dispatcher]):
    def decide_in_turn(self, batch: Sequence[Row], time: float, explain: bool) -> Iterator[Decision]:
        """`decide_many`, for a caller that has the policy to itself, and drops it if a call fails half way."""
        policy = self.policy
        engine, table = policy._read_batch(batch)
        policy._adopt(engine)
        return (policy._decide(cells, time, False, explain) for cells in table)

    def latest_probabilities(self) -> dict[str, float]:
        """Of the actions that had any, in the latest decision."""
        engine = self.policy._engine
        by_action = zip(engine.problem.actions, engine.state.options.probability.tolist(), strict=False)
        return {action: chance for action, chance in by_action if chance}

    def latest_charges(self, option: int) -> list[float]:
        """By constraint, what the latest job would pay or hold with this action."""
        charges: list[float] = self.policy._calls.charges[option].tolist()
        return charges

    def count_pending(self) -> int:
        """As of the latest entry."""
        return self.policy._calls.pending_count[0]

    def keep_spellings(self, row: Mapping[str, Any]) -> None:
        """Before restoring a row that release 1 recorded."""
        self.policy._engine.row.keep_spellings(row)

    def restore(self, id: str, row: Row, action: str | None, time: float) -> None:
        """Book a recorded decision under its own id, whatever the policy would choose now."""
        policy, (ticket, issuer) = self.policy, parse_id(id)
        round_number, tag = divmod(ticket, 2**TAG_BITS)
        if round_number != policy._engine.rounds + 1 or (tag == 0) != (action is None):
            raise InputError(f"decision {id} does not follow from the ones before it")
        if (engine := policy._engine).unsized:
            policy._adopt(engine := engine.fitting([row]))
        cells = engine.reader().read_one(row)
        policy._decide(cells, time, False, False, (issuer, policy._choices.index(action), tag))

    @property
    def is_crowded(self) -> bool:
        """Would the next decision first drop the idle keys? `restore` leaves that to `sweep`."""
        row = self.policy._engine.row
        return bool(row.directories) and row.is_crowded()

    def sweep(self) -> None:
        self.replace_engine(Engine.without_idle_keys)

    def fit(self, batch: Sequence[Row]) -> None:
        """Before restoring rows that were decided together."""
        if self.policy._engine.unsized:
            self.policy._adopt(self.policy._engine.fitting(batch))

    def settle_in_turn(self, batch: Sequence[Feedback]) -> None:
        """If one bill is bad, none is taken. The caller has the policy to itself, as for `decide_in_turn`."""
        if len(batch) > 1:
            check_batch(self.policy._engine, batch, final=True)
        for bill in batch:
            self.policy.settle(bill.id, bill.usage)

    def state_of(self, id: str, now: float) -> Literal["pending", "settled"] | None:
        """None if the decision would not be in memory at `now`."""

        def look(engine: Engine) -> Literal["pending", "settled"] | None:
            if find_slot(engine.state.pending, *parse_id(id)) != NO_SLOT:
                return "pending"
            return None if find_slot(engine.state.awaiting, *parse_id(id)) == NO_SLOT else "settled"

        return self.policy._read(look, lambda: now)

    def unkeyed_status_at(self, now: float) -> tuple[int, dict[str, AccountStatement]]:
        return self.policy._read(lambda engine: (engine.waiting, engine.unkeyed_statements()), lambda: now)

    def take_awaiting(self) -> list[Awaited]:
        """Hand over the decisions that await only a reward, oldest first, to be kept elsewhere."""
        if not self.policy._calls.awaiting_count[0]:
            return []
        engine, slots, taken = self.policy._engine, [], []
        table: Any = engine.state.awaiting
        # By `item`, since reading a record's field by name costs several times as much.
        _, slot, _ = table.links.item(NO_SLOT)
        while slot != NO_SLOT:
            ticket, issuer, action, time, reward, rewarded, _ = table.slots.item(slot)
            name = None if action == RETIRED else engine.problem.actions[action]
            id, context = f"{id_prefix(issuer)}{ticket}", table.context[slot].tobytes()
            taken.append(Awaited(id, name, time, reward if rewarded else None, context))
            slots.append(slot)
            _, slot, _ = table.links.item(slot)
        self.policy._calls.take_awaiting(np.array(slots, np.int64))
        return taken

    def put_back(self, decision: Awaited) -> None:
        """Let a decision that `take_awaiting` gave await its reward here again, so that `learn` can find it."""
        engine, (ticket, issuer) = self.policy._engine, parse_id(decision.id)
        if needs_resizing(engine.state.awaiting, 0):
            (engine := copy(engine)).resize(may_expire=False)
            self.policy._adopt(engine)
        table, actions = engine.state.awaiting, engine.problem.actions
        entry = table.slots[slot := take_slot(table, ticket)]
        entry.issuer, entry.time = issuer, min(decision.time, engine.latest_time())
        entry.action = actions.index(decision.action) if decision.action in actions else RETIRED
        entry.reward, entry.rewarded = decision.reward or 0.0, decision.reward is not None
        table.context[slot] = np.frombuffer(decision.context)

    @property
    def reward_timeout(self) -> float:
        return self.policy._engine.state.awaiting.timeout

    def read_keys(self, look: Callable[[KeyAccounts], _Result], now: float) -> _Result:
        """Look at the keys' accounts as they would be at `now`. Nothing changes."""
        return self.policy._read(lambda engine: look(engine.key_accounts()), lambda: now)

    @property
    def directories(self) -> Mapping[str, Directory]:
        engine = self.policy._engine
        by_seat = zip(engine.keyed_constraints(), engine.key_columns(), strict=True)
        return {name: engine.row.directories[by] for name, by in by_seat}

    def _seat(self, constraint: str) -> int:
        return self.policy._engine.keyed_constraints().index(constraint)

    def usage_so_far(self, constraint: str) -> tuple[Any, Floats]:
        if not constraint:
            return super().usage_so_far(constraint)
        state, seat = self.policy._engine.state, self._seat(constraint)
        k, accounts = state.keys.seats[seat].account, key_tables.lines_of(state, seat).accounts
        rules: Any = state.ledger.rules
        return rules[k : k + 1], column(accounts, "used_sum")[:, 0]

    def standings(self, constraint: str, numbers: Ints | slice, now: float) -> Standings:
        if not constraint:
            return super().standings(constraint, numbers, now)

        def look(engine: Engine) -> Standings:
            state, seat, terms = engine.state, self._seat(constraint), accounts_of(engine.problem)
            held_before = partial(holds.of_keys_before, state, seat, numbers)
            return of_keys(state.ledger, terms, state.keys, seat, numbers, now, held_before)

        return self.policy._read(look, lambda: now)

    def prices(self, constraint: str, numbers: Ints, now: float) -> list[float]:
        if not constraint:
            return super().prices(constraint, numbers, now)
        accounts = self.read_keys(lambda keys: keys.statements(self._seat(constraint), numbers), now)
        return [account.price for account in accounts.values()]

    def _held_before(self, engine: Engine) -> HeldBefore:
        return partial(holds.of_accounts_before, engine.state)

    def learn_together(self, batch: Sequence[Feedback], final: bool) -> None:
        policy = self.policy
        with policy._lock_to_change():
            policy._get_ready()
            if not policy._learn_if_plain(FeedbackLists.of(batch), final):
                policy._learn_together(batch, final)

    def replace_engine(self, make: Callable[[Engine], Engine]) -> None:
        """Go on with what `make` returns. It must leave the engine that it gets as it was."""
        with self.policy._lock_to_change():
            self.policy._get_ready()
            self.policy._adopt(make(self.policy._engine))
