"""What a policy may need of a problem. Each function refuses a problem that lacks it, with the reason."""

from collections.abc import Mapping
from typing import Any, NoReturn

from tightrope.errors import UnfitError
from tightrope.problem import AtMost, Problem
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import context_columns


def refuse(problem: Problem, reason: str) -> NoReturn:
    raise UnfitError(f"policy {problem.policy.name!r} {reason}")


def plain_context(problem: Problem) -> None:
    for kind in ("text", "vector"):
        for column in context_columns(problem, kind):
            refuse(
                problem, f'takes numbers and categories, but context.{column} is "{kind}"; "auto" reads it'
            )


def fixed_ceilings(problem: Problem) -> None:
    """At least one limit, and each a positive number that usage stays under, per round or per run."""
    if not problem.constraints:
        refuse(problem, "needs a limit, and this problem has none")
    for account in accounts_of(problem):
        constraint, key = account.constraint, f"constraints.{account.constraint_name}"
        if not isinstance(constraint, AtMost):
            refuse(problem, f"keeps ceilings only, but {key} is {constraint.key}")
        if constraint.on_calendar:
            refuse(problem, f'has no calendar, but {key} is per "{constraint.per}"')
        if isinstance(account.allowance, str):
            refuse(problem, f"must know each allowance in advance, but {key}.at_most is a column")
        if account.allowance <= 0:
            refuse(problem, f"needs allowances above 0, but {key}.at_most is {account.allowance:g}")


def limits_per(problem: Problem, per: str) -> None:
    for name, constraint in problem.constraints.items():
        if constraint.per != per:
            refuse(problem, f'keeps limits per "{per}", but constraints.{name} is per "{constraint.per}"')


def one_account(problem: Problem) -> None:
    if len(accounts_of(problem)) != 1:
        refuse(problem, f"keeps one limit, but this problem has {len(accounts_of(problem)):,} accounts")


def setting(problem: Problem, settings: Mapping[str, Any], name: str) -> Any:
    """A setting that has no default."""
    if name not in settings:
        refuse(
            problem,
            f"needs policy.{name}; a backtest on a table of every action's outcome works it out, and prints it",
        )
    return settings[name]


def horizon(problem: Problem, settings: Mapping[str, Any]) -> int:
    if "horizon" in settings:
        return int(settings["horizon"])
    return problem.horizon or refuse(problem, "must know the number of rounds: set horizon")
