"""What a comparison found, as tidy tables."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal, NamedTuple

import msgspec
import polars as pl

from tightrope.sweeps.intervals import interval
from tightrope.sweeps.summaries import Account, RunSummary, Yardsticks

_YARDSTICKS = (
    "optimum",
    "hindsight",
    "best_fixed_mix",
    "offline_model",
    "resolve_last_round",
    "resolve_this_round",
)
_FIGURES = (
    "mean_objective",
    "difference",
    "regret",
    "dynamic_regret",
    "shortfall",
    "shortfall_share",
    "worst_shortfall",
    "worst_shortfall_share",
)
_KEYS: dict[str, Any] = {"policy": pl.String, "horizon": pl.Int64, "seed": pl.Int64}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The columns of each table are in the manual's page on comparing.

    Attributes
    ----------
    table
        One line per policy and horizon: means over the seeds, with their 95% intervals.
    runs
        One line per policy, horizon and seed.
    accounts, curves
        One line per finished run and account, or checkpoint.
    unfit
        Why each policy that was left out does not fit the problem.
    story
        What is simulated; None on a table of real data.
    """

    name: str
    story: str | None
    goal: Literal["reward", "cost"]
    table: pl.DataFrame
    runs: pl.DataFrame = field(repr=False)
    accounts: pl.DataFrame = field(repr=False)
    curves: pl.DataFrame = field(repr=False)
    unfit: dict[str, str]
    notes: list[str]


class Run(NamedTuple):
    policy: str
    horizon: int
    seed: int
    summary: RunSummary
    yardsticks: Yardsticks


def frames(runs: Sequence[Run], goal: str) -> dict[str, Any]:
    """A comparison's four tables. Differences are from the policy of the first run."""
    sign = 1.0 if goal == "reward" else -1.0
    first = {run[1:3]: run.summary for run in runs if run.policy == runs[0].policy}
    lines = [_line(run, first[run[1:3]], sign) for run in runs]
    described = _KEYS | {"status": pl.String, "reason": pl.String, "rounds": pl.Int64}
    numbers = dict.fromkeys(("objective", *_FIGURES, *_YARDSTICKS), pl.Float64)
    return {
        "table": _table(runs, lines, first),
        "runs": pl.DataFrame(lines, schema=described | numbers),
        "accounts": _accounts(runs),
        "curves": pl.concat(_curve(run, sign) for run in runs),
    }


def _keys(run: Run) -> dict[str, Any]:
    return dict(zip(_KEYS, run, strict=False))


def _mean(summary: RunSummary) -> float:
    return summary.curve.objective[-1] / summary.curve.round[-1]


def _line(run: Run, first: RunSummary, sign: float) -> dict[str, Any]:
    summary, totals, optima = run.summary, run.yardsticks.totals, run.yardsticks.optima
    line = _keys(run) | {"status": summary.status, "reason": summary.reason} | totals
    if summary.status != "finished":
        return line
    curve, best = summary.curve, totals.get("optimum", totals.get("hindsight"))
    line |= {
        "rounds": curve.round[-1],
        "objective": curve.objective[-1],
        "mean_objective": _mean(summary),
        "difference": _mean(summary) - _mean(first) if first.status == "finished" else None,
        "regret": None if best is None else sign * (best - curve.objective[-1]) + 0.0,
        "dynamic_regret": optima and curve.objective[-1] - optima[-1],
    }
    for name in ("shortfall", "worst_shortfall"):
        amounts = [(getattr(account, name), abs(account.allowance)) for account in summary.accounts]
        line[name] = max((amount for amount, _ in amounts), default=0.0)
        if curve.shortfall_share is not None:
            line[f"{name}_share"] = max((amount / allowance for amount, allowance in amounts), default=0.0)
    return line


def _table(
    runs: Sequence[Run], lines: Sequence[dict[str, Any]], first: Mapping[tuple[Any, ...], RunSummary]
) -> pl.DataFrame:
    groups, rows = defaultdict(list), []
    for run, line in zip(runs, lines, strict=True):
        groups[run.policy, run.horizon].append((run, line))
    for (policy, horizon), group in groups.items():
        finished = [run for run, _ in group if run.summary.status == "finished"]
        # Seeds share a log's rows, so their mean is taken to be no surer than one of them.
        errors = [(run.summary.log_error, first[run[1:3]].log_error) for run in finished] or [(0.0, 0.0)]
        least = {"mean_objective": fmean(own for own, _ in errors)}
        if policy != runs[0].policy:
            least["difference"] = fmean(math.hypot(*pair) for pair in errors)
        row = [policy, horizon, len(group), len(finished)]
        for name in _FIGURES:
            mean, low, high = interval([line.get(name) for _, line in group], least.get(name, 0.0))
            row += [mean, max(low, 0.0) if low and "shortfall" in name else low, high]
        rows.append(row)
    described: dict[str, Any] = {"policy": pl.String} | dict.fromkeys(
        ("horizon", "seeds", "finished"), pl.Int64
    )
    numbers = {name + end: pl.Float64 for name in _FIGURES for end in ("", "_low", "_high")}
    return pl.DataFrame(rows, schema=described | numbers, orient="row")


def _accounts(runs: Sequence[Run]) -> pl.DataFrame:
    lines = [(*run[:3], *msgspec.structs.astuple(each)) for run in runs for each in run.summary.accounts]
    schema = dict.fromkeys(Account.__struct_fields__, pl.Float64) | {
        "account": pl.String,
        "breaches": pl.Int64,
    }
    return pl.DataFrame(lines, schema=_KEYS | schema, orient="row")


def _curve(run: Run, sign: float) -> pl.DataFrame:
    curve, optimum = run.summary.curve, run.yardsticks.totals.get("optimum")
    count, optima = len(curve.round), run.yardsticks.optima
    columns = {name: [value] * count for name, value in _keys(run).items()} | {
        name: values or [None] * count for name, values in msgspec.structs.asdict(curve).items()
    }
    schema = _KEYS | dict.fromkeys(curve.__struct_fields__, pl.Float64) | {"round": pl.Int64}
    so_far = pl.col("objective")
    return pl.DataFrame(columns, schema=schema).with_columns(
        regret=sign * (pl.lit(optimum, pl.Float64) * pl.col("round") / run.horizon - so_far),
        dynamic_regret=so_far - pl.Series(optima if count and optima else [None] * count, dtype=pl.Float64),
    )
