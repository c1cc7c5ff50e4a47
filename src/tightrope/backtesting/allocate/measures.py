"""The measures of the literature on online convex optimisation with long-term constraints."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tightrope.allocate.core.domain import NoSets
from tightrope.allocate.core.functions import account_of_entries
from tightrope.allocate.solvers.per_round_optimum import optima_of
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.backtesting.result import AccountMeasures, Measures
from tightrope.jit.binding import load_all
from tightrope.jit.state import Floats, Ints
from tightrope.problem.derived import accounts_of

_NUMBERS_PER_CHUNK = 1_000_000


def has_own_optima(model: Model) -> bool:
    """A round's own optimum knows nothing of whole numbers, start-ups or penalties."""
    penalties = (rule.penalty for rule in model.problem.constraints.values())
    return not (len(model.whole) or len(model.start_up) or any(penalties))


def measures(
    engine: Engine, resolving: Engine | None, hindsight: float | None, table: Floats, order: Ints
) -> Measures:
    optima = None if resolving is None or not has_own_optima(engine.model) else optima_of(resolving)
    variation, exact = _constraint_variation(engine.model, table, order)
    return replace(
        own_measures(engine),
        dynamic_regret=None if optima is None else engine.total_cost - float(optima.cost),
        regret=None if hindsight is None else engine.total_cost - hindsight,
        path_length=None if optima is None else float(optima.path_length),
        constraint_variation=variation,
        constraint_variation_is_exact=exact,
    )


def own_measures(engine: Engine) -> Measures:
    """Those that need no yardstick."""
    state, accounts, lost = engine.state, {}, {}
    kept = zip(accounts_of(engine.model.problem), state.current.ledger.accounts, state.tallies, strict=True)
    for terms, account, tally in kept:
        accounts[terms.name] = AccountMeasures(
            signed_violation=float(terms.constraint.sign * (account.used - account.allowed)) + 0.0,
            hard_violation=float(tally.hard_violation),
            peak_backlog=float(account.peak_backlog),
            mean_backlog=float(tally.backlog / engine.rounds),
        )
        if terms.constraint.penalty is not None:
            lost[terms.name] = float(account.lost)
    return Measures(
        dynamic_regret=None,
        regret=None,
        path_length=None,
        constraint_variation=None,
        constraint_variation_is_exact=False,
        constraints=accounts,
        lost=lost,
    )


def _constraint_variation(model: Model, table: Floats, order: Ints) -> tuple[float | None, bool]:
    """The sum over rounds of the largest change in the vector of excesses, and whether it is exact.

    Each account's own largest change is at a corner of the box. With several accounts whose usage moves,
    the corner that is worst for all of them together is hard to find, so their own are taken: a bound.
    """
    if model.functions.curved_limits or (changes := changes_of_limits(model, table, order)) is None:
        return None, False
    total, most_moving = 0.0, 0
    for sizes, moving in changes:
        total, most_moving = total + float(np.linalg.norm(sizes, axis=1).sum()), max(most_moving, moving)
    return total, most_moving <= (1 if isinstance(model.domain.sets, NoSets) else 0)


def changes_of_limits(model: Model, table: Floats, order: Ints) -> Iterator[tuple[Floats, int]] | None:
    """For each stretch of rounds: the most that each excess changed, and the most accounts whose usage moved at once.

    None if the domain or a limit's curved terms move.
    """
    curves = (
        Model(model.problem.replace(cost=None, ahead=None, forecast=None))
        if model.functions.curved_limits
        else None
    )
    if (
        curves
        and (
            curves.functions.bound.sources[:, 1] >= curves.places.usage + len(curves.functions.limits.usage)
        ).any()
    ):
        return None
    return None if len(model.bounds.variables) else _changes(model, table, order)


def _changes(model: Model, table: Floats, order: Ints) -> Iterator[tuple[Floats, int]]:
    limits, domain = model.functions.limits, model.domain
    accounts, per_round = (
        account_of_entries(limits),
        [a.constraint.per == "round" for a in accounts_of(model.problem)],
    )
    middles, radii = (
        ((domain.lower + domain.upper) / 2)[limits.variables],
        domain.widths[limits.variables] / 2,
    )
    chunk = max(1, _NUMBERS_PER_CHUNK // model.functions.bound.values.size)
    for start in range(0, len(order) - 1, chunk):
        values = load_all(model.functions.bound, table[order[start : start + chunk + 1]])[:, 0]
        _, _, allowances, usage = model.split(np.diff(values, axis=0))
        at_middle, swing = -allowances * per_round, np.zeros(allowances.shape)
        np.add.at(at_middle.T, accounts, (usage * middles).T)
        np.add.at(swing.T, accounts, (np.abs(usage) * radii).T)
        yield np.abs(at_middle) + swing, int(np.count_nonzero(swing, axis=1).max())
