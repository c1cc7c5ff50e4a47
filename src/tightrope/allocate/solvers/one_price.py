"""A round with at most one account, of any functions on any domain: search for the price that settles it."""

from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_at, excess_at, minimise
from tightrope.allocate.solvers.base import solve_round
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.jit.state import Floats
from tightrope.numerics.roots import MOST_TRIALS, is_closed, narrowed, trial
from tightrope.numerics.symmetric import copy


class OnePrice(NamedTuple):
    price: Floats
    behind: Floats
    ahead: Floats


def new_solver(model: Model) -> OnePrice:
    return OnePrice(np.zeros(model.account_count), *np.zeros((2, model.variable_count)))


def work_per_solve(model: Model) -> float:
    trials = 30 if model.account_count else 1
    searches = (10 if "norm" in model.curve_kinds else 1) * (10 if "squares" in model.curve_kinds else 1)
    return float(trials * searches * 50 * model.functions.bound.values.size)


@solve_round.register(OnePrice)
def _solve_round(solver: OnePrice, current: Round, out: Floats) -> bool:
    functions, domain, price = current.functions, current.domain, solver.price
    for k in range(len(price)):
        price[k] = 0.0
    minimise(functions, domain, 1.0, price, out)
    if len(price) == 0:
        return True
    above, size = excess_at(functions, 0, out), abs(functions.limits.allowances[0])
    side = -1.0 if current.ledger.rules[0].exact and above < 0.0 else 1.0
    above *= side
    if above <= 1e-12 * size:
        return True
    copy(solver.behind, out)
    price[0] = side
    minimise(functions, domain, 0.0, price, solver.ahead)
    below = side * excess_at(functions, 0, solver.ahead)
    # The search mixes cost and excess in shares that add up to 1, so it needs the two in like units.
    unit = (cost_at(functions, solver.ahead) - cost_at(functions, out)) / (above - below)
    unit = unit if 0.0 < unit < np.inf else 1.0
    if below >= 0.0:
        price[0] = side * unit
        minimise(functions, domain, 1e-10, price, out)
        return bool(below <= 1e-9 * (size + above))
    bracket, enough = (0.0, above, 1.0, below, 0.0), 1e-12 * min(above, -below)
    for count in range(MOST_TRIALS):
        share = trial(bracket, count)
        price[0] = side * unit * share
        minimise(functions, domain, 1.0 - share, price, out)
        excess = side * excess_at(functions, 0, out)
        above, below = (excess, below) if excess > 0.0 else (above, excess)
        copy(solver.behind if excess > 0.0 else solver.ahead, out)
        bracket = narrowed(bracket, share, excess)
        if abs(excess) <= enough or is_closed(bracket):
            break
    # Where the excess jumps, this mix of the two ends meets the limit and is as good as either.
    share = below / (below - above)
    for i in range(len(out)):
        out[i] = solver.ahead[i] + share * (solver.behind[i] - solver.ahead[i])
    return True
