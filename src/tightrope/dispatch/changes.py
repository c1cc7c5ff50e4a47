"""Moving a live engine to a changed problem, with all that it has spent and learned."""

from collections.abc import Mapping, Sequence

import numpy as np

from tightrope.dispatch import key_tables
from tightrope.dispatch.core import policy
from tightrope.dispatch.core.pending import RETIRED
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError, shown
from tightrope.jit.state import Flags, column
from tightrope.ledger.changes import check_accounts_still_fit, refuse_change
from tightrope.ledger.dormant import identity_of
from tightrope.problem import AtMost, Problem, values
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import key_columns, priced_by_curve


def changed(engine: Engine, problem: Problem) -> Engine:
    """A new engine for `problem` that goes on from `engine`, which is left as it was."""
    old = engine.problem
    problem = _in_the_order_of(old, problem)
    _check_history_still_fits(old, problem)
    _check_new_actions_are_priced(old, problem)
    if (
        old.baseline in old.actions
        and problem.baseline == old.baseline
        and old.baseline not in problem.actions
    ):
        raise InputError(
            f"{shown(old.baseline)} is the baseline; to retire it, change or remove baseline too"
        )
    keys = {name: size for name, size in engine.capacity.keys.items() if name in key_columns(problem)}
    new = Engine(problem, engine.capacity._replace(keys=keys))
    axes = _axes(problem)
    new.go_on_from(engine, {axis: (names, axes[axis]) for axis, names in _axes(old).items()})
    position = {action: index for index, action in enumerate(problem.actions)}
    # RETIRED is -1, so the last entry keeps it what it is.
    moved = np.array([*(position.get(action, RETIRED) for action in old.actions), RETIRED])
    for table in (new.state.pending.slots, new.state.awaiting.slots, new.state.sticky.entries):
        actions = column(table, "action")
        actions[:] = moved[actions]
    policy.move_actions(new.state.policy, moved)
    if old.sticky != problem.sticky:
        column(new.state.sticky.entries, "code")[:] = 0.0
    new.take_over(engine)
    _exchange_keys(engine, new)
    return new


def _exchange_keys(old: Engine, new: Engine) -> None:
    """Put away the keys of constraints that have gone, wake those that are back, and grant what has changed."""
    was, now = ([each for each in accounts_of(engine.problem) if each.constraint.by] for engine in (old, new))
    asleep, live = dict(old.dormant_keys), [identity_of(each) for each in now]
    for seat, account in enumerate(was):
        if account.name not in new.keyed_constraints():
            names = old.row.directories[str(account.constraint.by)].names
            asleep[identity_of(account)] = key_tables.put_away(old.state, seat, names)
    new.dormant_keys = {
        identity: table
        for identity, table in asleep.items()
        if identity in new.dormant.identities
        or (identity not in live and identity.key == "at_most" and key_tables.outlasts_its_period(table))
    }
    allowances = {account.name: account.allowance for account in was}
    for seat, (account, identity) in enumerate(zip(now, live, strict=True)):
        if (table := asleep.get(identity)) is not None:
            numbers = np.array([*map(new.row.directories[str(identity.by)].number_of, table.names)], np.int64)
            new.resize()
            key_tables.copy_lines(table.store, key_tables.lines_of(new.state, seat), slice(None), numbers)
            key_tables.rewind_keys(new.state, accounts_of(new.problem))
        elif allowances.get(account.name, account.allowance) != account.allowance:
            new.calls().read_keys(seat, new.key_accounts().opened(seat), np.zeros((0, 1)))


def without_key(engine: Engine, account: str) -> Engine:
    """A copy without the key of this account, in any constraint on its column. `engine` is left as it was."""
    keys = engine.key_accounts()
    if (found := keys.parse(account)) is None:
        raise InputError(
            f"{shown(account)} is not a key's account, such as 'team[search]' of a constraint with by"
        )
    by, key = keys.directory(found[0]).column, found[1]
    seats = [seat for seat, name in enumerate(engine.key_columns()) if name == by]
    if all(keys.number_of(seat, key) is None for seat in seats):
        raise InputError(f"there is no account {shown(account)}")

    def wanted(seat: int) -> Flags:
        opened = column(key_tables.lines_of(engine.state, seat).accounts, "opened").copy()
        if seat in seats:
            opened[keys.directory(seat).numbers[key]] = False
        return opened

    new, names = engine.keeping_keys(wanted), {f"{keys.constraints[seat]}[{key}]" for seat in seats}
    new.corrections = [each for each in engine.corrections if each.account not in names]
    new.dormant_keys = {
        identity: key_tables.without(table, key) if identity.by == by else table
        for identity, table in engine.dormant_keys.items()
    }
    return new


def _in_the_order_of(old: Problem, new: Problem) -> Problem:
    """Features keep their positions, however a table of them is reordered."""
    for key in ("context", "action_context"):
        was, now = getattr(old, key), getattr(new, key)
        if isinstance(was, Mapping) and isinstance(now, Mapping) and was.keys() == now.keys() and was:
            new = new.replace(**{key: {name: now[name] for name in was}})
    return new


def _axes(problem: Problem) -> dict[str, Sequence[str]]:
    return {
        "action": problem.actions,
        "account": [account.name for account in accounts_of(problem)],
        "constraint": list(problem.constraints),
        "seat": [name for name, constraint in problem.constraints.items() if constraint.by is not None],
        "curve": priced_by_curve(problem),
        "outcome": ["", *(name for name, constraint in problem.constraints.items() if constraint.late)],
    }


def _check_new_actions_are_priced(old: Problem, new: Problem) -> None:
    """A table that names every action but the new one has more likely been forgotten than means 0."""
    known = set(old.actions)
    stayed, added = known.intersection(new.actions), [name for name in new.actions if name not in known]
    for name, constraint in new.constraints.items():
        if isinstance(constraint, AtMost) and not constraint.late and isinstance(constraint.usage, Mapping):
            left_out = [action for action in added if action not in constraint.usage]
            if left_out and stayed <= constraint.usage.keys():
                raise InputError(
                    f"constraints.{name}.usage names every action but the new {left_out[0]!r}, which would be "
                    "free; give its usage, even if that is 0"
                )


def _check_history_still_fits(old: Problem, new: Problem) -> None:
    learned_under = {
        "kind": lambda problem: problem.kind,
        "context": lambda problem: repr(values.plain(problem.context)),
        "the names in action_context": lambda problem: list(problem.action_context),
        "the choice of reward or cost": lambda problem: problem.cost is None,
        "policy.name": lambda problem: problem.policy.name,
        "with a policy of your own, its settings, the actions or the accounts": lambda problem: (
            problem.policy.own and (problem.policy, _axes(problem))
        ),
    }
    for what, read in learned_under.items():
        if read(old) != read(new):  # type: ignore[no-untyped-call]
            refuse_change(what)
    check_accounts_still_fit(old, new)
