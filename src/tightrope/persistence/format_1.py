"""Format 1, whose arrays were named by their paths in the code, turned into version 1 of each part.

This describes files that exist, so it never changes. Later changes are the parts' own migrations.
"""

import math
from typing import Any

import numpy as np

from tightrope.persistence.parts import Arrays, Saved

_SUM_LENGTH, _SLOT_BITS = 8, 24
_SUMS = ("balance", "used", "held", "allowed")

# The first path that an array's name starts with is replaced.
_PATHS = {
    "ledger.": "ledger.",
    "pending.": "pending.",
    "traffic.": "traffic.",
    "policy.learner.features.scales.": "scales.",
    "policy.learner.features.vocabulary.levels.": "levels.",
    "policy.learner.features.vocabulary.": "vocabulary.",
    "policy.learner.features.embeddings.": "embeddings.",
    "policy.learner.regression.": "regression.",
    "policy.learner.priors.": "priors.",
    "policy.learner.": "learner.",
    "policy.optimism.": "exploration.",
    "policy.model.ridge.levels.": "levels.",
    "policy.model.ridge.": "hybrid_ridge.",
    "current.ledger.": "ledger.",
    "current.": "round.",
    "pacing.": "pacing.",
    "policy.response.": "response.",
    "policy.targets.": "targets.",
    "policy.season.": "season.",
    "policy.forecast.": "forecast.",
    "policy.pricing.": "gradient_prices.",
    "policy.path.": "optima_path.",
    "policy.": "policy.",
    "": "totals.",
}


def in_parts(problem: dict[str, Any], old: Arrays) -> Saved:
    arrays = {}
    for name, array in old.items():
        path = next(path for path in _PATHS if name.startswith(path))
        arrays[_PATHS[path] + name.removeprefix(path)] = array
    _widen_ledger(arrays)
    if problem["kind"] == "dispatch":
        _pack_pending(arrays)
    else:
        if "forecast.next_row" in arrays:
            arrays["forecast.age"] = arrays["response.age"] = arrays["ledger.clock.rounds"]
        arrays["row.cells"] = arrays.pop("totals.latest_row")
        arrays["totals.total_cost"] = _sums(*arrays["totals.total_cost"][:, None])[0]
    return Saved({name.partition(".")[0]: 1 for name in arrays}, arrays)


def _sums(*components: Any) -> Any:
    sums = np.zeros((*components[0].shape, _SUM_LENGTH))
    sums[..., : len(components)] = np.stack(components, axis=-1)
    return sums


def _widen_ledger(arrays: Arrays) -> None:
    accounts = "ledger.accounts."
    for name in _SUMS:
        arrays[f"{accounts}{name}_sum"] = _sums(arrays[accounts + name], arrays.pop(f"{accounts}{name}_low"))
    granted, count, ring = (
        arrays[accounts + "granted"],
        arrays[accounts + "closings"],
        arrays.pop("ledger.closings"),
    )
    for name in ("scale", "refund", "refund_kept"):
        arrays[accounts + name] = np.zeros(len(granted))
    arrays[accounts + "sized"] = np.zeros(len(granted), np.int64)
    arrays[accounts + "unit"] = np.where(granted != 0.0, abs(granted), math.inf)
    arrays[accounts + "forgotten"] = np.maximum(count - ring.shape[1], 0)

    # A closing kept only its end and balance. It began where the one before it ended, and is taken to have
    # had today's allowance for each period in it.
    end, length = ring[:, :, 0], arrays[accounts + "period_end"].clip(-1e18, 1e18)
    length = np.maximum(length - arrays[accounts + "period_start"].clip(-1e18, 1e18), 1.0)[:, None]
    before = np.roll(end, 1, axis=1)
    start = np.where((before != 0.0) & (before < end), before, end - length)
    idle = np.zeros(end.shape, bool) | (end - start > 1.5 * length)
    closings = {"start": start, "end": end, "balance_sum": _sums(ring[:, :, 1]), "idle": idle}
    closings["granted"] = granted[:, None] * np.maximum(np.rint((end - start) / length), 1.0)
    for name in ("worst_shortfall", "peak_backlog"):
        closings[name] = np.broadcast_to(arrays[accounts + name][:, None], end.shape)
    arrays.update({f"ledger.closings.{name}": array for name, array in closings.items()})


def _pack_pending(arrays: Arrays) -> None:
    """Keep only the slots in use. A decision's id has its round and the slot that it had then."""
    serial = arrays.pop("pending.slots.serial")
    arrays["pending.slots.ticket"] = np.where(serial > 0, serial << _SLOT_BITS | np.arange(len(serial)), 0)
    arrays["pending.counts.expired"] = arrays["pending.chain.expired"]
    for name in [name for name in arrays if name.startswith("pending.") and "counts" not in name]:
        if "chain" in name or name.endswith(("older", "newer")):
            del arrays[name]
        else:
            arrays[name] = arrays[name][serial > 0]
