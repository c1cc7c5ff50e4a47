"""The row being decided, as policies and the ledger see it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tightrope.jit.binding import Bound, bind, load
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Flags, Floats, Ints
from tightrope.numerics.symmetric import copy
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import (
    available_terms,
    context_columns,
    hold_terms,
    per_action,
    priced_by_curve,
    usage_terms,
)
from tightrope.rows.arguments import CONTEXT_ARRAY
from tightrope.rows.categories import category_code
from tightrope.rows.fields import RowFormat
from tightrope.rows.text import TEXT_CELLS

NO_BASELINE = -1


class Job(NamedTuple):
    """With A actions, C constraints and K accounts."""

    context: Floats
    """The numbers, the categories' codes, the vectors, and one action's `action_context`. NaN is empty."""
    numbers: int
    categories: int
    vectors: Ints
    """Where each vector or hashed text starts in `context`, and lastly where `action_context` does."""
    action_context: Bound
    """(feature, A)"""
    available: Bound
    """(1, A)"""
    allowance: Bound
    """(1, K)"""
    charge: Bound
    """(C, A) what the ledger takes on deciding: the usage or, if that is late, the hold."""
    expected: Floats
    """(C, A) the late usage that the policy expects."""
    account_of: Ints
    """(C, A)"""
    each: Flags
    late: Flags
    has_hold: Flags
    decline_reward: float
    key_cells: Ints
    """For each constraint with `by`, the cell that has the key's number."""
    by_curve: Ints
    """The constraints with `by` or `rolling`."""
    period_seen: Floats
    period_left: Floats
    """(C,) for those: the shares of the period's traffic that have been watched, and that are to come."""
    planned: Floats
    """(C,) for those: the usage that the policy expects of a job like this account's, at its price."""
    rated: Bound
    """(1, 1): will this job's reward come?"""
    baseline: Ints
    """One number: the action of today's routing, or NO_BASELINE."""
    has_baseline: bool
    baseline_cell: int
    action_codes: Floats
    """If the baseline is a column: each action's name, as a category."""


def new_job(problem: Problem, row: RowFormat, lengths: Sequence[int] = ()) -> Job:
    """Lay out a problem's job. `row` must be new, so that the context takes its first cells.

    Texts come before vectors. A vector has no cells until `lengths` has its length.
    """
    if isinstance(problem.context, int):
        row.add(CONTEXT_ARRAY, "array", "context", optional=True, width=problem.context)
    for column in context_columns(problem, "number"):
        row.add(column, "number", "context", optional=True)
    numbers = row.width
    for column in context_columns(problem, "category"):
        row.add(column, "category", "context", optional=True)
    categories = row.width - numbers
    vectors = [row.width]
    for column in context_columns(problem, "text"):
        row.add(column, "text", "context", optional=True, width=TEXT_CELLS)
        vectors.append(row.width)
    for vector, column in enumerate(context_columns(problem, "vector")):
        row.add(column, "vector", "context", optional=True, width=lengths[vector] if lengths else 0)
        vectors.append(row.width)

    actions, constraints = len(problem.actions), problem.constraints
    features = [
        (key := f"action_context.{name}", per_action(problem, key, value))
        for name, value in problem.action_context.items()
    ]
    charges = [
        (f"constraints.{name}.hold", hold_terms(problem, name))
        if constraint.late
        else (f"constraints.{name}.usage", usage_terms(problem, name))
        for name, constraint in constraints.items()
    ]
    account_of = np.zeros((len(constraints), actions), np.int64)
    position = {name: c for c, name in enumerate(constraints)}
    for k, account in enumerate(accounts_of(problem)):
        account_of[
            position[account.constraint_name], slice(None) if account.item is None else account.item
        ] = k
        if isinstance(account.allowance, str):
            if account.constraint.by is not None and account.constraint.hard:
                row.not_negative.add(
                    account.allowance
                )  # It would build a debt for as long as the key is idle.
            row.add(
                account.allowance, "number", f"constraints.{account.constraint_name}.{account.constraint.key}"
            )
    allowances = [account.allowance for account in accounts_of(problem)]
    usual = problem.baseline
    is_column = usual is not None and usual not in problem.actions
    return Job(
        context=np.zeros(vectors[-1] + len(features)),
        numbers=numbers,
        categories=categories,
        vectors=np.array(vectors, np.int64),
        action_context=bind(features, actions, row, optional=True),
        available=bind([("available", available_terms(problem))], actions, row, kind="flag"),
        allowance=bind([("constraints", allowances)], len(allowances), row),
        charge=bind(charges, actions, row),
        expected=np.zeros((len(constraints), actions)),
        account_of=account_of,
        each=np.array([constraint.each for constraint in constraints.values()], np.bool_),
        late=np.array([constraint.late for constraint in constraints.values()], np.bool_),
        has_hold=np.array([constraint.hold is not None for constraint in constraints.values()], np.bool_),
        decline_reward=reward_sign(problem) * (problem.decline_value or 0.0),
        key_cells=np.array(
            [
                row.add(each.by, "key", f"constraints.{name}.by")
                for name, each in constraints.items()
                if each.by
            ],
            np.int64,
        ),
        by_curve=np.array([position[name] for name in priced_by_curve(problem)], np.int64),
        period_seen=np.zeros(len(constraints)),
        period_left=np.zeros(len(constraints)),
        planned=np.zeros(len(constraints)),
        rated=bind([("rated", [problem.rated or 1.0])], 1, row, kind="flag"),
        baseline=np.array([problem.actions.index(usual) if usual in problem.actions else NO_BASELINE]),
        has_baseline=usual is not None,
        baseline_cell=row.add_choice(usual, problem.actions, "baseline (not being an action)")
        if usual and is_column
        else 0,
        action_codes=np.array([category_code(action) for action in problem.actions if is_column], np.float64),
    )


def reward_sign(problem: Problem) -> float:
    """Policies always maximise, so a cost reaches them negated."""
    return 1.0 if problem.cost is None else -1.0


@inlined
def read_job(job: Job, cells: Floats) -> None:
    copy(job.context, cells[: job.vectors[-1]])
    load(job.action_context, cells)
    load(job.available, cells)
    load(job.allowance, cells)
    load(job.charge, cells)
    load(job.rated, cells)
    if len(job.action_codes):
        job.baseline[0] = NO_BASELINE
        for action in range(len(job.action_codes)):
            if job.action_codes[action] == cells[job.baseline_cell]:
                job.baseline[0] = action
    for i in range(len(job.charge.sources)):
        c, action = job.charge.sources[i, 0], job.charge.sources[i, 1]
        if job.late[c] and job.charge.values[c, action] < 0.0:
            # A negative hold would lend the account money that it may never get.
            job.charge.values[c, action] = 0.0


@inlined
def focus(job: Job, action: int) -> None:
    """Complete the context with one action's own features."""
    start = job.vectors[-1]
    for feature in range(len(job.action_context.values)):
        job.context[start + feature] = job.action_context.values[feature, action]


@inlined
def expected_usage(job: Job, c: int, action: int) -> float:
    usage: float = job.expected[c, action] if job.late[c] else job.charge.values[c, action]
    return usage


@inlined
def usage_size(job: Job, c: int) -> float:
    """How large the job is: its mean usage over all actions."""
    total = 0.0
    for action in range(job.account_of.shape[1]):
        total += abs(expected_usage(job, c, action))
    return total / int(job.account_of.shape[1])
