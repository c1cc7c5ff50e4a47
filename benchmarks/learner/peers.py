"""`auto` beside Vowpal Wabbit's SquareCB and a refitted LightGBM, on tables whose effects do not add up.

A peer replaces only the estimate of the reward. The ledger, the guard and the prices are `auto`'s own. LightGBM also
has the bonus of `auto`'s linear learner, while SquareCB explores by its own rule, on the priced scores.
"""

from pathlib import Path

import numpy as np
import polars as pl
from lightgbm import Dataset, train
from vowpalwabbit import Workspace

import tightrope as tr
from benchmarks.learner.runs import earned, rewards_of, shuffled, with_error
from tightrope.dispatch.core import step
from tightrope.dispatch.core.options import ALLOWED, Options
from tightrope.dispatch.engine import Engine
from tightrope.jit.kernels import Entry
from tightrope.jit.state import Floats
from tightrope.tables.reader import read_table

TABLES = ("labels-letter", "labels-satimage", "labels-magic")
PEER_SEEDS = 3


class LightGbm:
    """One model for each action, with the library's defaults, refitted whenever the rows have grown by a tenth."""

    def __init__(self, rows: Floats, actions: int, seed: int) -> None:
        self.rows, self.seed, self.due = rows, seed, 20
        self.taken, self.rewards = np.full(len(rows), -1), np.zeros(len(rows))
        self.estimates = np.full((len(rows), actions), np.nan)

    def scores(self, turn: int, options: Options) -> Floats:
        if turn >= self.due:
            self._refit(turn)
        estimates = self.estimates[turn]
        return options.score[:-1] + np.where(np.isnan(estimates), 0.0, estimates - options.estimate[:-1])

    def _refit(self, turn: int) -> None:
        self.due = turn + max(turn // 10, 20)
        settings = {"objective": "regression", "verbose": -1, "seed": self.seed, "num_threads": 1}
        for action in range(self.estimates.shape[1]):
            # With fewer rows it can make no split, and the linear estimate stands.
            if (own := self.taken == action).sum() >= 40:
                model = train(settings, Dataset(self.rows[own], self.rewards[own]))
                self.estimates[turn : self.due, action] = model.predict(self.rows[turn : self.due])

    def learn(self, turn: int, action: int, reward: float) -> None:
        self.taken[turn], self.rewards[turn] = action, reward


class SquareCb:
    """Its regressor, with quadratic features, and its inverse-gap weighting with its default gamma."""

    def __init__(self, rows: Floats, actions: int, seed: int) -> None:
        standard = (rows - rows.mean(axis=0)) / rows.std(axis=0)
        self.texts = ["shared |s " + " ".join(f"f{i}:{x:.3f}" for i, x in enumerate(row)) for row in standard]
        self.arms = [f"|a arm{action}" for action in range(actions)]
        self.model = Workspace("--cb_adf --cb_type mtr -q sa --cubic ssa -b 22 --quiet")
        self.random = np.random.default_rng(seed)

    def scores(self, turn: int, options: Options) -> Floats:
        costs = np.array(self.model.predict([self.texts[turn], *self.arms]))
        allowed = options.barred[:-1] == ALLOWED
        scores = np.where(allowed, -costs - options.priced_usage[:-1], -np.inf)
        chances = 1.0 / (allowed.sum() + 10.0 * (turn + 1) ** 0.5 * (scores.max() - scores))
        chances[scores.argmax()] += 1.0 - chances.sum()
        return np.eye(len(scores))[self.random.choice(len(scores), p=chances)]

    def learn(self, turn: int, action: int, reward: float) -> None:
        # SquareCB fits its regressor without importance weights.
        self.model.learn([self.texts[turn], f"0:{-reward}:1 {self.arms[action]}"])


@Entry
def _propose(state: step.State, cells: Floats) -> int:
    state.options.explaining[0] = True
    return step.propose(state, cells, 0.0)


@Entry
def _commit(state: step.State, option: int, reward: float) -> int:
    ticket = step.commit(state, option, step.NO_ISSUER, step.ADMITTED)
    return step.learn(state, ticket, step.NO_ISSUER, reward, step.END)


def play_peer(problem: tr.Problem, table: pl.DataFrame, kind: type[LightGbm | SquareCb]) -> float:
    engine, rewards, total = Engine(problem), rewards_of(problem, table), 0.0
    cells = read_table(table, engine.row, problem).cells
    peer = kind(
        table.select(list(problem.context)).cast(pl.Float64).to_numpy(), len(problem.actions), problem.seed
    )
    propose, commit = _propose.bind(engine.state, cells[0]), _commit.bind(engine.state, 0, 0.0)
    for turn in range(len(table)):
        while (option := propose(cells[turn])) < 0:
            engine.handle_status(option, 0.0)
            propose, commit = _propose.bind(engine.state, cells[0]), _commit.bind(engine.state, 0, 0.0)
        if option < len(problem.actions):
            allowed = engine.state.options.barred[:-1] == ALLOWED
            option = int(np.where(allowed, peer.scores(turn, engine.state.options), -np.inf).argmax())
            peer.learn(turn, option, rewards[turn, option])
        commit(option, rewards[turn, option])
        total += rewards[turn, option]
    return total / len(table)


def main(folder: Path, seeds: range) -> None:
    for name in TABLES:
        problem = tr.Problem.from_file(folder / f"{name}.toml")
        linear = problem.replace(policy={"learner": "linear"})
        for label, stated in {"auto": problem, "auto, linear": linear}.items():
            means = (earned(stated.replace(seed=seed), shuffled(problem, seed)).mean() for seed in seeds)
            print(f"{name:18}{label:16}{with_error(means)}", flush=True)
        for kind in (LightGbm, SquareCb):
            means = (
                play_peer(linear.replace(seed=seed), shuffled(problem, seed), kind)
                for seed in seeds[:PEER_SEEDS]
            )
            print(f"{name:18}{kind.__name__:16}{with_error(means)}", flush=True)
