"""What the journal holds. Every stored entry must stay readable, so these types only ever gain defaults."""

from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from tightrope.dispatch.control import Awaited

Row: TypeAlias = dict[str, Any]


class _Entry(Struct, tag=str.lower, tag_field="entry", omit_defaults=True, gc=False):
    pass


class Record(Struct, omit_defaults=True, gc=False):
    """Of a choice that someone else made."""

    probability: float | None
    suggested: str | None
    suggested_usage: dict[str, float] | None = None
    """Only in shadow mode, which is without `enforce`."""


class Choice(Struct, omit_defaults=True, gc=False):
    id: str
    row: Row
    action: str | None
    probabilities: dict[str, float] | None = None
    """Of the actions that had any; None if the choice was certain."""
    record: Record | None = None
    is_erased: bool = False
    """Its key has been deleted, and the row with it."""
    declined_by: str | None = None
    """The account in the way; for a key's account, only its constraint."""


class Dispatched(_Entry):
    choices: list[Choice]
    read_as_spelled: bool = True
    """Release 1 wrote it, for which the category "7.0" was not 7.0."""


class Allocated(_Entry):
    id: str
    row: Row | None
    allocation: list[float]
    ahead: dict[str, list[Any]] | None = None


class Lesson(Struct, omit_defaults=True, gc=False):
    id: str
    reward: float | None = None
    cost: float | None = None
    usage: dict[str, float | None] | None = None


class Learned(_Entry):
    lessons: list[Lesson]
    final: bool = True
    awaited: list[Awaited] = []
    """Those of the decisions that waited in the store, so that a replay needs only the journal."""


class Settled(_Entry):
    lessons: list[Lesson]
    awaited: list[Awaited] = []


class Lapsed(_Entry):
    """Decisions that waited in the store past `reward_timeout`, and have a reward to learn all the same."""

    awaited: list[Awaited]


class Swept(_Entry):
    """Idle keys were dropped."""


class Erased(_Entry):
    """A key was deleted, or this entry was about one. A snapshot always has it, so it is never replayed."""


class Observed(_Entry):
    """The row that ends an allocator's round."""

    id: str
    row: Row | None


class Cancelled(_Entry):
    id: str


class Corrected(_Entry):
    account: str
    amount: float
    reason: str
    time: float | str | None = None


class Limited(_Entry):
    name: str
    allowance: Any


class Advanced(_Entry):
    """Time passed without a job, far enough to open a period or expire a decision."""


class Rewound(_Entry):
    time: float | str
    reason: str


class Configured(_Entry):
    """A changed problem file."""

    declared: dict[str, Any]
    """The file's keys."""
    problem: dict[str, Any]
    """Those, with the limits that were set live and still stand."""


Entry: TypeAlias = (
    Dispatched
    | Allocated
    | Learned
    | Settled
    | Lapsed
    | Swept
    | Erased
    | Observed
    | Cancelled
    | Corrected
    | Limited
    | Advanced
    | Rewound
    | Configured
)

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Entry).decode
