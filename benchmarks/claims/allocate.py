"""VQB's theorems, and its authors' comparison, on their ridge regression. It redraws `docs/research/vqb-*.svg`."""

import math
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.claims.fitting import growth_exponent
from benchmarks.claims.ridge_charts import draw_chart
from benchmarks.claims.ridge_runs import Draw
from tightrope.scenarios import ridge_log, ridge_sqrt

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

    def growth(self, policy: str, measure: str, interval: bool = True) -> str:
        values = self.final(policy, measure)
        if (values.mean(axis=0) <= 0).all():
            return "≤ 0"
        return str(growth_exponent(self.horizons, values if interval else values.mean(axis=0)))

    def bounds(self, policy: str) -> list[str]:
        """The exponents of the theorem's bounds on regret and violation, at the drifts that were measured."""
        drifts = zip(self.horizons, np.mean(self.drifts, axis=0), strict=True)
        bounds = np.transpose([THEOREMS[policy](rounds, *drift) for rounds, drift in drifts])
        return [f"{growth_exponent(self.horizons, bound).estimate + 0.0:.2f}" for bound in bounds]


def figure(value: float) -> str:
    return (
        f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 1 else 2}f}"
    )


def series(world: World, policy: str, measure: str) -> str:
    return "; ".join(map(figure, world.final(policy, measure).mean(axis=0)))


def table(title: str, header: list[str], lines: list[list[str]]) -> None:
    print(f"\n{title}\n")
    for line in (header, ["---"] * len(header), *lines):
        print(f"| {' | '.join(line)} |")


def report_theorems(worlds: list[World]) -> None:
    exponents, means = [], []
    for world in worlds:
        for policy in SCHEDULES:
            start, (regret, violation) = [world.name, policy[-1]], world.bounds(policy)
            growth = [world.growth(policy, measure) for measure in ("regret", "violation", "mean_queue")]
            exponents.append([*start, regret, growth[0], violation, *growth[1:]])
            unstable = "; ".join(map(str, (world.final(policy, "overstep") > 1).sum(axis=0)))
            last_queue = world.final(policy, "last_queue").mean(axis=0)[-1] / world.horizons[-1]
            sums = [series(world, policy, measure) for measure in ("regret", "violation", "mean_queue")]
            means.append([*start, *sums, f"{last_queue:.2g}", unstable])
    start = ["Setting", "Schedule"]
    table(
        "Growth exponents",
        [*start, "Regret bound", "Regret", "Violation bound", "Violation", "Mean queue"],
        exponents,
    )
    header = [*start, "Regret", "Violation", "Mean queue", "Last Q/T", "Runs with too long a step"]
    table("Means over seeds, at each horizon from 1,000 up", header, means)


def report_comparison(worlds: list[World], shown: int) -> None:
    for measure in ("regret", "violation"):
        lines = [
            [policy]
            + [
                f"{figure(world.curves(measure, shown)[policy][-1])} [{world.growth(policy, measure, False)}]"
                for world in worlds
            ]
            for policy in POLICIES
        ]
        header = [measure.capitalize(), *(world.name for world in worlds)]
        table(f"Mean {measure} at T = {shown:,} [and its growth exponent]", header, lines)


def main(seeds=SEEDS, horizons=HORIZONS, shown=SHOWN, folder=Path(__file__).parents[2] / "docs") -> None:
    worlds = {
        (setting, binding): World(setting, binding, seeds, horizons[binding])
        for binding in (False, True)
        for setting in SETTINGS
    }
    print(f"VQB on ridge regression, {seeds} seeds")
    report_theorems(list(worlds.values()))
    report_comparison(list(worlds.values()), shown)
    for setting in SETTINGS:
        draw_chart(
            [worlds[setting, binding] for binding in (False, True)], shown, folder / f"vqb-{setting}.svg"
        )
