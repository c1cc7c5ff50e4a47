"""A wild number leaves no trace once it is taken back: not in the ledger, and not in any price."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tightrope as tr
from tightrope.ledger import sums

NOW = 1.8e9
SLIPS = [1e5, 1e15 + 0.25, 2.0**63, 1e100]
RECOVERY = 200
"""The rounds after a correction within which the manual says that behaviour is normal again."""


@given(
    st.lists(st.builds(math.ldexp, st.floats(-1, 1).filter(lambda x: abs(x) > 0.5), st.integers(-20, 300)))
)
def test_a_sum_is_exact_whatever_sizes_pass_through_it(amounts):
    total = np.zeros(sums.LENGTH)
    for amount in [0.1, *amounts, 0.2, *(-amount for amount in amounts)]:
        sums.add(total, amount)
    assert sum(map(Fraction, total)) == Fraction(0.1) + Fraction(0.2)
    assert total[0] == 0.1 + 0.2


def admitted(router, time=NOW, most=200):
    count = 0
    while count < most and (decision := router.decide(time=time)).action:
        router.learn(decision.id, 1.0, usage={"spend": 1})
        count += 1
    return count


@pytest.mark.parametrize("slip", [*SLIPS, -(2.0**63)])
@pytest.mark.parametrize("way", ["cancel", "refund", "correct", "next day", "two at once"])
def test_a_hard_limit_is_as_tight_as_before(slip, way):
    router = tr.Dispatcher(
        ["a"], constraints={"spend": tr.AtMost(50, per="day", late=True, hold=1, hard=True)}
    )
    assert admitted(router, most=10) == 10
    first, second = router.decide(time=NOW), router.decide(time=NOW)
    router.learn(first.id, usage={"spend": slip}, final=False)
    if way == "refund":
        router.learn(second.id, usage={"spend": -slip})
    else:
        router.cancel(second.id)
    if way == "two at once":
        router.correct("spend", 1e60, reason="another slip")
    if way == "next day":
        router.advance(NOW + 80_000)
    if way in ("cancel", "next day"):
        router.cancel(first.id)
    elif way != "refund":
        router.correct("spend", -slip, reason="slip")
    if way == "two at once":
        router.correct("spend", -1e60, reason="another slip")
    assert router.accounts["spend"].used == 10
    assert admitted(router) == (50 if way == "next day" else 40)
    assert (router.accounts["spend"].balance, router.accounts["spend"].shortfall) == (0, 0)


@pytest.mark.parametrize("way", ["cancel", "correct", "carry"])
def test_a_wild_allowance_leaves_no_tolerance(way):
    spend = tr.AtMost("earned", usage=1, hard=True, carry=0 if way == "carry" else None)
    router = tr.Dispatcher(["a"], constraints={"spend": spend})
    slip = router.decide({"earned": 2.0**80})
    if way == "cancel":
        router.cancel(slip.id)
    elif way == "correct":
        router.correct("spend", 2.0**80, reason="slip")
    assert sum(router.decide({"earned": 0.25}).action is not None for _ in range(400)) <= 100


@pytest.mark.parametrize("days", [3, 70])
@pytest.mark.parametrize("time", [None, NOW])
def test_the_days_that_a_slip_blocked_are_not_spent_afterwards(days, time):
    router = tr.Dispatcher(
        ["a"], constraints={"spend": tr.AtMost(50, per="day", late=True, hold=1, hard=True)}
    )
    router.learn(router.decide(time=NOW).id, usage={"spend": 2.0**63})
    for day in range(1, days + 1):
        router.advance(NOW + day * 86_400)
    router.correct("spend", -(2.0**63), reason="slip", time=time)
    assert (router.accounts["spend"].balance, router.accounts["spend"].used) == (50, 0)


def test_a_wild_refund_that_carry_cut_short_is_taken_back_only_as_far_as_it_counted():
    router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(1, usage=1, hard=True, carry=5)})
    router.decide()
    router.correct("spend", -1e18, reason="slip")
    assert router.accounts["spend"].balance == 5
    router.correct("spend", 1e18, reason="slip")
    assert router.accounts["spend"].balance == 0


def route(slip, way, policy="auto", at=1000, restart=None):
    """The share of the dear action in the 1,000 rounds that follow the recovery. The budget pays for a third."""
    late, random, dear = way in ("bill", "hold"), np.random.default_rng(0), []
    options = {"late": True} | ({"hold": "cost_{action}"} if way == "hold" else {}) if late else {}
    limit = tr.AtMost("earned" if way == "allowance" else 2, usage="cost_{action}", **options)
    router = tr.Dispatcher(["cheap", "dear"], constraints={"spend": limit}, policy=policy)
    for round in range(at + 30 + RECOVERY + 1000):
        wild = slip if round == at else 0
        extra = wild if way in ("usage", "cancel", "hold") else 0
        row = {
            "cost_cheap": 1 + extra,
            "cost_dear": 4 + extra,
            "earned": 2 + (wild if way == "allowance" else 0),
        }
        decision = router.decide(row)
        dear.append(decision.action == "dear")
        bill = (4 if dear[-1] else 1) + (wild if way == "bill" else 0)
        if round == at:
            slipped, true_cost = decision, 4 if dear[-1] else 1
            router.correct("spend", slip * (way == "by hand"), reason="slip")
        if round != at or way not in ("cancel", "hold"):
            reward = float(random.random() < (0.8 if dear[-1] else 0.4))
            router.learn(decision.id, reward, usage={"spend": bill} if late else None)
        if round == at + 15 and restart:
            router.save(restart)
            router = tr.load(restart)
        if round == at + 30 and way == "cancel":
            router.cancel(slipped.id)
        elif round == at + 30 and way == "hold":
            router.learn(slipped.id, usage={"spend": true_cost})
        elif round == at + 30:
            router.correct("spend", slip if way == "allowance" else -slip, reason="slip")
    return np.mean(dear[-1000:])


@pytest.mark.parametrize("slip", [2.0**17, 2.0**63, -(2.0**63)])
@pytest.mark.parametrize("way", ["usage", "cancel", "bill", "allowance", "by hand"])
@pytest.mark.parametrize("at", [0, 20, 1000])
def test_dispatch_spends_its_budget_as_before(slip, way, at):
    assert route(slip, way, at=at) == pytest.approx(1 / 3, abs=0.05)


def test_a_wild_hold_ends_with_its_bill():
    assert route(2.0**63, "hold") == pytest.approx(1 / 3, abs=0.05)


def test_the_published_algorithm_recovers_too_even_across_a_restart(tmp_path):
    policy = {"name": "pessimistic-optimistic", "V": 30, "epsilon": 0}
    assert route(2.0**63, "usage", policy, restart=tmp_path / "state") == pytest.approx(1 / 3, abs=0.05)


def plan(slip, column, at, **keys):
    """The mean cost and the mean amount served in the 300 rounds that follow the recovery."""
    random, outcomes, booked = np.random.default_rng(0), [], 0
    planner = tr.Allocator(
        {"east": (0, 10), "west": (0, 10)},
        cost=tr.Cost(linear="price_{variable}", quadratic=1),
        constraints={
            "demand": tr.AtLeast("demand", usage=1),
            "carbon": tr.AtMost(5, usage={"east": "carbon", "west": 0.25}),
        },
        **keys,
    )
    for round in range(at + 5 + RECOVERY + 300):
        row = dict(
            zip(
                ["price_east", "price_west", "demand", "carbon"],
                [2, 8, 8, 1] * random.uniform(0.8, 1.2, 4),
                strict=True,
            )
        )
        if round == at and column == "limit":
            planner.set_limit("carbon", slip or 5)
        elif round == at and slip:
            row[column] = slip
        decision = planner.decide(row if keys.get("known") == "before" else None)
        if keys.get("known") != "before":
            planner.learn(decision.id, row)
        east, west = decision.allocation.values()
        outcomes.append((2 * east + 8 * west + east**2 + west**2, east + west))
        booked = slip * east if round == at else booked
        if round == at + 4 and slip:
            if column == "limit":
                planner.set_limit("carbon", 5)
                planner.correct("carbon", 5 * slip, reason="slip")
            elif column in ("demand", "carbon"):
                planner.correct(column, slip if column == "demand" else -booked, reason="slip")
    return np.mean(outcomes[-300:], axis=0)


@pytest.mark.parametrize("slip", [2.0**20, 2.0**63])
@pytest.mark.parametrize("column", ["demand", "carbon", "limit", "price_east"])
@pytest.mark.parametrize("at", [0, 1, 3, 400])
@pytest.mark.parametrize("known", ["after", "before"])
def test_allocate_costs_and_serves_as_before(slip, column, at, known):
    np.testing.assert_allclose(
        plan(slip, column, at, known=known), plan(0, column, at, known=known), rtol=0.05
    )


def test_vqb_recovers_too():
    policy = {"name": "vqb", "schedule": 3}
    np.testing.assert_allclose(
        plan(2.0**63, "demand", 400, policy=policy), plan(0, "demand", 400, policy=policy), rtol=0.05
    )
