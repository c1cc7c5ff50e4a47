"""The routes that act on one policy. The application and its OpenAPI document are both made from this table."""

from typing import Any, NamedTuple

from tightrope.service import messages

PREFIX = "/v1/policies/{name}"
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


OPERATIONS = (
    Operation(
        "POST",
        "/decisions",
        "decide",
        "Decide one job or round",
        messages.Job,
        messages.Dispatched | messages.Allocated,
        201,
    ),
    Operation(
        "POST",
        "/decisions/{id}/feedback",
        "learn",
        "Give a decision its feedback",
        messages.Feedback,
        messages.Done,
    ),
    Operation("DELETE", "/decisions/{id}", "cancel", "Cancel a pending decision", None, messages.Done),
    Operation(
        "POST",
        "/batch/decisions",
        "decide_many",
        "Decide several jobs",
        messages.Jobs,
        messages.Decisions,
        201,
    ),
    Operation(
        "POST",
        "/batch/feedback",
        "learn_many",
        "Give several decisions feedback",
        messages.Outcomes,
        messages.Done,
    ),
    Operation(
        "POST", "/corrections", "correct", "Mend an account's usage", messages.Correction, messages.Done
    ),
    Operation("POST", "/limits", "set_limit", "Change an allowance", messages.Limit, messages.Done),
    Operation("POST", "/rewind", "rewind", "Undo a wrong time", messages.Rewind, messages.Done),
    Operation("GET", "", "status", "The policy's rounds and accounts", None, messages.Status),
)
