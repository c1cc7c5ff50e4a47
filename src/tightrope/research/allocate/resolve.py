"""`resolve`: play what was best for one row alone. It keeps no account of debt.

That row is this round's if it is known before; otherwise the last round's, or the one `season` rounds ago.
"""

from functools import partial

from tightrope.allocate.solvers.per_round_optimum import Resolving, new_resolving
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import start_point
from tightrope.errors import InputError
from tightrope.problem import checks
from tightrope.research.allocate.parts import needs
from tightrope.research.allocate.parts.settings import START

NEEDS = (needs.stated_functions, needs.solvable_rounds)
_MOST_NUMBERS_KEPT = 2**27


def build(model: Model) -> Resolving:
    season = partial(checks.whole, least=0, most=_MOST_NUMBERS_KEPT // model.variable_count)
    settings = model.problem.policy.checked(START | {"season": season})
    if settings and model.problem.known == "before":
        raise InputError(
            f'policy.{min(settings)} has no effect with known = "before": each round is solved afresh'
        )
    return new_resolving(model, start_point(model, settings.get("start")), settings.get("season") or 1)
