"""VQB's theorems, and its authors' comparison, on their ridge regression. It redraws `docs/research/vqb-*.svg`."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from benchmarks.claims.fitting import growth_exponent
from benchmarks.claims.ridge_charts import draw_chart
from benchmarks.claims.ridge_runs import Draw
from tightrope.research.scenarios import ridge_log, ridge_sqrt

SEEDS = 5
SETTINGS = {"ridge-log": ridge_log, "ridge-sqrt": ridge_sqrt}
HORIZONS = {False: (1_000, 10_000, 100_000, 1_000_000), True: (1_000, 10_000, 100_000)}
"""By whether the limit binds. Where it does, a round's own optimum takes twenty times as long to find."""
SHOWN = 10_000

# The limit |x| - a has the Lipschitz constant 1.
SCHEDULES = {f"vqb {number}": {"name": "vqb", "schedule": number, "lipschitz": 1} for number in (1, 2, 3)}
POLICIES = {
    "mosp": {"name": "mosp"},
    "taosp": {"name": "taosp"},
    "bansap 1": {"name": "bansap", "points": 1},
    "bansap 2": {"name": "bansap", "points": 2},
    "cao-liu": {"name": "cao-liu", "lipschitz": 1},
} | SCHEDULES
THEOREMS = {
    "vqb 1": lambda t, vx, vg: (max(math.sqrt(t * vx), vg), max(math.sqrt(t), vg)),
    "vqb 2": lambda t, vx, vg: (math.sqrt(t * vx), max(t**0.75, vg)),
    "vqb 3": lambda t, vx, vg: (math.sqrt(t * max(vx, vg)), 1.0),
}


class World:
    """Every policy at every horizon, on each seed of one form of one setting."""

    def __init__(self, setting: str, binding: bool, seeds: int, horizons: tuple[int, ...]) -> None:
        self.name, self.horizons = setting + ", binding" * binding, horizons
        self.runs, self.drifts = defaultdict(list), []
        for seed in range(seeds):
            print(f"{self.name}: seed {seed + 1} of {seeds}", file=sys.stderr, flush=True)
            draw = Draw(SETTINGS[setting].generate(horizons[-1], seed, binding=binding))
            self.drifts.append([(draw.path_length(rounds), draw.variation(rounds)) for rounds in horizons])
            for name, policy in POLICIES.items():
                self.runs[name].append([draw.run(policy, rounds) for rounds in horizons])

    def final(self, policy: str, measure: str) -> np.ndarray:
        """By seed and horizon."""
        return np.array([[np.ravel(getattr(run, measure))[-1] for run in runs] for runs in self.runs[policy]])

    def curves(self, measure: str, horizon: int) -> dict[str, np.ndarray]:
        at = self.horizons.index(horizon)
        return {
            name: np.mean([getattr(runs[at], measure) for runs in seeds], axis=0)
            for name, seeds in self.runs.items()
        }

    def growth(self, policy: str, measure: str) -> list[str]:
        """Two cells: the exponent, and its 95% interval if it has one."""
        values = self.final(policy, measure)
        if (values.mean(axis=0) <= 0).all():
            return ["never positive", ""]
        estimate, low, high = growth_exponent(self.horizons, values)
        if math.isnan(estimate):
            return ["changes sign", ""]
        return [f"{estimate:.2f}", "" if math.isnan(low) else f"{low:.2f} to {high:.2f}"]

    def bounds(self, policy: str) -> list[str]:
        """The exponents of the theorem's bounds on regret and violation, at the drifts that were measured."""
        drifts = zip(self.horizons, np.mean(self.drifts, axis=0), strict=True)
        bounds = np.transpose([THEOREMS[policy](rounds, *drift) for rounds, drift in drifts])
        return [f"{growth_exponent(self.horizons, bound).estimate + 0.0:.2f}" for bound in bounds]


def figure(value: float) -> str:
    return (
        f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 1 else 2}f}"
    )


def table(caption: str, header: list[str], lines: list[list[str]]) -> None:
    """A short line is filled with blanks."""
    print(f"\n*{caption}*\n")
    for line in (header, ["---"] * len(header), *lines):
        print(f"| {' | '.join(line + [''] * (len(header) - len(line)))} |")


def schedule_table(
    caption: str, header: list[str], worlds: list[World], cells: Callable[[World, str], Iterable[str]]
) -> None:
    lines = [[world.name, policy[-1], *cells(world, policy)] for world in worlds for policy in SCHEDULES]
    table(caption, ["Setting", "Schedule", *header], lines)


def report_exponents(worlds: list[World]) -> None:
    fitted = ["Measured", "95% interval"]
    schedule_table(
        "The growth exponent of regret.",
        ["Bound", *fitted],
        worlds,
        lambda world, policy: [world.bounds(policy)[0], *world.growth(policy, "regret")],
    )
    schedule_table(
        "The growth exponent of violation.",
        ["Bound", *fitted],
        worlds,
        lambda world, policy: [world.bounds(policy)[1], *world.growth(policy, "violation")],
    )
    schedule_table(
        "The growth exponent of the mean backlog.",
        fitted,
        worlds,
        lambda world, policy: world.growth(policy, "mean_queue"),
    )


def report_totals(worlds: list[World]) -> None:
    horizons = [f"T = {rounds:,}" for rounds in max((world.horizons for world in worlds), key=len)]
    for measure, name in {"regret": "Regret", "violation": "Violation", "mean_queue": "Mean backlog"}.items():
        schedule_table(
            f"{name}, by horizon.",
            horizons,
            worlds,
            lambda world, policy, measure=measure: map(figure, world.final(policy, measure).mean(axis=0)),
        )
    schedule_table(
        "The final backlog divided by T, at the longest horizon.",
        ["Q / T"],
        worlds,
        lambda world, policy: [f"{world.final(policy, 'last_queue')[:, -1].mean() / world.horizons[-1]:.2g}"],
    )
    schedule_table(
        "The number of runs whose step ends too long to be stable, by horizon.",
        horizons,
        worlds,
        lambda world, policy: map(str, (world.final(policy, "overstep") > 1).sum(axis=0)),
    )


def report_comparison(worlds: list[World], shown: int) -> None:
    header = ["Policy", *(world.name for world in worlds)]
    for measure in ("regret", "violation"):
        totals = [world.curves(measure, shown) for world in worlds]
        table(
            f"Each policy's {measure} at T = {shown:,}.",
            header,
            [[policy, *(figure(curves[policy][-1]) for curves in totals)] for policy in POLICIES],
        )
        table(
            f"The growth exponent of each policy's {measure}, over all horizons.",
            header,
            [[policy, *(world.growth(policy, measure)[0] for world in worlds)] for policy in POLICIES],
        )


def main(
    seeds=SEEDS, horizons=HORIZONS, shown=SHOWN, folder=Path(__file__).parents[2] / "docs/research"
) -> None:
    worlds = {
        (setting, binding): World(setting, binding, seeds, horizons[binding])
        for binding in (False, True)
        for setting in SETTINGS
    }
    print(f"VQB on ridge regression, {seeds} seeds")
    report_exponents(list(worlds.values()))
    report_totals(list(worlds.values()))
    report_comparison(list(worlds.values()), shown)
    for setting in SETTINGS:
        draw_chart(
            [worlds[setting, binding] for binding in (False, True)], shown, folder / f"vqb-{setting}.svg"
        )
