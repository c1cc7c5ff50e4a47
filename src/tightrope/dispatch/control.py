"""What a journal, or a warm start, may ask of a Dispatcher beyond what users can."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tightrope.dispatch.core.pending import NO_SLOT, RETIRED, TAG_BITS, needs_resizing, take_slot
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.dispatch.engine import Engine
from tightrope.dispatch.key_accounts import KeyAccounts
from tightrope.errors import InputError
from tightrope.rows.arguments import Feedback, Row, id_prefix, parse_id
from tightrope.runtime.control import Control
from tightrope.types import Decision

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


class DispatchControl(Control[Dispatcher]):
    def decide_in_turn(self, batch: Sequence[Row], time: float, explain: bool) -> Iterator[Decision]:
        """`decide_many`, for a caller that has the policy to itself, and drops it if a call fails half way."""
        policy = self.policy
        engine, table, _ = policy._read_batch(batch, [time] * len(batch))
        policy._adopt(engine)
        return (policy._decide(cells, time, False, explain) for cells in table)

    def latest_probabilities(self) -> dict[str, float]:
        """Of the actions that had any, in the latest decision."""
        engine = self.policy._engine
        by_action = zip(engine.problem.actions, engine.state.options.probability.tolist(), strict=False)
        return {action: chance for action, chance in by_action if chance}

    def keep_spellings(self, row: Mapping[str, Any]) -> None:
        """Before restoring a row that release 1 recorded."""
        self.policy._engine.row.keep_spellings(row)

    def restore(self, id: str, row: Row, action: str | None, time: float) -> None:
        """Book a recorded decision under its own id, whatever the policy would choose now."""
        policy, (ticket, issuer) = self.policy, parse_id(id)
        round_number, tag = divmod(ticket, 2**TAG_BITS)
        if round_number != policy._engine.rounds + 1 or (tag == 0) != (action is None):
            raise InputError(f"decision {id} does not follow from the ones before it")
        if (engine := policy._engine).unsized or engine.row.is_crowded():
            policy._adopt(engine := engine.fitting([row]))
        cells = engine.read(row, engine.state.cells)
        policy._decide(cells, time, False, False, (issuer, policy._choices.index(action), tag))

    def take_awaiting(self) -> list[Awaited]:
        """Hand over the decisions that await only a reward, oldest first, to be kept elsewhere."""
        engine, table = self.policy._engine, self.policy._engine.state.awaiting
        slots, slot, taken = [], table.links[NO_SLOT].newer, []
        while slot != NO_SLOT:
            ticket, issuer, action, time, reward, rewarded, _ = table.slots[slot].item()  # type: ignore[attr-defined]
            name = None if action == RETIRED else engine.problem.actions[action]
            id, context = f"{id_prefix(issuer)}{ticket}", table.context[slot].tobytes()
            taken.append(Awaited(id, name, time, reward if rewarded else None, context))
            slots.append(slot)
            slot = table.links[slot].newer
        if slots:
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

    def learn_together(self, batch: Sequence[Feedback], final: bool) -> None:
        self.policy._learn_together(batch, final)

    def replace_engine(self, make: Callable[[Engine], Engine]) -> None:
        """Go on with what `make` returns. It must leave the engine that it gets as it was."""
        with self.policy._lock:
            self.policy._get_ready()
            self.policy._adopt(make(self.policy._engine))
