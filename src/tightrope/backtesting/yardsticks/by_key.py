"""Yardsticks that keep each key's limit and each window's, from those that pooled them."""

from dataclasses import replace

import numpy as np

from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.result import Yardstick
from tightrope.backtesting.yardsticks.assessment import NO_MIX, Assessment
from tightrope.backtesting.yardsticks.grouped import Grouped, Partition
from tightrope.backtesting.yardsticks.programme import Programme
from tightrope.jit.state import Floats

_MOST_NAMED = 100


def refined(
    pooled: Assessment, outcomes: Outcomes, usable: Floats, partitions: list[Partition], late: bool
) -> tuple[Assessment, list[str]]:
    """The assessment, and the names of its figures that now keep every key's limit.

    Every row of `outcomes` was played. `late` says whether any usage is.
    """
    if pooled.hindsight is None or pooled.prices is None or not partitions:
        return pooled, []
    rounds, programme = float(outcomes.plays.sum()), Programme.of(outcomes, np.arange(len(outcomes.plays)))
    whole, notes = Grouped(programme, rounds, partitions), list(pooled.notes)
    missed = [
        each.names[owner]
        for each in partitions
        for owner in np.unique(each.owner[whole.packed(each, programme.rewards).missed]).tolist()
    ]
    best = whole.best_plan() if whole.is_solvable and not missed else None
    if missed or (best is None and whole.is_solvable):
        names = missed[:_MOST_NAMED] or outcomes.names
        return Assessment(hindsight=None, yardsticks={}, infeasible=names, notes=[]), []
    if best is None:
        notes.append(
            "Hindsight knows every key's limit, but on a table this long with several constraints it is "
            "an upper bound that may be a little loose."
        )
    hindsight = min(whole.bound(pooled.prices), pooled.hindsight) if best is None else whole.total(best)

    yardsticks, kept = dict(pooled.yardsticks), ["hindsight"]
    whole = replace(whole, programme=replace(programme, limits=outcomes.signs * usable / rounds))
    blind, kind_of = replace(whole, partitions=[_for_a_mix(whole, each) for each in partitions]).blind()
    if blind.is_solvable and "best_fixed_mix" in yardsticks:
        if (mix := blind.best_plan()) is None:
            del yardsticks["best_fixed_mix"]
            notes.append(NO_MIX)
        else:
            yardsticks["best_fixed_mix"] = Yardstick(objective=whole.total(mix[:, kind_of]))
            kept.append("best_fixed_mix")
    if pooled.yardsticks.get("offline_model") is pooled.yardsticks.get("best_fixed_mix"):
        # There was no context to fit a model to.
        yardsticks.pop("offline_model", None)
        if "best_fixed_mix" in yardsticks:
            yardsticks["offline_model"] = yardsticks["best_fixed_mix"]
            kept += ["offline_model"] * ("best_fixed_mix" in kept)
    elif pooled.predictions is not None and whole.is_solvable and not late:
        expected = replace(whole, programme=replace(whole.programme, rewards=pooled.predictions))
        if (plan := expected.best_plan()) is not None:
            yardsticks["offline_model"] = Yardstick(objective=whole.total(plan))
            kept.append("offline_model")
    return replace(pooled, hindsight=hindsight, yardsticks=yardsticks, notes=notes), kept


def _for_a_mix(whole: Grouped, partition: Partition) -> Partition:
    """A mix for each window would not be fixed. It gets what the windows' jobs could have used, as one total."""
    if not partition.rolling:
        return partition
    programme = whole.programme
    most = programme.best(programme.usage[:, partition.constraint]) * programme.weights * whole.rounds
    usable = np.minimum(partition.limits, np.maximum(np.bincount(partition.group, most), 0.0))
    return partition._replace(
        group=partition.owner[partition.group],
        limits=np.bincount(partition.owner, usable).astype(float),
        owner=np.arange(len(partition.names)),
    )
