"""What a backtest says of a series: where it ends, its order, and its gaps."""

import numpy as np
import pytest

import tightrope as tr
from tests.allocate.stock_cases import MONDAY
from tightrope.report.limit_wording import stock_in_words


def nights(rounds):
    """A car comes at 20:00 for 21 kWh, and can take 7 an hour until 06:00. The cheapest hours cost 10, 11 and 11."""
    clock = np.arange(12, 12 + rounds) % 24
    return {
        "price": 10.0 + abs(clock - 3),
        "plug": np.where((clock > 6) & (clock < 20), 0.0, 7.0),
        "need": 21.0 * (clock == 20),
        "at": MONDAY + 3600.0 * np.arange(rounds),
    }


def charger(due=10, **keys):
    return tr.Problem(
        "allocate",
        variables={"power": {"max": "plug"}},
        cost=tr.Cost(linear="price"),
        constraints={"energy": tr.AtLeast("need", usage=1, due=due, capacity=0, hard=True)},
        known="before",
        **keys,
    )


@pytest.mark.parametrize("last_hours", [1, 4])
def test_hindsight_may_leave_what_is_not_yet_due_as_the_policy_may(last_hours):
    result = tr.backtest(charger(), nights(24 * 5 + 8 + last_hours))
    assert (result.infeasible, result.hindsight) == ([], pytest.approx(5 * 7 * 32))
    assert result.objective >= result.hindsight
    assert [note[:39] for note in result.notes] == ["The run ended with 21 of energy waiting"]


def test_a_horizon_makes_all_of_it_due():
    assert tr.backtest(charger(horizon=129), nights(129)).infeasible == ["energy"]


@pytest.mark.parametrize(
    ("problem", "rows", "words"),
    [
        (charger(data={"time": "at"}), np.arange(96), None),
        (charger(due=12), np.arange(96), "did all work at once"),
        (charger(data={"shuffle": True}), np.arange(96), "data.shuffle played the rows in a random order"),
        (charger(data={"time": "at"}), np.r_[:24, 26:96], "row 24 (counting from 0) comes 3.0 hours after"),
    ],
)
def test_a_note_says_what_changes_the_meaning_of_the_figures(problem, rows, words):
    notes = tr.backtest(problem, {name: cells[rows] for name, cells in nights(96).items()}).notes
    assert any(words in note for note in notes) if words else not notes


@pytest.mark.parametrize("key", ["due", "penalty"])
def test_the_summary_says_that_a_surplus_is_saved_up(key):
    assert "surplus" in stock_in_words(tr.AtLeast(1, usage=1, **{key: 3}))
    assert "surplus" not in stock_in_words(tr.AtLeast(1, usage=1, carry=0, **{key: 3}))


def test_learn_asks_for_the_id_of_a_decision():
    planner = tr.Allocator({"a": (0, 1)}, cost=tr.Cost(linear="price"))
    with pytest.raises(tr.InputError, match=r"give decision\.id"):
        planner.learn(planner.decide(), {"price": 1})
