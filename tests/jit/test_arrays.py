from typing import Annotated, NamedTuple

import numpy as np

from tightrope.jit.state import Floats, Kept, Records, carry_over, column, history, records


class Tally:
    wins: int


class Model(NamedTuple):
    weights: Annotated[Floats, Kept("action", "feature")]
    scratch: Floats


class State(NamedTuple):
    model: Model
    tallies: Annotated[Records[Tally], Kept("action")]


def blank(actions, features):
    return State(Model(np.full((actions, features), -1.0), np.zeros(1)), records(Tally, actions, wins=-1))


OLD = State(Model(np.array([[1.0, 2.0], [3.0, 4.0]]), np.ones(1)), records(Tally, 2, wins=[5, 6]))


def test_history_lists_only_what_is_kept():
    kept = {name: axes for name, _, axes in history(OLD)}
    assert kept == {"model.weights": ("action", "feature"), "tallies": ("action",)}


def test_history_keeps_its_place_in_a_state_of_another_size():
    new = blank(1, 3)
    carry_over(OLD, new)
    assert new.model.weights.tolist() == [[1, 2, -1]]
    assert column(new.tallies, "wins").tolist() == [5]
    assert not new.model.scratch.any()


def test_history_follows_its_labels():
    new = blank(3, 3)
    carry_over(OLD, new, {"action": (["a", "b"], ["b", "new", "a"])})
    assert new.model.weights.tolist() == [[3, 4, -1], [-1, -1, -1], [1, 2, -1]]
    assert column(new.tallies, "wins").tolist() == [6, -1, 5]


def test_history_is_dropped_with_its_label():
    new = blank(1, 2)
    carry_over(OLD, new, {"action": (["a", "b"], ["b"]), "feature": (["x", "y"], ["y", "z"])})
    assert new.model.weights.tolist() == [[4, -1]]
