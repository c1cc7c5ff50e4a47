"""A programme whose limits hold for groups of rows: for each key, or in each period or window."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import highspy
import numpy as np

from tightrope.backtesting.yardsticks.knapsacks import Packed, pack
from tightrope.backtesting.yardsticks.programme import Programme
from tightrope.highs import silent_solver
from tightrope.jit.state import Flags, Floats, Ints

MOST_SHARES = 60_000
"""Rows x options, up to which several constraints are solved together. One alone has no such limit."""
_SWEEPS = 4


class Partition(NamedTuple):
    """One constraint's rows, in G groups that each have a limit."""

    constraint: int
    account: int
    """Where the ledger, and a pooled programme, have it."""
    group: Ints
    """(N,)"""
    limits: Floats
    """(G,) totals, with a floor's sign turned."""
    owner: Ints
    """(G,) each group's place in `names`."""
    names: list[str]
    """The keys' accounts; or the one account of a rolling limit without keys."""
    rolling: bool
    carries: bool
    """Whether its periods were joined, because allowance can move between them."""


@dataclass(frozen=True)
class Grouped:
    """In `programme`, each of the partitions' constraints is pooled as one account."""

    programme: Programme
    rounds: float
    partitions: list[Partition]

    @property
    def is_solvable(self) -> bool:
        return self.programme.usage.shape[1] == 1 or int(self.programme.offered.sum()) <= MOST_SHARES

    def total(self, plan: Floats) -> float:
        return self.programme.reward(plan) * self.rounds

    def _totals(self, amounts: Floats) -> Floats:
        return amounts * (self.programme.weights * self.rounds)

    def packed(self, partition: Partition, rewards: Floats) -> Packed:
        """With no other limit."""
        usage = self._totals(self.programme.usage[:, partition.constraint])
        return pack(self._totals(rewards), usage, self.programme.offered, partition.group, partition.limits)

    def best_plan(self) -> Floats | None:
        """None if no plan meets the limits. It must be `is_solvable`."""
        if self.programme.usage.shape[1] > 1:
            return self._linear_programme()
        plan, _, missed = self.packed(self.partitions[0], self.programme.rewards)
        return None if missed.any() else plan

    def bound(self, pooled_prices: Floats) -> float:
        """A reward that no plan within the limits exceeds (weak duality), by pricing one constraint at a time."""
        programme, prices = self.programme, pooled_prices.copy()
        blocks = list(self.partitions)
        for c, accounts in enumerate(programme.account_of.T):
            k = int(accounts[0])
            if (accounts == k).all() and not programme.exact[k] and all(k != each.account for each in blocks):
                group, limit = np.zeros(len(programme.weights), np.int64), programme.limits[[k]] * self.rounds
                blocks.append(Partition(c, k, group, limit, group[:1], [], False, False))
        scores = programme.rewards - programme.charges(prices)
        own = [np.full(len(block.limits), prices[block.account]) for block in blocks]
        prices[[block.account for block in blocks]] = 0.0
        for _ in range(_SWEEPS):
            for at, block in enumerate(blocks):
                scores += programme.usage[:, block.constraint] * own[at][block.group]
                own[at] = self.packed(block, scores).prices
                scores -= programme.usage[:, block.constraint] * own[at][block.group]
        allowed = sum(price @ block.limits for price, block in zip(own, blocks, strict=True))
        best = self._totals(programme.best(scores)).sum()
        return float(best + self.rounds * prices @ programme.limits + allowed)

    def blind(self) -> tuple[Self, Ints]:
        """With one mean row for the rows that share their groups and offers; and the mean row of each row.

        Rewards are each action's mean over all rows, as a key's own would give away the outcomes of a small key.
        """
        programme, kind_of = self.programme, np.zeros(len(self.programme.weights), np.int64)
        for labels in (*(each.group for each in self.partitions), *np.packbits(programme.offered, axis=0)):
            pairs = kind_of * (int(labels.max()) + 1) + labels
            _, first, kind_of = np.unique(pairs, return_index=True, return_inverse=True)
        partitions = [each._replace(group=each.group[first]) for each in self.partitions]
        return replace(self, programme=programme.merged(first, kind_of), partitions=partitions), kind_of

    def _linear_programme(self) -> Floats | None:
        programme = self.programme
        options, rows = np.nonzero(programme.offered)
        usage, lines = self._totals(programme.usage)[options, :, rows], programme.account_of[options]
        limits, exact = programme.limits * self.rounds, programme.exact
        for each in self.partitions:
            lines[:, each.constraint] = len(limits) + each.group[rows]
            limits[each.account] = 0.0
            limits, exact = np.r_[limits, each.limits], np.r_[exact, np.zeros(len(each.limits), bool)]
        shares = _solved(self._totals(programme.rewards)[options, rows], rows, usage, lines, limits, exact)
        if shares is None:
            return None
        plan = np.zeros(programme.offered.shape)
        plan[options, rows] = shares
        return plan


def _solved(
    rewards: Floats, rows: Ints, usage: Floats, lines: Ints, limits: Floats, exact: Flags
) -> Floats | None:
    """Each share belongs to a row, whose shares add up to 1, and adds its `usage` to its `lines` of `limits`."""
    units = np.zeros(len(limits))
    np.maximum.at(units, lines, np.abs(usage))
    units[units == 0] = 1.0
    ones, model = np.ones(rows.max() + 1), highspy.HighsLp()
    model.num_col_, model.num_row_ = len(rows), len(limits) + len(ones)
    model.col_cost_ = -rewards / (np.abs(rewards).max() or 1.0)
    model.col_lower_, model.col_upper_ = np.zeros(len(rows)), np.ones(len(rows))
    model.row_lower_ = np.r_[np.where(exact, limits / units, -np.inf), ones]
    model.row_upper_ = np.r_[limits / units, ones]
    model.a_matrix_.start_ = np.arange(len(rows) + 1) * (lines.shape[1] + 1)
    model.a_matrix_.index_ = np.column_stack([lines, len(limits) + rows]).ravel()
    model.a_matrix_.value_ = np.column_stack([usage / units[lines], np.ones(len(rows))]).ravel()
    solver = silent_solver(solver="ipm", presolve="off")
    solver.passModel(model)
    solver.run()
    if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return None
    return np.array(solver.getSolution().col_value)
