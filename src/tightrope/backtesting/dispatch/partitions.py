"""Limits that hold for each key, or in each window, as groups of rows with an allowance each."""

import numpy as np

from tightrope.backtesting.result import Result, allowance_of
from tightrope.backtesting.rounds import calendar_periods
from tightrope.backtesting.yardsticks.grouped import Partition
from tightrope.dispatch.engine import Engine
from tightrope.jit.binding import load_all
from tightrope.jit.state import Floats, Ints, column
from tightrope.problem import Constraint, Problem
from tightrope.problem.derived import accounts_of
from tightrope.problem.periods import length_of
from tightrope.tables.reader import Played


def partitions_of(engine: Engine, result: Result, played: Played) -> list[Partition]:
    """One for each constraint with `by` or `rolling`. `played` must be the whole run, not a sample."""
    job, constraints, partitions = engine.state.job, list(engine.problem.constraints.items()), []
    stated = load_all(job.allowance, played.cells)[:, 0] if len(job.by_curve) else played.cells
    for c in job.by_curve.tolist():
        (name, rule), k = constraints[c], int(job.account_of[c, 0])
        names, owner = [name], np.zeros(len(stated), np.int64)
        if rule.by is not None:
            cell = job.key_cells[engine.state.keys.seat_of[c]]
            numbers, owner = np.unique(played.cells[:, cell].astype(np.int64), return_inverse=True)
            keys = engine.row.directories[rule.by].names
            names = [f"{name}[{keys[number]}]" for number in numbers.tolist()]
        stretches = _stretches(rule, played.times)
        _, first, group = np.unique(
            owner if stretches is None else stretches * len(names) + owner,
            return_index=True,
            return_inverse=True,
        )
        if rule.per == "round":
            limits = np.bincount(group, rule.sign * stated[:, k] * played.plays).astype(float)
        elif rule.on_calendar and stretches is None:
            limits = rule.sign * np.array([result.constraints[account].allowance for account in names])
        else:
            # An allowance that changes within a period was rightly spent up to its largest value.
            limits = np.full(len(first), -np.inf)
            np.maximum.at(limits, group, rule.sign * stated[:, k] + rule.overdraft * rule.rolling)
        carries = rule.on_calendar and stretches is None
        partitions.append(Partition(c, k, group, limits, owner[first], names, rule.rolling, carries))
    return partitions


def _stretches(rule: Constraint, times: Floats | None) -> Ints | None:
    """Each row's window or period; None if allowance can move from one to the next."""
    if times is None or not rule.on_calendar:
        return None
    if rule.rolling:
        # A limit that holds in every window holds in these, which lie end to end.
        return np.array((np.maximum.accumulate(times) - times[0]) // length_of(rule.per).size, np.int64)
    if rule.carry or rule.overdraft:
        return None
    return np.searchsorted(calendar_periods(times, rule)[0], np.arange(len(times)), "right")


def pooled_allowances(engine: Engine, result: Result, played: Played, partitions: list[Partition]) -> Floats:
    """(K,) each account's total over the run, with all the keys of a constraint as one account."""
    allowances = np.array([allowance_of(result, account.name) for account in accounts_of(engine.problem)])
    for k, account in enumerate(accounts_of(engine.problem)):
        rule, keys = account.constraint, result.keys.get(account.name)
        if rule.rolling and played.times is not None:
            windows = np.ptp(played.times) // length_of(rule.per).size + 1
            most = load_all(engine.state.job.allowance, played.cells)[:, 0, k].max() + rule.overdraft
            allowances[k] = windows * most * (1 if keys is None else keys.keys)
    signs = column(engine.state.ledger.rules, "sign")
    for partition in partitions:
        allowances[partition.account] = signs[partition.account] * partition.limits.sum()
    return allowances


def pooling(
    problem: Problem, figures: list[str], kept: list[str], partitions: list[Partition]
) -> tuple[dict[str, list[str]], list[str]]:
    """By figure, the constraints that it does not keep in full; and notes that say so.

    The figures that are `kept` have kept every one of the partitions.
    """
    names, rules = list(problem.constraints), problem.constraints
    keyed, rolling = (
        [name for name in names if rules[name].by],
        [name for name in names if rules[name].rolling],
    )
    pooled = {
        figure: [name for name in names if name in rolling or (name in keyed and figure not in kept)]
        for figure in figures
    }
    loose = [
        f"the {figure.replace('_', ' ')}".replace("the hind", "hind")
        for figure in figures
        if figure not in kept
    ]
    carried = [names[each.constraint] for each in partitions if each.carries]
    remarks = [
        (
            keyed and loose,
            f"For {' and '.join(loose)}, the keys of {', '.join(keyed)} are pooled: one key may use another's "
            "allowance, which a policy cannot. So that may be too good.",
        ),
        (
            rolling,
            f"Hindsight and the yardsticks do not keep the rolling limit {', '.join(rolling)} in every window: "
            + (
                "the fixed mix keeps its total, and hindsight windows that lie end to end"
                if kept
                else "only its total"
            )
            + ". So they may be too good.",
        ),
        (
            carried,
            f"Hindsight and the yardsticks spend each key's allowance of {', '.join(carried)} as one total over "
            "all its periods, which a policy cannot.",
        ),
        (
            problem.sticky,
            f"Hindsight and the yardsticks choose for each job alone, not by {problem.sticky} (sticky).",
        ),
    ]
    notes = [remark for applies, remark in remarks if applies and figures]
    return {figure: constraints for figure, constraints in pooled.items() if constraints}, notes
