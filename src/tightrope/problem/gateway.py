"""The names on which a gateway's problem file and the plug-in for LiteLLM agree."""

from tightrope.problem.statement import Problem

AVAILABLE = "offered_{action}"
HOLD = "hold_{action}"
OTHER = "other"
"""The action that stands for every model that the problem does not list."""


def budgets_in_dollars(problem: Problem) -> list[str]:
    """The constraints that the plug-in bills; none, unless the problem is a gateway's."""
    if problem.available != AVAILABLE:
        return []
    return [name for name, each in problem.constraints.items() if each.late and each.hold == HOLD]
