"""The policies that are for comparisons, against their twins. They run here as plain Python, to spare the compiler."""

import tomllib

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tightrope as tr
from tests.dispatch import cases, twins
from tests.dispatch.cases import ACTIONS, per_action
from tightrope.backtesting.dispatch.run import DispatchReplay
from tightrope.dispatch import building as policies
from tightrope.errors import UnfitError
from tightrope.research.scenarios import dosing, one_budget

ROUNDS = 200
OTHERS = sorted(set(policies.POLICIES.names()) - {"auto", "pessimistic-optimistic"})


@pytest.fixture(autouse=True)
def _as_plain_python(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with np.errstate(over="ignore"):  # The seeded generator multiplies modulo 2^64.
        yield


def jobs(rounds=ROUNDS):
    table = cases.jobs(rounds)
    for action, other in zip(ACTIONS, reversed(ACTIONS), strict=True):
        table[f"other_{action}"] = 0.5 * table[f"usage_{other}"]
    return table


def step(dispatcher, row):
    """The decision, and every option's probability."""
    decision = dispatcher.decide(row, explain=True)
    if decision.action is not None:
        late = [name for name, limit in dispatcher.problem.constraints.items() if limit.late]
        usage = {name: row[f"{name}_{decision.action}"] for name in late}
        dispatcher.learn(decision.id, row[f"reward_{decision.action}"], usage=usage or None)
    chances = [option.probability for option in decision.explanation.values()]
    return decision, np.array([*chances, 1 - sum(chances)])


def follow(twin, rounds=ROUNDS, **keys):
    """Hold a dispatcher to its twin in every round. Returns the probabilities, by round and option."""
    dispatcher, history = tr.Dispatcher.from_problem(cases.problem(horizon=rounds, **keys)), []
    for twin.t, row in enumerate(cases.rows(jobs(rounds)), 1):
        expected, (decision, chances) = twin.chances(row), step(dispatcher, row)
        if isinstance(expected, twins.Mix):
            expected.check(chances)
        else:
            assert_allclose(chances, expected, atol=1e-9, err_msg=f"round {twin.t}")
        option = [*ACTIONS, None].index(decision.action)
        assert decision.probability == pytest.approx(chances[option]) != 0
        if decision.action is not None:
            twin.learn(row, option)
        history.append(chances)
    assert (np.mean(history, axis=0) > 0.01).sum() >= 2, "a run that sticks to one option shows little"
    return np.array(history)


def totals(amounts, late=True, per="run"):
    share = 1 if per == "run" else ROUNDS
    return {
        name: tr.AtMost(amount / share, usage=f"{name}_{{action}}", per=per, late=late)
        for name, amount in zip(twins.USAGES, amounts, strict=False)
    }


def own(row):
    return np.kron(np.eye(3), [row["x"], row["y"]])


def hints(row):
    return np.column_stack([per_action(row, "hint"), per_action(row, "noise")])


def both(row):
    return np.hstack([own(row), hints(row)])


OWN = {"context": {"x": "number", "y": "number"}}
SHARED = {"action_context": {"hint": "hint_{action}", "noise": "noise_{action}"}}
BUDGETS = np.array([60.0, 35.0])
FORMS = [{"late": True, "per": "run"}, {"late": False, "per": "round"}]


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("settings", [{"confidence": 0.05}, {"confidence": 0.2, "shrink": 0.1}], ids=str)
def test_ucb_bwk(settings, form):
    history = follow(
        twins.UcbBwk(BUDGETS, ROUNDS, 1.35, **settings),
        constraints=totals(BUDGETS, **form),
        may_decline=True,
        policy={"name": "ucb-bwk", "usage_bound": 1.35, **settings},
    )
    assert ((history > 0.05) & (history < 0.95)).any(), "it never mixed"


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("settings", [{}, {"confidence": 0.1}], ids=str)
def test_primal_dual_bwk(settings, form):
    history = follow(
        twins.PrimalDualBwk(BUDGETS, ROUNDS, 1.35, **settings),
        constraints=totals(BUDGETS, **form),
        may_decline=True,
        policy={"name": "primal-dual-bwk", "usage_bound": 1.35, **settings},
    )
    assert history[-1, -1] == 1, "it never stopped"


@pytest.mark.parametrize("alpha", [2.1, 0.02])
def test_budget_ucb(alpha):
    follow(
        twins.BudgetUcb(30.0, 1.35, 0.12, alpha),
        constraints=totals([30.0]),
        may_decline=True,
        policy={"name": "budget-ucb", "usage_bound": 1.35, "least_usage": 0.12, "alpha": alpha},
    )


@pytest.mark.parametrize("settings", [{}, {"radius": 0.2, "Z": 2}], ids=str)
def test_lin_cbwk(settings):
    follow(
        twins.LinCbwk(both, 8, BUDGETS, ROUNDS, settings.get("Z", ROUNDS / 35 + 1), settings.get("radius")),
        **OWN | SHARED,
        constraints=totals(BUDGETS),
        may_decline=True,
        policy={"name": "lin-cbwk", **settings},
    )


def test_opb():
    history = follow(
        twins.Opb(0.6, 0.1, 400, 1),
        rounds=400,
        constraints={"usage": tr.AtMost(0.6, usage="usage_{action}", late=True)},
        policy={"name": "oplb", "safe_action": "a", "safe_usage": 0.1, "failure_rate": 1},
    )
    assert history[:, 0].min() < history[0, 0], "it never grew bolder"


def test_oplb():
    fixed = np.array([[0.1, 0.05], [0.6, 0.1], [0.3, 0.9]])
    follow(
        twins.Oplb(fixed, 0.4, 0.1, 0.1),
        action_context={"u": fixed[:, 0], "v": fixed[:, 1]},
        constraints={"usage": tr.AtMost(0.4, usage="usage_{action}", late=True)},
        policy={"name": "oplb", "safe_action": "a", "safe_usage": 0.1, "noise": 0.1},
    )


@pytest.mark.parametrize("matrix", [[0.9, 0.2], [[0.8, 0.3], [-0.1, 0.2]]], ids=["diagonal", "full"])
def test_safe_lucb(matrix):
    full = np.diag(matrix) if np.ndim(matrix) == 1 else np.array(matrix)
    follow(
        twins.SafeLucb(hints, full, 0.4, 1.1, 0.2, round(ROUNDS ** (2 / 3))),
        **SHARED,
        constraints={"usage": tr.AtMost(0.4, usage="usage_{action}", late=True)},
        may_decline=True,
        policy={"name": "safe-lucb", "matrix": matrix, "theta_bound": 1.1, "noise": 0.2},
    )


def test_linucb():
    def features(row):
        return np.hstack([np.eye(3), both(row)])

    follow(twins.LinUcb(features, 11), **OWN | SHARED, constraints=cases.spend(0.01), policy="linucb")


def theorem(t):
    stretch = 8 * np.log(1 + ROUNDS)
    radius = 1 + np.sqrt(2 * np.log(ROUNDS) + 8 * np.log((8 + t - 1) / 8))
    return 0.3 * np.sqrt(2 * t / 3) * stretch, np.sqrt(6 / t) * stretch, radius


@pytest.mark.parametrize(("limit", "sign"), [(tr.AtMost, 1), (tr.AtLeast, -1)])
@pytest.mark.parametrize(
    ("settings", "schedules"),
    [({"slater_margin": 0.3}, theorem), (cases.PUBLISHED, lambda t: (2 * t**0.5, 0.5 / t**0.5, 0.4))],
    ids=["theorem", "stated"],
)
def test_pessimistic_optimistic_with_learned_costs(settings, schedules, limit, sign):
    follow(
        twins.LearnedCosts(both, 8, 0.4, sign, schedules),
        **OWN | SHARED,
        constraints={"usage": limit(0.4, usage="usage_{action}", late=True)},
        policy={"name": "pessimistic-optimistic", **settings},
    )


def test_random_spreads_evenly_over_what_fits():
    dispatcher = tr.Dispatcher(
        ACTIONS, constraints=cases.spend(0.3, hard=True), may_decline=True, policy="random"
    )
    balance = 0.0
    for row in cases.rows(jobs()):
        fitting = np.append(per_action(row, "usage"), 0) <= balance + 0.3
        assert_allclose(step(dispatcher, row)[1], fitting / fitting.sum(), atol=1e-12)
        balance = dispatcher.accounts["spend"].balance


def optimistic(decision):
    """The pacing rules share `auto`'s estimates, which have a twin of their own. None for a forced trial."""
    options = decision.explanation.values()
    return None if any(o.on_trial for o in options) else np.array([o.estimate + o.bonus for o in options])


PACED_LIMITS = {
    "spend": tr.AtMost(0.4, usage="usage_{action}", hard=True),
    "share": tr.AtLeast(0.3, usage={"b": 1}),
}


def excess(row):
    """(action, account)"""
    return np.column_stack([per_action(row, "usage") - 0.4, 0.3 - np.array([0, 1, 0])])


@pytest.mark.parametrize(("name", "gains"), [("dual-descent", (0, 0)), ("pid", (0.3, 1))])
def test_pacing_by_prices(name, gains):
    # The overdraft lets the forced trials pass, so that the best action is never one that is owed a trial.
    limits = PACED_LIMITS | cases.spend(0.4, hard=True, overdraft=2.5)
    dispatcher = tr.Dispatcher(ACTIONS, constraints=limits, horizon=300, policy={"name": name, "step": 0.3})
    integral, error, change, squares = np.zeros((4, 2))
    rewards, overruled = [], 0
    for t, row in enumerate(cases.rows(jobs(100)), 1):
        spread = np.std(rewards) if t > 2 else abs(rewards[0]) if rewards else 1
        control = np.maximum(integral + gains[0] * error + gains[1] * change, 0)
        prices = control * spread / np.sqrt(squares / (t - 1)) if t > 1 else np.zeros(2)
        assert_allclose(cases.prices(dispatcher), prices, atol=1e-9)
        decision, _ = step(dispatcher, row)
        wanted = action = ACTIONS.index(decision.action)
        if (upper := optimistic(decision)) is not None:
            scores = upper - excess(row) @ prices
            fits = np.array([option.barred_by is None for option in decision.explanation.values()])
            assert scores[action] >= scores[fits].max() - 1e-9
            wanted = action if fits[scores.argmax()] else scores.argmax()
        overruled += wanted != action
        squares += excess(row)[wanted] ** 2
        z = excess(row)[wanted] / np.sqrt(squares / t)
        integral, change = np.maximum(integral + 0.3 * z / np.sqrt(300), 0), (z - error) / 50
        error = error + change
        rewards.append(row[f"reward_{decision.action}"])
    assert overruled


@pytest.mark.parametrize("per", ["round", "run"])
def test_greedy_pacing(per):
    scale = 100 if per == "run" else 1
    limits = cases.spend(0.4 * scale, per=per) | {"share": tr.AtLeast(0.3 * scale, usage={"b": 1}, per=per)}
    dispatcher, behind = (
        tr.Dispatcher(ACTIONS, constraints=limits, horizon=100, policy="greedy-pacing"),
        np.zeros(2),
    )
    for row in cases.rows(jobs(100)):
        decision, _ = step(dispatcher, row)
        action, lags = (
            ACTIONS.index(decision.action),
            np.maximum(behind + excess(row), 0) @ [1 / 0.4, 1 / 0.3],
        )
        least = lags <= lags.min() + 1e-9
        if (upper := optimistic(decision)) is not None:
            assert least[action]
            assert upper[action] >= upper[least].max() - 1e-9
        behind += excess(row)[action]


def test_draws_follow_the_probabilities_of_a_mix():
    policy = {"name": "oplb", "safe_action": "a", "safe_usage": 0, "explore": 0.05}
    dispatcher = tr.Dispatcher(
        ACTIONS, constraints={"usage": tr.AtMost(0.25, late=True)}, horizon=999, policy=policy
    )
    decisions = [dispatcher.decide() for _ in range(999)]  # With no feedback, every round has the same mix.
    for action in ACTIONS:
        (stated,) = {decision.probability for decision in decisions if decision.action == action}
        assert np.mean([decision.action == action for decision in decisions]) == pytest.approx(
            stated, abs=0.04
        )


def test_where_no_mix_fits_the_one_that_exceeds_the_limits_least_is_taken():
    limits = {"usage": tr.AtMost(0.01, usage=[1, 0, 1]), "other": tr.AtMost(0.03, usage=[0, 1, 1])}
    policy = {"name": "ucb-bwk", "confidence": 0, "shrink": 0}
    dispatcher = tr.Dispatcher(ACTIONS, constraints=limits, horizon=10_000, policy=policy)
    chances = [step(dispatcher, row)[1] for row in cases.rows(jobs(20))]
    assert_allclose(chances[-1], [0.25, 0.75, 0, 0], atol=1e-9)


def a_world_for(name):
    return one_budget.generate(40) if name == "budget-ucb" else dosing.generate(40, treatments=5)


@pytest.mark.parametrize("name", OTHERS)
def test_a_backtest_needs_no_settings_and_prints_those_that_give_the_same_run_live(name, tmp_path):
    world = a_world_for(name)
    problem = world.problem.replace(policy=name, horizon=40 if name == "budget-ucb" else None)
    result = DispatchReplay(problem, world.table).play(problem, yardsticks=False)
    printed = "".join(result.notes).partition("add to [policy]: ")[2].removesuffix(".")
    settings = tomllib.loads(f"policy = {{ {printed} }}")["policy"]
    dispatcher, taken = tr.Dispatcher.from_problem(problem.replace(policy={"name": name, **settings})), []
    ((limit, constraint),) = problem.constraints.items()
    for row in cases.rows(world.table):
        decision = dispatcher.decide(row)
        taken.append(decision.action)
        if action := decision.action:
            usage = (
                row[f"cost_{action}"]
                if limit == "budget"
                else constraint.usage[problem.actions.index(action)]
            )
            dispatcher.learn(decision.id, row[problem.reward.format(action=action)], usage={limit: usage})
    assert taken == cases.taken(result)
    with pytest.raises(tr.InputError, match="only 'auto' and 'pessimistic-optimistic' can be saved"):
        dispatcher.save(tmp_path / "state")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "keys", "reason"),
    [
        ("ucb-bwk", {}, "needs a limit"),
        ("ucb-bwk", {"constraints": {"share": tr.AtLeast(0.1, usage=1)}}, "ceilings only"),
        ("primal-dual-bwk", {"constraints": cases.spend("income")}, "at_most is a column"),
        ("primal-dual-bwk", {"constraints": cases.spend(0)}, "above 0"),
        ("primal-dual-bwk", {"constraints": {"spend": tr.AtMost(1, usage=-1)}}, "usage of at least 0"),
        ("lin-cbwk", {"constraints": cases.spend(9, per="day"), "data": {"time": "x"}}, "no calendar"),
        ("lin-cbwk", {"constraints": cases.spend(0.001)}, "a plan that meets every limit"),
        ("linucb", {"context": {"group": "text"}}, "numbers and categories"),
        ("budget-ucb", {"constraints": cases.spend()}, 'limits per "run"'),
        ("budget-ucb", {"constraints": cases.spend(9, per="run"), "horizon": 50}, "may_decline"),
        ("safe-lucb", {"constraints": cases.spend()}, "action_context"),
        ("safe-lucb", {"constraints": cases.spend(each=True), **SHARED}, "one limit"),
        ("oplb", {"constraints": cases.spend(0.05)}, "under every limit by itself, but 'a' uses"),
        ("greedy-pacing", {"constraints": {"share": tr.Exactly(0.3, usage={"b": 1})}}, "is exactly"),
    ],
)
def test_a_problem_of_another_kind_is_refused_with_the_reason(name, keys, reason):
    with pytest.raises(UnfitError, match=reason):
        tr.backtest(cases.problem(policy=name, **keys), jobs(50))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"name": "ucb-bwk"}, "set horizon"),
        ({"name": "oplb", "horizon": 9}, "needs policy.safe_action"),
        ({"name": "oplb", "safe_action": "z"}, "policy.safe_action cannot be 'z'"),
        ({"name": "safe-lucb", "matrix": [[1, 2], [3]]}, "2 rows of 2"),
        ({"name": "safe-lucb", "matrix": [[1, 2], 3]}, r"matrix\[1\] must be a list"),
    ],
)
def test_a_live_run_says_which_setting_is_wrong(policy, message):
    with pytest.raises(tr.InputError, match=message):
        tr.Dispatcher(ACTIONS, constraints=cases.spend(), **SHARED, policy=policy)


def test_a_policy_that_learns_no_usage_keeps_its_model_through_a_change_of_limit():
    limit = tr.AtMost(1, late=True, hold=1)
    router = tr.Dispatcher(["a", "b"], constraints={"spend": limit}, policy="linucb")
    for _ in range(30):
        decision = router.decide()
        router.learn(decision.id, float(decision.action == "b"), usage={"spend": 0.5})
    before = router.decide(explain=True).explanation["b"].estimate
    router.set_limit("spend", 2)
    assert router.decide(explain=True).explanation["b"].estimate == before > 0.9
