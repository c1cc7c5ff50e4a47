"""What a policy is: a NamedTuple of arrays, with `prices` among them, that implements two operations."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.bounds import MovingBounds
from tightrope.allocate.core.functions import Functions
from tightrope.allocate.domains.building import Domain
from tightrope.allocate.step.ahead import Ahead
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.reserves import Reserves
from tightrope.errors import InputError
from tightrope.jit.kernels import operation
from tightrope.jit.state import Floats, Kept
from tightrope.ledger.accounts import Ledger
from tightrope.persistence.parts import added, stored
from tightrope.problem.allocate import per_variable
from tightrope.problem.derived import items_of
from tightrope.problem.domains import check_in_sets
from tightrope.problem.values import PerItem


@stored("round", migrations=[added("previous")], not_finite=("foreseen",))
class Round(NamedTuple):
    """What a policy may read. It writes only `allocation`, and only in `choose`."""

    domain: Domain
    functions: Functions
    ledger: Ledger
    allocation: Annotated[Floats, Kept("variable")]
    excess: Floats
    """Each account's excess at `allocation`, once the round is paid for.

    An allowance that is granted whole counts, here and in `functions`, as an even share of what is left.
    """
    rounds_left: Floats
    """Each account's rounds left in its period or run, this one included; 1 for an allowance per round."""
    debt: Floats
    """What later rounds must repay, once this one is paid for: minus the balance; or 0 for an allowance
    that is granted whole, whose even share repays by itself."""
    foreseen: Annotated[Floats, Kept("cell")]
    """The user's forecast of the open round's row; NaN where there is none."""
    previous: Annotated[Floats, Kept("variable")]
    """The allocation of the round before, from which a start-up is counted."""
    start_up: Floats
    dues: Floats
    bounds: MovingBounds
    reserves: Reserves
    ahead: Ahead


@operation
def choose(policy: Any, current: Round) -> None:
    """Write the allocation, and change no history. The functions are this round's if it is known before."""
    raise NotImplementedError


@operation
def update(policy: Any, current: Round) -> None:
    """Learn from the allocation that was played, whoever chose it. The ledger has closed the round."""
    raise NotImplementedError


def start_point(model: Model, stated: PerItem | None) -> Floats:
    """The first allocation: `policy.start`, or else the centre of the domain."""
    if stated is None:
        return model.domain.centre.copy()
    terms = per_variable(model.problem, "policy.start", stated, left_out=None)
    bounds = zip(items_of(model.problem), terms, model.domain.lower, model.domain.upper, strict=True)
    for name, term, lower, upper in bounds:
        if isinstance(term, str) or not lower <= term <= upper:
            raise InputError(
                f"policy.start for the variable {name!r} must be a number from {lower:g} to {upper:g}, "
                f"not {term!r}"
            )
    point = np.array(terms, float)
    check_in_sets("policy.start", model.problem.variables, point.tolist())
    return point
