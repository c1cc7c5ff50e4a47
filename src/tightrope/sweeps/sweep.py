"""Run the cells that are not kept yet, and keep each as it ends."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import loky

from tightrope.backtesting.prepared import Progress
from tightrope.errors import needing_extra
from tightrope.memory import available_memory, require_memory
from tightrope.sweeps.cache import RunCache
from tightrope.sweeps.cells import Cell
from tightrope.sweeps.pools import Pool, Processes, ThisProcess
from tightrope.sweeps.problems import ProblemSource
from tightrope.sweeps.summaries import RunSummary

_log = logging.getLogger("tightrope.compare")
_BYTES_A_WORKER = 200_000_000


class Task(NamedTuple):
    cell: Cell
    identity: str | None
    kernel: str | None


def sweep(
    source: ProblemSource,
    tasks: Sequence[Task],
    kept: RunCache,
    workers: int | None,
    scheduler: str | None,
    progress: Progress,
) -> list[RunSummary]:
    """Each task's summary. `progress` starts at the number that were kept."""
    summaries = {number: found for number, task in enumerate(tasks) if (found := kept.get(task.identity))}
    missing = {number: task for number, task in enumerate(tasks) if number not in summaries}
    progress(len(summaries), len(tasks))
    if missing:
        if scheduler is None:
            workers = _workers_that_fit(source, [task.cell for task in missing.values()], workers)
        with closing(_pool(source, workers, scheduler)) as pool:
            for number, summary in _run(pool, missing):
                kept.put(tasks[number].identity, summary)
                summaries[number] = summary
                progress(len(summaries), len(tasks))
    return [summaries[number] for number in range(len(tasks))]


def _workers_that_fit(source: ProblemSource, cells: list[Cell], workers: int | None) -> int | None:
    """Fewer than were asked for, if they would not fit in memory together. The results are the same."""
    horizon = max(cell.horizon for cell in cells)
    need = source.memory_needed(horizon, any(cell.yardsticks for cell in cells))
    require_memory(
        need.run,
        f"each run of {horizon:,} rounds on {source.name}",
        "use a shorter horizon or data.rounds, or a smaller problem",
    )
    fitting = max(1, available_memory() // (need.run + need.table + _BYTES_A_WORKER))
    if fitting >= min(workers or loky.cpu_count(), len(cells)):
        return workers
    _log.info("There is memory for %d of the workers, so no more are used.", fitting)
    return fitting


def _pool(source: ProblemSource, workers: int | None, scheduler: str | None) -> Pool:
    if scheduler is not None:
        with needing_extra("dask"):
            from tightrope.sweeps.cluster import Cluster
        return Cluster(source, scheduler)
    return ThisProcess(source) if workers == 1 else Processes(source, workers or loky.cpu_count())


def _run(pool: Pool, tasks: dict[int, Task]) -> Iterator[tuple[int, RunSummary]]:
    """One worker rehearses each kernel while its cells wait, so that the others find it in the disk cache."""
    waiting: dict[str | None, list[int]] = defaultdict(list)
    for number, task in tasks.items():
        waiting[task.kernel if pool.room > 1 else None].append(number)
    ready = waiting.pop(None, [])
    # A rehearsal is numbered below every cell, after the first of those that wait for it.
    rehearsed = {-1 - numbers[0]: numbers for numbers in waiting.values()}
    if rehearsed:
        _log.info("Starting the workers. A policy is compiled the first time that it runs on a machine.")
    queue, under_way = deque(sorted([*rehearsed, *ready])), 0
    while queue or under_way:
        while queue and under_way < pool.room:
            number, under_way = queue.popleft(), under_way + 1
            cell = tasks[number].cell if number >= 0 else tasks[-1 - number].cell._replace(rehearsal=True)
            pool.start(number, cell)
        (number, summary), under_way = pool.finish(), under_way - 1
        if number < 0:
            queue = deque(sorted([*queue, *rehearsed[number]]))
        else:
            yield number, summary
