"""The form that the policies' contract takes in allocate. `policy.py` has the operations of the step."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tightrope.allocate.step.model import Model
from tightrope.jit.state import Floats, Ints
from tightrope.runtime.registry import PolicySpec, PolicyState

Build: TypeAlias = Callable[[Model, dict[str, Any]], PolicyState]
"""Takes the laid-out problem and the checked settings."""
Calibrate: TypeAlias = Callable[[Model, Floats, Ints], dict[str, float]]
"""Takes a table of cells and the order in which its rows are played. Returns settings that are not stated."""

AllocateSpec: TypeAlias = PolicySpec[Model, Build, Calibrate]
