"""Recorded answers of six models, replayed for 40 teams through the proxy, beside LiteLLM's own routing.

The requests are spread evenly over one period of the budgets, by a clock that the replay moves. LiteLLM's budgets
need its database, so its side is simulated: a team is served until it has spent its budget, and then refused.
"""

import asyncio
import json
import logging
import math
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openai
import polars as pl

import tightrope as tr
from benchmarks.gateway.mocks import Models
from benchmarks.gateway.proxy import CHECKOUT, Proxy, deployment
from benchmarks.service.processes import wait_until
from tests.service.cases import in_thread
from tightrope.drafting.gateway import draft_gateway
from tightrope.service.http.access import Access
from tightrope.service.http.app import application
from tightrope.service.http.metrics import Metrics
from tightrope.service.http.server import listening
from tightrope.service.http.tokens import Tokens
from tightrope.service.journal.declared import read_problems
from tightrope.service.journal.queue import Queue
from tightrope.service.journal.replica import Replica
from tightrope.service.stores.opening import open_store

TABLE = CHECKOUT.parent / "shared" / "data" / "llm_mmlu_pro.parquet"
TEAMS, LONGEST_ANSWER, A_SECOND = 40, 1024, 20
RESERVE = 1.25
"""A team that steps down keeps this many times what the cheap model is expected to cost."""
START = datetime(2026, 3, 1, tzinfo=UTC)


class Workload(NamedTuple):
    rows: pl.DataFrame
    prices: dict[str, tuple[float, float]]
    right: np.ndarray
    written: np.ndarray
    cost: np.ndarray
    """Those three by request and model."""
    team: np.ndarray
    budgets: np.ndarray
    chance: np.ndarray
    """A uniform number for each request."""


def _tokens_written(model: str) -> pl.Expr:
    return (pl.col(f"chars_out_{model}") + 3) // 4


def workload(requests: int, seed: int = 0) -> Workload:
    """Teams' sizes fall as rank^-0.8. Each has $0.0001, $0.0002 or $0.0003 for each request that it can expect."""
    table, draw = pl.read_parquet(TABLE), np.random.default_rng(seed)
    names = [column.removeprefix("reward_") for column in table.columns if column.startswith("reward_")]
    prices = {}
    for name in names:
        tokens = table.select("tokens_in_est", _tokens_written(name)).to_numpy()
        reading, writing = np.linalg.lstsq(tokens, table[f"cost_{name}"].to_numpy())[0]
        prices[name] = float(f"{reading:.3g}"), float(f"{writing:.3g}")
    rows = table[draw.integers(len(table), size=requests)]
    written = np.minimum(rows.select(map(_tokens_written, names)).to_numpy(), LONGEST_ANSWER)
    reading, writing = np.array(list(prices.values())).T
    cost = rows["tokens_in_est"].to_numpy()[:, None] * reading + written * writing
    sizes = np.arange(1, TEAMS + 1) ** -0.8
    sizes /= sizes.sum()
    budgets = requests * sizes * np.resize([1e-4, 2e-4, 3e-4], TEAMS)
    right = rows.select(f"reward_{name}" for name in names).to_numpy()
    return Workload(
        rows,
        prices,
        right,
        written,
        cost,
        draw.choice(TEAMS, requests, p=sizes),
        budgets,
        draw.random(requests),
    )


def own_routing(work: Workload, first: np.ndarray, cheap: int | None = None) -> np.ndarray:
    """The model of each request, or -1. With `cheap`, a team steps down to it once only its reserve is left."""
    left, to_come = work.budgets.copy(), np.bincount(work.team, minlength=TEAMS)
    chosen, usual, dearest = np.full(len(first), -1), work.cost.mean(0), work.cost.max(0)
    for request, (team, model) in enumerate(zip(work.team, first, strict=True)):
        to_come[team] -= 1
        if cheap is not None and left[team] - dearest[model] < RESERVE * to_come[team] * usual[cheap]:
            model = cheap
        if left[team] > 0:
            chosen[request] = model
            left[team] -= work.cost[request, model]
    return chosen


class Clock:
    """The service's. It moves on with each request, so a busy machine changes no result."""

    now = START.timestamp()


async def _send(work: Workload, proxy: Proxy, url: str, rated: float, clock: Clock) -> np.ndarray:
    names, chosen = list(work.prices), np.full(len(work.team), -1)
    sdk, ratings = (
        openai.AsyncOpenAI(base_url=proxy.url, api_key="none", max_retries=0),
        tr.AsyncClient(url, "gateway"),
    )
    gate = asyncio.Semaphore(8)

    async def one(request: int) -> None:
        row, team = work.rows.row(request, named=True), work.team[request]
        tokens = dict(zip(names, work.written[request].tolist(), strict=True))
        said = json.dumps({"team": str(team), "read": row["tokens_in_est"], "tokens": tokens})
        try:
            answer = await sdk.chat.completions.create(
                model="chat",
                messages=[{"role": "system", "content": row["prompt"]}, {"role": "user", "content": said}],
                max_tokens=LONGEST_ANSWER,
                extra_body={"metadata": {"task": row["subject"]}},
                extra_headers={"Authorization": f"Bearer sk-{team}:{work.budgets[team]}"},
            )
            chosen[request] = names.index(answer.choices[0].message.content)
            if work.chance[request] < rated:
                await ratings.rate(answer.id, float(work.right[request, chosen[request]]))
        except openai.RateLimitError:
            pass
        finally:
            gate.release()

    async with sdk, ratings, asyncio.TaskGroup() as tasks:
        for request in range(len(chosen)):
            await gate.acquire()
            clock.now = START.timestamp() + request / A_SECOND
            tasks.create_task(one(request))
    return chosen


@contextmanager
def _serving(problem: Path, clock: Clock, listener: socket.socket) -> Iterator[None]:
    with closing(open_store(str(problem.with_suffix(".db")))) as store:
        store.clock = store.monotonic = lambda: clock.now
        queue = Queue(Replica(store, read_problems([problem]), 86_400))
        with in_thread(
            application([problem.stem], queue, Access("127.0.0.1", Tokens({})), Metrics()), listener
        ):
            yield


def through_the_proxy(work: Workload, rated: float) -> np.ndarray:
    with ExitStack() as started:
        folder, models = Path(started.enter_context(tempfile.TemporaryDirectory())), Models(work.prices)
        port = started.enter_context(in_thread(models.app))
        listed = [deployment("chat", f"openai/{name}", port, price) for name, price in work.prices.items()]
        proxy, clock = started.enter_context(Proxy(folder, listed)), Clock()
        period = f'per = "{math.ceil(len(work.team) / A_SECOND)}s"\nstarts = {START:%Y-%m-%dT%H:%M:%S}'
        (folder / "gateway.toml").write_text(draft_gateway(proxy.config).replace('per = "month"', period))
        listener = listening("127.0.0.1", 0)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        started.enter_context(_serving(folder / "gateway.toml", clock, listener))
        proxy.start(url=url, share=1, when_unavailable="refuse", timeout=60)
        chosen = asyncio.run(_send(work, proxy, url, rated, clock))
        with tr.Client(url, "gateway") as ledger:
            wait_until(lambda: not ledger.pending, 60)
            used = [ledger.accounts[f"team[{team}]"].used for team in np.unique(work.team)]
        billed = [models.billed[str(team)] for team in np.unique(work.team)]
        assert np.allclose(used, billed, rtol=0, atol=1e-12), "the ledger is not the models' bills"
    return chosen


def report(name: str, work: Workload, chosen: np.ndarray) -> tuple[float, int]:
    served, requests = chosen >= 0, np.arange(len(chosen))
    right = (work.right[requests, chosen] * served).mean()
    spent = np.bincount(work.team, work.cost[requests, chosen] * served, TEAMS)
    over = int((spent > work.budgets).sum())
    money = f"${spent.sum():.3f} of ${work.budgets.sum():.3f}"
    print(
        f"{name:52} {right:6.1%} correct  {(~served).mean():6.1%} refused  {money}  {over:2} teams over",
        flush=True,
    )
    return right, over


def main(requests: int = 12_000) -> bool:
    logging.getLogger("tightrope").setLevel(logging.ERROR)  # Every budget is meant to run out.
    work = workload(requests)
    names, shuffled = list(work.prices), (work.chance * 1e6).astype(int) % len(work.prices)
    fixed = [own_routing(work, np.full(requests, model)) for model in range(len(names))]
    best = max(range(len(names)), key=lambda m: (work.right[:, m] * (fixed[m] >= 0)).mean())
    strongest = int(work.right.mean(0).argmax())
    own, _ = report("LiteLLM, shuffling the group", work, own_routing(work, shuffled))
    report(f"LiteLLM, the best one model in hindsight: {names[best]}", work, fixed[best])
    report(
        f"{names[strongest]}, stepping down at a reserve",
        work,
        own_routing(work, np.full(requests, strongest), best),
    )
    right, over = report("tightrope, all rated", work, through_the_proxy(work, 1.0))
    _, also_over = report("tightrope, 5% rated", work, through_the_proxy(work, 0.05))
    return right > own and not over and not also_over
