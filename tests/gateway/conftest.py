"""One real LiteLLM proxy with two workers, one service and the mock models, shared by all the tests."""

import asyncio
import json
import signal
from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

import openai
import pytest

import tightrope as tr
from benchmarks.gateway import proxy as litellm
from benchmarks.gateway.mocks import Models
from benchmarks.service.processes import Server, wait_until
from tests.service.cases import in_thread
from tightrope.client import calls
from tightrope.drafting.gateway import draft_gateway

HEADER = "x-tightrope-decision-id"
PRICES = {
    "small": (1e-6, 2e-6),
    "large": (1e-5, 4e-5),
    "dearest": (1e-4, 2e-4),
    "limited": (1e-6, 1e-6),
    "unlisted": (2e-6, 3e-6),
    "embed": (1e-6, 0.0),
}


class Gateway:
    def __init__(self, proxy, service, models):
        self.proxy, self.service, self.models = proxy, service, models
        self.ledger = tr.Client(service.url, "gateway")
        # A connection for each request, so that both workers get some.
        self.sdk = openai.OpenAI(
            base_url=proxy.url, api_key="sk-:", max_retries=0, default_headers={"Connection": "close"}
        )

    def set(self, **settings):
        usual = {"url": self.service.url, "share": 1, "when_unavailable": "refuse", "timeout": 30}
        self.proxy.set(**usual | settings)

    def arguments(self, team, budget="", model="chat", history=(), extra=(), stream=False, **orders):
        said = json.dumps({"team": team or "default", "nonce": uuid4().hex, **orders})
        return {
            "model": model,
            "messages": [*history, {"role": "user", "content": said}],
            "stream": stream,
            "max_tokens": 50,
            "extra_headers": {"Authorization": f"Bearer sk-{team}:{budget}"},
            "extra_body": dict(extra),
        }

    def ask(self, *who, **how):
        """The raw response, whose `parse` gives the completion or the stream."""
        return self.sdk.chat.completions.with_raw_response.create(**self.arguments(*who, **how))

    def ask_for_an_id(self, *who, **how):
        """The decision's id, once the whole answer has come. Shadow mode waits only a moment for the service."""
        for _ in range(1 if self.proxy.settings["share"] else 50):
            answer = self.ask(*who, **how)
            assert list(answer.parse())
            if HEADER in answer.headers:
                break
        return answer.headers[HEADER]

    def hang_up_before_the_answer(self, team):
        async def ask():
            async with openai.AsyncOpenAI(base_url=self.proxy.url, api_key="none", max_retries=0) as sdk:
                asking = asyncio.create_task(sdk.chat.completions.create(**arguments))
                await asyncio.to_thread(self.wait_until, lambda: team in self.models.paused)
                asking.cancel()
                await asyncio.wait([asking])

        arguments = self.arguments(team, paused=True, wait=0.1)
        asyncio.run(ask())
        self.models.paused.remove(team)

    def ask_at_once(self, jobs, together=8, on_start=lambda number: None):
        """Each job is the arguments of `ask`. Returns how each ended."""

        async def one(sdk, gate, number, job):
            async with gate:
                on_start(number)
                try:
                    answer = await sdk.chat.completions.create(**self.arguments(**job))
                    if job.get("stream"):
                        async with answer:
                            async for _ in answer:
                                if job.get("fail") == ["stall"]:
                                    return "hung up"
                except openai.APIError as error:
                    return getattr(error, "status_code", "cut")
                return 200

        async def every():
            gate = asyncio.Semaphore(together)
            async with openai.AsyncOpenAI(base_url=self.proxy.url, api_key="none", max_retries=0) as sdk:
                return await asyncio.gather(*(one(sdk, gate, *each) for each in enumerate(jobs)))

        return asyncio.run(every())

    def account(self, team):
        """None until its first request is booked."""
        with suppress(tr.InputError):
            return self.ledger._make(calls.account(f"team[{team}]"))

    @staticmethod
    def wait_until(is_so):
        """With time enough for a machine that is busy."""
        wait_until(is_so, 90)

    def wait_for_calls(self, team, count):
        self.wait_until(lambda: len(self.models.served[team]) == count)

    def wait_for_bills(self, team):
        self.wait_until(lambda: not self.account(team).held)

    @contextmanager
    def frozen(self):
        self.service.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.service.signal(signal.SIGCONT)

    def check_books(self, *teams):
        """Each team's ledger comes to the mocks' own bills, with nothing held."""

        def books():
            found = {team: self.account(team) for team in teams}
            return {team: (each.used, each.held) if each else (0, 0) for team, each in found.items()}

        def expected():
            return {team: pytest.approx((self.models.billed[team], 0), abs=1e-12) for team in teams}

        with suppress(TimeoutError):
            self.wait_until(lambda: books() == expected())
        assert books() == expected()


def models_at(port):
    def one(group, name, provider="openai", **more):
        return litellm.deployment(group, f"{provider}/{name}", port, PRICES[name], **more)

    return [
        one("chat", "small", info={"max_input_tokens": 300}, tags=["cheap"]),
        one("chat", "large", info={"max_input_tokens": 100_000, "id": "large-1"}, tags=["careful"]),
        one("large", "large"),
        one("dearest", "dearest", info={"id": "dearest-1"}),
        one("limited", "limited", rpm=1000),
        one("translated", "small", "lm_studio"),
        one("translated", "large", "lm_studio"),
        one("embed", "embed"),
        one("unlisted", "unlisted"),
    ]


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    if not litellm.is_installed():
        pytest.skip(litellm.MISSING)
    folder, models = tmp_path_factory.mktemp("gateway"), Models(PRICES)
    with ExitStack() as started:
        routing = {"num_retries": 1, "fallbacks": [{"chat": ["dearest"]}], "allowed_fails": 10**6}
        routing |= {"enable_pre_call_checks": True, "enable_tag_filtering": True}
        listed = models_at(started.enter_context(in_thread(models.app)))
        proxy = started.enter_context(litellm.Proxy(folder, listed, **routing))
        drafted = draft_gateway(proxy.config).replace(', "openai/unlisted"', "")
        # Far below what LiteLLM is told, so that it is ours that binds.
        (folder / "gateway.toml").write_text(drafted.replace("at_most = 1000", "at_most = 5"))
        service = started.enter_context(Server([folder / "gateway.toml", "--store", folder / "store.db"]))
        service.launch()
        proxy.use_cache()
        proxy.start(workers=2, url=service.url)
        wait_until(lambda: any(line["event"] == "serving" for line in service.log) or not service.is_running)
        gateway = Gateway(proxy, service, models)
        gateway.folder = folder
        with gateway.ledger, gateway.sdk:
            yield gateway


@pytest.fixture
def gateway(running):
    if not running.service.is_running:
        running.service.start()
    running.set()
    return running


@pytest.fixture
def team(request):
    return f"{request.node.originalname[5:30]}-{uuid4().hex[:6]}"
