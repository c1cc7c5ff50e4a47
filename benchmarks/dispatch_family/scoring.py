"""Play a world through the fused loop, and score the choices by their true mean rewards."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.dispatch_family.baseline import BaselineEngine
from benchmarks.dispatch_family.kinds import KINDS, Traits, members
from benchmarks.dispatch_family.worlds import World, make_world
from tightrope.backtesting.dispatch.replay import lay_out_feedback, replay
from tightrope.dispatch.engine import Engine
from tightrope.jit.state import Floats
from tightrope.problem import Problem
from tightrope.tables.reader import read_table

_HERE = Path(__file__).parent
_SOURCES = ("kinds.py", "contexts.py", "worlds.py", "scoring.py", "baseline/*.py")


class Score(NamedTuple):
    gap: float
    """100 x (1 - value / optimum)."""
    worst_shortfall: float
    """In rounds of allowance, on the account that was furthest behind."""
    final_shortfall: float
    breaches: float
    microseconds: float
    """Of CPU per round. The first run of a process includes compiling."""


class Result(NamedTuple):
    """One problem. Scores are means over the seeds."""

    traits: Traits
    auto: Score
    baseline: Score


def evaluate(
    half: str = "design",
    seeds: Iterable[int] = (0,),
    kinds: Iterable[str] = KINDS,
    policy: Mapping[str, Any] | None = None,
    engine: Callable[[Problem], Engine] = Engine,
) -> list[Result]:
    """Score `auto`, or else the `policy` table or the `engine` given, beside the baseline."""
    results, seeds = [], list(seeds)
    for traits in (traits for kind in kinds for traits in members(kind, half)):
        world = make_world(traits)
        problem = world.problem.replace(policy=policy) if policy else world.problem
        ours = [play(world, engine(problem.replace(seed=seed)), seed) for seed in seeds]
        results.append(Result(traits, mean(ours), mean(_baseline(world, seed) for seed in seeds)))
    return results


def mean(scores: Iterable[Score]) -> Score:
    return Score(*np.mean(list(scores), axis=0).tolist())


def play(world: World, engine: Engine, seed: int) -> Score:
    row, feedback = lay_out_feedback(engine)
    rows, drawn = world.draw(seed)
    cells = _pool(world.traits)[rows]
    for field in row.fields:
        if field.column in drawn:
            cells[:, field.start] = drawn[field.column]
    started = time.process_time()
    options, _ = replay(engine, feedback, cells, np.arange(len(rows)))
    seconds = time.process_time() - started
    taken = options < world.traits.actions
    optimum = _remembered(f"{world.traits.name}/optimum", world.optimum)
    accounts = engine.statements().values()
    shortfalls = np.array([(account.worst_shortfall, account.shortfall) for account in accounts])
    worst, final = (shortfalls.T / world.allowances).max(axis=1).tolist()
    return Score(
        gap=100.0 * (1.0 - float(world.means[rows[taken], options[taken]].sum()) / optimum),
        worst_shortfall=worst,
        final_shortfall=final,
        breaches=sum(account.breaches for account in accounts),
        microseconds=1e6 * seconds / len(rows),
    )


@cache
def _pool(traits: Traits) -> Floats:
    world = make_world(traits)
    row, _ = lay_out_feedback(Engine(world.problem))
    return read_table(world.columns(), row, world.problem).cells


def _baseline(world: World, seed: int) -> Score:
    def score() -> Score:
        return play(world, BaselineEngine(world.problem.replace(seed=seed), sum(world.traits.levels)), seed)

    return Score(*_remembered(f"{world.traits.name}/baseline/{seed}", score))


@cache
def _cache_folder() -> Path:
    sources = b"".join(path.read_bytes() for pattern in _SOURCES for path in sorted(_HERE.glob(pattern)))
    folder = _HERE / ".results_cache" / sha256(sources + np.__version__.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _remembered(name: str, compute: Callable[[], Any]) -> Any:
    path = _cache_folder() / f"{name.replace('/', '-')}.json"
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())
