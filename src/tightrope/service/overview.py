"""What the dashboard reads. Times are in seconds since 1970, by the service's clock."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from tightrope.service.messages import LARGEST_BATCH

Span: TypeAlias = Literal["hour", "day", "month"]
BudgetState: TypeAlias = Literal[
    "ok", "spending_fast", "refused", "running_out", "spent", "short", "refusing"
]
"""From the least urgent to the most."""
BudgetOrder: TypeAlias = Literal[
    "state", "name", "limit", "spent", "held", "left", "runs_out", "refused", "shadow_jobs", "shadow_usage",
    "suggested_usage",
]  # fmt: skip


class OverviewQuery(Struct, forbid_unknown_fields=True):
    span: Annotated[Span, Meta(description="How far back the history goes")] = "hour"


class BudgetsQuery(Struct, forbid_unknown_fields=True):
    constraint: Annotated[
        str, Meta(max_length=1000, description="A constraint with `by`; if empty, the accounts of all others")
    ] = ""
    search: Annotated[str, Meta(max_length=1000, description="Text that a name must have, in any case")] = ""
    sort: BudgetOrder = "state"
    descending: bool = True
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0
    limit: Annotated[int, Meta(ge=1, le=LARGEST_BATCH)] = 100


class KeyShadow(Struct):
    """One key's jobs in shadow mode, by action; "" stands for declining. Usage is of the key's constraint."""

    chosen: dict[str, int]
    suggested: dict[str, int]
    usage: float
    suggested_usage: float


class Budget(Struct, kw_only=True):
    """An account in its present period. `spent` and `held` are for the jobs of that period; `left` is the balance.

    `runs_out` is when nothing would be left at the recent pace, or null if that is not in this period.
    `refused` counts the jobs of all periods. `limit` is null while it waits for a column.
    """

    name: str
    kind: Literal["at_most", "at_least", "exactly"]
    limit: float | None
    per: str
    rolling: bool
    hard: bool
    period_end: float | None
    spent: float
    held: float
    left: float
    shortfall: float
    breaches: int
    price: float
    runs_out: float | None
    refused: int
    last_refused: float | None
    state: BudgetState
    shadow: KeyShadow | None


class BudgetsPage(Struct):
    """A page of the accounts that match, which are `matches` in all. `states` counts every account.

    The page's own figures are always of `time`. With many keys, the order and the counts may be `age` seconds old.
    """

    time: float
    age: float
    accounts: list[Budget]
    matches: int
    states: dict[str, int]


class Ratings(Struct):
    """Of rewards, or of costs. `interval` is a 95% interval for the mean, if there are enough to give one."""

    count: int
    mean: float | None
    interval: tuple[float, float] | None


class ActionTotals(Struct):
    """The jobs that an action was given, less those that were cancelled. Usage is by constraint."""

    jobs: int
    ratings: Ratings
    usage: dict[str, float]


class Activity(Struct):
    """The jobs or rounds of a stretch of time, with the feedback that they have had since.

    `refused` is by the limit in the way; "" if no action was available. `declined` were declined by choice.
    `cost` and `allocation` are sums over the `rounds` of an allocate policy.
    """

    start: float
    actions: dict[str, ActionTotals]
    refused: dict[str, int]
    declined: int
    rounds: int
    cost: float
    allocation: dict[str, float]


class ShadowTotals(ActionTotals):
    """`suggested_usage` is what the suggestions were predicted to use, for the same jobs as `usage`."""

    suggested_usage: dict[str, float]


class Shadow(Struct):
    """All the records without `enforce`, from `first` to `last`. In `suggested`, "" stands for declining."""

    first: float
    last: float
    total: ShadowTotals
    agreed: ShadowTotals
    chosen: dict[str, ShadowTotals]
    suggested: dict[str, ShadowTotals]


class PolicyOverview(Struct, kw_only=True):
    """`history` has the steps in which anything happened, each `step` seconds long; `total` is their sum.

    `keyed` gives the column of each constraint with `by`. `refusing` has the refusals of the last five minutes.
    `in_dollars` has the constraints that the plug-in for LiteLLM bills, if the problem is a gateway's.
    `alarms` are those of the policy's status.
    """

    name: str
    kind: str
    policy: str
    goal: Literal["reward", "cost"]
    time: float
    rounds: int
    pending: int
    actions: list[str]
    keyed: dict[str, str]
    in_dollars: list[str]
    alarms: dict[str, float]
    refusing: dict[str, int]
    step: float
    total: Activity
    history: list[Activity]
    shadow: Shadow | None


class Overview(Struct):
    """`unavailable` names the policies that cannot be loaded. `warnings` are those of /healthz."""

    policies: list[PolicyOverview]
    unavailable: list[str]
    warnings: list[str]
