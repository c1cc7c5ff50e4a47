"""Recorded answers of six models, replayed for 40 teams through the proxy, beside LiteLLM's own routing.

A budget's period is shortened to the length of the replay, which sends its requests at an even pace. LiteLLM's budgets
need its database, so its side is simulated: a team is served until it has spent its budget, and then refused.
"""

import asyncio
import json
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openai
import polars as pl

import tightrope as tr
from benchmarks.gateway.mocks import Models
from benchmarks.gateway.proxy import CHECKOUT, Proxy, deployment
from benchmarks.service.processes import Server, wait_until
from tests.service.cases import in_thread
from tightrope.drafting.gateway import draft_gateway

TABLE = CHECKOUT.parent / "shared" / "data" / "llm_mmlu_pro.parquet"
TEAMS, LONGEST_ANSWER, A_SECOND = 40, 1024, 35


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
    """The model of each request, or -1. With `cheap`, a team steps down to it when it has only enough left for that."""
    left, to_come = work.budgets.copy(), np.bincount(work.team, minlength=TEAMS)
    chosen, usual = np.full(len(first), -1), work.cost.mean(0)
    for request, (team, model) in enumerate(zip(work.team, first, strict=True)):
        to_come[team] -= 1
        if cheap is not None and left[team] - usual[model] < to_come[team] * usual[cheap]:
            model = cheap
        if left[team] > 0:
            chosen[request] = model
            left[team] -= work.cost[request, model]
    return chosen


async def _send(work: Workload, proxy: Proxy, service: Server, rated: float, start: float) -> np.ndarray:
    names, chosen = list(work.prices), np.full(len(work.team), -1)
    sdk, ratings = (
        openai.AsyncOpenAI(base_url=proxy.url, api_key="none", max_retries=0),
        tr.AsyncClient(service.url, "gateway"),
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
            await asyncio.sleep(start + request / A_SECOND - time.time())
            await gate.acquire()
            tasks.create_task(one(request))
    return chosen


def through_the_proxy(work: Workload, shares_rated: list[float]) -> list[np.ndarray]:
    results = []
    with ExitStack() as started:
        folder, models = Path(started.enter_context(tempfile.TemporaryDirectory())), Models(work.prices)
        port = started.enter_context(in_thread(models.app))
        listed = [deployment("chat", f"openai/{name}", port, price) for name, price in work.prices.items()]
        (proxy := started.enter_context(Proxy(folder, listed))).start()
        for rated in shares_rated:
            start, seconds = int(time.time()) + 15, round(1.01 * len(work.team) / A_SECOND)
            period = f'per = "{seconds}s"\nstarts = {datetime.fromtimestamp(start, UTC):%Y-%m-%dT%H:%M:%S}'
            (folder / "gateway.toml").write_text(draft_gateway(proxy.config).replace('per = "month"', period))
            with Server([folder / "gateway.toml", "--store", folder / f"{rated}.db"]) as service:
                service.start()
                proxy.set(url=service.url, share=1, when_away="refuse", timeout=30)
                models.billed.clear()
                results.append(asyncio.run(_send(work, proxy, service, rated, start)))
                if time.time() > start + seconds:
                    print("The replay fell behind, and ran into a second period. Run it on an idle machine.")
                with tr.Client(service.url, "gateway") as ledger:
                    wait_until(lambda: not ledger.pending, 30)
                    used = sum(account.used for account in ledger.accounts.values())
                assert np.isclose(used, sum(models.billed.values())), "the ledger is not the models' bills"
    return results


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
    work = workload(requests)
    names, shuffled = list(work.prices), (work.chance * 1e6).astype(int) % len(work.prices)
    fixed = [own_routing(work, np.full(requests, model)) for model in range(len(names))]
    best = max(range(len(names)), key=lambda m: (work.right[:, m] * (fixed[m] >= 0)).mean())
    strongest = int(work.right.mean(0).argmax())
    own, _ = report("LiteLLM, shuffling the group", work, own_routing(work, shuffled))
    report(f"LiteLLM, the best one model in hindsight: {names[best]}", work, fixed[best])
    report(
        f"{names[strongest]}, stepping down just in time",
        work,
        own_routing(work, np.full(requests, strongest), best),
    )
    every, few = through_the_proxy(work, [1.0, 0.05])
    (right, over), (_, also_over) = (
        report("tightrope, all rated", work, every),
        report("tightrope, 5% rated", work, few),
    )
    return right > own and not over and not also_over
