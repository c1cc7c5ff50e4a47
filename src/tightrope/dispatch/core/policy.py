"""What the step asks of a policy.

A policy is one file in `dispatch/policies/` or `research/dispatch/`. It has a NamedTuple of state with a `prices`
array (one per account), an implementation of each operation below that it needs, and a `POLICY`, which
`runtime/registry.py` describes. It may read the ledger, but never writes to it.
"""

from typing import Any, NamedTuple

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import Options
from tightrope.dispatch.core.traffic import Traffic
from tightrope.jit.kernels import operation
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger

WORSE, RECOVERED, HELD_BACK, BELIEVED = range(4)
"""Kinds of news."""


class Settlement(NamedTuple):
    """A late usage, or the end of the wait for one."""

    constraint: int
    account: int
    usage: float
    """What was charged."""
    expected: float
    """What the policy expected when it decided."""
    held: float
    """NaN if the constraint has no hold."""
    reported: bool
    """False if the usage never came, so that it teaches nothing."""


@operation
def needs_room(policy: Any, job: Job) -> bool:
    """Must the state be rebuilt with more room before the next job?"""
    return False


@operation
def reprice(policy: Any, ledger: Ledger) -> None:
    """Bring `policy.prices` up to date."""


@operation
def score(policy: Any, job: Job, ledger: Ledger, options: Options) -> float:
    """Fill `options.score` and `job.expected`, and return the difference below which scores tie, or MIX."""
    raise NotImplementedError


@operation
def record(policy: Any, job: Job, ledger: Ledger, traffic: Traffic, action: int) -> None:
    """The ledger has booked the round. `action` is the number of actions if the job was declined."""


@operation
def learn_reward(policy: Any, job: Job, context: Floats, action: int, reward: float) -> None:
    """A decision has ended. `reward` is NaN if none came. Of `job`, only the layout is this decision's."""


@operation
def learn_usage(
    policy: Any, job: Job, ledger: Ledger, context: Floats, action: int, outcome: Settlement
) -> None:
    """A hold has been settled. `action` is negative if it has since been retired."""


@operation
def learn_offline(policy: Any, job: Job, action: int, outcomes: Floats, weight: float) -> None:
    """Learn from a past decision, whose context is in `job`, without counting a round.

    `outcomes` has the reward, then each constraint's late usage; NaN where one is not known. `weight` is
    how many ordinary observations it is worth.
    """


@operation
def refund(policy: Any, ledger: Ledger, account: int, net_usage: float) -> None:
    """A decision was cancelled: the usage that the policy counted, less its allowance, did not happen."""


@operation
def forget_usage(policy: Any, fresh: Any, constraint: int, ordinary_size: float) -> None:
    """A slip in a late usage has been taken back. `fresh` is a policy that has learned nothing. Not compiled."""


@operation
def price_by_curve(policy: Any, job: Job, ledger: Ledger, position: int) -> float:
    """The price of the account of `job.by_curve[position]`: the key that is seated, or a rolling limit."""
    return 0.0


@operation
def count_waiting(policy: Any, action: int, change: float) -> None:
    """A decision has gone to await its reward, which may never come (-1); or is back, and about to end (1)."""


@operation
def complete_context(policy: Any, job: Job, context: Floats) -> None:
    """Its vectors were folded while it awaited its reward. Fill in what the policy expects of the rest of them."""


@operation
def has_news(policy: Any) -> bool:
    """Is there something for `take_news`?"""
    return False


@operation
def take_news(policy: Any) -> list[tuple[int, int, float]]:
    """What should be logged, each as its kind, its action and an amount of reward. Not compiled."""
    return []


@operation
def alarms(policy: Any) -> dict[int, float]:
    """By action that has got worse: the reward that it now falls short by. Not compiled."""
    return {}


@operation
def forest_room(policy: Any) -> Any:
    """The room that its forest needs, or None if it has enough. Not compiled."""


@operation
def move_actions(policy: Any, moved: Any) -> None:
    """Its history has been carried over to other actions: `moved` has each old one's position. Not compiled."""
