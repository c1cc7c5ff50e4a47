"""LiteLLM's hooks, each tied to its request. The names and arguments of the `async_` methods are LiteLLM's."""

import asyncio
import logging
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from secrets import token_hex
from typing import Any

import litellm
from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger

from tightrope.litellm import judge
from tightrope.litellm.books import Books
from tightrope.litellm.callers import caller_of, judge_as_caller
from tightrope.litellm.refusals import RefusedError
from tightrope.litellm.requests import Attempt, Request
from tightrope.litellm.routing import Deployment, Routing, id_of, is_asking_litellm, proxy_router
from tightrope.litellm.settings import JudgeSettings, Settings, read_settings

HEADER = "x-tightrope-decision-id"
_TOKEN = "tightrope_request"
_JUDGED = {"completion", "text_completion", "responses"}
_ROUTED = _JUDGED | {"anthropic_messages"}
_BOOKED = _ROUTED | {
    *("embedding", "embeddings", "rerank", "ocr", "speech", "transcription", "audio_transcription"),
    *("image_generation", "image_edit", "generate_content", "generate_content_stream"),
}
_SECONDS_FOR_A_BILL = 5.0
"""LiteLLM logs a request some time after it has answered."""
_SECONDS_FOR_AN_ID = 0.1
_MOST_BEING_JUDGED = 100
_log = logging.getLogger("tightrope.litellm")
_current: ContextVar[str] = ContextVar("current_request", default="")
"""The token of the request in this task. Other work inherits it too, so the logging object's is preferred."""


def _is_among(call_type: str, names: set[str]) -> bool:
    return call_type in names or call_type.removeprefix("a") in names


class Router(CustomLogger):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings, self._books = settings, Books(settings)
        self._routing = Routing(settings, self._books)
        self._requests: dict[str, Request] = {}
        self._judging: set[asyncio.Task[None]] = set()

    def announce(self) -> None:
        share = self._settings.share
        with suppress(RuntimeError):  # Only the proxy imports this in an event loop.
            asyncio.get_running_loop()
            self._books.announce(f"routing {100 * share:g}% of conversations" if share else "in shadow mode")

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str
    ) -> None:
        _current.set("")
        if not _is_among(call_type, _BOOKED):
            return
        with self._harmless_in_shadow():
            request = Request(self._books, caller_of(user_api_key_dict, cache, self._settings), data)
            share, judging = self._settings.share, self._settings.judge
            # By conversation, so that its turns are all on one side. Both draws come before the routing.
            request.is_routed = (
                _is_among(call_type, _ROUTED) and int(request.session[1:9], 16) < share * 16**8
            )
            request.is_rated = judging is None or (
                _is_among(call_type, _JUDGED) and random.random() < judging.share
            )
            self._open(request, data.get("litellm_logging_obj"))

    async def async_filter_deployments(
        self,
        model: str,
        healthy_deployments: list[Deployment],
        messages: Any,
        request_kwargs: dict[str, Any] | None = None,
        parent_otel_span: Any = None,
    ) -> list[Deployment]:
        body = request_kwargs or {}
        if not healthy_deployments or is_asking_litellm.get() or not (request := self._request_of(body)):
            return healthy_deployments
        with self._harmless_in_shadow(request):
            metadata = body.get("litellm_metadata") or body.get("metadata") or {}
            if body.get("fallback_depth") or metadata.get("attempted_retries"):
                request.give_up_earlier_attempts()
            return await self._routing.choose(
                request, model, healthy_deployments, body | {"messages": messages}
            )
        return healthy_deployments

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> None:
        if request := self._request_of(kwargs):
            with self._harmless_in_shadow(request):
                request.log = kwargs["litellm_logging_obj"]
                request.log.model_call_details.setdefault(_TOKEN, _current.get())
                await self._routing.start(request, kwargs)

    async def async_post_call_success_deployment_hook(
        self, request_data: dict[str, Any], response: Any, call_type: Any
    ) -> None:
        if (request := self._request_of(request_data)) and (
            attempt := request.calling(id_of(request_data) or None)
        ):
            attempt.answer = response

    async def async_post_call_failure_deployment_hook(
        self,
        request_data: Mapping[str, Any],
        exception: Exception,
        call_type: Any,
        fallback_depth: int | None = None,
    ) -> None:
        if (request := self._request_of(request_data)) and (
            attempt := request.calling(id_of(request_data) or None)
        ):
            request.fail(attempt)

    async def async_post_call_response_headers_hook(
        self, data: dict[str, Any], user_api_key_dict: Any, response: Any, *others: Any, **named: Any
    ) -> dict[str, str] | None:
        if response is None or not (request := self._request_of(data)) or not request.attempts:
            return None
        request.has_begun_to_answer, booking = True, request.attempts[-1].booking
        if (getattr(request.log, "caching_details", None) or {}).get("cache_hit"):
            return None  # Its decision is cancelled, so it cannot be rated.
        if booking.id is None and booking.sending and not self._books.link.is_away:
            await asyncio.wait([booking.sending], timeout=_SECONDS_FOR_AN_ID)
        for attempt in request.open_attempts():
            if attempt.known_cost is not None:  # Sooner than the log, so a quick rating need not wait.
                self._bill(request, attempt, attempt.known_cost, attempt.answer, shown=response)
        return {HEADER: booking.id} if booking.id else None

    async def async_log_success_event(
        self, kwargs: dict[str, Any], response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        request, logged = self._requests.get(kwargs.get(_TOKEN, "")), kwargs.get("standard_logging_object")
        if not request or not logged or not (attempt := request.calling(logged.get("model_id") or None)):
            return
        if attempt.runs_beside_another and attempt.answer is None and not kwargs.get("stream"):
            return  # It is about the other.
        if logged.get("cache_hit"):
            request.end(attempt, None)
        else:
            request.is_rated &= not (logged.get("error_information") or {}).get("error_code")  # A hang-up.
            known = attempt.known_cost
            self._bill(request, attempt, logged["response_cost"] if known is None else known, response_obj)

    async def async_post_call_failure_hook(
        self, request_data: dict[str, Any], original_exception: Exception, *others: Any, **named: Any
    ) -> HTTPException | None:
        if not (request := self._requests.get(_current.get())):  # LiteLLM has taken the logging object away.
            return None
        request.close(has_failed=getattr(original_exception, "status_code", None) != 499)
        if isinstance(refusal := request.refusal, RefusedError):
            # After a fall-back, LiteLLM would report the first model's failure instead.
            return HTTPException(refusal.status_code, refusal.message, refusal.retry_headers)
        return None

    def _open(self, request: Request, log: Any) -> None:
        """However the request ends, its task does."""
        self._requests[token := token_hex(8)] = request
        _current.set(token)
        request.began_unlogged = log is None
        if log is not None:
            request.log, log.model_call_details[_TOKEN] = log, token

        def close() -> None:
            self._requests.pop(token).close(has_failed=False)

        def on_end(task: "asyncio.Task[Any]") -> None:
            task.get_loop().call_later(_SECONDS_FOR_A_BILL if request.calling(None) else 0.0, close)

        if task := asyncio.current_task():
            task.add_done_callback(on_end)

    def _request_of(self, kwargs: Mapping[str, Any]) -> Request | None:
        details = getattr(kwargs.get("litellm_logging_obj"), "model_call_details", {})
        if _TOKEN in details:
            return self._requests.get(details[_TOKEN])
        request = self._requests.get(_current.get())
        return request if request and request.began_unlogged else None

    @contextmanager
    def _harmless_in_shadow(self, request: Request | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._settings.is_shadow or (request and request.is_judge):
                raise
            _log.debug("a request was not watched", exc_info=error)

    def _bill(self, request: Request, attempt: Attempt, cost: float, answer: Any, shown: Any = None) -> None:
        """`shown` is the answer as the caller gets it, which may have another id."""
        request.end(attempt, cost, getattr(shown or answer, "id", None))
        settings = self._settings.judge
        is_due = request.is_rated and len(self._judging) < _MOST_BEING_JUDGED
        if settings and is_due and (text := judge.answer_text(answer)):
            self._judging.add(task := asyncio.create_task(self._judge(settings, request, attempt, text)))
            task.add_done_callback(self._judging.discard)

    async def _judge(self, settings: JudgeSettings, rated: Request, attempt: Attempt, answer: str) -> None:
        asked = judge.question(settings.model, rated.messages, answer)
        request = Request(self._books, judge_as_caller(settings), asked)
        request.is_judge = True
        self._open(request, None)
        try:
            verdict = judge.answer_text(await proxy_router().acompletion(**asked))
        except Exception as error:
            request.close(has_failed=True)
            self._books.link.warn(f"the judge gave no rating: {request.refusal or type(error).__name__}")
            return
        if (reward := judge.reward_in(verdict)) is None:
            self._books.link.warn("the judge's reply did not begin with a number from 0 to 10")
        else:
            self._books.rate(attempt.booking, reward)


router = Router(read_settings(litellm.callback_settings.get("tightrope")))
router.announce()
