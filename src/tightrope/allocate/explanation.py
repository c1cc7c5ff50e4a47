"""The reasons for an allocation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tightrope.allocate.core.operations import add_prices, cost_gradient, tangents_at
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import Entry
from tightrope.jit.state import Floats
from tightrope.problem.allocate import in_arrays
from tightrope.problem.derived import accounts_of, items_of
from tightrope.types import Explanation


@Entry
def _margins(current: Round, prices: Floats, marginal_cost: Floats, priced_usage: Floats) -> None:
    cost_gradient(current.functions, current.allocation, marginal_cost)
    add_prices(tangents_at(current.functions, current.allocation), prices, priced_usage)


def bound_margins(engine: Engine) -> Callable[[Floats, Floats, Floats], None]:
    return _margins.bind(engine.state.current, *np.zeros((3, 1)))


def explanation(engine: Engine, prices: Floats) -> Explanation:
    """The reasons for the latest allocation, which was chosen at `prices`."""
    problem, margins = engine.model.problem, list[Any]([None, None])
    if engine.rounds or not engine.model.row.width:
        figures = np.zeros((2, engine.model.variable_count))
        bound_margins(engine)(prices, *figures)
        named = not in_arrays(problem)
        margins = [
            dict(zip(items_of(problem), line.tolist(), strict=True)) if named else line for line in figures
        ]
    names = [account.name for account in accounts_of(problem)]
    moved_by = tuple(names[k] for k in np.flatnonzero(engine.state.hard_guard.moved_by))
    return Explanation(dict(zip(names, prices.tolist(), strict=True)), margins[0], margins[1], moved_by)
