"""A policy that needs Python to choose, such as one that calls a solver, inside a step that stays compiled.

The step stops where it would choose, with the row loaded and nothing changed. The engine has the plan made, and
takes the step again.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.jit.state import Floats
from tightrope.numerics.symmetric import copy


class Given(NamedTuple):
    prices: Floats
    allocation: Floats


class Outside(NamedTuple):
    prices: Floats
    given: Given
    plan: Callable[[Round, Given], None]
    """Fills `given`. It may be asked again in the same round."""


def new_outside(model: Model, plan: Callable[[Round, Given], None]) -> Outside:
    given = Given(np.zeros(model.account_count), np.zeros(model.variable_count))
    return Outside(given.prices, given, plan)


@choose.register(Given)
def _choose(policy: Given, current: Round) -> None:
    copy(current.allocation, policy.allocation)


@update.register(Given)
def _update(policy: Given, current: Round) -> None:
    pass
