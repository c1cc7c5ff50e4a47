"""Pick a vector each round, at the least cost, inside limits that hold over time."""

from tightrope.allocate.allocator import Allocator
from tightrope.types import AllocationDecision

Decision = AllocationDecision

__all__ = ["Allocator", "Decision"]
