"""A rolling limit on real arrival times, beside an exact sliding window."""

from collections import deque
from pathlib import Path

import numpy as np
import polars as pl

import tightrope as tr

LIMIT, WINDOW = 200, 60.0


def exact_count(times):
    admitted, within = 0, deque()
    for time in times:
        while within and within[0] <= time - WINDOW:
            within.popleft()
        if len(within) < LIMIT:
            admitted += 1
            within.append(time)
    return admitted


def report(folder: Path) -> bool:
    arrivals = pl.read_parquet(folder.parent / "data" / "load_azure_llm_requests.parquet")["time"]
    times = np.sort(arrivals.dt.epoch("us").to_numpy() / 1e6).tolist()
    rate = tr.AtMost(LIMIT, usage=1, per="minute", rolling=True, hard=True)
    router = tr.Dispatcher(["serve"], constraints={"rate": rate})
    admitted = np.array([time for time in times if router.decide(time=time).action])
    most = (np.searchsorted(admitted, admitted + WINDOW, "right") - np.arange(len(admitted))).max()
    exact = exact_count(times)
    print(
        f"rolling: {len(admitted):,} of an exact window's {exact:,} ({len(admitted) / exact:.1%}); "
        f"at most {most} in a window"
    )
    return most <= LIMIT and len(admitted) >= 0.95 * exact
