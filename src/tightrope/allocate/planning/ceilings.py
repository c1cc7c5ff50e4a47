"""The highest price that each account can need. Without one, a spell in which a limit cannot be met would wind its
price up without end, and it would never come down.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_curvature, cost_gradient, tangents_at
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept
from tightrope.persistence.parts import stored

_HEADROOM = 100.0
"""For a price that must also outbid those of other accounts."""
_HIGHEST = 1e100


@stored("ceilings")
class Ceilings(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    """The most seen: at this, any one variable's usage outweighs the whole cost. 0 until there has been a cost."""
    gradient: Floats
    curvature: Floats


def new_ceilings(model: Model) -> Ceilings:
    return Ceilings(np.zeros(model.account_count), *np.zeros((2, model.variable_count)))


@inlined
def highest_price(ceilings: Ceilings, k: int) -> float:
    return min(_HEADROOM * float(ceilings.prices[k]), _HIGHEST) if ceilings.prices[k] > 0.0 else _HIGHEST


@kernel
def measure_ceilings(ceilings: Ceilings, current: Round) -> None:
    widths, stake = current.domain.widths, 0.0
    cost_gradient(current.functions, current.allocation, ceilings.gradient)
    cost_curvature(current.functions, current.allocation, ceilings.curvature)
    for i in range(len(widths)):
        start_up = current.start_up[i] if len(current.start_up) else 0.0
        stake += (abs(ceilings.gradient[i]) + ceilings.curvature[i] * widths[i] + start_up) * widths[i]
    limits = tangents_at(current.functions, current.allocation)
    for k in range(len(ceilings.prices)):
        least = math.inf
        for entry in range(limits.starts[k], limits.starts[k + 1]):
            span = abs(limits.usage[entry]) * widths[limits.variables[entry]]
            least = min(least, span) if span > 0.0 else least
        ceilings.prices[k] = min(
            max(ceilings.prices[k], stake / least, current.ledger.rules[k].penalty), _HIGHEST
        )
