"""The pessimistic-optimistic theorem: square-root regret, and no violation in the mean after a constant round.

Each horizon has runs of its own, as the radius depends on it. The schedules are the theorem's, from the Slater
margin and bounds that a backtest works out. Shortfalls are in rounds of the account's mean allowance.

Until epsilon falls below the margin, no plan meets the tightened limits. To show whether that is what holds the
regret up, a control changes only the scale of epsilon, so that it falls below the margin in round 100.
"""

import tomllib
from functools import partial

import numpy as np

from benchmarks.claims.fitting import growth_exponent
from tightrope.backtesting.dispatch.run import DispatchReplay
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import usage_terms
from tightrope.research.scenarios import crowdsourcing, four_arms, hospital

HORIZONS = (1_000, 10_000, 100_000, 1_000_000)
RUNS = 10
POLICY = "pessimistic-optimistic"
WORLDS = {
    "four-arms": four_arms.generate,
    "four-arms, costs learned": partial(four_arms.generate, late=True),
    "crowdsourcing": crowdsourcing.generate,
    "hospital": hospital.generate,
}
_SURVEYED_ROUNDS = 20_000
_CONTROL_RUNS = 3


def play(world, policy, seed):
    problem = world.problem.replace(policy=policy, seed=seed)
    return DispatchReplay(problem, world.table).play(problem, yardsticks=False)


def constants(generate):
    """The same for every run, and from a table that none of them plays."""
    note = play(generate(_SURVEYED_ROUNDS, RUNS), POLICY, 0).notes[0]
    return tomllib.loads(f"policy = {{ {note.partition('[policy]: ')[2].removesuffix('.')} }}")["policy"]


def overspend(world, result):
    """(account, round) usage less allowance so far, with a floor's sign turned."""
    problem, rounds = world.problem, result.rounds
    position = {action: index for index, action in enumerate(problem.actions)}
    taken = result.decisions["action"].cast(str).replace_strict(position, default=-1).to_numpy()

    def cells(term):
        return world.table[term] if isinstance(term, str) else np.full(rounds, term)

    usage = {name: np.zeros(rounds) for name in problem.constraints}
    for name in usage:
        for action, term in enumerate(usage_terms(problem, name)):
            np.copyto(usage[name], cells(term), where=taken == action)
    paths = np.empty((len(accounts_of(problem)), rounds))
    for path, account in zip(paths, accounts_of(problem), strict=True):
        used, allowance = usage[account.constraint_name], cells(account.allowance)
        used = used if account.item is None else used * (taken == account.item)
        np.cumsum(account.constraint.sign * (used - allowance) / allowance.mean(), out=path)
    return paths


def last_round_behind(paths):
    behind = np.flatnonzero(paths.max(axis=0) > 1e-6)
    return int(behind[-1]) + 1 if len(behind) else 0


def measure(generate, settings, horizon, runs):
    """Each run's regret, worst shortfall and last round behind; the mean path; and the optimum."""
    each, total = [], 0.0
    for seed in range(runs):
        world = generate(horizon, seed)
        result = play(world, {"name": POLICY, **settings}, seed)
        paths = overspend(world, result)
        each.append((world.optimum - result.objective, max(paths.max(), 0.0), last_round_behind(paths)))
        total += paths
    return np.array(each).T, total / runs, world.optimum


def main(horizons=HORIZONS, runs=RUNS):
    print(f"\n{POLICY}, {runs} runs. Theorem: regret has exponent 0.5 up to logarithms, and the mean over")
    print("runs has no shortfall after a round that does not depend on the horizon.")
    for name, generate in WORLDS.items():
        settings, accounts = constants(generate), len(accounts_of(generate(1).problem))
        margin = settings["slater_margin"]
        print(f"\n{name}: {accounts} accounts, Slater margin {margin:.3f}")
        print(f"{'':>9} {'':>9} {'':>9} | {'mean over runs':^21} | {'each run':^32}")
        print(
            f"{'horizon':>9} {'regret':>9} {'of best':>9} | {'shortfall':>9} {'last behind':>11} | "
            f"{'shortfall, least to most':>24} {'last behind':>11}"
        )
        regrets = []
        for horizon in horizons:
            (regret, worst, last), mean, optimum = measure(generate, settings, horizon, runs)
            regrets.append(regret)
            print(
                f"{horizon:>9,} {regret.mean():>9,.0f} {1 - regret.mean() / optimum:>9.1%} | "
                f"{max(mean.max(), 0):>9,.1f} {last_round_behind(mean):>11,} | "
                f"{f'{worst.min():,.1f} to {worst.max():,.1f}':>24} {last.max():>11,.0f}",
                flush=True,
            )
        regrets = np.transpose(regrets)
        print(
            f"regret's exponent: {growth_exponent(horizons, regrets)}; "
            f"between the last two horizons: {growth_exponent(horizons[-2:], regrets[:, -2:])}"
        )
        gentler = settings | {"epsilon": {"scale": 10 * margin, "power": -0.5}}
        control = [measure(generate, gentler, horizon, min(runs, _CONTROL_RUNS)) for horizon in horizons]
        regrets, (_, mean, optimum) = np.transpose([each[0] for each, _, _ in control]), control[-1]
        print(
            f"control: exponent {growth_exponent(horizons, regrets)}; at the last horizon, "
            f"{1 - regrets[:, -1].mean() / optimum:.1%} of best, and the mean is last behind in round "
            f"{last_round_behind(mean):,}",
            flush=True,
        )
