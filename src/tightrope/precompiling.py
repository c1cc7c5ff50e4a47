"""Compile beforehand all that some problems can call, so that no later process has to.

Compiled code depends on the types in a state, and not on its sizes or values. So a new policy and an empty table
show all that is needed.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from tightrope import offline_learning
from tightrope.allocate.allocator import Allocator
from tightrope.backtesting.api import replay_class
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError
from tightrope.jit import stock
from tightrope.jit.kernels import Variant, noting_variants
from tightrope.problem import Problem
from tightrope.runtime.control import Control


class Needs(NamedTuple):
    variants: list[Variant]
    no_backtest: str | None
    """Why the problem cannot be backtested as it stands, if it cannot."""


class Stocked(NamedTuple):
    compiled: int
    found: int
    """How many entries were in the cache already."""
    levels: list[str]
    folder: Path
    size: int
    """Of all that is in the folder, in bytes."""


def needs_of(problem: Problem) -> Needs:
    """It compiles next to nothing, so every problem can be checked before the long work starts."""
    no_backtest = None
    with noting_variants() as variants:
        live = (Dispatcher if problem.kind == "dispatch" else Allocator).from_problem(problem)
        Control(live).compile_all()
        if problem.kind == "dispatch":
            offline_learning.bind_ahead(Engine(problem))
        try:
            replay_class(problem).bind_ahead(problem)
        except InputError as refusal:
            no_backtest = str(refusal)
    return Needs(list(dict.fromkeys(variants)), no_backtest)


def fill_cache(needs: Iterable[Needs], starting: Callable[[str, int, int], None]) -> Stocked:
    """`starting` is told of each entry that must be compiled: its name, its number, and their count."""
    folder = stock.folder()
    variants = dict.fromkeys(variant for each in needs for variant in each.variants)
    missing = {variant: paths for variant in variants if (paths := stock.missing_files(variant))}
    for number, (variant, paths) in enumerate(missing.items(), 1):
        starting(variant.function.__name__.strip("_"), number, len(missing))
        stock.add(variant, paths)
    size = sum(path.stat().st_size for kind in ("*.nbc", "inner/*") for path in folder.glob(kind))
    return Stocked(len(missing), len(variants) - len(missing), stock.levels(), folder, size)
