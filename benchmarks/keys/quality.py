"""One learner with a price per key, beside a dispatcher per key and each key's best fixed mix."""

from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import linprog

import tightrope as tr

SEEDS, DELAY = 5, 20
JANUARY, MONTH = 1_767_225_600, 31 * 86_400


def with_keys(table, keys, budgets, seed):
    """The rows shuffled over one month. Keys' sizes fall with rank, and each gets one of `budgets(its rows)`."""
    random = np.random.default_rng(seed)
    sizes = np.arange(1, keys + 1) ** -0.8
    table = table.sample(fraction=1, shuffle=True, seed=seed).with_columns(
        team=pl.Series(random.choice(keys, len(table), p=sizes / sizes.sum())),
        time=pl.Series(JANUARY + np.sort(random.uniform(0, MONTH, len(table)))),
    )
    choices = pl.concat_list(budgets).list.get(pl.col("team") % len(budgets))
    return table.with_columns(team_budget=choices.over("team")).with_columns(pl.col("team").cast(pl.String))


def play(problem, table, shared):
    """The mean reward, the shares of the money spent and of the jobs refused, and the keys that went over."""
    limit = problem.constraints["team"]
    alone = problem.replace(
        constraints={"team": {key: value for key, value in limit.to_keys().items() if key != "by"}}
    )
    routers = defaultdict(lambda: tr.Dispatcher.from_problem(problem if shared else alone))
    spent, budgets, on_the_way, reward, refused = defaultdict(float), {}, deque(), 0.0, 0
    for row in table.iter_rows(named=True):
        router, budgets[row["team"]] = routers[shared or row["team"]], row["team_budget"]
        decision = router.decide(row, time=row["time"])
        refused += decision.action is None
        if decision.action:
            outcome, cost = row[f"reward_{decision.action}"], row[f"cost_{decision.action}"]
            reward += outcome
            spent[row["team"]] += cost
            on_the_way.append((router, decision.id, outcome, {"team": cost} if limit.late else None))
        while len(on_the_way) > (DELAY if limit.late else 0):
            router, id, outcome, usage = on_the_way.popleft()
            router.learn(id, outcome, usage=usage)
    over = sum(spent[key] > budget * (1 + 1e-12) for key, budget in budgets.items())
    return reward / len(table), sum(spent.values()) / sum(budgets.values()), refused / len(table), over


def best_fixed_mix(problem, table):
    """Each key knows its jobs' costs and every action's mean reward, needs no holds, and may decline."""
    rewards, costs = ([f"{kind}_{action}" for action in problem.actions] for kind in ("reward", "cost"))
    means, total = table.select(rewards).mean().to_numpy()[0], 0.0
    for own in table.partition_by("team"):
        usage = own.select(costs).sum().to_numpy()[0] / own["team_budget"][0]
        mix = linprog(-means, A_ub=[usage, np.ones(len(usage))], b_ub=[1, 1]).x
        total += own.select(rewards).sum().to_numpy()[0] @ mix
    return total / len(table)


def cases(folder):
    teams, six = (tr.Problem.from_file(folder / f"{name}.toml") for name in ("llm-teams", "llm-six-models"))
    two_models, six_models = pl.read_parquet(teams.data.path), pl.read_parquet(six.data.path).drop("prompt")
    late = six.constraints["spend"].to_keys() | {"at_most": "team_budget", "per": "month", "by": "team"}
    six = six.replace(constraints={"team": late}, timeout=MONTH, data=None)
    shares = [share * pl.col("cost_gpt4_1106").sum() for share in (0.15, 0.33, 0.6)]
    per_job = [money * pl.len() for money in (0.0002, 0.0003, 0.0006)]
    return {
        "llm-teams": (teams, lambda seed: two_models),
        "1,000 keys": (teams, lambda seed: with_keys(two_models, 1000, shares, seed)),
        "six models, late bills": (six, lambda seed: with_keys(six_models, 40, per_job, seed)),
        "six models, late bills, 1,000 keys": (six, lambda seed: with_keys(six_models, 1000, per_job, seed)),
    }


def report(folder: Path, rivals: bool = True, seeds: int = SEEDS) -> bool:
    met = True
    for name, (problem, draw) in cases(folder).items():
        tables = [draw(seed) for seed in range(seeds)]
        runs = {
            shared: np.array(
                [play(problem.replace(seed=seed), table, shared) for seed, table in enumerate(tables)]
            )
            for shared in ([True, False] if rivals else [True])
        }
        print(name)
        for shared, figures in runs.items():
            reward, spent, refused, _ = figures.mean(axis=0)
            print(
                f"  {'one learner' if shared else 'a dispatcher per key'}: reward {reward:.4f} "
                f"(standard error {figures[:, 0].std(ddof=1) / seeds**0.5:.4f}), {spent:.1%} spent, "
                f"{refused:.3%} refused, {figures[:, 3].sum():.0f} keys over",
                flush=True,
            )
        if rivals:
            mix = np.mean([best_fixed_mix(problem, table) for table in tables])
            print(f"  each key's best fixed mix: reward {mix:.4f}", flush=True)
            met &= runs[True][:, 0].mean() > max(mix, runs[False][:, 0].mean()) and not runs[True][:, 3].any()
    return met
