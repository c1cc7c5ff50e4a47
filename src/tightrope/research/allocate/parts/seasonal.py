"""A seasonal naive forecast: each number's mean at the same point of the last few cycles."""

import numpy as np

from tightrope.allocate.forecasting.season import Season, new_season, watch
from tightrope.allocate.step.model import Model
from tightrope.jit.kernels import Entry
from tightrope.jit.state import Floats


@Entry
def _watch(season: Season, cells: Floats, rounds: int) -> None:
    watch(season, cells, rounds)


class SeasonalForecast:
    """`anchor` is the share of the latest row's surprise that is kept from each round to the next."""

    def __init__(self, model: Model, season: int | None, cycles: int, anchor: float) -> None:
        self._cycles, self._anchor, self.seen = cycles, anchor, 0
        self._season = new_season(season, model.row.width, model.account_count)
        self._watch = _watch.bind(self._season, np.zeros(1), 0)
        self._ring = np.zeros((cycles * self._season.longest + 2, model.row.width))
        self._lowest, self._highest = np.outer([np.inf, -np.inf], np.ones(model.row.width))

    def add(self, row: Floats) -> None:
        self._ring[self.seen % len(self._ring)] = row
        self._lowest, self._highest = np.minimum(self._lowest, row), np.maximum(self._highest, row)
        self.seen += 1
        self._watch(row, self.seen)

    def fill(self, out: Floats) -> None:
        """With the rows that come next. Without a cycle, each is the latest."""
        ring, seen, length = self._ring, self.seen, int(self._season.cycle[0].length)
        out[:] = latest = ring[(seen - 1) % len(ring)]
        if 0 < length < seen:
            leads, backs = (
                np.arange(len(out)),
                length * np.arange(1, min(self._cycles, (seen - 1) // length) + 1),
            )
            out[:] = ring[(seen + leads % length - backs[:, None]) % len(ring)].sum(axis=0) / len(backs)
            if self._anchor:
                surprise = latest - ring[(seen - 1 - backs) % len(ring)].mean(axis=0)
                out[:] = np.clip(
                    out + np.outer(self._anchor ** (leads + 1), surprise), self._lowest, self._highest
                )
