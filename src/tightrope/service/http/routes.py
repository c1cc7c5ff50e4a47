"""The routes that act on one policy. The application and its OpenAPI document are both made from this table."""

from typing import Any, NamedTuple

from tightrope.service import messages, overview
from tightrope.service.http.tokens import TokenScope
from tightrope.types import AccountStatement

PREFIX = "/v1/policies/{name}"
OVERVIEW = "/v1/overview"
ACCEPT_CLOCK = "/v1/clock/accept"


class Operation(NamedTuple):
    verb: str
    path: str
    method: str
    """Of `Served`."""
    summary: str
    body: Any
    answer: Any
    status: int = 200
    query: Any = None
    """Keys go here and not in the path, where a proxy would tidy their slashes and dots."""
    scopes: tuple[TokenScope, ...] = ()
    """Any one of them admits a token, and so does `admin`. With none, a GET is `read`, and the rest `admin`."""


OPERATIONS = (
    Operation(
        "POST",
        "/decisions",
        "decide",
        "Decide one job or round",
        messages.Job,
        messages.Dispatched | messages.Allocated,
        201,
        scopes=("decide",),
    ),
    Operation(
        "POST",
        "/decisions/{id}/feedback",
        "learn",
        "Give a decision its feedback",
        messages.Feedback,
        messages.Done,
        scopes=("feedback",),
    ),
    Operation(
        "POST",
        "/decisions/{id}/usage",
        "settle",
        "Give a decision its bill",
        messages.Bill,
        messages.Done,
        scopes=("decide",),
    ),
    Operation(
        "POST",
        "/records",
        "record",
        "Book someone else's choice",
        messages.Record,
        messages.Recorded,
        201,
        scopes=("decide",),
    ),
    Operation(
        "POST", "/ratings", "rate", "Rate a decision", messages.Rating, messages.Done, scopes=("feedback",)
    ),
    Operation(
        "GET",
        "/problem",
        "statement",
        "The problem's keys",
        None,
        messages.Statement,
        scopes=("read", "decide"),
    ),
    Operation("GET", "/decisions/{id}", "look_up", "A past decision", None, messages.PastDecision),
    Operation(
        "DELETE",
        "/decisions/{id}",
        "cancel",
        "Cancel a pending decision",
        None,
        messages.Done,
        scopes=("decide",),
    ),
    Operation(
        "POST",
        "/batch/decisions",
        "decide_many",
        "Decide several jobs",
        messages.Jobs,
        messages.Decisions,
        201,
        scopes=("decide",),
    ),
    Operation(
        "POST",
        "/batch/feedback",
        "learn_many",
        "Give several decisions feedback",
        messages.Outcomes,
        messages.Done,
        scopes=("feedback",),
    ),
    Operation(
        "POST",
        "/batch/usage",
        "settle_many",
        "Give several decisions bills",
        messages.Bills,
        messages.Done,
        scopes=("decide",),
    ),
    Operation(
        "GET",
        "/keys",
        "keys",
        "A page of a constraint's keys",
        None,
        messages.KeysPage,
        query=messages.KeysQuery,
    ),
    Operation(
        "GET",
        "/budgets",
        "budgets",
        "Accounts in their present period, searched and sorted",
        None,
        overview.BudgetsPage,
        query=overview.BudgetsQuery,
    ),
    Operation(
        "GET", "/account", "account", "One account", None, AccountStatement, query=messages.AccountQuery
    ),
    Operation(
        "DELETE",
        "/account",
        "delete_key",
        "Delete a key with its data",
        None,
        messages.Done,
        query=messages.AccountQuery,
    ),
    Operation(
        "POST", "/corrections", "correct", "Mend an account's usage", messages.Correction, messages.Done
    ),
    Operation("POST", "/limits", "set_limit", "Change an allowance", messages.Limit, messages.Done),
    Operation("POST", "/rewind", "rewind", "Undo a wrong time", messages.Rewind, messages.Done),
    Operation("GET", "", "status", "The policy's rounds and accounts", None, messages.Status),
)
