"""Settings that stand for knowledge of the whole run, which a backtest works out and a live policy is told."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from tightrope.allocate.step.model import Model
from tightrope.errors import UnfitError
from tightrope.jit.state import Floats, Ints
from tightrope.numerics.schedules import packed_schedule
from tightrope.problem import checks, values
from tightrope.problem.settings import Checks, Schedule, schedule

Measure: TypeAlias = Callable[[Model, Floats, Ints], float | None]
"""Takes a table of cells and the order in which its rows are played."""

START: Checks = {"start": values.frozen}
START_AND_HORIZON: Checks = START | {"horizon": partial(checks.whole, least=1)}
ALPHA: Checks = {"alpha": partial(schedule, check=checks.positive)}
STEPS: Checks = START_AND_HORIZON | {"step": checks.positive, "dual_step": checks.positive}


class NeedsTableError(UnfitError):
    """A setting is missing that a backtest would work out."""


def required_setting(model: Model, settings: dict[str, Any], name: str, meaning: str) -> float:
    if name not in settings:
        raise NeedsTableError(
            f"policy {model.problem.policy.name!r} needs {meaning} beforehand: set policy.{name}. "
            "A backtest works it out from the table, and notes the value"
        )
    return float(settings[name])


def horizon_of(model: Model, settings: dict[str, Any]) -> float:
    """The T of a policy's steps."""
    if model.problem.horizon and "horizon" not in settings:
        return float(model.problem.horizon)
    return required_setting(
        model, settings, "horizon", "the number of rounds, if the problem has no horizon,"
    )


def rounds_to_play(model: Model, table: Floats, order: Ints) -> int | None:
    return None if model.problem.horizon else len(order)


def from_table(**measures: Measure) -> Callable[[Model, Floats, Ints], dict[str, float]]:
    """A `calibrate` that measures each of these settings, unless it is stated."""

    def calibrate(model: Model, table: Floats, order: Ints) -> dict[str, float]:
        stated = model.problem.policy.settings
        found = {
            name: measure(model, table, order) for name, measure in measures.items() if name not in stated
        }
        return {name: value for name, value in found.items() if value is not None}

    return calibrate


def alpha_of(settings: dict[str, Any]) -> Floats:
    """The packed schedule of alpha_t, which is sqrt(t) unless it is stated."""
    return packed_schedule(settings.get("alpha", Schedule((1.0,), 0.5)))
