"""What callers send and receive, and the limits on it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import UNSET, Meta, Struct, UnsetType

from tightrope.errors import InputError, shown
from tightrope.types import AccountStatement, Explanation, KeySummary, Option

LARGEST_BODY = 8 * 2**20
LARGEST_HEADERS = 64 * 2**10
LARGEST_BATCH = 1000
LONGEST_KEY = 255
MOST_ALIASES, LONGEST_ALIAS = 16, 4096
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
Ahead: TypeAlias = dict[str, list[float | list[float | None] | None]]
Amount: TypeAlias = float | bool | None
_Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=1000)]
_Alias: TypeAlias = Annotated[str, Meta(min_length=1, max_length=LONGEST_ALIAS)]


class NotFoundError(InputError):
    """The policy has no such account, or no longer keeps such a decision."""


class NotBilledError(InputError):
    """A rating has come before its bill, or else has an id that no bill will ever give."""

    def __init__(self, id: str, is_pending: bool) -> None:
        self.is_pending = is_pending
        super().__init__(
            f"decision {id} has not had its bill yet"
            if is_pending
            else f"{shown(id)} is neither a decision's id, nor an alias that a bill has given"
        )


def account_among(accounts: Mapping[str, AccountStatement], name: str) -> AccountStatement:
    if name not in accounts:
        raise NotFoundError(f"there is no account {shown(name)}")
    return accounts[name]


def checked_token(token: str, variable: str = "TIGHTROPE_TOKEN") -> str:
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise InputError(f"{variable} must be printable ASCII, with no spaces or line ends")
    return token


class _Body(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class Job(_Body):
    """The row to decide on, by column name. `explain` adds the reasons. Allocate: `ahead` has columns' next values."""

    row: Row | None = None
    explain: bool = False
    ahead: Ahead | None = None


class Jobs(_Body):
    """Rows to decide on in order. If one is bad, none is decided."""

    rows: Annotated[list[Row], Meta(max_length=LARGEST_BATCH)]
    explain: bool = False


class Record(_Body):
    """An action that someone else chose. With `enforce`, it is declined if it would break a hard limit."""

    action: str
    row: Row | None = None
    probability: float | None = None
    enforce: bool = False
    explain: bool = False


class Bill(_Body):
    """Late usage, by constraint. It ends the decision's holds, and leaves it open for its reward.

    `aliases` are further ids under which it can be rated, such as the one that a provider gave its answer.
    """

    usage: dict[str, Amount] | None = None
    aliases: Annotated[list[_Alias], Meta(max_length=MOST_ALIASES)] = []


class Rating(_Body):
    """A decision's whole `reward` or `cost`. `id` is the decision's, or an alias that its bill gave it."""

    id: _Alias
    reward: Amount = None
    cost: Amount = None


class DecisionBill(_Body):
    """One decision's bill in a batch."""

    id: str
    usage: dict[str, Amount] | None = None


class Bills(_Body):
    """Bills for several decisions. If one is bad, none is taken."""

    bills: Annotated[list[DecisionBill], Meta(max_length=LARGEST_BATCH)]


class AccountQuery(_Body):
    name: Annotated[_Name, Meta(description="An account, such as team[search]")]


class KeysQuery(_Body):
    constraint: Annotated[_Name, Meta(description="A constraint with `by`")]
    after: Annotated[str, Meta(description="The `next` of the page before")] = ""
    limit: Annotated[int, Meta(ge=1, le=LARGEST_BATCH)] = LARGEST_BATCH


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
    """A new allowance for the constraint or account `name`. For a key's account, null ends its override."""

    name: _Name
    allowance: float | str | dict[str, float | str] | None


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
    ranking: list[str] | UnsetType = UNSET


class Recorded(Struct, omit_defaults=True, gc=False):
    """A decision, with what the policy would have chosen and used. `probability` is null unless it was given."""

    id: str
    action: str | None
    probability: float | None
    ranking: list[str]
    suggested: str | None
    suggested_usage: dict[str, float]
    declined_by: str | None = None
    explanation: dict[str, Option] | None = None


class PastDecision(Struct, kw_only=True):
    """A decision, and its feedback so far. `time` is in seconds since 1970, and `usage` has the bills.

    `row` has the columns that the policy reads. It is null if its key was deleted, or the journal has dropped it.
    """

    id: str
    time: float
    row: dict[str, Any] | None
    action: str | None
    probability: float | None
    state: Literal["declined", "pending", "settled", "ended", "cancelled", "expired"]
    usage: dict[str, float] = {}
    reward: float | None = None
    cost: float | None = None
    is_record: bool = False
    suggested: str | None = None


class Statement(Struct):
    """The keys of the problem that is being served."""

    problem: dict[str, Any]


class KeysPage(Struct):
    """Accounts in the order of their keys. `next` is null on the last page."""

    accounts: dict[str, AccountStatement]
    next: str | None


class Allocated(Struct, omit_defaults=True):
    """An allocation by variable; a list, if the variables are a domain."""

    id: str
    allocation: dict[str, float] | list[float]
    explanation: Explanation | UnsetType = UNSET


class Decisions(Struct):
    decisions: list[Dispatched]


class Status(Struct):
    """A policy as it stands, with each account by name; of over 1,000 keys, only those nearest their limits.

    `keys` sums up each constraint with `by`. With many keys, their figures may be `keys_age` seconds old.
    `alarms` has the actions that have got worse, and by how much in reward or cost a job.
    """

    name: str
    kind: str
    policy: str
    rounds: int
    pending: int
    constraints: dict[str, AccountStatement]
    keys: dict[str, KeySummary] = {}
    keys_age: float = 0.0
    alarms: dict[str, float] = {}

    def unkeyed(self) -> dict[str, AccountStatement]:
        listed = self.constraints.items()
        return {name: account for name, account in listed if name.partition("[")[0] not in self.keys}

    def count_accounts(self) -> int:
        return len(self.unkeyed()) + sum(summary.keys for summary in self.keys.values())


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
