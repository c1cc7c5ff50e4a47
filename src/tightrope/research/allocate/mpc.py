"""`mpc`: model predictive control, as a practitioner would write it.

Each round it forecasts the next `window` rows, solves their linear programme with HiGHS, and plays the first round of
the answer. If the row is known before, the forecast is the last cycle again: yesterday's prices. If it comes after,
the first round's own forecast matters most. So it is the mean of seven cycles, shifted to meet the latest row, and a
demand with a penalty is raised to cover nine errors in ten. Values that are given through `ahead` replace it.
"""

from functools import partial
from typing import Any

import numpy as np

from tightrope.allocate.domains.building import sets_of
from tightrope.allocate.step.kinds import ties_rounds
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.outside import Given, Outside, new_outside
from tightrope.allocate.step.policy import Round
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.errors import UnfitError
from tightrope.problem import checks
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks
from tightrope.research.allocate.parts import needs
from tightrope.research.allocate.parts.receding import SEGMENTS, Receding, is_curved
from tightrope.research.allocate.parts.seasonal import SeasonalForecast

_WINDOW, _CYCLES_IF_AFTER = 48, 7
_ERRORS_KEPT, _ERRORS_COVERED = 200, 180
_MOST_COLUMNS, _MOST_REMEMBERED = 20_000, 2**26
_MOST_COLUMNS_WITHOUT_STOCKS = 7_000
_SETTINGS: Checks = {
    "window": partial(checks.whole, least=1, most=2_001),
    "cycles": partial(checks.whole, least=1, most=100),
    "anchor": partial(checks.number, least=0, most=1),
    "season": partial(checks.whole, least=0, most=100_000),
}


def _penalised_allowances(model: Model) -> list[tuple[int, float]]:
    """The cell and sign of each."""
    _, positions, cells = model.functions.bound.sources.T
    cell_at = dict(zip((positions - model.places.allowances).tolist(), cells.tolist(), strict=True))
    rules = enumerate(account.constraint for account in accounts_of(model.problem))
    return sorted({(cell_at[k], rule.sign) for k, rule in rules if rule.penalty and k in cell_at})


class Controller:
    def __init__(self, model: Model, window: int, forecast: SeasonalForecast) -> None:
        self._before, self._forecast, self._round = model.problem.known == "before", forecast, -1
        self._table, self._programme = np.zeros((window, model.row.width)), Receding(model, window)
        self._errors, self._expected = np.zeros((_ERRORS_KEPT, model.row.width)), np.zeros(model.row.width)
        self._covered = [] if self._before else _penalised_allowances(model)

    def plan(self, current: Round, given: Given) -> None:
        rounds, table, ahead = int(current.ledger.clock[0].rounds), self._table, current.ahead
        if not self._before and rounds == 0:
            given.allocation[:] = np.clip(0.0, current.domain.lower, current.domain.upper)
            return
        # The row that is loaded is this round's if it is known before, and else the last round's.
        _, positions, cells = current.functions.bound.sources.T
        table[0, cells] = current.functions.bound.values[0, positions]
        if rounds != self._round:
            self._errors[rounds % _ERRORS_KEPT] = table[0] - self._expected if self._forecast.seen else 0.0
            self._forecast.add(table[0])
            self._round = rounds
        self._forecast.fill(unseen := table[1:] if self._before else table)
        for cell in np.flatnonzero(ahead.counts).tolist():
            known = ahead.values[cell, : min(ahead.counts[cell], len(unseen))]
            np.copyto(unseen[: len(known), cell], known, where=~np.isnan(known))
        self._expected[:] = table[0]
        for cell, sign in self._covered:
            table[:, cell] -= sign * np.sort(-sign * self._errors[:, cell])[_ERRORS_COVERED]
        self._programme.solve(current, table, given.allocation, given.prices)


def _default_window(model: Model) -> int:
    """It reaches as far as anything is known."""
    return max(_WINDOW, 1 + max(model.problem.ahead.values(), default=0))


def columns_of(model: Model, window: int | None = None) -> int:
    """About how many its programme has."""
    by_round = model.variable_count * (1 + SEGMENTS * is_curved(model)) + 3 * model.account_count
    return (window or _default_window(model)) * by_round


def _linear_programme(model: Model) -> str | None:
    if sets_of(model.problem) or model.curve_kinds & {"norm", "squares"}:
        return "variables that are each between two bounds, and a cost that is a sum over them"
    return None


def _reason_to_plan(model: Model) -> str | None:
    if ties_rounds(model.problem) or columns_of(model) <= _MOST_COLUMNS_WITHOUT_STOCKS:
        return None
    return "a stock, a deadline, a period or a start-up cost to plan for, in a problem of this size"


def build(model: Model, settings: dict[str, Any]) -> Outside:
    before, window = model.problem.known == "before", settings.get("window", _default_window(model))
    if (columns := columns_of(model, window)) > _MOST_COLUMNS:
        raise UnfitError(
            f"policy 'mpc' needs at most {_MOST_COLUMNS:,} unknowns in its window, not {columns:,}"
        )
    cycles, season = settings.get("cycles", 1 if before else _CYCLES_IF_AFTER), settings.get("season")
    remembered = cycles * (season or 0) * model.row.width
    checks.at_most_so_many(
        "policy.season, times policy.cycles and a row's numbers,", remembered, _MOST_REMEMBERED
    )
    forecast = SeasonalForecast(model, season, cycles, settings.get("anchor", 0.0 if before else 1.0))
    return new_outside(model, Controller(model, window, forecast).plan)


POLICY = AllocateSpec(
    build,
    settings=_SETTINGS,
    check_fit=needs.all_of(needs.stated_functions, needs.affine_limits, _linear_programme, _reason_to_plan),
    takes_moving_bounds=True,
)
