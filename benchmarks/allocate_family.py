"""Allocate's `auto` beside the gradient baseline: `python -m benchmarks.allocate_family [SEEDS]`.

The baseline is VQB's queue and proximal step with scales measured from the run, started at the centre of the
box. It is written here in NumPy; the product only evaluates the rounds' functions for it.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from tightrope.allocate.building import new_policy
from tightrope.allocate.core.functions import account_of_entries
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.backtesting.allocate.hindsight import hindsight
from tightrope.jit.binding import load_all
from tightrope.problem.derived import items_of
from tightrope.research.scenarios import cloud, fog, job_scheduling, pacing, routing
from tightrope.research.scenarios.scenario import Scenario
from tightrope.tables.reader import read_table

WORLDS: dict[str, Callable[..., Scenario]] = {
    "cloud24": cloud.generate,
    "cloud288": partial(cloud.generate, season=288),
    "cloudiid": partial(cloud.generate, season=0),
    "carbon": job_scheduling.generate,
    "fog": fog.generate,
    "routing": routing.generate,
    "pacing": pacing.generate,
}
WITH_SEASON = {"cloud24": 3.0, "fog": 25.0}
MOST_VIOLATION = 0.5


class World:
    """A scenario's rounds as dense arrays: excess = usage @ x - allowances."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.model = scenario, Model(scenario.problem)
        model, limits = self.model, self.model.functions.limits
        self.cells = read_table(scenario.table, model.row, scenario.problem).cells
        self.linear, self.quadratic, allowances, usage = model.split(
            load_all(model.functions.bound, self.cells)[:, 0]
        )
        accounts = account_of_entries(limits)
        self.usage = np.zeros((len(usage), model.account_count, model.variable_count))
        self.usage[:, accounts, limits.variables] = limits.signs[accounts] * usage
        self.allowances = limits.signs * allowances
        self.rates = np.zeros(self.linear.shape)
        for position, name in enumerate(items_of(scenario.problem)):
            if name.startswith("cloud_"):
                self.rates[:, position] = scenario.table[name.replace("cloud", "rate")]
        self.best = hindsight(model, self.cells, np.ones(len(self.cells), np.int64)).cost

    def score(self, path: np.ndarray) -> tuple[float, float]:
        """Cost above hindsight and the worst final violation, in %. An allowance of 0 counts as the mean one."""
        cost = (
            (self.linear + self.quadratic * path) * path + (self.rates > 0) * np.exp(self.rates * path)
        ).sum()
        totals = np.abs(self.allowances.sum(axis=0))
        excess = np.einsum("tkn,tn->k", self.usage, path) - self.allowances.sum(axis=0)
        violation = excess / np.where(totals > 0, totals, totals[totals > 0].mean())
        return 100 * (cost - self.best) / abs(self.best), 100 * violation.max()

    def auto(self, **settings: int) -> tuple[float, float]:
        model, path = Model(self.scenario.problem.replace(policy=settings)), np.zeros(self.linear.shape)
        Engine(model, new_policy(model)).replay(self.cells, np.arange(len(path)), path)
        return self.score(path)

    def baseline(self) -> tuple[float, float]:
        domain, path, norm = self.model.domain, np.zeros(self.linear.shape), np.linalg.norm
        point, move, cost_scale, stride = domain.centre, np.zeros(len(domain.centre)), 0.0, 0.1
        reach, typical, debt, queue = np.zeros((4, self.model.account_count))
        for t, usage in enumerate(self.usage, start=1):
            path[t - 1], rates = point, self.rates[t - 1]
            gradient = self.linear[t - 1] + 2 * self.quadratic[t - 1] * point + rates * np.exp(rates * point)
            excess, spans = usage @ point - self.allowances[t - 1], np.abs(usage) * domain.widths
            length, lengths = norm(gradient * domain.widths), np.maximum(norm(spans, axis=1), np.abs(excess))
            if t > 1:
                length, lengths = min(length, 10 * cost_scale), np.minimum(lengths, 10 * reach)
            cost_scale, reach = cost_scale + (length - cost_scale) / t, reach + (lengths - reach) / t
            typical, debt, left = (
                typical + (np.abs(excess) - typical) / t,
                debt + excess,
                max(len(path) - t, 1),
            )
            rate, usual = min(0.5, max(0.3 / t**0.5, 5 / min(t, left))), np.where(typical > 0, typical, reach)
            gains = np.maximum(rate, 0.3 / t**0.5 * reach / usual * (debt / (t * usual)) ** 2)
            shares = spans / reach[:, None]
            change = (
                gains
                * cost_scale
                / (reach**2 * np.maximum(1, shares @ shares.sum(axis=0)))
                * (excess + debt / left)
            )
            queue = np.maximum(queue + change, -change)
            slope = gradient + (queue + change) @ usage
            moved = np.clip(
                point - stride * domain.widths**2 / cost_scale * slope, domain.lower, domain.upper
            )
            latest = (moved - point) / domain.widths
            if norm(latest) * norm(move) > 1e-24:
                stride *= np.exp(0.1 * latest @ move / (norm(latest) * norm(move)))
            stride, point, move = min(max(stride, 0.01 / t**0.5), 0.5 / rate), moved, latest
        return self.score(path)


def report(name: str, scores: list[tuple[float, float]], most: float, beside: str) -> bool:
    gap, violation = np.mean(scores, axis=0)[0], np.max(scores, axis=0)[1]
    holds = gap <= most and violation <= MOST_VIOLATION
    print(f"{name:22}{gap:7.1f}{violation:11.2f}  {'met' if holds else 'MISSED':7}{beside}", flush=True)
    return bool(holds)


def main() -> None:
    seeds, held = range(int(sys.argv[1]) if sys.argv[1:] else 20), []
    print(f"{'% above hindsight':>29}, worst final violation in %; {len(seeds)} seeds")
    for name, generate in WORLDS.items():
        worlds = (World(generate(seed=seed)) for seed in seeds)
        runs = [
            (world.auto(), world.baseline(), name in WITH_SEASON and world.auto(season=world.scenario.season))
            for world in worlds
        ]
        ours, theirs, seasoned = map(list, zip(*runs, strict=True))
        gap, violation = np.mean(theirs, axis=0)[0], np.max(theirs, axis=0)[1]
        held.append(report(name, ours, gap + 1, f"baseline {gap:.1f}, {violation:.2f}"))
        if name in WITH_SEASON:
            held.append(
                report("  season given", seasoned, WITH_SEASON[name], f"at most {WITH_SEASON[name]:g}")
            )
        for looseness in (10, 100) if name == "cloud24" else ():
            loose = [World(generate(seed=seed, looseness=looseness)).auto() for seed in seeds]
            held.append(
                report(
                    f"  box x {looseness}", loose, np.mean(ours, axis=0)[0] + 5, "within 5 of the tight box"
                )
            )
    sys.exit(int(not all(held)))


if __name__ == "__main__":
    main()
