"""Decisions made one at a time, learned from as they go, and kept inside running limits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tightrope.allocate.allocator import Allocator
    from tightrope.allocate.policies.custom import AllocatePolicy, RoundView
    from tightrope.backtesting.api import backtest
    from tightrope.backtesting.result import (
        AccountMeasures,
        Interval,
        LogEstimates,
        Measures,
        Periods,
        Result,
        Yardstick,
    )
    from tightrope.client import AsyncClient, Client
    from tightrope.dispatch.dispatcher import Dispatcher
    from tightrope.dispatch.policies.custom import Choice, DispatchPolicy, JobView
    from tightrope.errors import InputError, NotPendingError, ServiceError, UnfitError
    from tightrope.loading import load
    from tightrope.offline_learning import warm_start
    from tightrope.policy_checks.api import check_policy
    from tightrope.problem import (
        AtLeast,
        AtMost,
        Ball,
        Box,
        Constraint,
        Cost,
        Exactly,
        Problem,
        Product,
        Simplex,
    )
    from tightrope.service.messages import PastDecision
    from tightrope.sweeps.api import compare
    from tightrope.sweeps.comparison import Comparison
    from tightrope.types import (
        AccountStatement,
        AllocationDecision,
        Correction,
        Decision,
        Explanation,
        KeySummary,
        Option,
    )

__all__ = [
    "AccountMeasures",
    "AccountStatement",
    "AllocatePolicy",
    "AllocationDecision",
    "Allocator",
    "AsyncClient",
    "AtLeast",
    "AtMost",
    "Ball",
    "Box",
    "Choice",
    "Client",
    "Comparison",
    "Constraint",
    "Correction",
    "Cost",
    "Decision",
    "DispatchPolicy",
    "Dispatcher",
    "Exactly",
    "Explanation",
    "InputError",
    "Interval",
    "JobView",
    "KeySummary",
    "LogEstimates",
    "Measures",
    "NotPendingError",
    "Option",
    "PastDecision",
    "Periods",
    "Problem",
    "Product",
    "Result",
    "RoundView",
    "ServiceError",
    "Simplex",
    "UnfitError",
    "Yardstick",
    "backtest",
    "check_policy",
    "compare",
    "load",
    "warm_start",
]

# Names load on first use, so that the command line starts quickly and a live policy needs no Polars.
_NAMES_IN = {
    "allocate.allocator": ["Allocator"],
    "allocate.policies.custom": ["AllocatePolicy", "RoundView"],
    "backtesting.api": ["backtest"],
    "backtesting.result": [
        "AccountMeasures",
        "Interval",
        "LogEstimates",
        "Measures",
        "Periods",
        "Result",
        "Yardstick",
    ],
    "client": ["AsyncClient", "Client"],
    "dispatch.dispatcher": ["Dispatcher"],
    "dispatch.policies.custom": ["Choice", "DispatchPolicy", "JobView"],
    "errors": ["InputError", "NotPendingError", "ServiceError", "UnfitError"],
    "loading": ["load"],
    "offline_learning": ["warm_start"],
    "policy_checks.api": ["check_policy"],
    "problem": [
        "AtLeast",
        "AtMost",
        "Ball",
        "Box",
        "Constraint",
        "Cost",
        "Exactly",
        "Problem",
        "Product",
        "Simplex",
    ],
    "service.messages": ["PastDecision"],
    "sweeps.api": ["compare"],
    "sweeps.comparison": ["Comparison"],
    "types": [
        "AccountStatement",
        "AllocationDecision",
        "Correction",
        "Decision",
        "Explanation",
        "KeySummary",
        "Option",
    ],
}
_HOMES = {name: module for module, names in _NAMES_IN.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tightrope' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"tightrope.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
