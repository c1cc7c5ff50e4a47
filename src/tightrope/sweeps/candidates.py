"""The policies of a comparison, one candidate for each combination of settings."""

import json
import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from tightrope.allocate.building import new_policy
from tightrope.allocate.step.model import Model
from tightrope.errors import InputError, UnfitError, hint, shown
from tightrope.problem import Problem, checks
from tightrope.problem.custom import policy_file
from tightrope.problem.policy_index import policies_of
from tightrope.problem.settings import PolicyChoice, parse_policy
from tightrope.research.allocate.parts.settings import NeedsTableError
from tightrope.sweeps.cache import digest_beside
from tightrope.sweeps.problems import World

MOST_CANDIDATES = 1_000


class Candidate(NamedTuple):
    label: str
    keys: dict[str, Any]
    """The problem's `policy`."""
    identity: str | None
    """Differs whenever its settings or code do. None for a class, which may depend on anything."""

    @property
    def kernel(self) -> str | None:
        """Candidates with the same one run the same compiled code; None for plain Python."""
        return name if isinstance(name := self.keys["name"], str) else None


DEFAULT = Candidate("auto", {"name": "auto"}, "auto {}")


def built_in(kind: str) -> list[str]:
    """`auto` first, so that the others are set against it."""
    return sorted(policies_of(kind), key=lambda name: (name != "auto", name))


def chosen_policy(stated: object) -> tuple[PolicyChoice, str]:
    """A policy as a user names it; and, if that is by its file, a digest of its code."""
    choice, known = parse_policy("policy", stated), dict.fromkeys(built_in("dispatch") + built_in("allocate"))
    if file := policy_file(choice.name):
        return parse_policy("policy", {**choice.settings, "name": file.load()}), digest_beside(file)
    if choice.own is None and choice.name not in known:
        raise InputError(f"there is no policy {choice.name!r}; {hint(choice.name, known)}")
    return choice, ""


def candidates_of(problem: Problem, policies: Any, settings: Any) -> list[Candidate]:
    if policies is None:
        policies = [*built_in(problem.kind), *filter(None, [problem.policy.own])]
    if not isinstance(policies, list | tuple) or not policies:
        raise InputError(f"policies must be a list of at least one policy, not {shown(policies)}")
    grids, candidates, names = checks.table("settings", settings or {}), dict[str, Candidate](), []
    for stated in policies:
        choice, code = chosen_policy(stated)
        names.append(choice.name)
        # The problem's own settings belong to its own policy.
        inherited = problem.policy.settings if problem.policy.name == choice.name else {}
        for varied in _combinations(f"settings.{choice.name}", grids.get(choice.name, {})):
            own = {**choice.settings, **varied}
            label = " ".join([choice.name, *(f"{key}={_as_text(value)}" for key, value in own.items())])
            if label in candidates:
                raise InputError(f"the policy {label} is named twice")
            every = dict(sorted({**inherited, **own}.items()))
            identity = f"{choice.name}{code} {every}" if code or not choice.own else None
            candidates[label] = Candidate(label, {"name": choice.own or choice.name, **every}, identity)
            checks.at_most_so_many("policies x settings", len(candidates), MOST_CANDIDATES)
    for name in grids.keys() - set(names):
        raise InputError(f"there are settings for {name!r}, which is not compared; {hint(name, names)}")
    return list(candidates.values())


def misfit(world: World, candidate: Candidate) -> str | None:
    """Why the policy does not fit, as far as that shows before a run. A wrong setting is an error."""
    try:
        problem = world.problem.replace(policy=candidate.keys)
        if problem.kind == "allocate":
            new_policy(Model(problem))
        else:
            world.replay.row_of(problem)
    except NeedsTableError:
        pass
    except UnfitError as error:
        return str(error)
    return None


def _combinations(key: str, grid: object) -> Iterator[dict[str, Any]]:
    lists = checks.table(key, grid)
    for name, values in lists.items():
        if name == "name" or not isinstance(values, list | tuple) or not values:
            raise InputError(f"{key}.{name} must list the values of a setting to try, not be {shown(values)}")
    checks.at_most_so_many(key, math.prod(map(len, lists.values())), MOST_CANDIDATES)
    for values in product(*lists.values()):
        yield dict(parse_policy(key, dict(zip(lists, values, strict=True))).settings)


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}={_as_text(entry)}" for key, entry in value.items()) + "}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=repr)
