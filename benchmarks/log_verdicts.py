"""Are a log's verdicts right? `python -m benchmarks.log_verdicts [LOGS]`, on simulated logs with a known truth."""

import sys

import numpy as np
import polars as pl

import tightrope as tr
from tightrope.backtesting.api import prepare

LOGGED = {"logged": {"action": "action", "probability": "chance"}}


def play(
    chances: np.ndarray, rows: int, seed: int, rated: float = 1.0, **keys: object
) -> tuple[tr.Result, float]:
    """`chances` is (group, action), and the logger is uniform. Also returns the true mean of one replay's choices."""
    random, (groups, actions) = np.random.default_rng(seed), chances.shape
    group, taken = random.integers(groups, size=rows), random.integers(actions, size=rows)
    log = pl.DataFrame(
        {
            "group": group,
            "action": taken.astype(str),
            "won": 1.0 * (random.random(rows) < chances[group, taken]),
            "rated": random.random(rows) < rated,
        }
    ).with_columns(chance=1 / actions, won=pl.when("rated").then("won"))
    names = [str(action) for action in range(actions)]
    problem = tr.Problem("dispatch", actions=names, reward="won", data=LOGGED, seed=seed, **keys)
    result = prepare(problem, log).play(problem)
    choices = result.decisions["action"].cast(int).to_numpy()
    return result, float(chances[group[result.decisions["row"]], choices].mean())


def claims(runs: list[tuple[tr.Result, float]]) -> str:
    leads = [result.yardsticks["best_fixed_mix"].lead for result, _ in runs]
    better, worse = np.mean([[lead.low > 0, lead.high < 0] for lead in leads], axis=0)
    return f'"better" in {better:.1%}, "worse" in {worse:.1%}'


def coverage(runs: list[tuple[tr.Result, float]]) -> str:
    truth = np.mean([mean for _, mean in runs])
    middle, low, high = np.transpose([[*vars(result.interval).values()] for result, _ in runs])
    width = np.mean(high - low) / (2 * 1.96 * middle.std(ddof=1))
    covered = np.mean((low <= truth) & (truth <= high))
    return f"truth {truth:.4f}, mean estimate {middle.mean():.4f}, coverage {covered:.1%}, width {width:.2f}"


def main() -> None:
    seeds, by_group = range(int(sys.argv[1]) if sys.argv[1:] else 200), {"context": {"group": "category"}}
    for actions in (10, 2):
        runs = [play(np.full((1, actions), 0.3), 10_000, seed) for seed in seeds]
        print(f"{actions} equal actions: {claims(runs)}; {coverage(runs)}", flush=True)
    runs = [play(np.array([[0.55, 0.65, 0.7]]), 20_000, seed, rated=0.05) for seed in seeds]
    print(f"5% rated: {coverage(runs)}", flush=True)
    # Each action is the better one in one group, so every fixed mix earns 0.5.
    runs = [play(0.5 + 0.036 * np.array([[1, -1], [-1, 1]]), 10_000, seed, **by_group) for seed in seeds]
    gap = np.mean([mean for _, mean in runs]) - 0.5
    error = np.std([result.interval.estimate for result, _ in runs], ddof=1)
    print(f"a true gap of {gap / error:.1f} standard errors: {claims(runs)}; {coverage(runs)}", flush=True)


if __name__ == "__main__":
    main()
