"""The reasons for a decision."""

import math

from tightrope.dispatch.core.job import expected_usage, reward_sign
from tightrope.dispatch.core.options import ALLOWED
from tightrope.dispatch.engine import Engine
from tightrope.problem.derived import accounts_of
from tightrope.types import Option


def _account_name(engine: Engine, k: int) -> str:
    """A constraint with `by` is named with the key of the last job."""
    account, state = accounts_of(engine.problem)[k], engine.state
    if (by := account.constraint.by) is None:
        return account.name
    cell = state.job.key_cells[engine.keyed_constraints().index(account.name)]
    return f"{account.name}[{engine.row.directories[by].names[int(state.cells[cell])]}]"


def usage_by_constraint(engine: Engine, option: int) -> dict[str, float]:
    """What an option of the last job would use."""
    job, declines = engine.state.job, option == len(engine.problem.actions)
    names = enumerate(engine.problem.constraints)
    return {name: 0.0 if declines else float(expected_usage(job, c, option)) for c, name in names}


def explanation(engine: Engine) -> dict[str, Option]:
    """The options of the last job."""
    state, sign, reasons = engine.state, reward_sign(engine.problem), {}
    options, names = state.options, [_account_name(engine, k) for k in range(len(state.ledger.accounts))]
    for action, (name, barred) in enumerate(
        zip(engine.problem.actions, options.barred.tolist(), strict=False)
    ):
        charged = state.job.account_of[:, action].tolist()
        reasons[name] = Option(
            probability=float(options.probability[action]),
            estimate=sign * float(options.estimate[action]),
            bonus=float(options.bonus[action]),
            priced_usage=float(options.priced_usage[action]),
            barred_by=names[barred] if barred >= 0 else None if barred == ALLOWED else "available",
            on_trial=bool(barred == ALLOWED and options.score[action] == math.inf),
            usage={names[k]: float(expected_usage(state.job, c, action)) for c, k in enumerate(charged)},
            prices={names[k]: float(state.policy.prices[k]) for k in charged},
        )
    return reasons
