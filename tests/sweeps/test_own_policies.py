"""Policies in plain Python: what they are shown, against the table itself, and what they cannot do."""

import numpy as np
import pytest

import tightrope as tr
from tests.sweeps import cases
from tightrope.research.scenarios import catalogue as scenarios


def test_a_dispatch_policy_sees_its_job_and_late_feedback_as_the_table_has_them():
    seen, rewards, bills = [], [], []

    class Spy(tr.DispatchPolicy):
        def score(self, job):
            return [job.round % 2, 0.5]

        def record(self, job, action):
            seen.append((job, action, self))
            self.prices = [job.round, 0]

        def learn(self, choice, reward):
            rewards.append((choice.action, *choice.features, *choice.categories, reward))

        def learn_usage(self, choice, account, usage):
            bills.append((choice.action, account, usage))

    names = ["size", "fee_a", "fee_b", "good_a", "good_b", "rank_a", "rank_b"]
    table = dict(zip(names, np.random.default_rng(0).random((7, 60)), strict=True)) | {
        "group": list("yxz") * 20
    }
    problem = tr.Problem(
        "dispatch",
        actions=["a", "b"],
        context={"group": "category", "size": "number"},
        action_context={"rank": "rank_{action}"},
        cost="fee_{action}",
        constraints={
            "spend": tr.AtMost(2, usage=[1, 3]),
            "good": tr.AtLeast(0.4, usage="good_{action}", late=True),
        },
        data={"delay": 25},  # Long enough for the state to grow.
        policy=Spy,
    )
    result = tr.backtest(problem, table)
    assert result.policy == "Spy"
    assert result.decisions["action"].to_list() == ["a", "b"] * 30
    assert len({id(instance) for *_, instance in seen}) == 1
    assert result.constraints["spend"].price == 60
    for at, (job, action, _) in enumerate(seen):
        name = "ab"[action]
        assert (job.round, action, job.categories) == (at + 1, at % 2, (at % 3,))
        assert job.features.tolist() == [[table["size"][at], table[f"rank_{each}"][at]] for each in "ab"]
        np.testing.assert_equal(job.usage, [[1, np.nan], [3, np.nan]])
        assert (job.allowance.tolist(), job.balances[0]) == ([2, -0.4], at % 2)
        assert rewards[at] == (action, *job.features[action], at % 3, -table[f"fee_{name}"][at])
        assert bills[at] == (action, 1, -table[f"good_{name}"][at])


def test_nothing_that_a_policy_is_given_reaches_the_ledger():
    class Greedy(tr.DispatchPolicy):
        def score(self, job):
            job.balances[:], job.allowance[:], job.usage[:], job.allowed[:] = 1e9, 1e9, 0, True
            return [0, np.inf]

    limits = {"spend": tr.AtMost(0.25, usage={"large": 1}, hard=True)}
    result = tr.backtest(cases.problem(constraints=limits, policy=Greedy, data={}), cases.table())
    assert result.decisions["action"].to_list() == ["small", "small", "small", "large"] * 30
    live = tr.Dispatcher(actions=["small", "large"], constraints=limits, policy=Greedy)
    assert [live.decide().action for _ in range(120)] == result.decisions["action"].to_list()


def test_an_allocate_policy_plays_as_it_would_in_numpy():
    class Saddle(tr.AllocatePolicy):
        def __init__(self, problem, random, size):
            self.size, self.plan = size, np.full(3, 1e6)

        def choose(self, seen):
            seen.balances[:], seen.upper[:] = 1e9, 1e9
            return self.plan

        def learn(self, seen, x):
            self.prices = np.maximum(self.prices + seen.excess(x), 0)
            self.plan = x - self.size * (seen.cost_gradient(x) + self.prices @ seen.excess_gradients(x))
            assert seen.step(x, seen.cost_gradient(x), self.prices, self.size) == pytest.approx(
                seen.project(self.plan)
            )
            costs.append(seen.cost(x))

    scenario, costs = scenarios.simulate("job-scheduling", 50, stated={"regions": 3}), []
    problem, table = scenario.problem.replace(policy={"name": Saddle, "size": 0.05}), scenario.table
    result = tr.backtest(problem, table)
    carbon, price = (
        np.array([table[f"{what}_region_{at}"] for at in range(3)]).T for what in ("carbon", "price")
    )
    upper = np.array([most for _, most in problem.to_keys()["variables"].values()])
    x, prices, budget = upper, np.zeros(2), problem.constraints["budget"].allowance
    for at, played in enumerate(result.decisions.drop("row").to_numpy()):
        assert played == pytest.approx(x)
        assert costs[at] == pytest.approx(carbon[at] @ x)
        prices = np.maximum(prices + np.array([table["demand"][at] - x.sum(), price[at] @ x - budget]), 0)
        x = np.clip(x - 0.05 * (carbon[at] - prices[0] + prices[1] * price[at]), 0, upper)
    assert [account.price for account in result.constraints.values()] == pytest.approx(prices)


@pytest.mark.parametrize("name", ["ridge-log", "fog"])
def test_curved_functions_have_the_gradients_of_their_differences(name):
    class Probe(tr.AllocatePolicy):
        def choose(self, seen):
            return 0.3 * seen.lower + 0.7 * seen.upper

        def learn(self, seen, x):
            way = 1e-6 * np.cos(np.arange(len(x)))
            assert seen.cost(x + way) - seen.cost(x - way) == pytest.approx(
                2 * seen.cost_gradient(x) @ way, rel=1e-4
            )
            moved = seen.excess(x + way) - seen.excess(x - way)
            assert moved == pytest.approx(2 * seen.excess_gradients(x) @ way, rel=1e-4)
            assert (seen.step(x, way, np.ones(len(moved)), 0.1) <= seen.upper).all()

    found = tr.compare(name, policies=[Probe], horizons=[3], seeds=1, yardsticks=False, workers=1)
    assert found.runs.select("status", "reason").row(0) == ("finished", None)


class Short(tr.DispatchPolicy):
    def score(self, job):
        return 1


class Early(tr.AllocatePolicy):
    def choose(self, seen):
        return seen.cost_gradient(seen.lower)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Short, "one number for each action, 2 in all"),
        (Early, 'Early is for kind = "allocate"'),
        ({"name": Short, "step": 1}, "unknown key 'policy.step'"),
        (tr.DispatchPolicy, "must define score"),
        (dict, "subclass of tr.DispatchPolicy"),
        (type("auto", (Short,), {}), "capital letter"),
    ],
)
def test_a_policy_that_breaks_the_contract_is_told_how(policy, message):
    with pytest.raises(tr.InputError, match=message):
        tr.backtest(cases.problem(policy=policy), cases.table())


def test_an_allocate_policy_has_no_functions_before_the_first_row():
    with pytest.raises(tr.InputError, match="seen no cost"):
        tr.Allocator(variables={"x": (0, 1)}, cost=tr.Cost(linear="price"), policy=Early).decide()


def test_it_is_never_saved(tmp_path):
    allocator = tr.Allocator(variables={"x": (0, 1)}, cost=tr.Cost(linear="price"), policy=Early)
    for live in (allocator, tr.Dispatcher(actions=["a", "b"], policy=Short)):
        with pytest.raises(tr.InputError, match="can be saved"):
            live.save(tmp_path / "state")
