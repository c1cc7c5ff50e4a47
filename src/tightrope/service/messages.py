"""What callers send and receive, and the limits on it."""

from typing import Annotated, Any, TypeAlias

from msgspec import UNSET, Meta, Struct, UnsetType

from tightrope.errors import InputError
from tightrope.types import AccountStatement, Explanation, Option

LARGEST_BODY = 8 * 2**20
LARGEST_BATCH = 1000
LONGEST_KEY = 255
NOT_PENDING = "urn:tightrope:not-pending"
"""The type of the 404 that is about a decision, not a policy."""

# Any JSON, since a column that the policy does not read is ignored. The numbers of a list become floats.
Cell: TypeAlias = (
    bool
    | int
    | float
    | str
    | list[float | bool | str | list[Any] | dict[str, Any] | None]
    | dict[str, Any]
    | None
)
Row: TypeAlias = dict[str, Cell]
Amount: TypeAlias = float | bool | None
_Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=1000)]


def checked_token(token: str) -> str:
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise InputError("TIGHTROPE_TOKEN must be printable ASCII, with no spaces or line ends")
    return token


class _Body(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class Job(_Body):
    """The row to decide on, by column name. `explain` adds the reasons."""

    row: Row | None = None
    explain: bool = False


class Jobs(_Body):
    """Rows to decide on in order. If one is bad, none is decided."""

    rows: Annotated[list[Row], Meta(max_length=LARGEST_BATCH)]
    explain: bool = False


class Feedback(_Body):
    """Dispatch: `reward` or `cost`, and late `usage`; parts add up until one is `final`. Allocate: `row`."""

    reward: Amount = None
    cost: Amount = None
    usage: dict[str, Amount] | None = None
    final: bool = True
    row: Row | None = None


class Outcome(_Body):
    """One decision's feedback in a batch."""

    id: str
    reward: Amount = None
    cost: Amount = None
    usage: dict[str, Amount] | None = None


class Outcomes(_Body):
    """Feedback for several decisions. If one entry is bad, none is taken."""

    feedback: Annotated[list[Outcome], Meta(max_length=LARGEST_BATCH)]
    final: bool = True


class Correction(_Body):
    """Adds `amount` to an account's usage, in the period that has `time` (ISO 8601, or seconds since 1970)."""

    account: _Name
    amount: float
    reason: _Name
    time: float | str | None = None


class Limit(_Body):
    """A new allowance for the constraint or account `name`."""

    name: _Name
    allowance: float | str | dict[str, float | str]


class Rewind(_Body):
    """Takes the ledger back to `time` (ISO 8601, or seconds since 1970), after a wrong clock took it ahead."""

    time: float | str
    reason: _Name


class Acceptance(_Body):
    """An empty object."""


class Dispatched(Struct, omit_defaults=True, gc=False):
    """`action` is null if the job was declined. `declined_by` is then the limit that was in the way, if any."""

    id: str
    action: str | None
    probability: float
    declined_by: str | None = None
    explanation: dict[str, Option] | None = None


class Allocated(Struct, omit_defaults=True):
    """An allocation by variable; a list, if the variables are a domain."""

    id: str
    allocation: dict[str, float] | list[float]
    explanation: Explanation | UnsetType = UNSET


class Decisions(Struct):
    decisions: list[Dispatched]


class Status(Struct):
    """A policy as it stands, with each account by name."""

    name: str
    kind: str
    policy: str
    rounds: int
    pending: int
    constraints: dict[str, AccountStatement]


class Statuses(Struct, omit_defaults=True):
    """`unavailable` names the policies that cannot be loaded."""

    policies: list[Status]
    unavailable: list[str] = []


class Health(Struct, omit_defaults=True):
    """`status` is "ok", or "warning" if the service answers but needs an operator."""

    status: str
    warnings: list[str] = []


class Done(Struct):
    status: str = "ok"


class Failure(Struct):
    """An error, as RFC 9457 has it."""

    type: str
    title: str
    status: int
    detail: str
