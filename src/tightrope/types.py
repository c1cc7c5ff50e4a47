"""The plain values that calls return. A client needs them too, so nothing here imports Numba."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import eq
from typing import Any

import numpy as np
from msgspec import Struct, structs, to_builtins


class Option(Struct, frozen=True, gc=False):
    """Why an action was or was not taken. The best `estimate + bonus - priced_usage` wins.

    In a problem with `cost`, the lowest `estimate - bonus + priced_usage` wins.

    Attributes
    ----------
    probability
        The chance that it had of being taken.
    estimate
        Its expected reward or cost.
    bonus
        What the policy adds for its own uncertainty.
    priced_usage
        Its usage at today's prices; negative where it helps to meet a floor.
    barred_by
        The account whose hard limit ruled it out, "available" if it was not offered, or None.
    on_trial
        Whether it was put first whatever its score, because it has been tried too little.
    usage
        By account, what it would use; predicted, where usage is late.
    prices
        By account, the reward or cost at which the policy valued one unit of that.
    """

    probability: float
    estimate: float
    bonus: float
    priced_usage: float
    barred_by: str | None
    on_trial: bool
    usage: dict[str, float] = {}
    prices: dict[str, float] = {}

    def __hash__(self) -> int:
        return hash((self.probability, self.estimate, self.bonus, self.priced_usage, self.barred_by))


class Ranking(Struct, frozen=True, eq=False, gc=False):
    """A sequence of actions that is sorted only when it is read, since most decisions need no fall-back."""

    merits: bytes
    """A float for each action; NaN for those left out."""
    actions: tuple[str | None, ...]

    def __iter__(self) -> Iterator[str]:
        # Not NumPy, whose calls cost more than sorting a few actions. The service does this for every decision.
        merits = memoryview(self.merits).cast("d").tolist()
        fitting = compress(range(len(merits)), map(eq, merits, merits))
        names: Any = self.actions
        return map(names.__getitem__, sorted(fitting, key=merits.__getitem__, reverse=True))

    def __len__(self) -> int:
        return int(np.count_nonzero(~np.isnan(np.frombuffer(self.merits))))

    def __getitem__(self, position: Any) -> Any:
        return list(self)[position]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ranking | list | tuple) and list(self) == list(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(list(self))

    index, count = Sequence.index, Sequence.count


Sequence.register(Ranking)


class Decision(Struct, frozen=True):
    """One job's decision.

    Attributes
    ----------
    id
        Names the decision in feedback. It is opaque, and unique across restarts.
    action
        None if the job was declined.
    probability
        The chance that this choice had, after hard limits, ties and exploration. From `record`, it is what
        was given, or NaN.
    declined_by
        If no action fitted, the account whose hard limit was in the way.
    explanation
        Each action's `Option`, if it was asked for.
    ranking
        The other actions that fit, best first, for falling back.
    suggested, suggested_usage
        Only from `record`: the action that the policy would have chosen (None to decline), and by constraint
        what that would have used.
    """

    id: str
    action: str | None
    probability: float
    declined_by: str | None = None
    explanation: dict[str, Option] | None = None
    ranking: Sequence[str] = ()
    suggested: str | None = None
    suggested_usage: dict[str, float] | None = None

    def to_dict(self) -> dict[str, Any]:
        """The decision as plain data, for a log."""
        fields: dict[str, Any] = to_builtins(structs.replace(self, ranking=list(self.ranking)))
        return fields | {"probability": None if math.isnan(self.probability) else self.probability}


@dataclass(frozen=True, slots=True)
class Explanation:
    """Why an allocation is what it is. A variable is worth raising while its two figures sum below 0.

    Figures by variable have the form of the allocation. With `known="after"` they are those of the last
    row that was learned, and None before the first.

    Attributes
    ----------
    prices
        By account, the cost at which the policy valued one unit of usage when it chose.
    marginal_cost
        What one more unit of each variable would cost.
    priced_usage
        What that unit would use, at the prices; negative where it helps to meet a floor.
    moved_by
        The accounts whose hard limits moved the allocation from the policy's choice.
    """

    prices: dict[str, float]
    marginal_cost: Any
    priced_usage: Any
    moved_by: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AllocationDecision:
    """One round's allocation: a dict by variable, or with a domain an array. It is the caller's own copy."""

    id: str
    allocation: Any = field(compare=False)
    explanation: Explanation | None = field(default=None, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The decision as plain data, for a log."""
        fields: dict[str, Any] = to_builtins(self, enc_hook=np.ndarray.tolist)
        return fields


@dataclass(frozen=True)
class AccountStatement:
    """One account at one moment, in the units of its usage.

    Attributes
    ----------
    allowance
        All the allowance so far.
    used
        All the usage that has been charged, corrections included.
    held
        What is set aside for late usage that has not been reported yet.
    balance
        What is left, net of holds. Negative means behind, for a floor too.
    price
        The reward or cost at which the policy values one unit of usage.
    shortfall, worst_shortfall
        How far the balance is beyond the overdraft, and the furthest that it has been.
    peak_backlog
        The longest queue of usage above allowance; unlike the balance, it gets no credit for earlier slack.
    breaches
        How many entries took a hard balance beyond its overdraft.
    overruns
        How many late usages came in above their hold.
    unreported
        How many late usages never came, and were charged at their hold.
    """

    allowance: float
    used: float
    held: float
    balance: float
    price: float
    shortfall: float
    worst_shortfall: float
    peak_backlog: float
    breaches: int
    overruns: int
    unreported: int


@dataclass(frozen=True, kw_only=True)
class KeySummary:
    """All the keys of one constraint with `by`.

    Attributes
    ----------
    keys
        How many have an account.
    allowance, used, held, breaches
        The sums of those figures of their accounts.
    short
        How many are now beyond their limit.
    refused
        How many of their jobs were declined because no action fitted.
    """

    keys: int
    allowance: float
    used: float
    held: float
    short: int
    breaches: int
    refused: int


class Correction(Struct, frozen=True):
    """An entry made by hand: `amount` was added to an account's usage, in the period that had `time`."""

    account: str
    amount: float
    reason: str
    time: float | None
    """Seconds since 1970; None if no time had been seen."""
    rewound_from: float | None = None
    """Only for a `rewind`, whose account is "" and whose amount is 0: the wrong time that it left."""
