"""Each call of a client, checked and put as a request to one policy."""

import math
import re
import time as clock
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode
from uuid import uuid4

import msgspec
import numpy as np

from tightrope.client.rows import next_values, sendable
from tightrope.errors import InputError
from tightrope.ledger.calendar import Time, seconds
from tightrope.problem import checks
from tightrope.problem.values import PerItem
from tightrope.rows import arguments
from tightrope.rows.arguments import Row, Usage
from tightrope.rows.fields import read_number
from tightrope.service import messages
from tightrope.types import AccountStatement, AllocationDecision, Decision

Result = TypeVar("Result")

_ALLOCATION_ID = re.compile("[0-9a-f]{16}-[0-9]+")
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Call(Generic[Result]):
    """A request, its idempotency key, and its answer's type. `left_out` says why each missing column was not sent."""

    def __init__(
        self, verb: str, path: str, body: Any, answer: type[Result], left_out: Mapping[str, str] | None = None
    ) -> None:
        self.verb, self.path, self.answer, self.left_out = verb, path, answer, left_out or {}
        # Keys that start with the time lie together in the store's index, so they cost it fewer writes.
        self.key = f"{int(clock.time()):x}-{uuid4().hex}"
        try:
            self.content = b"" if body is None else _encode(body)
        except (TypeError, UnicodeEncodeError) as error:
            raise InputError(f"an argument cannot be sent as JSON: {error}") from None
        if len(self.content) > messages.LARGEST_BODY:
            raise InputError(f"a request can be at most {messages.LARGEST_BODY // 2**20} MB")

    def decoded(self, body: bytes) -> Result:
        return msgspec.json.decode(body, type=self.answer)


class Deciding(Call[Any]):
    """Only the answer tells whether the policy dispatches or allocates."""

    def decoded(self, body: bytes) -> Decision | AllocationDecision:
        try:
            return msgspec.json.decode(body, type=Decision)
        except msgspec.ValidationError:
            if b'"allocation"' not in body:
                raise
        made = msgspec.json.decode(body, type=messages.Allocated)
        if why := made.explanation or None:
            why = replace(
                why,
                marginal_cost=_by_variable(why.marginal_cost),
                priced_usage=_by_variable(why.priced_usage),
            )
        return AllocationDecision(made.id, _by_variable(made.allocation), why)


def _by_variable(figures: Any) -> Any:
    """As the library gives them: for a domain, an array."""
    return np.array(figures, float) if isinstance(figures, list) else figures


class Decisions(msgspec.Struct):
    decisions: list[Decision]


def status() -> Call[messages.Status]:
    return Call("GET", "", None, messages.Status)


def decide(row: Row | None, explain: bool, ahead: Mapping[str, Any] | None = None) -> Call[Any]:
    left_out: dict[str, str] = {}
    body: dict[str, Any] = {
        "row": None if row is None else sendable(row, left_out),
        "explain": checks.flag("explain", explain),
    }
    if ahead is not None:
        columns = checks.table("ahead", ahead).items()
        body["ahead"] = {column: next_values(values, f"ahead.{column}") for column, values in columns}
    return Deciding("POST", "/decisions", body, Decision, left_out)


def _within_limit(argument: str, batch: list[Any]) -> list[Any]:
    if len(batch) > messages.LARGEST_BATCH:
        raise InputError(
            f"{argument} has {len(batch):,} entries, and the service takes at most {messages.LARGEST_BATCH:,} "
            "in a batch; send them in parts"
        )
    return batch


def decide_many(rows: Iterable[Row], explain: bool) -> Call[Decisions]:
    left_out: dict[str, str] = {}
    batch = [{} if row is None else sendable(row, left_out) for row in arguments.as_rows(rows)]
    body = {"rows": _within_limit("rows", batch), "explain": checks.flag("explain", explain)}
    return Call("POST", "/batch/decisions", body, Decisions, left_out)


def record(
    row: Row | None, action: str, probability: float | None, enforce: bool, explain: bool
) -> Call[messages.Recorded]:
    left_out: dict[str, str] = {}
    body = {
        "row": None if row is None else sendable(row, left_out),
        "action": checks.name("action", action),
        "probability": None if probability is None else checks.number("probability", probability),
        "enforce": checks.flag("enforce", enforce),
        "explain": checks.flag("explain", explain),
    }
    return Call("POST", "/records", body, messages.Recorded, left_out)


def as_decision(answer: messages.Recorded) -> Decision:
    """JSON has null for the library's NaN."""
    decision = Decision(**msgspec.structs.asdict(answer))
    return msgspec.structs.replace(decision, probability=answer.probability or math.nan)


def settle(id: str, usage: Usage | None, aliases: Sequence[str] = ()) -> Call[messages.Done]:
    body = {"usage": _outcome(None, None, usage)["usage"]}
    if aliases:
        body["aliases"] = [
            checks.name("each of aliases", each) for each in arguments.as_list("aliases", aliases)
        ]
    return Call("POST", f"{_decision(id)}/usage", body, messages.Done)


def rate(id: str, reward: Any, cost: Any) -> Call[messages.Done]:
    outcome = _outcome(reward, cost, None)
    body = {"id": checks.name("id", id), "reward": outcome["reward"], "cost": outcome["cost"]}
    return Call("POST", "/ratings", body, messages.Done)


def statement() -> Call[messages.Statement]:
    return Call("GET", "/problem", None, messages.Statement)


def look_up(id: str) -> Call[messages.PastDecision]:
    return Call("GET", _decision(id), None, messages.PastDecision)


def account(name: str) -> Call[AccountStatement]:
    return Call("GET", _account(name), None, AccountStatement)


def keys(constraint: str, after: str) -> Call[messages.KeysPage]:
    return Call(
        "GET", f"/keys?{urlencode({'constraint': constraint, 'after': after})}", None, messages.KeysPage
    )


def delete_key(account: str) -> Call[messages.Done]:
    return Call("DELETE", _account(account), None, messages.Done)


def learn(id: str, reward: Any, cost: Any, usage: Usage | None, final: bool) -> Call[messages.Done]:
    if isinstance(id, str) and _ALLOCATION_ID.fullmatch(id):
        if cost is not None or usage is not None or not (reward is None or isinstance(reward, Mapping)):
            raise InputError("an allocation's feedback has only the round's row")
        left_out: dict[str, str] = {}
        sent = {"row": None if reward is None else sendable(reward, left_out)}
        return Call("POST", f"/decisions/{id}/feedback", sent, messages.Done, left_out)
    body = {**_outcome(reward, cost, usage), "final": checks.flag("final", final)}
    return Call("POST", f"{_decision(id)}/feedback", body, messages.Done)


def learn_many(
    ids: Sequence[str], reward: Any, cost: Any, usage: Mapping[str, Any] | None, final: bool
) -> Call[messages.Done]:
    given = arguments.feedback_lists(ids, reward, cost, usage).by_decision()
    batch = [{"id": str(each.id), **_outcome(each.reward, each.cost, each.usage)} for each in given]
    body = {"feedback": _within_limit("ids", batch), "final": checks.flag("final", final)}
    return Call("POST", "/batch/feedback", body, messages.Done)


def cancel(id: str) -> Call[messages.Done]:
    return Call("DELETE", _decision(id), None, messages.Done)


def correct(account: str, amount: float, reason: str, time: Time | None) -> Call[messages.Done]:
    body = {
        "account": checks.name("account", account),
        "amount": checks.number("amount", amount),
        "reason": checks.name("reason", reason),
        "time": None if time is None else _moment(time),
    }
    return Call("POST", "/corrections", body, messages.Done)


def set_limit(name: str, allowance: PerItem | None) -> Call[messages.Done]:
    stated = None if allowance is None else _allowance("allowance", allowance)
    body = {"name": checks.name("name", name), "allowance": stated}
    return Call("POST", "/limits", body, messages.Done)


def rewind(time: Time, reason: str) -> Call[messages.Done]:
    body = {"time": _moment(time), "reason": checks.name("reason", reason)}
    return Call("POST", "/rewind", body, messages.Done)


def _account(name: str) -> str:
    # Half a character is sent as it is, for the service to refuse.
    return f"/account?{urlencode({'name': checks.name('account', name)}, errors='surrogatepass')}"


def _decision(id: str) -> str:
    arguments.parse_id(id)
    return f"/decisions/{quote(id, safe='')}"


def _outcome(reward: Any, cost: Any, usage: Usage | None) -> dict[str, Any]:
    """JSON would turn a NaN into null, and so into feedback that never came."""

    def number(key: str, value: Any) -> float | None:
        return None if value is None else read_number(value, key)

    amounts = {
        name: number(f"usage.{name}", value) for name, value in checks.table("usage", usage or {}).items()
    }
    return {"reward": number("reward", reward), "cost": number("cost", cost), "usage": amounts or None}


def _allowance(key: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _allowance(f"{key}.{name}", each) for name, each in value.items()}
    return str(value) if isinstance(value, str) else checks.number(key, value)


def _moment(time: Time) -> float | str:
    """Only a number is sent as one: a time with no offset is for the service to read, in the problem's zone."""
    number = seconds(time, UTC)
    if isinstance(time, np.datetime64):
        return str(time.astype("datetime64[us]"))
    if isinstance(time, date):
        return time.isoformat()
    return str(time) if isinstance(time, str) else number
