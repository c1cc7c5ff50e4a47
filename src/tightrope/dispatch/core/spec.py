"""The form that the policies' contract takes in dispatch. `policy.py` has the operations of the step."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.table_stats import Finder
from tightrope.problem import Problem
from tightrope.runtime.registry import PolicySpec, PolicyState

Build: TypeAlias = Callable[[Problem, dict[str, Any], Job, int], PolicyState]
"""Takes the problem, the checked settings, the layout of a job, and the room for levels of categories."""
Calibrate: TypeAlias = Callable[[Problem, dict[str, Any]], dict[str, Finder]]
"""Takes the problem and the checked settings. Its finders run in order, except for settings that are stated."""

DispatchSpec: TypeAlias = PolicySpec[Problem, Build, Calibrate]
