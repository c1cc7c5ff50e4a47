"""Allocate's `auto` beside `mpc` and hindsight: `python -m benchmarks.look_ahead FOLDER [PART...]`.

FOLDER has the real problems' files. The parts are cost, speed, markets, harder and vqb; by default, all of them.
It exits 1 if a target is missed.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

import tightrope as tr
from benchmarks.timing import Comparison, best_of
from tightrope.allocate.building import new_policy
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.backtesting.api import prepare

MOST_LOST = {
    "battery": 11,
    "battery-day-ahead": 0.5,
    "car-charging": 10,
    "jobs-due": 2.6,
    "pacing": 1,
    "replicas": 1.6,
    "datacentres-deadline": 4.9,
}
MARKETS = ("california", "virginia", "new_york", "texas")
SPEED_UP, WARM_ROUNDS, TIMED_ROUNDS, TURNS = 20, 100, 744, 2
"""A turn is a month of hours, since a round near the end of a period takes longer."""


def stated(folder: Path, name: str) -> tr.Problem:
    return tr.Problem.from_file(folder / f"{name}.toml")


def lost(name: str, problem: tr.Problem, table: pl.DataFrame | None = None) -> tuple[float, float, bool]:
    """Print and return what `auto` and `mpc` lose against hindsight, in %, and whether `auto` kept its limits."""
    result = tr.backtest(problem, table)
    own, rival, alone = (
        100 * (each.objective - result.hindsight) / abs(result.hindsight)
        for each in (result, result.yardsticks["mpc"], [*result.yardsticks.values()][-1])
    )
    accounts = result.constraints
    breaches = sum(account.breaches for account in accounts.values())
    short, its_short = (
        max(
            (100 * amount / abs(accounts[key].allowance) for key, amount in each.items() if amount), default=0
        )
        for each in (
            {key: account.shortfall for key, account in accounts.items()},
            result.yardsticks["mpc"].shortfall,
        )
    )
    figures = f"{own:8.2f}{rival:8.2f}{alone:9.1f}{breaches:10}{short:8.2f}{its_short:11.2f}{result.hindsight:16,.2f}"
    print(f"{name:36}{figures}", flush=True)
    return own, rival, not breaches and short <= 0.1


def heading(title: str) -> None:
    print(f"\n{title:36}    auto     mpc    alone  breaches   short  mpc short       hindsight")


def cost(folder: Path) -> bool:
    heading("% lost against hindsight")
    found = {name: lost(name, stated(folder, name)) for name in MOST_LOST}
    return all(
        own <= min(MOST_LOST[name], rival + 0.2) and kept for name, (own, rival, kept) in found.items()
    )


def in_market(folder: Path, market: str) -> pl.DataFrame:
    prices = pl.read_parquet(stated(folder, "jobs-due").data.path)[f"price_{market}"]
    table = pl.read_parquet(stated(folder, "car-charging").data.path)
    return table.with_columns(buy=prices, sell=-prices, floored=prices.clip(1))


def markets(folder: Path) -> bool:
    heading("In each market")
    found = [
        lost(f"{name}, {market}", stated(folder, name), in_market(folder, market))
        for name in ("battery", "car-charging")
        for market in MARKETS
    ]
    return all(own <= rival + 0.2 and kept for own, rival, kept in found)


def harder_problems(folder: Path) -> Iterator[tuple[str, tr.Problem, pl.DataFrame]]:
    battery, jobs, prices = (
        stated(folder, "battery"),
        stated(folder, "jobs-due"),
        in_market(folder, "california"),
    )
    store, sites = battery.constraints["stored"].to_keys(), pl.read_parquet(jobs.data.path)
    trade = battery.cost.to_keys()
    yield "battery, with quadratic wear", battery.replace(cost=trade | {"quadratic": 5}), prices
    yield "battery, with a start-up cost", battery.replace(cost=trade | {"start_up": 3}), prices
    daily = tr.AtMost(3, usage={"discharge": 1}, per="day", hard=True)
    capped = battery.replace(constraints={"stored": store, "cycles": daily}, data={"time": "time"})
    yield "battery, with a daily cap", capped, prices
    second = store | {"usage": {"charge_2": 0.9, "discharge_2": -1 / 0.9}, "capacity": 2}
    line = tr.AtMost(1.5, usage={"discharge": 1, "discharge_2": 1}, carry=0, hard=True)
    two = battery.replace(
        variables=dict.fromkeys(["charge", "discharge", "charge_2", "discharge_2"], (0, 1)),
        cost={"linear": trade["linear"] | {"charge_2": "buy", "discharge_2": "sell"}},
        constraints={"first": store, "second": second, "line": line},
    )
    yield "two batteries on one line", two, prices
    upper = tr.AtLeast(0, usage={"fill": 1, "move": -1}, capacity=100, hard=True)
    lower = tr.AtLeast("demand", usage={"move": 1}, capacity=100, opening=50, hard=True)
    tanks = jobs.replace(
        variables={"fill": (0, 30), "move": (0, 30)},
        cost={"linear": {"fill": "price_california", "move": "price_texas"}},
        constraints={"upper": upper, "lower": lower},
    )
    yield "a tank that feeds another", tanks, sites
    load = tr.AtLeast("load", usage={"charge": -1, "discharge": 1, "grid": 1}, carry=0, hard=True)
    home = battery.replace(
        variables={"charge": (0, 1), "discharge": (0, 1), "grid": (0, 5)},
        cost={"linear": {"grid": "floored"}},
        constraints={"stored": store, "load": load},
    )
    yield "a battery behind a load", home, prices.with_columns(load=sites["demand"] / 25)


def harder(folder: Path) -> bool:
    heading("Several stocks, and curved costs")
    return all([lost(*each)[2] for each in harder_problems(folder)])  # noqa: C419


def vqb(folder: Path) -> bool:
    print("\nvqb on datacentres: % of the demand served, and of the carbon cap used; % above hindsight")
    problem = stated(folder, "datacentres")
    replay = prepare(problem)
    best = replay.play(problem).hindsight
    for rescale in (False, True):
        for schedule in (1, 2, 3):
            policy = {"name": "vqb", "schedule": schedule, "rescale": rescale}
            result = replay.play(problem.replace(policy=policy), yardsticks=schedule == 3)
            shares = "".join(
                f"{100 * each.used / each.allowance:8.1f}" for each in result.constraints.values()
            )
            print(
                f"schedule {schedule}, rescale {rescale!s:6}{shares}{100 * (result.objective / best - 1):8.1f}"
            )
        print(*(note for note in result.notes if "Slater" in note), flush=True)
    return True


def _replayed(problem: tr.Problem, table: object) -> Callable[[], int]:
    read, model = prepare(problem, table).table, Model(problem)
    engine, order = Engine(model, new_policy(model)), np.arange(read.height)

    def play(rounds: int = TIMED_ROUNDS) -> int:
        engine.replay(
            read.cells, order[engine.rounds :], np.zeros((rounds, model.variable_count)), read.times
        )
        return rounds

    play(WARM_ROUNDS)
    return play


def _live(problem: tr.Problem, table: object) -> Callable[[], int]:
    read, planner = prepare(problem, table).table, tr.Allocator.from_problem(problem)
    columns = {field.column: read.cells[:, field.start].tolist() for field in Model(problem).row.fields}
    calls = iter(
        [
            (
                {column: values[t] for column, values in columns.items()},
                None if read.times is None else float(read.times[t]),
                {column: columns[column][t + 1 : t + 1 + n] for column, n in problem.ahead.items()} or None,
            )
            for t in range(WARM_ROUNDS + (TURNS + 1) * TIMED_ROUNDS)
        ]
    )

    def play(rounds: int = TIMED_ROUNDS) -> int:
        for _, (row, time, ahead) in zip(range(rounds), calls, strict=False):
            if problem.known == "before":
                planner.decide(row, time=time, ahead=ahead)
            else:
                planner.learn(planner.decide().id, row)
        return rounds

    play(WARM_ROUNDS)
    return play


def speed_beside_mpc(name: str, problem: tr.Problem, table: object = None) -> list[Comparison]:
    comparisons = []
    for how, player in (("replay", _replayed), ("live", _live)):
        ours, theirs = best_of(player(problem, table), player(problem.replace(policy="mpc"), table), TURNS)
        comparisons.append(Comparison(f"{name}, {how}", ours, "mpc", theirs, SPEED_UP))
    return comparisons


def speed(folder: Path) -> bool:
    print(f"\n{'CPU microseconds a round':36}    auto     mpc   ratio")
    lines = [line for name in MOST_LOST for line in speed_beside_mpc(name, stated(folder, name))]
    for line in lines:
        print(
            f"{line.work:36}{line.ours_us:8.1f}{line.peer_us:8.0f}{line.ratio:8.0f}{'' if line.met else '  MISSED'}"
        )
    return all(line.met for line in lines)


PARTS = {part.__name__: part for part in (cost, speed, markets, harder, vqb)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= PARTS.keys():
        raise SystemExit(__doc__)
    met = [PARTS[name](Path(sys.argv[1])) for name in sys.argv[2:] or PARTS]
    raise SystemExit(int(not all(met)))
