"""`resolve`: play what was best for one row alone. It keeps no account of debt.

That row is this round's if it is known before; otherwise the last round's, or the one `season` rounds ago.
"""

from functools import partial
from typing import Any

from tightrope.allocate.solvers.per_round_optimum import Resolving, new_resolving
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import start_point
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.errors import InputError
from tightrope.problem import checks
from tightrope.problem.settings import Checks
from tightrope.research.allocate.parts import needs
from tightrope.research.allocate.parts.settings import START

_MOST_NUMBERS_KEPT = 2**27


def _setting_checks(model: Model) -> Checks:
    return START | {"season": partial(checks.whole, least=0, most=_MOST_NUMBERS_KEPT // model.variable_count)}


def build(model: Model, settings: dict[str, Any]) -> Resolving:
    if settings and model.problem.known == "before":
        raise InputError(
            f'policy.{min(settings)} has no effect with known = "before": each round is solved afresh'
        )
    return new_resolving(model, start_point(model, settings.get("start")), settings.get("season") or 1)


POLICY = AllocateSpec(
    build,
    settings=_setting_checks,
    check_fit=needs.all_of(needs.stated_functions, needs.solvable_rounds),
    takes_moving_bounds=True,
)
