"""The plans that a policy is compared with. Neither sees a row's own reward before choosing for it."""

from dataclasses import replace

import numpy as np

from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.yardsticks import ridge
from tightrope.backtesting.yardsticks.programme import Programme
from tightrope.backtesting.yardsticks.solving import NEGLIGIBLE, solve
from tightrope.jit.state import Floats, Ints

_PRICINGS = 3
_PRICING_PRECISION = 1e-4
_CLOSE_ENOUGH = 1e-3
_REPAIR_SHARES = (0.003, 0.02, 0.1, 0.4, 1.0)


def best_fixed_mix(programme: Programme) -> Floats | None:
    """The best plan that knows only each action's mean reward, and which actions a row offers."""
    blind, kind_of = _blind(programme)
    mix = solve(blind)
    return mix.plan[:, kind_of] if mix.feasible else None


def _blind(programme: Programme) -> tuple[Programme, Ints]:
    """The programme with one mean row for each set of offered actions, and the set of each original row."""
    packed = np.ascontiguousarray(np.packbits(programme.offered, axis=0).T)
    _, first, kind_of = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    return programme.merged(first, kind_of), kind_of


def predicted(outcomes: Outcomes, rows: Ints, programme: Programme) -> Programme | None:
    """The programme of these rows as a model expects it to be; None if the rows all look alike."""
    context = ridge.design(outcomes.numbers[rows], outcomes.categories[rows])
    offered = outcomes.offered[rows]
    features = np.where(offered[:, :, None], outcomes.action_features[rows].transpose(0, 2, 1), np.nan)
    empty = np.isnan(features) & offered[:, :, None]
    features = np.concatenate([features, empty[:, :, empty.any(axis=(0, 1))]], axis=2)
    if context.shape[1] == 1 and not (np.fmax.reduce(features) > np.fmin.reduce(features)).any():
        return None
    features = ridge.standardised(features.reshape(offered.size, -1)).reshape(features.shape)

    actions = offered.shape[1]
    amounts = np.concatenate([programme.rewards[:, None], programme.usage], axis=1)
    amounts[:actions] = ridge.out_of_fold(
        context, features, amounts[:actions].transpose(2, 0, 1), offered
    ).transpose(1, 2, 0)
    amounts *= programme.offered[:, None]
    return replace(programme, rewards=amounts[:, 0], usage=amounts[:, 1:])


def offline_model(programme: Programme, expected: Programme) -> Floats:
    """The best plan by the model's predictions, at prices that make its true usage meet the limits.

    Predicted usage errs, so the limits are shifted by the error and the plan is made again.
    """
    units = programme.units()
    shift = np.zeros(len(units))
    for _ in range(_PRICINGS):
        plan = solve(replace(expected, limits=programme.limits - shift), _PRICING_PRECISION).plan
        error = programme.used(plan) - expected.used(plan) - shift
        if (np.abs(error) <= _CLOSE_ENOUGH * units).all():
            break
        shift += error
    return plan if (programme.overrun(plan) <= NEGLIGIBLE * units).all() else _repaired(programme, plan)


def _repaired(programme: Programme, plan: Floats) -> Floats:
    """Give a small share of the rounds to a fixed mix that makes up the plan's overrun, if one can."""
    blind, kind_of = _blind(programme)
    used = programme.used(plan)
    for share in _REPAIR_SHARES:
        mix = solve(replace(blind, limits=(programme.limits - (1 - share) * used) / share))
        if mix.feasible:
            repaired: Floats = (1 - share) * plan + share * mix.plan[:, kind_of]
            if (programme.overrun(repaired) <= NEGLIGIBLE * programme.units()).all():
                return repaired
    return plan
