"""What policies are compared on: for each seed and horizon, one world that all of them meet."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tightrope.backtesting.api import prepare
from tightrope.backtesting.logs.run import LogReplay
from tightrope.backtesting.prepared import Replay
from tightrope.backtesting.reruns import with_scaled_allowance
from tightrope.backtesting.rounds import round_order
from tightrope.errors import InputError, hint
from tightrope.problem import Problem, checks
from tightrope.problem.data import MOST_ROUNDS
from tightrope.research.scenarios import catalogue
from tightrope.tables.long import LongTable
from tightrope.tables.reader import Table


class World(NamedTuple):
    replay: Replay
    problem: Problem
    rows: int
    optimum: float | None = None


class Need(NamedTuple):
    """In bytes."""

    run: int
    """For one run in this process."""
    table: int
    """What another process needs on top of that."""


class ProblemSource(ABC):
    name: str
    story: str | None = None
    """Only a simulated one has a story."""
    horizon: int
    longest: int
    first_seed: int = 0
    identity: str
    """Differs whenever the problem or its data does."""

    @abstractmethod
    def world(self, seed: int, horizon: int) -> World: ...

    @abstractmethod
    def memory_needed(self, horizon: int, yardsticks: bool) -> Need: ...

    def checked_horizon(self, stated: object) -> int:
        return checks.whole("each horizon", stated, least=1, most=self.longest)


class Simulated(ProblemSource):
    def __init__(self, name: str, sizes: Mapping[str, Any] | None) -> None:
        self.name, self.story, self.sizes = name, catalogue.story(name), catalogue.arguments(name, sizes)
        self.horizon, self.longest = catalogue.default_rounds(name), catalogue.MOST_ROUNDS
        self.identity = f"{name} {self.sizes}"
        self._latest: dict[tuple[int, int], World] = {}

    def world(self, seed: int, horizon: int) -> World:
        if (seed, horizon) not in self._latest:
            self._latest.clear()
            scenario = catalogue.simulate(self.name, horizon, seed, self.sizes)
            problem = scenario.problem.replace(seed=seed)
            replay = prepare(problem.replace(policy=None), scenario.table)
            self._latest[seed, horizon] = World(replay, problem, horizon, scenario.optimum)
        return self._latest[seed, horizon]

    def memory_needed(self, horizon: int, yardsticks: bool) -> Need:
        """Judged from the world that was made last, which may be a shorter one."""
        (world,) = self._latest.values()
        a_row = 2 * 8 * world.replay.table.width  # As columns, and as cells.
        run = world.replay.memory_needed(horizon, horizon, yardsticks)
        return Need(run + a_row * (horizon - world.rows), a_row * world.rows)

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes its own tables."""
        return vars(self) | {"_latest": {}}


class Recorded(ProblemSource):
    """A user's table, which is read once and then sent to each worker.

    With `sets_horizon`, a run's length becomes its problem's horizon; otherwise the problem is as stated.
    """

    def __init__(self, name: str, problem: Problem, data: Any, sets_horizon: bool) -> None:
        self.name, self.problem, self.first_seed = name, problem, problem.seed
        self.replay, self.sets_horizon = prepare(problem.replace(policy=None), data), sets_horizon
        table, keys = self.replay.table, problem.replace(policy=None, seed=None).to_keys()
        log = self.replay.log if isinstance(self.replay, LogReplay) else None
        rows = table.height if log is None else len(log.usable)
        self.horizon = problem.data.rounds or rows
        self.longest = MOST_ROUNDS if problem.data.rounds else rows
        keys["data"] = keys.get("data", {}) | {"path": None}
        # The cells have only the keys' numbers.
        names = [each.names for each in self.replay.directories.values()]
        described = f"{keys!a} {sets_horizon} {digest_of(table)}{ascii(names) if names else ''}".encode()
        self.identity = sha256(described + (b"" if log is None else log.actions.tobytes())).hexdigest()

    def world(self, seed: int, horizon: int) -> World:
        problem, replay = self.problem.replace(seed=seed), self.replay
        if not self.sets_horizon:
            return World(replay, problem, horizon)
        for name in [name for name, rule in problem.constraints.items() if rule.per == "run"]:
            problem = with_scaled_allowance(problem, name, horizon / (problem.horizon or horizon))
        data = problem.data.to_keys() | ({"rounds": horizon} if problem.data.rounds else {})
        if (
            problem.kind == "allocate"
            and not problem.data.rounds
            and isinstance(table := replay.table, Table)
        ):
            # Its policies take their constants from the whole table, so that must end where the run does.
            rows, replay = round_order(problem, table.height)[:horizon], copy(replay)
            replay.table = replace(table, cells=table.cells[rows])
            data["shuffle"] = False
        return World(replay, problem.replace(horizon=horizon, data=data), horizon)

    def memory_needed(self, horizon: int, yardsticks: bool) -> Need:
        table = self.replay.table
        # A worker holds the columns and the cells, and the message in which they came.
        sent = 4 * table.cells.nbytes if isinstance(table, Table) else 0
        return Need(self.replay.memory_needed(horizon, table.height, yardsticks), sent)


def digest_of(table: Table | LongTable) -> str:
    digest = sha256(f"{table.height} {table.lengths!a}".encode())
    for batch in table.batches(np.arange(table.height)):
        digest.update(batch.cells.ravel().data)
    digest.update(b"" if table.times is None else table.times.tobytes())
    return digest.hexdigest()


def source_of(
    problem: Any, data: Any, sizes: Mapping[str, Any] | None, sets_horizon: bool = False
) -> ProblemSource:
    if isinstance(problem, str) and problem in catalogue.names():
        if data is not None:
            raise InputError(f"{problem} is a scenario, which simulates its own data")
        return Simulated(problem, sizes)
    name = "problem"
    if isinstance(problem, str | os.PathLike):
        path = Path(problem)
        if not path.suffix and not os.path.lexists(path):
            raise InputError(f"there is no scenario or file {str(path)!r}; {hint(path, catalogue.names())}")
        name, problem = path.stem, Problem.from_file(path)
    if not isinstance(problem, Problem):
        raise InputError("problem must be a Problem, the path of a problem file, or the name of a scenario")
    if sizes:
        raise InputError("only a scenario has sizes")
    return Recorded(name, problem, data, sets_horizon)
