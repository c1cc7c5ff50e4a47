"""Problem files, and what a start does when one differs from what the store has."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from tightrope.allocate.allocator import Allocator
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.errors import InputError
from tightrope.loading import load
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.runtime.control import Control
from tightrope.service.journal.follower import Follower
from tightrope.service.stores.store import Line

_log = logging.getLogger("tightrope.service")
_NAME = re.compile(r"\w[\w. -]{0,99}")


class Declared(NamedTuple):
    path: Path
    problem: Problem
    first: Dispatcher | Allocator
    """The policy to begin with, if the store has none of this name."""
    is_saved: bool


def read_problems(paths: Sequence[Path], starts: Sequence[Path] = ()) -> dict[str, Declared]:
    """By policy name. This compiles the step, so that no transaction has to wait for that."""
    start_of = {paths[0].stem if len(paths) == 1 else start.stem: start for start in starts}
    if len(start_of) < len(starts) or start_of.keys() - {path.stem for path in paths}:
        raise InputError("--start takes one saved policy for a problem file; with several, name them alike")
    declared: dict[str, Declared] = {}
    for path in paths:
        if path.stem in declared:
            raise InputError(f"{declared[path.stem].path} and {path} would both be the policy {path.stem!r}")
        problem = Problem.from_file(path).replace(data=None)
        if not _NAME.fullmatch(path.stem):
            raise InputError(f"{path}: its name becomes part of a URL; use letters, digits, '_', '-' and '.'")
        start = start_of.get(path.stem)
        saved = None if start is None else load(start)
        try:
            first = _first(problem, saved)
        except InputError as error:
            raise InputError(f"{path}{f' does not fit {start}' if start else ''}: {error}") from None
        declared[path.stem] = Declared(path, problem, first, saved is not None)
    return declared


def _first(problem: Problem, saved: Dispatcher | Allocator | None) -> Dispatcher | Allocator:
    if problem.functions:
        raise InputError("functions are Python objects, which cannot be sent to a service")
    if saved is not None:
        Control(saved).change_to(problem)
    policy = saved or (Dispatcher if problem.kind == "dispatch" else Allocator).from_problem(problem)
    Control(policy).encoded()  # Refuses a policy that has no stored format.
    Control(policy).compile_all()
    return policy


def load_or_create(declared: Declared, follower: Follower, snapshot_position: int | None) -> None:
    name = follower.name
    if snapshot_position is None:
        follower.create(declared.first, msgspec.json.encode(declared.problem.to_keys()))
        _log.info("policy created", extra={"fields": {"policy": name}})
    else:
        follower.catch_up(snapshot_position)
        if declared.is_saved:
            _log.info("--start is ignored: the store has the policy", extra={"fields": {"policy": name}})
    follower.log_changes("the store")


def apply_file(declared: Declared, follower: Follower, now: float) -> list[Line]:
    """Apply what has changed in a policy's file. Other replicas take it up from the lines returned."""
    served = follower.served
    before = Problem(**msgspec.json.decode(served.declared))
    if before != declared.problem:
        problem = _with_live_limits(follower.name, declared.problem, before, served.policy.problem)
        try:
            served.configure(declared.problem, problem, now)
        except InputError as error:
            raise InputError(
                f"{declared.path} has changed in a way that the stored policy cannot follow: {error}. "
                "Undo the change, or rename the file to serve it as a new policy."
            ) from None
    return follower.take_lines(now)


def _with_live_limits(policy_name: str, new: Problem, old: Problem, live: Problem) -> Problem:
    """A limit that was changed live stays so, until the file changes that allowance."""
    constraints = {name: constraint.to_keys() for name, constraint in new.constraints.items()}
    was, now = ({account.name: account.allowance for account in accounts_of(each)} for each in (old, live))
    for name, keys in constraints.items():
        accounts = [account for account in accounts_of(new) if account.constraint_name == name]
        moved = [account for account in accounts if now.get(account.name) != was.get(account.name)]
        kept = {
            account.name: now[account.name] for account in moved if account.allowance == was[account.name]
        }
        if len(kept) < len(moved):
            fields = {"policy": policy_name, "constraint": name}
            _log.warning("the file's allowance replaces one that was set live", extra={"fields": fields})
        if kept:
            allowances = [kept.get(account.name, account.allowance) for account in accounts]
            keys[new.constraints[name].key] = allowances[0] if accounts[0].name == name else allowances
    return new.replace(constraints=constraints)
