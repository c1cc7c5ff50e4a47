"""Decisions made one at a time, learned from as they go, and kept inside running limits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tightrope.allocate.allocator import Allocator
    from tightrope.allocate.policies.custom import AllocatePolicy
    from tightrope.backtesting.api import backtest
    from tightrope.client import Client
    from tightrope.dispatch.dispatcher import Dispatcher
    from tightrope.dispatch.policies.custom import DispatchPolicy
    from tightrope.errors import InputError, NotPendingError, ServiceError, UnfitError
    from tightrope.loading import load
    from tightrope.offline_learning import warm_start
    from tightrope.policy_checks.api import check_policy
    from tightrope.problem import AtLeast, AtMost, Ball, Box, Cost, Exactly, Problem, Product, Simplex
    from tightrope.sweeps.api import compare

__all__ = [
    "AllocatePolicy",
    "Allocator",
    "AtLeast",
    "AtMost",
    "Ball",
    "Box",
    "Client",
    "Cost",
    "DispatchPolicy",
    "Dispatcher",
    "Exactly",
    "InputError",
    "NotPendingError",
    "Problem",
    "Product",
    "ServiceError",
    "Simplex",
    "UnfitError",
    "backtest",
    "check_policy",
    "compare",
    "load",
    "warm_start",
]

# Names load on first use, so that the command line starts quickly and a live policy needs no Polars.
_HOMES = {
    "AllocatePolicy": "allocate.policies.custom",
    "Allocator": "allocate.allocator",
    "Client": "client",
    "DispatchPolicy": "dispatch.policies.custom",
    "Dispatcher": "dispatch.dispatcher",
    "InputError": "errors",
    "NotPendingError": "errors",
    "ServiceError": "errors",
    "UnfitError": "errors",
    "backtest": "backtesting.api",
    "check_policy": "policy_checks.api",
    "compare": "sweeps.api",
    "load": "loading",
    "warm_start": "offline_learning",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tightrope' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"tightrope.{_HOMES.get(name, 'problem')}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
