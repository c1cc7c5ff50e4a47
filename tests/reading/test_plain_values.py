"""Compiled reading gives the cells, or the error, that the plain rules give."""

import gc
import math
import sys
import tracemalloc
from collections import OrderedDict, defaultdict
from decimal import Decimal
from enum import StrEnum

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tightrope as tr
from tightrope.dispatch.engine import Engine
from tightrope.reading import ids
from tightrope.rows.arguments import id_prefix, parse_id


class Colour(StrEnum):
    RED = "red"


ODD = [
    *(None, True, False, 0, 1, -1, 7, 7.0, -0.0, 2**53 + 1, 2**63, -(2**63), 10**400, 1e100, 1.1e100),
    *(
        math.nan,
        math.inf,
        -math.inf,
        "",
        "a",
        "A ",
        "7",
        "yes",
        "nan",
        "x" * 300,
        Colour.RED,
        b"a",
        Decimal("1.5"),
    ),
    *(
        np.float64(2.5),
        np.float32(2.5),
        np.int64(3),
        np.True_,
        np.str_("a"),
        np.uint64(2**63),
        np.float16("inf"),
        np.float32("nan"),
        np.int64(7),
        {},
        (1, 2),
        [],
        [1],
        [1, 2.5],
        [1, 2, 3],
    ),
    *([1, None], [1, "2"], [True, 0], [math.nan, 1], [math.nan] * 2, [1e101, 0], [[1, 2], [3, 4]]),
    *(np.array([1.0, 2.0]), np.arange(6.0)[::-3], np.ones(2, np.float32), np.ones(2, ">f8"), np.ones((2, 1))),
    *(np.ones(3), np.array(1.0), np.array([1, 2]), np.array([math.nan, 1]), np.array([math.inf, 1])),
]
PROBLEMS = {
    **{kind: {"context": {"x": kind}} for kind in ("number", "category", "text", "vector")},
    "usage": {"constraints": {"c": tr.AtMost(1, usage={"a": "x", "b": 0})}},
    "allowance of a key": {"constraints": {"c": tr.AtMost("x", usage=1, by="team", hard=True)}},
    "key": {"constraints": {"c": tr.AtMost(1, usage=1, by="x")}},
    "flag": {"rated": "x"},
    "choice": {"baseline": "x"},
    "two ways": {"context": {"x": "number"}, "sticky": "x"},
}


def outcome(read, *arguments):
    try:
        return np.asarray(read(*arguments)).tobytes()
    except tr.InputError as error:
        return str(error)


def plainly(row_format, row):
    cells = np.zeros(row_format.width)
    row_format.read(row, cells)
    return cells


@pytest.mark.parametrize("kind", PROBLEMS)
def test_every_odd_value_in_every_kind_of_column(kind):
    problem = tr.Problem("dispatch", actions=["a", "b"], **PROBLEMS[kind])
    first, second = (Engine(problem).with_lengths({"x": 2}) for _ in range(2))
    rows = [{"x": value, "team": "t"} for value in ODD]
    for row in [
        *rows * 3,
        {},
        {"X": 1, "team": "t"},
        OrderedDict(rows[4]),
        defaultdict(int, team="t"),
        [1],
        5,
    ]:
        assert outcome(first.reader().read, [row]) == outcome(plainly, second.row, row), row


def test_every_odd_value_as_a_whole_row():
    engine = Engine(tr.Problem("dispatch", actions=["a"], context=2))
    for row in ODD:
        named = row if isinstance(row, dict) else {} if row is None else {"context": row}
        assert outcome(engine.reader().read, [row]) == outcome(plainly, engine.row, named), row


def test_what_is_plain_or_has_been_seen_never_reaches_python(monkeypatch):
    context = {"n": "number", "c": "category", "t": "text", "v": "vector"}
    router = tr.Dispatcher(["a"], context=context, constraints={"s": tr.AtMost(9, late=True, by="team")})
    rows = [
        {"n": 1, "c": "law", "t": "Déjà vu", "v": [1.0, 2], "team": "search"},
        {"n": None, "c": 7, "t": "words never seen", "v": np.ones(2), "team": "search"},
        {"n": np.float64(2), "c": None, "t": None, "v": None, "team": "search"},
        OrderedDict(n=np.int32(2), c=np.int64(3), t="", v=np.ones(2, np.float32), team=17),
    ]
    for row in rows * 2:
        router.learn(router.decide(row).id, 1, usage={"s": 1})
    monkeypatch.setattr(router, "_lock", None)
    for row in [*rows, rows[0] | {"t": "Other English, déjà"}]:
        router.learn(router.decide(row).id, 0.5, usage={"s": 1})
    monkeypatch.undo()
    assert (router.rounds, router.accounts["s[search]"].used) == (13, 10)


@given(st.integers(0, 2**48 - 1), st.integers(1, 2**63 - 1))
def test_ids_are_written_and_read_as_the_client_does(issuer, ticket):
    id = ids.new_id(ids.new_room(), issuer, ticket)
    assert id == f"{id_prefix(issuer)}{ticket}"
    assert ids.read_id(ids.new_room(), id) == parse_id(id) == (ticket, issuer)


def test_an_id_is_never_taken_for_another():
    router = tr.Dispatcher(["a"])
    router.learn(router.decide().id, 1)
    id = router.decide().id
    issuer, ticket = id.split("-")
    for wrong in (
        id + "0",
        id[:-1],
        id[1:],
        f"{issuer}-{int(ticket) + 2**64}",
        f"-{id[1:]}",
        f"g{id[1:]}",
        "",
        7,
        None,
    ):
        with pytest.raises(tr.NotPendingError):
            router.learn(wrong, 1)
    router.learn(f"{issuer.upper()}-0{ticket}", 1)
    assert router.pending == 0


def test_no_object_is_leaked_or_let_go_too_often():
    action, key = "".join("action"), "".join("someone")
    limit = tr.AtMost(0.5, late=True, hold=1, hard=True, by="team")
    router = tr.Dispatcher(
        [action], context={"t": "text"}, constraints={"s": limit}, policy={"learner": "linear"}
    )
    row, bill = {"t": "some words " * 1000, "team": key}, 0.123

    def work():
        for _ in range(300):
            decision = router.decide(row)
            router.learn(decision.id, bill, usage={"s": decision.action and bill * 8})
        decisions = router.decide_many([row] * 300)
        router.learn_many([each.id for each in decisions], [bill] * 300)
        assert {each.declined_by for each in decisions} == {None, "s[someone]"}
        del decision, decisions
        gc.collect()
        return [sys.getrefcount(each) for each in (action, key, row, row["t"], bill, tr.Decision)]

    work()
    tracemalloc.start()
    try:
        counts, size = work(), tracemalloc.get_traced_memory()[0]
        assert [work() for _ in range(5)] == [counts] * 5
        assert tracemalloc.get_traced_memory()[0] - size < 20_000
    finally:
        tracemalloc.stop()


def test_a_row_of_numbers_alone_may_hold_whatever_turns_into_a_float():
    router = tr.Dispatcher(["a"], constraints={"c": tr.AtMost(9, usage="n")})
    router.decide({"n": np.array(3.0)})
    assert router.accounts["c"].used == 3
