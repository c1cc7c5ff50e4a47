"""Dispatch on what a gateway really passes: the rows of `llm-six-models` as dicts, under a late, hard, daily budget.

Each turn takes a new policy through all the rows once, so its growth and its first rebuilds are counted. Vowpal Wabbit
runs `--cb_explore` on the same columns, with no budget and no model of the bills. Its line is one f-string, parsed once
for predicting and learning.
"""

import logging
import random
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl
from vowpalwabbit import Workspace

import tightrope as tr
from benchmarks.timing import Comparison, best_of

BATCH, KEYS, TURNS = 500, 10_000, 7
VOWPAL = "Vowpal Wabbit from Python"


class Traffic:
    def __init__(self, folder: Path) -> None:
        self.problem = tr.Problem.from_file(folder / "llm-six-models.toml")
        table = pl.read_parquet(self.problem.data.path).sample(fraction=1.0, shuffle=True, seed=0)
        user = pl.format("user-{}", pl.int_range(pl.len()) % KEYS)
        self.frame = table.select("subject", "tokens_in_est", "prompt", user=user)
        self.rows = self.frame.to_dicts()
        self.outcomes = [
            {None: (None, None)}
            | {action: (row[f"reward_{action}"], row[f"cost_{action}"]) for action in self.problem.actions}
            for row in table.iter_rows(named=True)
        ]

    def with_additive_rewards(self) -> "Traffic":
        """The real rewards open the forest's gate. These are drawn at each model's real rate in the row's subject."""
        draw, rates = random.Random(0).random, defaultdict(list)
        for row, outcomes in zip(self.rows, self.outcomes, strict=True):
            for action in self.problem.actions:
                rates[row["subject"], action].append(outcomes[action][0])
        means = {pair: fmean(rewards) for pair, rewards in rates.items()}
        for row, outcomes in zip(self.rows, self.outcomes, strict=True):
            for action in self.problem.actions:
                outcomes[action] = int(draw() < means[row["subject"], action]), outcomes[action][1]
        return self

    def router(self, learner: str, text: bool = False, keys: bool = False) -> tr.Dispatcher:
        spend = self.problem.constraints["spend"]
        daily = partial(tr.AtMost, late=True, hard=True, hold=spend.hold, per="day")
        return tr.Dispatcher(
            self.problem.actions,
            context=dict(self.problem.context) | ({"prompt": "text"} if text else {}),
            constraints={
                "spend": daily(0.05, by="user") if keys else daily(2 * spend.allowance * len(self.rows))
            },
            policy={"learner": learner},
        )

    def singly(self, router: tr.Dispatcher) -> int:
        for row, outcomes in zip(self.rows, self.outcomes, strict=True):
            decision = router.decide(row)
            reward, bill = outcomes[decision.action]
            router.learn(decision.id, reward, usage={"spend": bill})
        return len(self.rows)

    def in_batches(
        self, router: tr.Dispatcher, rows: Any, decide: Callable[..., Any], learn: Callable[..., Any]
    ) -> int:
        """Feedback follows each batch, so single calls make the same decisions."""
        for start in range(0, len(rows), BATCH):
            decisions = decide(router, rows[start : start + BATCH])
            learn(router, decisions, self.outcomes[start : start + BATCH])
        return len(rows)

    def vowpal(self, text: bool = False) -> int:
        actions = self.problem.actions
        workspace, draw, last = (
            Workspace(f"--cb_explore {len(actions)} --quiet"),
            random.Random(0).random,
            len(actions) - 1,
        )
        for row, outcomes in zip(self.rows, self.outcomes, strict=True):
            line = f"| subject={row['subject'].replace(' ', '_')} tokens:{row['tokens_in_est']}"
            if text:
                line += " |prompt " + row["prompt"].replace(":", " ").replace("|", " ").replace("\n", " ")
            example = workspace.example(line)
            probabilities = workspace.predict(example)
            action = bisect(list(accumulate(probabilities)), draw(), hi=last)
            example.set_label_string(f"{action + 1}:{-outcomes[actions[action]][0]}:{probabilities[action]}")
            workspace.learn(example)
            workspace.finish_example(example)
        workspace.finish()
        return len(self.rows)


def decide_singly(router: tr.Dispatcher, rows: list[dict[str, Any]]) -> list[tr.Decision]:
    return [router.decide(row) for row in rows]


def learn_singly(router: tr.Dispatcher, decisions: list[tr.Decision], outcomes: list[dict[Any, Any]]) -> None:
    for decision, each in zip(decisions, outcomes, strict=True):
        reward, bill = each[decision.action]
        router.learn(decision.id, reward, usage={"spend": bill})


def learn_together(
    router: tr.Dispatcher, decisions: list[tr.Decision], outcomes: list[dict[Any, Any]]
) -> None:
    rewards, bills = zip(
        *[each[decision.action] for decision, each in zip(decisions, outcomes, strict=True)], strict=True
    )
    router.learn_many([decision.id for decision in decisions], rewards, usage={"spend": bills})


def share_open(traffic: Traffic, text: bool) -> float:
    """Of the rounds, those in which the forest's gate was open."""
    router, awake = traffic.router("forest", text), 0
    for row, outcomes in zip(traffic.rows, traffic.outcomes, strict=True):
        decision = router.decide(row)
        router.learn(decision.id, outcomes[decision.action][0], usage={"spend": outcomes[decision.action][1]})
        awake += bool(router._engine.state.policy.learner.gate[0].is_awake)
    return awake / len(traffic.rows)


def beside_vowpal(
    work: str, traffic: Traffic, target: float, learner: str, text: bool = False, keys: bool = False
) -> Comparison:
    if learner == "forest" and not keys:
        work += f", gate open {share_open(traffic, text):.0%}"
    ours_us, peer_us = best_of(
        lambda: traffic.singly(traffic.router(learner, text, keys)), partial(traffic.vowpal, text), TURNS
    )
    return Comparison(work, ours_us, VOWPAL, peer_us, target)


def batches(work: str, traffic: Traffic, rows: Any, learner: str, target: float) -> Comparison:
    def together() -> int:
        return traffic.in_batches(traffic.router(learner), rows, tr.Dispatcher.decide_many, learn_together)

    def singly() -> int:
        return traffic.in_batches(traffic.router(learner), traffic.rows, decide_singly, learn_singly)

    ours_us, singly_us = best_of(together, singly, TURNS)
    return Comparison(work, ours_us, "single calls", singly_us, target)


def measure(folder: Path) -> Iterator[Comparison]:
    logging.getLogger("tightrope").setLevel(logging.ERROR)
    traffic = Traffic(folder)
    yield beside_vowpal("dict rows, linear", traffic, 5.0, "linear")
    yield beside_vowpal("dict rows, default", traffic, 4.0, "forest")
    yield beside_vowpal("dict rows, default", Traffic(folder).with_interactions(), 0.0, "forest")
    yield beside_vowpal("with text, linear", traffic, 2.0, "linear", text=True)
    yield beside_vowpal("with text, default", traffic, 2.0, "forest", text=True)
    yield beside_vowpal(f"{KEYS:,} keys, linear", traffic, 0.0, "linear", keys=True)
    yield beside_vowpal(f"{KEYS:,} keys, default", traffic, 0.0, "forest", keys=True)
    yield batches(f"batches of {BATCH} dicts, linear", traffic, traffic.rows, "linear", 2.0)
    yield batches(f"batches of {BATCH} dicts, default", traffic, traffic.rows, "forest", 0.0)
    yield batches(f"frames of {BATCH}, linear", traffic, traffic.frame, "linear", 0.0)
