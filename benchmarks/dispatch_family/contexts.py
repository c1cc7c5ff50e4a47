"""A pool of contexts: the columns that a policy sees, and the effects on rewards that lie behind them."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.dispatch_family.kinds import Traits
from tightrope.jit.state import Floats

_MOST_ROWS = 4_000


class Contexts(NamedTuple):
    numbers: dict[str, Floats]
    categories: dict[str, Any]
    common: Floats
    """(row,) the effect that all actions share, with deviation 1 if context matters at all."""
    own: Floats
    """(row, action) likewise, for each action alone."""
    size: Floats
    """(row,) a standard score of how much the job uses."""


def draw_contexts(traits: Traits, rng: np.random.Generator) -> Contexts:
    rows, effects = min(traits.rounds, _MOST_ROWS), traits.actions + 2
    causes = _causes(traits, rows, rng)
    useful = causes[:, : int(np.ceil(traits.useful * traits.features))]
    # Some features matter far more than others, and they are the same ones for every action.
    importance = rng.exponential(size=(useful.shape[1], 1)) ** 0.5
    linear = _standard(useful @ (importance * rng.normal(size=(useful.shape[1], effects))))
    effect = _blend(linear, _curved(useful, effects, rng), traits.curvature)
    categories = {}
    for position, count in enumerate(traits.levels):
        frequency = 1.0 / np.arange(1, count + 1)
        level = rng.choice(count, rows, p=frequency / frequency.sum())
        categories[f"group{position}"] = np.char.add("level", level.astype(str))
        if position < 2 and traits.useful > 0:
            effect = effect + rng.uniform(0.5, 1.2) * rng.normal(size=(count, effects))[level]
    effect = _standard(effect)
    seen = _as_recorded(traits, causes, rng)[:, rng.permutation(traits.features)]
    size = _blend(_blend(effect[:, 1], -effect[:, 0], 0.3), rng.normal(size=rows), 0.3)
    numbers = {f"x{position}": values.copy() for position, values in enumerate(seen.T)}
    return Contexts(numbers, categories, effect[:, 0], effect[:, 2:], size)


def _standard(columns: Floats) -> Floats:
    return (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-12)


def _blend(first: Floats, second: Floats, share: float) -> Floats:
    return np.sqrt(1.0 - share) * first + np.sqrt(share) * second


def _causes(traits: Traits, rows: int, rng: np.random.Generator) -> Floats:
    causes = rng.normal(size=(rows, traits.features))
    if traits.feature_form in ("correlated", "collinear"):
        factors = max(1, traits.features // 5)
        shared = _standard(rng.normal(size=(rows, factors)) @ rng.normal(size=(factors, traits.features)))
        causes = _blend(causes, shared, 0.97 if traits.feature_form == "collinear" else 0.5)
    if traits.feature_form == "collinear":
        causes[:, -1], causes[:, -2] = causes[:, 0], causes[:, 1] + causes[:, 2]
    flags = (rng.random(traits.features) < 0.2) & (traits.feature_form != "collinear")
    causes[:, flags] = causes[:, flags] > rng.uniform(0.0, 1.5, flags.sum())
    return _standard(causes)


def _curved(useful: Floats, effects: int, rng: np.random.Generator) -> Floats:
    """Steps, bends, waves and products of the features."""
    if useful.shape[1] == 0:
        return np.zeros((len(useful), effects))
    step, bend, wave, left, right = useful.T[rng.integers(useful.shape[1], size=(5, 3))]
    shift = rng.normal(0.0, 0.7, (3, 1))
    shapes = np.vstack([step > shift, np.abs(bend - shift), np.sin(2.0 * wave + shift), left * right])
    return _standard(_standard(shapes.T) @ rng.normal(size=(len(shapes), effects)))


def _as_recorded(traits: Traits, causes: Floats, rng: np.random.Generator) -> Floats:
    """The causes in units of their own, with long tails and empty cells if the traits say so."""
    seen = causes.copy()
    if traits.feature_form in ("heavy-tailed", "messy"):
        # In some of these columns the reward follows the logarithm, as with incomes or lengths.
        seen[:, ::2] = np.exp(rng.uniform(1.0, 2.0, seen[:, ::2].shape[1]) * seen[:, ::2])
        # The others have a rare wild reading.
        seen[:, 1::2] *= np.where(rng.random(seen[:, 1::2].shape) < 0.003, 100.0, 1.0)
    if traits.feature_form in ("gappy", "messy"):
        chance = rng.uniform(0.05, 0.4, traits.features)
        informative = rng.random(traits.features) < 0.5
        seen[rng.random(seen.shape) < chance * np.where(informative, 1.0 + np.tanh(causes), 1.0)] = np.nan
    return (seen + rng.normal(0.0, 3.0, traits.features)) * 10.0 ** rng.uniform(-2, 3, traits.features)
