"""What the snapshots of both shapes have in common."""

from typing import Any

import msgspec
import numpy as np

from tightrope.ledger.dormant import Identity, new_dormant
from tightrope.persistence import parts
from tightrope.persistence.format import Snapshot
from tightrope.persistence.parts import Saved, history_of, require
from tightrope.problem.derived import accounts_of
from tightrope.runtime import slips
from tightrope.runtime.engine import Engine
from tightrope.types import Correction

_DORMANT, _POINT = "dormant", "restore_point_{}"


class _Details(msgspec.Struct):
    on_wall_clock: bool
    corrections: list[Correction]
    dormant: list[Identity] = []
    restore_points: list[tuple[slips.Suspect, ...]] = []


def snapshot(engine: Engine, state: Any, details: msgspec.Struct) -> Snapshot:
    """`state` is the engine's, as it is to be stored. `details` are the shape's own."""
    points = slips.still_needed(
        engine.restore_points, slips.Books(engine.ledger, accounts_of(engine.problem))
    )
    shared = _Details(
        engine.on_wall_clock,
        engine.corrections,
        list(engine.dormant.identities),
        [point.suspects for point in points],
    )
    saved = Snapshot(
        engine.problem.to_keys(), msgspec.to_builtins(shared) | msgspec.to_builtins(details), {}, {}
    )
    saved.add(history_of(state))
    if shared.dormant:
        saved.add(history_of(engine.dormant.ledger), _DORMANT)
    for position, point in enumerate(points):
        saved.add(point.prices, _POINT.format(position))
    return saved


def restore(engine: Engine, state: Any, saved: Snapshot) -> None:
    """Fill a new engine, and its `state` as it is stored."""
    details = saved.details_as(_Details)
    parts.restore(state, saved.section())
    engine.on_wall_clock, engine.corrections = details.on_wall_clock, details.corrections
    if details.dormant:
        engine.keep_dormant(new_dormant(details.dormant))
        parts.restore(engine.dormant.ledger, saved.section(_DORMANT))
    for position, suspects in enumerate(details.restore_points):
        prices = slips.copied(saved.section(_POINT.format(position)))
        require(all(0 <= each.account < len(engine.ledger.accounts) for each in suspects), "restore points")
        require(all(np.isfinite(array).all() for array in prices.arrays.values()), "restore points")
        _check_prices(engine, state, prices)
        engine.restore_points += (slips.RestorePoint(suspects, prices),)


def _check_prices(engine: Engine, state: Any, prices: Saved) -> None:
    """Kernels will index by a restore point once it is restored, so it must pass the parts' own checks."""
    live = engine.price_history()
    if slips.fits(prices, live):
        kept = slips.copied(live)
        slips.overwrite(live, prices)
        parts.check(state)
        slips.overwrite(live, kept)
