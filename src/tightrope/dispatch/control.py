"""What a journal, or a warm start, may ask of a Dispatcher beyond what users can."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tightrope.dispatch.core.pending import TAG_BITS
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError
from tightrope.rows.arguments import Feedback, Row, parse_id
from tightrope.runtime.control import Control
from tightrope.types import Decision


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
        if (engine := policy._engine).unsized:
            policy._adopt(engine := engine.fitting([row]))
        cells = engine.read(row, engine.state.cells)
        policy._decide(cells, time, False, False, (issuer, policy._choices.index(action), tag))

    def learn_together(self, batch: Sequence[Feedback], final: bool) -> None:
        self.policy._learn_together(batch, final)

    def replace_engine(self, make: Callable[[Engine], Engine]) -> None:
        """Go on with what `make` returns. It must leave the engine that it gets as it was."""
        with self.policy._lock:
            self.policy._get_ready()
            self.policy._adopt(make(self.policy._engine))
