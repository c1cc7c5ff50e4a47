"""The linear programme behind every yardstick: share each row among its options, within the limits."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tightrope.backtesting.outcomes import Outcomes
from tightrope.jit.state import Flags, Floats, Ints


@dataclass(frozen=True, kw_only=True)
class Programme:
    """N rows with O options (the actions, then declining), C constraints and K accounts.

    A plan is an (O, N) array of shares. Amounts are means per round, and floors have their signs turned,
    so every limit is a ceiling. Rows run along the last axis, where NumPy is fastest.
    """

    weights: Floats
    """(N,) each row's share of the rounds."""
    rewards: Floats
    """(O, N)"""
    usage: Floats
    """(O, C, N)"""
    offered: Flags
    """(O, N); every row offers something."""
    account_of: Ints
    """(O, C)"""
    limits: Floats
    """(K,)"""
    exact: Flags
    """(K,)"""

    @classmethod
    def of(cls, outcomes: Outcomes, rows: Ints) -> Self:
        offered = outcomes.offered[rows].T
        account_of = outcomes.account_of.T
        rewards = np.where(offered, outcomes.rewards[rows].T, 0.0)
        usage = np.where(offered[:, None], outcomes.usage[rows].T, 0.0) * outcomes.signs[account_of, None]
        declinable = ~offered.any(axis=0) | (outcomes.decline_reward is not None)
        if declinable.any():
            offered = np.vstack([offered, declinable])
            account_of = np.vstack([account_of, account_of[:1]])
            reward = outcomes.unoffered_reward if outcomes.decline_reward is None else outcomes.decline_reward
            rewards = np.vstack([rewards, np.full(len(rows), reward)])
            usage = np.concatenate([usage, np.zeros_like(usage[:1])])
        return cls(
            weights=outcomes.plays[rows] / outcomes.plays[rows].sum(),
            rewards=np.ascontiguousarray(rewards),
            usage=np.ascontiguousarray(usage),
            offered=np.ascontiguousarray(offered),
            account_of=account_of,
            limits=outcomes.signs * outcomes.allowances / outcomes.plays.sum(),
            exact=outcomes.exact,
        )

    def reward(self, plan: Floats) -> float:
        return float(np.einsum("on,on,n->", plan, self.rewards, self.weights))

    def used(self, plan: Floats) -> Floats:
        """(K,) what a plan uses."""
        return self._by_account(np.einsum("ocn,on->oc", self.usage, plan * self.weights))

    def overrun(self, plan: Floats) -> Floats:
        """(K,) how far a plan ends on the wrong side of each limit."""
        excess = self.used(plan) - self.limits
        return np.where(self.exact, np.abs(excess), np.maximum(excess, 0.0))

    def charges(self, prices: Floats) -> Floats:
        """(O, N) what each option's usage costs at these prices."""
        charges: Floats = np.einsum("oc,ocn->on", prices[self.account_of], self.usage)
        return charges

    def best(self, scores: Floats) -> Floats:
        """(N,) the highest score that each row offers."""
        best: Floats = np.where(self.offered, scores, -np.inf).max(axis=0)
        return best

    def bound(self, prices: Floats) -> float:
        """A reward that no plan within the limits exceeds, whatever the prices (weak duality)."""
        return float(self.weights @ self.best(self.rewards - self.charges(prices)) + prices @ self.limits)

    def least_excess(self, prices: Floats) -> float:
        """The least priced excess over the limits of any plan. Above 0, it proves that none meets them."""
        return float(-self.weights @ self.best(-self.charges(prices)) - prices @ self.limits)

    def units(self) -> Floats:
        """(K,) an amount that matters to each account: its limit, unless that is tiny beside the usage."""
        typical = self._by_account(np.abs(self.usage) @ self.weights) / len(self.rewards)
        units = np.where(self.limits == 0, typical, np.maximum(np.abs(self.limits), 1e-4 * typical))
        return np.where(units > 0, units, 1.0)

    def in_units(self, units: Floats) -> Self:
        return replace(self, usage=self.usage / units[self.account_of, None], limits=self.limits / units)

    def limited_by(self, accounts: Ints) -> Self:
        """The same programme with only these accounts, numbered in this order."""
        renumbered = np.full(len(self.limits), -1)
        renumbered[accounts] = np.arange(len(accounts))
        account_of = renumbered[self.account_of]
        kept = account_of >= 0
        charged = kept.any(axis=0)
        return replace(
            self,
            usage=self.usage[:, charged] * kept[:, charged, None],
            account_of=np.maximum(account_of[:, charged], 0),
            limits=self.limits[accounts],
            exact=self.exact[accounts],
        )

    def merged(self, first: Ints, kind_of: Ints) -> Self:
        """With one row for each kind, which has its mean usage and each option's mean reward over all rows.

        Rows of one kind offer the same options, and `first` has one of them.
        """
        weights = np.bincount(kind_of, self.weights).astype(float)
        by_kind = np.argsort(kind_of, kind="stable")
        starts = np.searchsorted(kind_of[by_kind], np.arange(len(first)))
        usage = np.add.reduceat((self.usage * self.weights)[:, :, by_kind], starts, axis=2) / weights
        chances = self.offered @ self.weights
        means = (self.rewards * self.offered) @ self.weights / np.where(chances > 0, chances, 1.0)
        rewards = np.repeat(means[:, None], len(first), axis=1)
        return replace(self, weights=weights, rewards=rewards, usage=usage, offered=self.offered[:, first])

    def _by_account(self, amounts: Floats) -> Floats:
        totals = np.zeros(len(self.limits))
        np.add.at(totals, self.account_of, amounts)
        return totals
