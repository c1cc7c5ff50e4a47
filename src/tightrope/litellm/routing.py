"""Which of a model group's deployments may serve an attempt, and the refusal if none may."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn

import litellm

from tightrope.errors import InputError, ServiceError
from tightrope.litellm.books import Booking, Books, DeclinedError
from tightrope.litellm.layout import Job
from tightrope.litellm.offers import Offer, Tariffs
from tightrope.litellm.prompts import size_of
from tightrope.litellm.refusals import RefusedError, out_of_money
from tightrope.litellm.requests import Attempt, Request
from tightrope.litellm.settings import Settings

Deployment = dict[str, Any]
is_asking_litellm = ContextVar("is_asking_litellm", default=False)
"""While it is set, the plug-in's filter lets every deployment through."""


def proxy_router() -> Any:
    """The proxy makes its router after it has loaded its callbacks."""
    from litellm.proxy import proxy_server

    return proxy_server.llm_router


def id_of(deployment: Mapping[str, Any]) -> str:
    return str((deployment.get("model_info") or {}).get("id") or "")


class Routing:
    def __init__(self, settings: Settings, books: Books) -> None:
        self._settings, self._books, self._tariffs = settings, books, Tariffs()

    def _is_watching(self, request: Request) -> bool:
        return self._settings.is_shadow and not request.is_judge

    async def choose(
        self, request: Request, group: str, healthy: list[Deployment], body: Mapping[str, Any]
    ) -> list[Deployment]:
        async def ask_litellm(method: Callable[..., Awaitable[Any]]) -> list[Deployment]:
            """Its filters for context windows and tags come after this one, so they are tried out first."""
            token = is_asking_litellm.set(True)
            try:
                found = await method(
                    model=group, request_kwargs=dict(body), messages=body["messages"], input=body.get("input")
                )
            finally:
                is_asking_litellm.reset(token)
            ids = set(map(id_of, found if isinstance(found, list) else [found]))
            return [each for each in healthy if id_of(each) in ids] or healthy

        if request.refusal:
            raise request.refusal
        router, size = proxy_router(), size_of(body)
        usable = healthy if len(healthy) == 1 else await ask_litellm(router.async_get_healthy_deployments)
        offers = request.offers = [
            self._tariffs.offer(router, id_of(each), each["litellm_params"], size, body.get("service_tier"))
            for each in usable
        ]
        if self._is_watching(request):
            return healthy
        usual = offers[0] if len(offers) == 1 else None
        if usual is None and (self._books.wants_baseline or not request.is_routed):
            picked = id_of((await ask_litellm(router.async_get_available_deployment))[0])
            usual = next((each for each in offers if each.deployment == picked), offers[0])
        wanted = None if request.is_routed and len(offers) > 1 else usual
        booking = await self._book(request, request.job(size, offers, usual), wanted)
        request.add(Attempt(booking))
        ids = {each.deployment for each in ([wanted] if wanted in booking.offers else booking.offers) if each}
        return [each for each in healthy if id_of(each) in ids]

    async def start(self, request: Request, body: Mapping[str, Any]) -> None:
        """A model is about to be called. Some routes come here without having passed the filter."""
        id = id_of(body)
        for attempt in request.open_attempts():
            if attempt.offer is None and (
                fitting := [o for o in attempt.booking.offers if o.deployment == id]
            ):
                attempt.offer = fitting[0]
                return
        if request.calling(id or None):
            return  # One API is being translated into another, and both calls come here.
        if request.refusal:
            raise request.refusal
        size = size_of(body)
        offers = request.offers
        if (offer := next((each for each in offers if each.deployment == id), None)) is None:
            offers = [offer := self._tariffs.offer(proxy_router(), id, body, size, body.get("service_tier"))]
        if self._is_watching(request):
            booking = self._books.record(request.job(size, offers, offer), offer)
        else:
            booking = await self._book(request, request.job(size, [offer], offer), offer)
        request.add(Attempt(booking, offer=offer))

    async def _book(self, request: Request, job: Job, wanted: Offer | None) -> Booking:
        """`wanted` is someone else's choice. If it does not fit and another offer does, the policy chooses."""
        untried = [each for each in job.offers if each.deployment not in request.failed] or job.offers
        tries = [] if wanted else [(job._replace(offers=untried), None)] * (len(untried) < len(job.offers))
        try:
            for each, offer in [*tries, *[(job, wanted)] * bool(wanted), (job, None)]:
                try:
                    return await self._books.admit(each, offer, is_judge=request.is_judge)
                except DeclinedError as error:
                    declined = error
                    if each is job and not error.others_fit:
                        break
        except InputError as error:
            self._books.link.warn(str(error))
        except ServiceError:
            pass
        else:
            await self._decline(request, job, declined)
        if self._settings.when_unavailable == "refuse" or request.is_judge or self._books.is_full:
            request.refusal = RefusedError(
                503, "tightrope cannot check this request's budgets; try again soon"
            )
            raise request.refusal
        return self._books.record(job, min(untried, key=lambda offer: offer.typical_cost))

    async def _decline(self, request: Request, job: Job, declined: DeclinedError) -> NoReturn:
        if declined.account is None:
            request.refusal = RefusedError(
                503, "tightrope's problem file lists none of this request's models"
            )
        elif declined.is_budget:
            # The judge's refusal goes to the log, which repeats no message; figures would make each one new.
            funds = {} if request.is_judge else await self._books.funds(job)
            request.refusal = out_of_money(declined.account, funds, job.offers)
        else:  # A rate limit is what fall-backs are for. Each of them is checked in its turn.
            raise litellm.RateLimitError(f"tightrope: the limit {declined.account} has been reached", "", "")
        raise request.refusal
