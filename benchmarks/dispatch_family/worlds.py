"""A simulated problem: its true means, its limits, its exact optimum, and the rounds of one seed."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

import tightrope as tr
from benchmarks.dispatch_family.contexts import Contexts, draw_contexts
from benchmarks.dispatch_family.kinds import Traits, generator
from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.yardsticks import best_total
from tightrope.jit.state import Floats, Ints
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import can_decline

_BUDGETS = {"tight": (0.1, 0.3), "middling": (0.4, 0.7), "slack": (1.2, 2.0)}
"""From the cheapest way to meet the floors, at 0, to what the best choices would spend, at 1."""


@dataclass(frozen=True, kw_only=True)
class World:
    """Every seed plays each row of the pool equally often, so all seeds have the same optimum."""

    traits: Traits
    problem: tr.Problem
    contexts: Contexts
    means: Floats
    """(row, action) the true mean reward."""
    costs: Floats
    """(row, action) the usage of the budget or, if that is late, its true mean."""
    noise: float
    """From 0 to 1: how noisy the rewards are, unless they are 0 or 1."""

    @property
    def rows(self) -> Ints:
        return np.arange(self.traits.rounds) % len(self.means)

    @property
    def allowances(self) -> Floats:
        """(account,) per round."""
        return np.array(
            [
                account.allowance / (self.traits.rounds if account.constraint.per == "run" else 1)
                for account in accounts_of(self.problem)
            ]
        )

    def columns(self) -> dict[str, Any]:
        """The pool as a table, with true means in place of outcomes."""
        table = self.contexts.numbers | self.contexts.categories
        for action, means, costs in zip(self.problem.actions, self.means.T, self.costs.T, strict=True):
            table |= {f"reward_{action}": means.copy(), f"cost_{action}": costs.copy()}
        return table

    def draw(self, seed: int) -> tuple[Ints, dict[str, Floats]]:
        """Each round's row of the pool, and the columns whose cells are drawn afresh in each round."""
        rng = generator(self.traits.name, "seed", seed)
        rows = self._arrange(rng.permutation(self.rows), rng)
        drawn = {"reward": self._rewards(self.means[rows], rng)}
        if self.traits.late:
            drawn["cost"] = self._bills(self.costs[rows], rng)
        return rows, {
            f"{name}_{action}": values[:, position]
            for name, values in drawn.items()
            for position, action in enumerate(self.problem.actions)
        }

    def _arrange(self, rows: Ints, rng: np.random.Generator) -> Ints:
        if self.traits.traffic == "sorted":
            _, level = np.unique(self.contexts.categories["group0"], return_inverse=True)
            return rows[np.argsort(rng.permutation(level.max() + 1)[level[rows]], kind="stable")]
        if self.traits.traffic == "cyclic":
            gain = self.means.max(axis=1) - self.means[:, self.costs.mean(axis=0).argmin()]
            richness = gain[rows] + rng.normal(0.0, 0.5 * gain.std(), len(rows))
            wave = np.sin(2 * np.pi * (np.arange(len(rows)) / self.traits.period + rng.random()))
            return rows[np.argsort(richness)][np.argsort(np.argsort(wave))]
        return rows

    def _rewards(self, means: Floats, rng: np.random.Generator) -> Floats:
        if self.traits.rewards == "normal":
            return means + rng.normal(0.0, 0.5 + 1.5 * self.noise, means.shape)
        if self.traits.rewards == "heavy-tailed":
            return means * rng.pareto(2.1 + self.noise, means.shape) * (1.1 + self.noise)
        return (rng.random(means.shape) < means).astype(float)

    def _bills(self, means: Floats, rng: np.random.Generator) -> Floats:
        if not self.traits.hold:
            return rng.gamma(2.0, means / 2.0)
        holds = _holds(self.traits, self.costs)
        return holds * rng.beta(2.0, 2.0 * (holds / means - 1.0))

    def optimum(self) -> float:
        """The most mean reward in all that any choices earn, if the limits need hold only at the end."""
        (rows, actions), problem = self.means.shape, self.problem
        usage = [
            self.costs if name == "budget" else np.broadcast_to(constraint.usage, self.means.shape)
            for name, constraint in problem.constraints.items()
        ]
        account_of = np.zeros((len(usage), actions), np.int64)
        for k, account in enumerate(accounts_of(problem)):
            items = slice(None) if account.item is None else account.item
            account_of[list(problem.constraints).index(account.constraint_name), items] = k
        best = best_total(
            Outcomes(
                plays=np.bincount(self.rows).astype(float),
                rewards=self.means,
                usage=np.stack(usage, axis=1),
                offered=np.ones(self.means.shape, bool),
                decline_reward=0.0 if can_decline(problem) else None,
                account_of=account_of,
                names=[account.name for account in accounts_of(problem)],
                allowances=self.allowances * self.traits.rounds,
                signs=np.array([account.constraint.sign for account in accounts_of(problem)]),
                exact=np.zeros(len(accounts_of(problem)), bool),
                numbers=np.zeros((rows, 0)),
                categories=np.zeros((rows, 0)),
                action_features=np.zeros((rows, 0, actions)),
            )
        )
        if best is None:
            raise ValueError(f"no plan meets the limits of {self.traits.name}")
        return best


@cache
def make_world(traits: Traits) -> World:
    rng = generator(traits.name, "world")
    contexts = draw_contexts(traits, rng)
    rank = rng.permutation(
        (np.arange(traits.actions) + rng.uniform(0.2, 0.8, traits.actions)) / traits.actions
    )
    # Dearer is better on the whole, but some actions are bargains and some are poor value.
    quality = rng.uniform(0.7, 2.5) * (rank - 0.5 + rng.normal(0.0, 0.15, traits.actions))
    sizes = np.exp(rng.choice([0.3, 0.6] if traits.late else [0.0, 0.3, 0.6]) * contexts.size)
    costs = np.outer(sizes, np.exp(rng.uniform(1.5, 4.5) * rank)) * 10.0 ** rng.uniform(-4, 1)
    usual = rank < (rank.max() if traits.dear_action else np.inf)
    quality[~usual] = quality.max() + 1.0
    means = _means(traits, contexts, quality, rng)
    constraints, allowance = _limits(traits, means, costs, usual, rng)
    costs[:, ~usual] *= 100.0 * allowance / costs[:, ~usual].mean(axis=0)
    problem = tr.Problem(
        "dispatch",
        actions=[f"a{action}" for action in range(traits.actions)],
        context=dict.fromkeys(contexts.numbers, "number") | dict.fromkeys(contexts.categories, "category"),
        reward="reward_{action}",
        constraints=constraints,
        may_decline=traits.may_decline,
        data={"delay": traits.delay},
        **({"horizon": traits.rounds} if traits.whole_run else {}),
    )
    return World(
        traits=traits, problem=problem, contexts=contexts, means=means, costs=costs, noise=rng.random()
    )


def _means(traits: Traits, contexts: Contexts, quality: Floats, rng: np.random.Generator) -> Floats:
    common = np.outer(contexts.common, rng.uniform(0.7, 1.3, traits.actions))
    effect = np.sqrt(traits.likeness) * common + np.sqrt(1.0 - traits.likeness) * contexts.own
    merit = quality + traits.signal * effect
    if traits.rewards == "normal":
        return merit + rng.uniform(1.5, 3.0)
    if traits.rewards == "heavy-tailed":
        return 20.0 * np.exp(0.5 * merit)
    if traits.rewards == "rare":
        odds = 0.02 * np.exp(0.7 * merit) / np.exp(0.7 * merit).mean()
    else:
        # Where context decides nearly everything, as in classification, few actions suit each job.
        odds = np.exp(merit + rng.uniform(-1.0, 1.0) - max(traits.signal - 1.5, 0.0) * 1.5)
    return odds / (1.0 + odds)


def _holds(traits: Traits, costs: Floats) -> Floats:
    return np.maximum(traits.hold * costs.mean(axis=0), 1.5 * costs.max(axis=0))


def _limits(
    traits: Traits, means: Floats, costs: Floats, usual: Any, rng: np.random.Generator
) -> tuple[dict[str, tr.AtMost | tr.AtLeast], float]:
    """Limits that one thrifty mix of the usual actions meets, and the budget per round."""
    prices, limits = costs.mean(axis=0), {}
    cheapest, choices = prices.argmin(), np.where(usual, means, -np.inf).argmax(axis=1)
    shares = np.bincount(choices, minlength=traits.actions) / len(choices)
    thrifty = np.zeros(traits.actions)
    if traits.floor == "each" and usual.all():
        thrifty[:] = rng.uniform(0.15, 0.5) / traits.actions
        limits["floor"] = tr.AtLeast(float(thrifty[0]), usage=1.0, each=True)
    elif traits.floor != "none":
        neglected = np.argsort(np.where(usual, shares, np.inf))[: max(1, traits.actions // 3)]
        thrifty[neglected] = rng.uniform(0.1, 0.3) / len(neglected)
        limits["floor"] = tr.AtLeast(float(thrifty.sum()), usage=(thrifty > 0) * 1.0)
    thrifty[cheapest] += 1.0 - thrifty.sum()
    if traits.capacity:
        favoured = np.argsort(np.where(prices > prices.min(), -shares, np.inf))[: max(1, traits.actions // 3)]
        usage = np.isin(np.arange(traits.actions), favoured) * 1.0
        most = max(rng.uniform(0.3, 0.7) * shares @ usage, thrifty @ usage + 0.05)
        limits["capacity"] = tr.AtMost(float(most), usage=usage)
    least = thrifty @ prices
    wanted = max(costs[np.arange(len(costs)), choices].mean(), 1.5 * least)
    allowance = float(least + rng.uniform(*_BUDGETS[traits.budget]) * (wanted - least))
    budget = tr.AtMost(
        allowance * (traits.rounds if traits.whole_run else 1),
        usage="cost_{action}",
        per="run" if traits.whole_run else "round",
        hard=traits.hard,
        late=traits.late,
        hold=_holds(traits, costs) if traits.hold else None,
    )
    return {"budget": budget, **limits}, allowance
