"""The constants that a published algorithm is told in advance, which a backtest works out from its table."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from tightrope.jit.state import Floats
from tightrope.problem import Problem


class TableStats(Protocol):
    """Facts about the rows that a backtest plays. A cost counts as a negative reward."""

    @property
    def rounds(self) -> int: ...

    def reward_range(self) -> tuple[float, float]:
        """The lowest reward, and a higher one that none exceeds."""

    def feature_bound(self, intercept: bool) -> float:
        """The greatest length of an action's features."""

    def largest_usage(self) -> dict[str, float]:
        """By constraint. Negative usage is refused."""

    def largest_excess(self) -> dict[str, float]:
        """By constraint: the largest size of usage less allowance."""

    def mean_usage(self) -> Floats:
        """(constraint, action)"""

    def slater_margin(self, bounds: Floats) -> float:
        """The most room that a plan leaves on every account, each in units of its bound."""

    def best_total(self) -> float | None:
        """The reward in hindsight; None if no plan meets the limits."""

    def linear_fit(self) -> tuple[Floats, Floats, float]:
        """Least squares on `action_context`: the reward's weights, the first usage's, and the reward's noise."""


Finder: TypeAlias = Callable[[TableStats, Mapping[str, Any]], Any]
"""Works out one setting, given those that were stated or found before it."""


def horizon_finder(problem: Problem) -> dict[str, Finder]:
    """A log has none: how many of its rows become rounds is known only afterwards."""
    return {} if problem.horizon or problem.data.logged else {"horizon": lambda stats, _: stats.rounds}
