"""Many rounds' numbers at once, for the linear programmes of hindsight and of `mpc`."""

from typing import NamedTuple

import numpy as np

from tightrope.allocate.step.model import Model
from tightrope.jit.binding import load_all
from tightrope.jit.state import Floats


class Rounds(NamedTuple):
    """Each has a line for each round."""

    linear: Floats
    allowances: Floats
    usage: Floats
    start_up: Floats
    dues: Floats
    lower: Floats
    upper: Floats


def rounds_of(model: Model, table: Floats) -> Rounds:
    values, places, bounds = load_all(model.functions.bound, table)[:, 0], model.places, model.bounds
    linear, _, allowances, usage = model.split(values)
    _, start_up, dues, least, most = np.split(values, places[3:], axis=1)
    lower, upper = (np.broadcast_to(side, linear.shape) for side in (model.domain.lower, model.domain.upper))
    if len(bounds.variables):
        lower, upper = lower.copy(), upper.copy()
        upper[:, bounds.variables] = np.where(bounds.whole, np.floor(most), most)
        lower[:, bounds.variables] = np.where(bounds.whole, np.ceil(least), least)
        lower = np.minimum(lower, upper)
    return Rounds(linear, allowances, usage, start_up, dues, lower, upper)


def not_yet_due(allowances: Floats, deadlines: Floats) -> Floats:
    """After each round, the allowance so far whose deadline is later. Each deadline holds for all before it too."""
    count, arrived = len(allowances), np.cumsum(allowances)
    fallen = np.zeros(count + 1)
    np.maximum.at(
        fallen, np.minimum(deadlines, count).astype(np.int64), np.where(allowances > 0, arrived, 0.0)
    )
    waiting: Floats = np.maximum(arrived - np.maximum.accumulate(fallen)[:count], 0.0)
    return waiting
