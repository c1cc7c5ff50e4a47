"""The reasons for a decision."""

import math

from tightrope.dispatch.core.job import reward_sign
from tightrope.dispatch.core.options import ALLOWED
from tightrope.dispatch.engine import Engine
from tightrope.problem.derived import accounts_of
from tightrope.types import Option


def declining_limit(engine: Engine) -> str | None:
    """The account that barred the best action, if the last job had no action that fitted."""
    options = engine.state.options
    barred, score = options.barred[:-1], (options.estimate - options.priced_usage)[:-1]
    by_limit = barred >= 0
    if (barred == ALLOWED).any() or not by_limit.any():
        return None
    return accounts_of(engine.problem)[int(barred[by_limit][score[by_limit].argmax()])].name


def explanation(engine: Engine) -> dict[str, Option]:
    """The options of the last job."""
    options, accounts, sign = engine.state.options, accounts_of(engine.problem), reward_sign(engine.problem)
    return {
        name: Option(
            probability=float(options.probability[action]),
            estimate=sign * float(options.estimate[action]),
            bonus=float(options.bonus[action]),
            priced_usage=float(options.priced_usage[action]),
            barred_by=accounts[barred].name if barred >= 0 else None if barred == ALLOWED else "available",
            on_trial=bool(barred == ALLOWED and options.score[action] == math.inf),
        )
        for action, (name, barred) in enumerate(
            zip(engine.problem.actions, options.barred.tolist(), strict=False)
        )
    }
