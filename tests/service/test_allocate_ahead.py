"""An allocate policy that looks ahead, through both Python clients and across a crash."""

import asyncio

import numpy as np
import pytest

import tightrope as tr
from tests.service.cases import PLANNER, PRICES, ROUTER, ROW, markets, rows_of
from tightrope.service import messages

DEADLINE = """
kind = "allocate"
known = "before"
ahead = { price_east = 3 }
variables = { east = { max = "room", whole = true }, west = { max = 12 } }
cost = { linear = "price_{variable}", start_up = 2 }

[constraints.demand]
at_least = "demand"
usage = 1
due = 4
capacity = 5
opening = 1
decay = 0.1
hard = true
"""


def rounds_with_ahead(count):
    table = markets(count) | {"room": [9.5] * count}
    prices = table["price_east"]
    return [(row, {"price_east": prices[t + 1 : t + 4]}) for t, row in enumerate(rows_of(table))]


def test_a_client_gets_what_the_library_gives(serve, tmp_path):
    service = serve(deadline=DEADLINE, planner=PLANNER, router=ROUTER)
    own = tr.Allocator.from_problem(tmp_path / "deadline.toml")
    with tr.Client(service.url, "deadline") as client:
        for row, ahead in rounds_with_ahead(30):
            served = client.decide(row, ahead={"price_east": np.array(ahead["price_east"])}, explain=True)
            expected = own.decide(row, ahead=ahead, explain=True)
            assert (served.allocation, served.explanation) == (expected.allocation, expected.explanation)
        for ahead, message in [({"price": [1]}, "does not read"), ({"price_east": 1}, "must be a list")]:
            with pytest.raises(tr.InputError, match=message):
                client.decide(row, ahead=ahead)
        assert client.accounts == own.accounts
    with tr.Client(service.url, "router") as client, pytest.raises(tr.InputError, match="only an allocate"):
        client.decide(ROW, ahead={"words": [1]})

    async def one_round():
        async with tr.AsyncClient(service.url, "planner") as client:
            decision = await client.decide()
            with pytest.raises(tr.InputError, match="only the round's row"):
                await client.learn(decision.id, PRICES, cost=1)
            await client.learn(decision.id, PRICES)
            return decision.allocation, (await client.account("demand")).balance

    assert asyncio.run(one_round()) == ({"east": 0, "west": 0}, -12)


def test_a_journal_replays_what_was_known_ahead(local):
    replica = local(deadline=DEADLINE)
    for row, ahead in rounds_with_ahead(30):
        replica.ask("deadline", "decide", messages.Job(row, ahead=ahead))
    before = replica.policy("deadline")._encoded()
    replica.close()
    assert local(deadline=DEADLINE).policy("deadline")._encoded() == before
