"""One run of a comparison, and what a worker does with it. Every kind of worker runs this same code."""

import pickle
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from tightrope.errors import DivergedError, InputError, UnfitError
from tightrope.sweeps.problems import ProblemSource
from tightrope.sweeps.summaries import RunSummary, summary_of, yardsticks_of

_REHEARSED_ROWS = 200
_NOT_THE_USERS = (Path(__file__).parents[1], Path(sys.prefix), Path(sys.base_prefix))


class Cell(NamedTuple):
    policy: dict[str, Any]
    seed: int
    horizon: int
    yardsticks: bool = False
    rehearsal: bool = False
    """Play just enough for the policy's kernels to reach the disk cache."""


def run_cell(source: ProblemSource, cell: Cell) -> RunSummary:
    try:
        world = source.world(cell.seed, cell.horizon)
        problem = world.problem.replace(policy=cell.policy)
        rows = min(world.rows, _REHEARSED_ROWS) if cell.rehearsal else world.rows
        with np.errstate(all="ignore"):  # Divergence is judged by the result.
            result = world.replay.play(problem, yardsticks=cell.yardsticks, most_rows=rows)
            summary = summary_of(result, problem)
        summary.yardsticks = yardsticks_of(result, world.optimum) if cell.yardsticks else None
        return summary
    except (Exception, SystemExit) as error:
        return failure(error)


def failure(error: BaseException) -> RunSummary:
    if isinstance(error, UnfitError):
        return RunSummary("unfit", str(error))
    if isinstance(error, DivergedError | FloatingPointError | OverflowError):
        return RunSummary("diverged", str(error))
    if isinstance(error, InputError):
        return RunSummary("failed", str(error))
    frames = traceback.extract_tb(error.__traceback__)
    users = [at for at in frames if not any(map(Path(at.filename).is_relative_to, _NOT_THE_USERS))]
    place = "".join(f" ({Path(at.filename).name}, line {at.lineno})" for at in (users or frames)[-1:])
    message = str(error).partition("\n")[0][:300]
    return RunSummary("failed", f"{type(error).__name__}: {message}{place}")


def packed(part: ProblemSource | Cell) -> bytes:
    """For a worker of this comparison, and never for a file. A user's class goes by value."""
    try:
        return bytes(cloudpickle.dumps(part, protocol=4))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"a policy cannot be sent to another process ({error}); use one worker") from None


_sources: dict[str, ProblemSource] = {}
_playing = threading.Lock()
"""A table's bound values are scratch space, which a worker's threads would share."""


def receive(token: str, source: bytes) -> None:
    _sources[token] = pickle.loads(source)


def release(token: str) -> None:
    _sources.pop(token, None)


def run_packed(token: str, cell: bytes) -> RunSummary:
    with _playing:
        return run_cell(_sources[token], pickle.loads(cell))
