"""What the step does around a policy's choice. A problem with no stock, whole number or moving bound compiles none
of what those need.
"""

from typing import Any, NamedTuple

from tightrope.allocate.core.bounds import follow_bounds
from tightrope.allocate.core.operations import project
from tightrope.allocate.step import reserves
from tightrope.allocate.step.guard import admit, set_rooms
from tightrope.allocate.step.kinds import ties_rounds
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.allocate.step.whole import Whole, add_owed, make_whole, note_owed, round_off
from tightrope.jit.kernels import operation
from tightrope.jit.state import Floats
from tightrope.ledger import stocks


class PlainRules(NamedTuple):
    unused: int = 0


class FullRules(NamedTuple):
    unused: int = 0


def new_rules(model: Model) -> PlainRules | FullRules:
    is_full = ties_rounds(model.problem) or len(model.whole) or len(model.bounds.variables)
    return FullRules() if is_full else PlainRules()


@operation
def take_in_row(rules: Any, current: Round, rounds_left: Floats) -> None:
    """Work out what follows from the row that has been loaded."""


@operation
def enforce(rules: Any, guard: Any, whole: Whole, current: Round) -> None:
    """Turn the policy's choice into one that may be played."""
    set_rooms(guard, current, False)
    admit(guard, current)


@operation
def book(rules: Any, whole: Whole, current: Round) -> float:
    """Between paying and closing the round. Returns the cost of its start-ups and penalties."""
    return 0.0


@take_in_row.register(FullRules)
def _take_in_row(rules: FullRules, current: Round, rounds_left: Floats) -> None:
    follow_bounds(current.bounds, current.domain)
    limits = current.functions.limits
    reserves.work_out(current.reserves, current.ledger, limits, current.domain, current.dues, rounds_left)


@enforce.register(FullRules)
def _enforce(rules: FullRules, guard: Any, whole: Whole, current: Round) -> None:
    if len(current.bounds.variables):
        project(current.domain, current.allocation, current.allocation)
    add_owed(whole, current)
    # A reserve is only a precaution, so it gives way where it would have any limit breached now.
    for attempt in range(2):
        set_rooms(guard, current, attempt == 0)
        if admit(guard, current) and (len(whole.variables) == 0 or make_whole(whole, guard, current)):
            return
    round_off(whole, current.allocation)


@book.register(FullRules)
def _book(rules: FullRules, whole: Whole, current: Round) -> float:
    ledger, limits, cost = current.ledger, current.functions.limits, 0.0
    reserves.remember(current.reserves, ledger, limits, current.dues)
    note_owed(whole, current)
    for k in current.reserves.accounts:
        # A stock may have no allowance, by which the ledger would judge what is only rounding.
        account, span = ledger.accounts[k], current.reserves.spans[k]
        account.unit = max(account.unit, span.rise - span.fall)
        cost += stocks.end_round(
            ledger, k, limits.allowances[k], current.dues[k] if len(current.dues) else 0.0
        )
    for i in range(len(current.start_up)):
        cost += current.start_up[i] * max(current.allocation[i] - current.previous[i], 0.0)
    return cost
