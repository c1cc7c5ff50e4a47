"""An allocate policy in plain Python, and the state through which the one step calls it."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tightrope.allocate.core import operations
from tightrope.allocate.core.functions import account_of_entries
from tightrope.allocate.step import policy
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.errors import DivergedError, InputError
from tightrope.jit.state import Floats, column
from tightrope.problem import custom


class RoundView:
    """The latest round whose row has been seen, with N variables and K accounts. Every array is a copy.

    An account's *excess* is its usage above a ceiling, or below a floor: g(x), to be kept at 0 or less.
    """

    def __init__(self, current: Round, number: int) -> None:
        self._current = current
        self.round = number
        """The round being decided or learned from, from 1."""
        self.lower, self.upper = current.domain.lower.copy(), current.domain.upper.copy()
        self.balances: Floats = column(current.ledger.accounts, "balance").copy()

    def cost(self, x: ArrayLike) -> float:
        """The round's cost at the allocation `x`."""
        return float(operations.cost_at(self._functions(), self._point(x)))

    def cost_gradient(self, x: ArrayLike) -> Floats:
        """(N,) the cost's gradient at `x`."""
        gradient = np.zeros(len(self.lower))
        operations.cost_gradient(self._functions(), self._point(x), gradient)
        return gradient

    def excess(self, x: ArrayLike) -> Floats:
        """(K,) each account's excess at `x`."""
        functions, point = self._functions(), self._point(x)
        return np.array([operations.excess_at(functions, k, point) for k in range(len(self.balances))], float)

    def excess_gradients(self, x: ArrayLike) -> Floats:
        """(K, N) the gradient of each account's excess at `x`."""
        tangents = operations.tangents_at(self._functions(), self._point(x))
        accounts, gradients = account_of_entries(tangents), np.zeros((len(self.balances), len(self.lower)))
        np.add.at(gradients, (accounts, tangents.variables), tangents.signs[accounts] * tangents.usage)
        return gradients

    def project(self, x: ArrayLike) -> Floats:
        """The point of the domain that is nearest to `x`."""
        point = self._point(x)
        operations.project(self._current.domain, point, point)
        return point

    def step(self, x: ArrayLike, slope: ArrayLike, prices: ArrayLike, size: float) -> Floats:
        """The y of the domain with the least `slope @ y + prices @ excess(y) + |y - x|**2 / (2 * size)`."""
        point, sizes = self._point(x), self._point(np.broadcast_to(size, self.lower.shape))
        weights = custom.numbers_from("a step's prices", prices, len(self.balances), "account")
        operations.step(
            self._functions(), self._current.domain, point, self._point(slope), weights, sizes, point
        )
        return point

    def _point(self, x: ArrayLike) -> Floats:
        return custom.numbers_from("a policy", x, len(self.lower), "variable")

    def _functions(self) -> Any:
        return self._current.functions


class _BeforeAnyRow(RoundView):
    def _functions(self) -> Any:
        raise InputError('with known = "after", a policy has seen no cost or limit when it first chooses')


class AllocatePolicy(custom.OwnPolicy, ABC):
    """Subclass this to try an allocate policy of your own. Variables and accounts are numbered from 0.

    Parameters
    ----------
    problem
        The `Problem` that is being run.
    random
        A NumPy generator that follows the problem's seed. Any further arguments of a subclass are its
        settings.

    Examples
    --------
    >>> import tightrope as tr
    >>> class Middle(tr.AllocatePolicy):
    ...     def choose(self, seen):
    ...         return (seen.lower + seen.upper) / 2
    >>> tr.Allocator({"east": (0, 10)}, cost="price_{variable}", policy=Middle).decide().allocation
    {'east': 5.0}
    """

    kind = "allocate"

    @abstractmethod
    def choose(self, seen: RoundView) -> ArrayLike:
        """The allocation: one number for each variable.

        Parameters
        ----------
        seen
            This round's functions if they are known before, and else the last round's.
        """

    def learn(self, seen: RoundView, allocation: Floats) -> None:
        """The round has been paid for, at this allocation: the domain or a hard limit may have moved it.

        Parameters
        ----------
        seen
            That round's functions.
        allocation
            What was allocated.
        """


class Own(NamedTuple):
    instance: AllocatePolicy
    """Not a number, which makes the step run as plain Python."""
    prices: Floats
    known_before: bool


def build(model: Model, settings: dict[str, Any]) -> Own:
    problem = model.problem
    instance = custom.start(problem, settings)
    return Own(instance, np.zeros(model.account_count), problem.known == "before")


@policy.choose.register(Own)
def _choose(state: Own, current: Round) -> None:
    played, source = int(current.ledger.clock[0].rounds), f"{type(state.instance).__name__}.choose"
    seen = (RoundView if played or state.known_before else _BeforeAnyRow)(current, played + 1)
    chosen = custom.numbers_from(source, state.instance.choose(seen), len(current.allocation), "variable")
    if not np.isfinite(chosen).all():
        raise DivergedError(f"{source} gave an infinite allocation")
    operations.project(current.domain, chosen, current.allocation)
    state.prices[:] = custom.prices_of(state.instance, len(state.prices))


@policy.update.register(Own)
def _update(state: Own, current: Round) -> None:
    state.instance.learn(RoundView(current, int(current.ledger.clock[0].rounds)), current.allocation.copy())
    state.prices[:] = custom.prices_of(state.instance, len(state.prices))


POLICY = AllocateSpec(
    build, settings=lambda model: model.problem.policy.unchecked(), takes_moving_bounds=True
)
