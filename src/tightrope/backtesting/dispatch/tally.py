"""Each key's jobs and results, counted over a run."""

from collections.abc import Iterable, Iterator

import numpy as np

from tightrope.backtesting.keys import KeyResults
from tightrope.dispatch.engine import Engine
from tightrope.jit.state import Floats
from tightrope.ledger.statements import FIGURES
from tightrope.tables.reader import Batch


class KeyTally:
    """Notes each round's keys as the batches go by, so that a long table is not read again."""

    def __init__(self, engine: Engine, rounds: int) -> None:
        self._cells = engine.state.job.key_cells
        self._numbers = np.zeros((len(self._cells), rounds), np.int32)

    def watching(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        done = 0
        for batch in batches:
            for seat, cell in enumerate(self._cells):
                self._numbers[seat, done : done + len(batch.rows)] = batch.cells[batch.rows, cell]
            done += len(batch.rows)
            yield batch

    def results(self, engine: Engine, objective: Floats) -> dict[str, KeyResults]:
        """`objective` is each round's reward or cost."""
        found = {}
        for seat, name in enumerate(engine.keyed_constraints()):
            keys, sign = engine.key_accounts(), engine.problem.constraints[name].sign
            opened = keys.opened(seat)
            figures = dict(zip([*FIGURES, "granted", "refused"], keys.figures(seat, opened).T, strict=True))
            allowance = np.maximum(np.abs(figures["allowance"]), 1e-200)
            left = figures["balance"] / np.where(figures["granted"] * sign > 0, figures["granted"], allowance)
            with np.errstate(divide="ignore", invalid="ignore"):
                share = np.where(figures["used"] == 0, 0.0, figures["used"] / figures["allowance"])
            worst = np.maximum(figures["worst_shortfall"], figures["shortfall"])
            found[name] = KeyResults(
                accounts=[keys.name_of(seat, number) for number in opened.tolist()],
                jobs=np.bincount(self._numbers[seat])[opened],
                refused=figures["refused"].astype(np.int64),
                objective=np.bincount(self._numbers[seat], objective)[opened].astype(float),
                share_used=share,
                over=(worst > 0) | (figures["breaches"] > 0),
                nearest=np.lexsort((left, -worst / allowance, -figures["shortfall"] / allowance)),
            )
        return found
