"""Mehrotra's predictor-corrector method, for programmes with many rows and few accounts.

Rows are coupled only through the accounts, so each Newton step reduces to one K x K system for the prices
and a few passes over the table. The number of steps barely grows with K, where that of cutting planes does,
and the plan tends to the centre of the optimal ones, which shares ties evenly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tightrope.backtesting.yardsticks.programme import Programme
from tightrope.jit.state import Floats

_MOST_STEPS = 200
_SMALLEST_GAP = 1e-15
_STEP_SHARE = 0.99


class Slacks(NamedTuple):
    """M further variables, at least 0, that close the accounts: usage + columns @ slacks = limits."""

    columns: Floats
    """(K, M)"""
    rewards: Floats
    """(M,)"""


class _Point(NamedTuple):
    """An iterate, or a move. A regret is what a variable loses at the prices: its reduced cost."""

    plan: Floats
    slacks: Floats
    reduced_costs: Floats
    slack_costs: Floats
    prices: Floats

    def moved(self, move: "_Point", share: float) -> "_Point":
        """Go this share of the way to the boundary, or the whole move if that is shorter."""
        primal = share / max(share, _fall(self.plan, move.plan), _fall(self.slacks, move.slacks))
        dual = share / max(
            share,
            _fall(self.reduced_costs, move.reduced_costs),
            _fall(self.slack_costs, move.slack_costs),
        )
        lengths = (primal, primal, dual, dual, dual)
        return _Point(*(at + length * by for at, length, by in zip(self, lengths, move, strict=True)))

    def gap(self, weights: Floats) -> float:
        in_rows = np.einsum("on,on,n->", self.plan, self.reduced_costs, weights)
        return float(in_rows + self.slacks @ self.slack_costs)


def _fall(values: Floats, move: Floats) -> float:
    # Options that are not offered stay at 0.
    return -float((move / (values + 1e-300)).min())


def approach(programme: Programme, slacks: Slacks) -> Iterator[tuple[Floats, Floats]]:
    """Plans and prices that tend to the optimum of a programme whose amounts are near 1.

    The caller judges them, and stops when one is good enough.
    """
    reduced_costs = (programme.best(programme.rewards) - programme.rewards) * programme.offered
    reduced_costs += 1.0 + reduced_costs.max(axis=0)
    plan = programme.offered / reduced_costs
    plan /= plan.sum(axis=0)
    pairs = float(programme.offered.sum(axis=0) @ programme.weights) + len(slacks.rewards)
    slack_costs = np.maximum(-slacks.rewards, 1.0)
    point = _Point(plan, 1.0 / slack_costs, reduced_costs, slack_costs, np.zeros(len(programme.limits)))
    for _ in range(_MOST_STEPS):
        gap = point.gap(programme.weights)
        if not gap > _SMALLEST_GAP:
            return
        newton = _Newton(programme, slacks, point)
        affine_step = newton.move(0.0, 0.0)
        aim = (
            gap / pairs * np.clip(point.moved(affine_step, 1.0).gap(programme.weights) / gap, 0.03, 1.0) ** 2
        )
        move = newton.move(
            aim - affine_step.plan * affine_step.reduced_costs,
            aim - affine_step.slacks * affine_step.slack_costs,
        )
        point = point.moved(move, _STEP_SHARE)
        point.plan[:] /= point.plan.sum(axis=0)
        yield point.plan, point.prices


class _Newton:
    """The optimality conditions, made linear at one point."""

    def __init__(self, programme: Programme, slacks: Slacks, point: _Point) -> None:
        self._programme, self._columns, self._point = programme, slacks.columns, point
        self._scaling = point.plan / point.reduced_costs
        self._row_scaling = self._scaling.sum(axis=0)
        self._slack_scaling = point.slacks / point.slack_costs
        self._unclosed = programme.used(point.plan) + slacks.columns @ point.slacks - programme.limits
        self._mispriced = point.prices @ slacks.columns - slacks.rewards - point.slack_costs
        self._response = self._price_response()

    def _price_response(self) -> Floats:
        """(K, K) how fast usage and slacks fall as prices rise."""
        programme = self._programme
        accounts, account_of = len(programme.limits), programme.account_of
        moved = programme.usage * self._scaling[:, None]
        alone = (self._columns * self._slack_scaling) @ self._columns.T
        by_option = np.einsum("ocn,odn->ocd", moved * programme.weights, programme.usage)
        np.add.at(alone, (account_of[:, :, None], account_of[:, None, :]), by_option)
        by_row = np.zeros((accounts, len(programme.weights)))
        for constraint, charged in enumerate(account_of.T):
            for option, account in enumerate(charged):
                by_row[account] += moved[option, constraint]
        by_row *= np.sqrt(programme.weights / self._row_scaling)
        # The last term outweighs the subtraction's rounding, which matters when limits are redundant.
        response: Floats = alone - by_row @ by_row.T + np.diag(1e-14 * alone.diagonal())
        return response

    def move(self, aim: Floats | float, slack_aim: Floats | float) -> _Point:
        """The move that closes the accounts, and takes each variable times its regret to its aim."""
        programme, point = self._programme, self._point
        push = aim * programme.offered / point.reduced_costs - point.plan
        row_push = push.sum(axis=0) / self._row_scaling
        push -= self._scaling * row_push
        slack_push = slack_aim / point.slack_costs - point.slacks - self._slack_scaling * self._mispriced
        excess = self._unclosed + programme.used(push) + self._columns @ slack_push
        prices = np.asarray(np.linalg.solve(self._response, excess), dtype=float)
        charges = programme.charges(prices)
        charges -= np.einsum("on,on->n", self._scaling, charges) / self._row_scaling
        slack_charges = prices @ self._columns
        return _Point(
            plan=push - self._scaling * charges,
            slacks=slack_push - self._slack_scaling * slack_charges,
            reduced_costs=(charges + row_push) * programme.offered,
            slack_costs=slack_charges + self._mispriced,
            prices=prices,
        )
