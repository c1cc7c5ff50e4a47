"""One request to the proxy, and its attempts: the first call of a model, and any retries and fall-backs."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tightrope.litellm import prompts
from tightrope.litellm.books import Booking, Books
from tightrope.litellm.callers import Caller
from tightrope.litellm.layout import Job
from tightrope.litellm.offers import TYPICAL_ANSWER, Offer
from tightrope.service.messages import LONGEST_ALIAS, MOST_ALIASES


@dataclass(eq=False)
class Attempt:
    booking: Booking
    task: "asyncio.Task[Any] | None" = field(default_factory=asyncio.current_task)
    offer: Offer | None = None
    """Set once the model is called."""
    answer: Any = None
    """Set once it has answered, unless it streams."""
    is_open: bool = True
    runs_beside_another: bool = False
    """As when several models are asked at once. LiteLLM then prices every answer as that of the last."""

    @property
    def known_cost(self) -> float | None:
        if self.runs_beside_another and self.offer and (usage := getattr(self.answer, "usage", None)):
            return self.offer.cost(usage.prompt_tokens, usage.completion_tokens)
        cost: float | None = getattr(self.answer, "_hidden_params", {}).get("response_cost")
        return cost


class Request:
    def __init__(self, books: Books, caller: Caller, body: Mapping[str, Any]) -> None:
        self._books, self.caller = books, caller
        sent = [each for key in ("metadata", "litellm_metadata") if isinstance(each := body.get(key), dict)]
        self._metadata = {
            name: value
            for each in sent
            for name, value in each.items()
            if isinstance(value, str | int | float)
        }
        self.messages = prompts.messages_of(body)
        session = body.get("litellm_session_id") or self._metadata.get("session_id")
        owner = "\0".join(caller.keys.values())
        self.session, self.is_first_turn = prompts.conversation(self.messages, session, owner)
        self._group, self._has_tools = body.get("model"), bool(body.get("tools"))
        self.attempts: list[Attempt] = []
        self.offers: list[Offer] = []
        """Those of the latest attempt."""
        self.failed: set[str] = set()
        """Deployments, by id."""
        self.refusal: Exception | None = None
        """Once there is one, every later attempt gets it too."""
        self.is_routed = self.is_rated = self.is_judge = self.has_begun_to_answer = False
        self.log: Any = None
        """LiteLLM's logging object, which some routes make only when they call the model."""
        self.began_unlogged = False

    def job(self, size: prompts.Size, offers: list[Offer], usual: Offer | None) -> Job:
        facts = {
            "group": self._group,
            "tokens": size.tokens,
            "counted_tokens": size.tokens + size.answers * (size.answer_limit or TYPICAL_ANSWER),
            "turns": len(self.messages),
            "tools": self._has_tools,
            "prompt": prompts.latest_question(self.messages),
            "session": self.session,
            "first_turn": self.is_first_turn,
            "rated": self.is_rated,
        }
        return Job(self.caller, facts, self._metadata, offers, usual)

    def add(self, attempt: Attempt) -> None:
        # Of models that are asked for together, one may answer before the next is called.
        attempt.runs_beside_another = "," in str(self._group)
        for other in self.open_attempts():
            if other.answer is None:
                other.runs_beside_another = attempt.runs_beside_another = True
        self.attempts.append(attempt)

    def open_attempts(self) -> list[Attempt]:
        return [each for each in self.attempts if each.is_open]

    def calling(self, deployment: str | None) -> Attempt | None:
        """The attempt that is under way on that deployment; with None, on any."""
        under_way = (each for each in self.open_attempts() if each.offer)
        return next(
            (each for each in under_way if each.offer and deployment in (None, each.offer.deployment)), None
        )

    def fail(self, attempt: Attempt, cost: float | None = None) -> None:
        self.failed |= {
            each.deployment for each in ([attempt.offer] if attempt.offer else attempt.booking.offers)
        }
        self.end(attempt, cost)

    def end(self, attempt: Attempt, cost: float | None, answer_id: object = None) -> None:
        # A stream's header is sent before a fall-back can take over, so it may name an earlier attempt.
        earlier = [
            each.booking.id for each in self.attempts if each.offer and each.offer.deployment in self.failed
        ]
        names = [answer_id, *(earlier if self.has_begun_to_answer else ())]
        aliases = [
            name for name in names if isinstance(name, str) and name.strip() and len(name) <= LONGEST_ALIAS
        ]
        attempt.is_open = False
        self._books.settle(attempt.booking, cost, aliases[:MOST_ALIASES])

    def give_up_earlier_attempts(self) -> None:
        """Before a retry or a fall-back. LiteLLM reports no failure that comes just before or after the call."""
        for attempt in self.open_attempts():
            task = attempt.task
            if attempt.answer is None and (task is None or task is asyncio.current_task() or task.done()):
                self.fail(attempt)

    def close(self, has_failed: bool) -> None:
        """End whatever has had no bill, with the best figure that there is."""
        details = getattr(self.log, "model_call_details", {})
        for attempt in self.open_attempts():
            logged = details.get("response_cost") if attempt is self.attempts[-1] else None
            if attempt.offer is None:
                cost = None
            elif attempt.known_cost is not None or logged:
                cost = attempt.known_cost or logged  # For a stream that was cut, the part that came.
            elif attempt.answer is not None or (self.has_begun_to_answer and not has_failed):
                cost = attempt.offer.hold
            else:  # If the caller has hung up, the provider has still read the prompt.
                cost = None if has_failed else attempt.offer.cost(attempt.offer.prompt_tokens, 0)
            self.end(attempt, cost, getattr(attempt.answer, "id", None))
