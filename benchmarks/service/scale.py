"""One process against two, with the traffic split by team: the speed that it gains, and the reward that it costs."""

import argparse
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tightrope as tr
from benchmarks.service import load
from benchmarks.service.processes import Server

TEAMS, SUBJECTS, JOBS, BATCH, SEEDS = 40, 20, 20_000, 100, 5
HOLDS = {"small": 1.0, "large": 5.0}
COMPANY = 1.5
"""The shared budget, for each job. It pays for the large action on about a third of them."""
_TURNS = 5
_PROBLEM = """
kind = "dispatch"
actions = ["small", "large"]
context = {{ subject = "category" }}
horizon = {jobs}
seed = {seed}

[constraints.company]
at_most = {company}
per = "run"
hard = true
late = true
hold = {{ small = {small}, large = {large} }}

[constraints.team]
by = "team"
at_most = "budget"
per = "run"
hard = true
late = true
hold = {{ small = {small}, large = {large} }}
"""


def part_of(key: str, parts: int) -> int:
    return zlib.crc32(key.encode()) % parts


@contextmanager
def _serving(folder: Path, parts: Sequence[dict[str, str]]) -> Iterator[list[Server]]:
    """A process and a store for each part, with these problem files by name."""
    with ExitStack() as stack:
        servers = []
        for number, texts in enumerate(parts):
            (own := folder / str(number)).mkdir(parents=True)
            for name, text in texts.items():
                (own / f"{name}.toml").write_text(text)
            servers.append(stack.enter_context(Server([*own.glob("*.toml"), "--store", own / "store.db"])))
            servers[-1].start()
        yield servers


def _targets(servers: Sequence[Server], size: int) -> list[load.Target]:
    """Each server gets only the jobs of its own teams."""
    draw, targets = np.random.default_rng(0), []
    for part, server in enumerate(servers):
        teams = [name for team in range(1000) if part_of(name := f"team {team}", len(servers)) == part]
        rows = [
            {"subject": f"subject {draw.integers(SUBJECTS)}", "team": team, "budget": 1e12}
            for team in draw.choice(teams, 50 * BATCH).tolist()
        ]
        groups = [rows[start : start + size] for start in range(0, len(rows), size)]
        bodies = [json.dumps({"rows": each} if size > 1 else {"row": each[0]}).encode() for each in groups]
        targets.append(load.Target(server.port, lambda bits, own=bodies: own[bits % len(own)], size > 1))
    return targets


def _speed(folder: Path, requests: int) -> None:
    text = _PROBLEM.format(jobs=10**9, seed=0, company=1e12, **HOLDS)
    print(f"{load.CONNECTIONS} connections; the median of {_TURNS} turns. No feedback comes.")
    print(f"{'':<34}{'decisions a second':>19}{'ratio':>7}{'server CPU us':>15}")
    for size, count in ((1, requests), (BATCH, 4 * requests // BATCH)):
        count = -(-count // load.CONNECTIONS) * load.CONNECTIONS  # Each caller sends as many.
        with _serving(folder / f"speed-{size}", [{"router": text}] * 3) as servers:
            cases = {"one process": servers[:1], "two processes": servers[1:]}
            # They take turns, so that a busy spell slows both. The first turn only warms up.
            turns = [[_turn(each, size, count) for each in cases.values()] for _ in range(_TURNS + 1)]
        medians = np.median(turns[1:], axis=0)
        for name, (rate, cpu) in zip(cases, medians, strict=True):
            print(
                f"{f'{name}, {size} to a request':<34}{rate:>19,.0f}{rate / medians[0][0]:>7.2f}{cpu:>15.1f}"
            )


def _turn(servers: Sequence[Server], size: int, requests: int) -> tuple[float, float]:
    targets = _targets(servers, size)
    before = sum(load.cpu_seconds(server.pid) for server in servers)
    rate = size * load.send(targets, requests).per_second
    return rate, 1e6 * (sum(load.cpu_seconds(server.pid) for server in servers) - before) / (size * requests)


class _Traffic(NamedTuple):
    rows: list[dict[str, object]]
    rewards: dict[str, np.ndarray]
    """By action, each job's mean."""
    luck: np.ndarray
    share_billed: np.ndarray
    """Of the hold."""
    shares: dict[str, float]
    """What each team is expected to send of the jobs."""


def _traffic(seed: int) -> _Traffic:
    """Teams' sizes fall as rank^-0.8, and each has its own mix of subjects. Some budgets bind, and some do not."""
    draw = np.random.default_rng(seed)
    names = [f"team {draw.integers(10**9)}" for _ in range(TEAMS)]
    shares = np.arange(1, TEAMS + 1) ** -0.8
    shares /= shares.sum()
    budgets = JOBS * shares * np.resize([1.0, 2.0, 3.0], TEAMS)
    mixes, small = draw.dirichlet(np.ones(SUBJECTS), TEAMS), draw.uniform(0.2, 0.8, SUBJECTS)
    large = small + (1 - small) * draw.random(SUBJECTS)
    teams = draw.choice(TEAMS, JOBS, p=shares)
    subjects = (draw.random((JOBS, 1)) > mixes[teams].cumsum(1)[:, :-1]).sum(1)
    rows = [
        {"subject": f"subject {subject}", "team": names[team], "budget": budgets[team]}
        for team, subject in zip(teams, subjects, strict=True)
    ]
    rewards = {"small": small[subjects], "large": large[subjects]}
    by_team = dict(zip(names, shares.tolist(), strict=True))
    return _Traffic(rows, rewards, draw.random(JOBS), draw.uniform(0.4, 1.0, JOBS), by_team)


def _play(traffic: _Traffic, clients: Sequence[tr.Client]) -> tuple[float, float, float, float]:
    """By the callers' own books: reward a job, and the shares declined, of the budget used, and of a team's."""
    reward, declined, spent = 0.0, 0, dict.fromkeys(traffic.shares, 0.0)
    parts = [part_of(row["team"], len(clients)) for row in traffic.rows]
    for start in range(0, JOBS, BATCH):
        for part, client in enumerate(clients):
            jobs = [job for job in range(start, start + BATCH) if parts[job] == part]
            ids, ratings, bills = [], [], []
            for job, made in zip(jobs, client.decide_many([traffic.rows[job] for job in jobs]), strict=True):
                if made.action is None:
                    declined += 1
                    continue
                mean, bill = traffic.rewards[made.action][job], HOLDS[made.action] * traffic.share_billed[job]
                reward += mean
                spent[traffic.rows[job]["team"]] += bill
                ids.append(made.id)
                ratings.append(float(traffic.luck[job] < mean))
                bills.append(bill)
            client.learn_many(ids, ratings, usage={"company": bills, "team": bills})
    fullest = max(spent[row["team"]] / row["budget"] for row in traffic.rows)
    return reward / JOBS, declined / JOBS, sum(spent.values()) / (COMPANY * JOBS), fullest


def _cost(folder: Path) -> bool:
    labels = {"whole": "one process", "traffic": "two, budget by traffic", "halves": "two, budget in halves"}
    traffics, texts = [_traffic(seed) for seed in range(SEEDS)], [dict[str, str]() for _ in range(3)]
    for seed, traffic in enumerate(traffics):
        first = sum(share for team, share in traffic.shares.items() if part_of(team, 2) == 0)
        for own, share in zip(texts, (1.0, first, 1.0 - first), strict=True):
            for way, budget in (
                {"whole": 1.0} if share == 1.0 else {"traffic": share, "halves": 0.5}
            ).items():
                sizes = {"jobs": round(JOBS * share), "company": COMPANY * JOBS * budget}
                own[f"{way}-{seed}"] = _PROBLEM.format(seed=seed, **sizes, **HOLDS)
    found = {way: [] for way in labels}
    with _serving(folder / "cost", texts) as servers:
        for way, results in found.items():
            for seed, traffic in enumerate(traffics):
                with ExitStack() as stack:
                    own = servers[:1] if way == "whole" else servers[1:]
                    clients = [stack.enter_context(tr.Client(each.url, f"{way}-{seed}")) for each in own]
                    results.append(_play(traffic, clients))
    print(f"{JOBS:,} jobs from {TEAMS} teams; means of {SEEDS} seeds, and the most used of a budget in any.")
    print(f"{'':<24}{'reward':>8}{'of one':>8}{'range':>15}{'declined':>10}{'company':>9}{'a team':>9}")
    for way, results in found.items():
        reward, declined, company, team = np.transpose(results)
        ratios = reward / np.transpose(found["whole"])[0]
        print(
            f"{labels[way]:<24}{reward.mean():>8.4f}{ratios.mean():>8.3f}{ratios.min():>8.3f}-{ratios.max():.3f} "
            f"{declined.mean():>10.2%}{company.max():>9.2%}{team.max():>9.2%}"
        )
    return bool(np.array(list(found.values()))[..., 2:].max() <= 1.0)


def scale(folder: Path, options: argparse.Namespace) -> bool:
    """The target is that every limit holds. What two processes gain depends on the cores."""
    _speed(folder, options.requests)
    return _cost(folder)
