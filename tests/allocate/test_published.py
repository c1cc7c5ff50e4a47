"""The published policies, whose kernels run here as plain Python. The check suite compiles them."""

import re
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numba
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tightrope as tr
from tests.allocate import published_twins as twins
from tests.allocate.cases import LIMITS, play_round, random_case
from tests.allocate.convex_cases import COUNT, DOMAINS, ConvexRound, inside, least
from tightrope.allocate.building import POLICIES
from tightrope.allocate.solvers import bounds
from tightrope.allocate.step.model import Model
from tightrope.backtesting.allocate.run import AllocateReplay
from tightrope.errors import UnfitError
from tightrope.research.allocate.parts import sphere
from tightrope.research.scenarios import ridge_log

PUBLISHED = sorted(set(POLICIES.names()) - {"auto", "vqb", "mpc"})
FOR_FIXED_LIMITS = ("yu-neely", "qiu-wei")


@pytest.fixture(autouse=True)
def plain_python(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with np.errstate(all="ignore"):
        yield


def moving(seed=1, **keys):
    """Some of its rounds cannot meet their limits."""
    return random_case(seed, rounds=30, **keys)


def feasible():
    case = moving(noise=0.0)
    return replace(case, quadratic=np.repeat(case.quadratic[:, :1], 5, axis=1))


def fixed():
    case = moving(noise=0.0)
    case.usage[:], case.allowances[:] = case.usage[0], case.allowances[0]
    return case


def problem_of(case, **keys):
    problem = case.problem(**keys)
    if (case.allowances != case.allowances[0]).any():
        return problem
    limits = enumerate(zip(case.kinds, case.allowances[0], case.usage[0], strict=True))
    return problem.replace(constraints={f"c{k}": LIMITS[kind](b, usage=a) for k, (kind, b, a) in limits})


def backtest(problem, rows):
    frame = pl.DataFrame({column: np.array([row[column] for row in rows]) for column in rows[0]})
    result = AllocateReplay(problem, frame).play(problem, yardsticks=False)
    return result.decisions.drop("row").to_numpy(), result


def directions(problem, count):
    drawn = sphere.new_sphere(Model(problem))
    return np.array([sphere.draw(drawn, t) or drawn.direction.copy() for t in range(count)])


def cao_liu(rounds):
    optima = [rounds.case.optimum([t])[1][0] for t in range(rounds.T)]
    return twins.cao_liu(rounds, np.linalg.norm(np.diff(optima, axis=0), axis=1).sum())


def bansap(points, rounds):
    return twins.bansap(rounds, points, directions(rounds.case.problem(), rounds.T))


TWINS = [
    ("mosp", {}, moving, twins.mosp),
    ("mosp", {"step": 0.1, "dual_step": 0.7}, moving, partial(twins.mosp, a=0.1, mu=0.7)),
    ("taosp", {}, moving, twins.taosp),
    ("cao-liu", {}, feasible, cao_liu),
    ("cao-liu", {"path_length": 0.2}, moving, partial(twins.cao_liu, V=0.2)),
    ("bansap", {"points": 1}, moving, partial(bansap, 1)),
    ("bansap", {}, moving, partial(bansap, 2)),
    ("yu-neely", {}, fixed, twins.yu_neely),
    ("qiu-wei", {}, fixed, twins.qiu_wei),
    ("drift-plus-penalty", {}, moving, twins.yu_neely_wei),
    ("recoo", {}, moving, twins.recoo),
    ("coldq", {}, moving, twins.coldq),
    ("coldq", {"epsilon": 0.01}, moving, partial(twins.coldq, epsilon=0.01)),
    ("sinha-vaze", {}, moving, twins.sinha_vaze),
    ("sinha-vaze", {"V": 0.05}, moving, partial(twins.sinha_vaze, V=0.05)),
    ("gradient-descent", {}, feasible, twins.gradient_descent),
    ("gradient-descent", {"step": 0.3}, feasible, partial(twins.gradient_descent, step=0.3)),
    ("resolve", {}, feasible, twins.resolve),
    ("resolve", {"season": 7}, feasible, partial(twins.resolve, season=7)),
]


def test_every_policy_has_a_twin():
    assert sorted({name for name, *_ in TWINS}) == PUBLISHED


@pytest.mark.parametrize(("name", "settings", "make_case", "twin"), TWINS)
def test_a_policy_matches_its_twin(name, settings, make_case, twin):
    case = make_case()
    path, _ = backtest(problem_of(case, policy={"name": name, **settings}), case.rows())
    solves_rounds = name in ("cao-liu", "resolve") and make_case is feasible
    assert_allclose(path, list(twin(twins.Rounds(case))), rtol=0, atol=1e-5 if solves_rounds else 1e-7)


def test_drift_plus_penalty_takes_the_classic_form_when_the_row_is_known():
    case = moving()
    path, _ = case.play(policy="drift-plus-penalty", known="before", horizon=30)
    assert_allclose(path, list(twins.neely(twins.Rounds(case))), rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_noted_settings_run_the_same_policy_live(name):
    case = fixed()
    problem, rows = problem_of(case, policy=name, data={"rounds": 12}), case.rows()
    path, result = backtest(problem, rows)
    noted = {
        key: float(value) for key, value in re.findall(r"policy\.(\w+) = ([\d.]*\d)", " ".join(result.notes))
    }
    assert noted.get("horizon", 12) == 12
    for missing in noted:
        others = {key: value for key, value in noted.items() if key != missing}
        with pytest.raises(UnfitError, match=f"set policy.{missing}"):
            tr.Allocator.from_problem(problem.replace(policy={"name": name, **others}))
    allocator = tr.Allocator.from_problem(problem.replace(policy={"name": name, **noted}))
    assert_array_equal([play_round(allocator, rows[row]) for row in result.decisions["row"]], path)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_hard_limit_holds(name):
    case = fixed()
    case.linear[:] -= 5
    cap = case.lower.sum() + 0.5
    problem = case.problem(policy=name, known="before").replace(
        constraints={"cap": tr.AtMost(cap, usage=1, hard=True)}
    )
    path, result = backtest(problem, case.rows()[:10])
    assert np.cumsum(path.sum(axis=1) - cap).max() < 1e-9
    assert result.constraints["cap"].worst_shortfall == 0


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_policy_runs_with_no_cost_no_limits_and_no_room(name):
    for most in (0.0, 2.0):
        problem = tr.Problem("allocate", variables={"x": (0, most), "y": (1, 1)}, cost="price", policy=name)
        path, _ = backtest(problem, [{"price": 0.0}] * 4)
        assert ((path >= [0, 1]) & (path <= [most, 1])).all()


@pytest.mark.parametrize("name", sorted(set(PUBLISHED) - {"resolve", *FOR_FIXED_LIMITS}))
def test_a_policy_stays_in_a_product_of_sets(name):
    case = ConvexRound(0, "product", ["exponential"], [["quadratic"], []])
    path, _ = backtest(case.problem.replace(policy=name), [case.row] * 4)
    for point in path:
        assert all(np.max(limit.violation()) < 1e-9 for limit in inside(case.domain, cp.Constant(point)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("domain", "accounts"),
    [("box", [["norm"]]), ("simplex", [["quadratic"], [], []]), ("ball", [["exponential"], []])],
)
def test_the_hinged_step_is_the_minimiser_that_cvxpy_finds(domain, accounts, seed):
    case, weight = ConvexRound(seed, domain, [], accounts), 0.7 * 3**seed
    allocator = tr.Allocator.from_problem(
        case.problem.replace(policy={"name": "coldq", "epsilon": weight, "horizon": 1, "alpha": 0.8})
    )
    played, x = play_round(allocator, case.row), cp.Variable(COUNT)
    objective = case.cost(x) + 0.8 * cp.sum_squares(x - played)
    objective += weight * sum(cp.pos(excess(x)) for excess in case.excesses)
    best = least(objective, inside(case.domain, x))
    x.value = allocator.decide().allocation
    assert objective.value == pytest.approx(best, abs=1e-6)


def test_gradient_descent_breaks_impossible_limits_least():
    limits = {"demand": tr.AtLeast(30, usage={"x": 1}), "cap": tr.AtMost(2, usage={"y": 1})}
    box = {"x": (0, 10), "y": (0, 10)}
    allocator = tr.Allocator(
        box, cost=tr.Cost({"x": 5, "y": -5}), constraints=limits, policy="gradient-descent"
    )
    play_round(allocator, {})
    assert allocator.decide().allocation == pytest.approx({"x": 10, "y": 2})


def test_bansap_draws_evenly_on_the_sphere_that_the_domain_leaves():
    domain = tr.Product([tr.Simplex(3), tr.Box([0, 1], [4, 1])])
    problem = tr.Problem("allocate", variables=domain)
    drawn, found = directions(problem, 1000), sphere.new_sphere(Model(problem))
    assert (found.dimensions, found.room) == (3, pytest.approx(6**-0.5))
    assert_allclose(np.linalg.norm(drawn, axis=1), 1)
    assert_allclose([drawn[:, :3].sum(axis=1), drawn[:, 4]], 0, atol=1e-12)
    # On a sphere in three dimensions, each coordinate is uniform.
    for along in (drawn[:, 3], (drawn[:, 0] - drawn[:, 1]) / 2**0.5):
        assert stats.kstest(along, stats.uniform(-1, 2).cdf).pvalue > 0.01
    assert not np.allclose(directions(problem.replace(seed=1), 1), drawn[:1])


def test_the_survey_bounds_the_gradient_of_a_full_quadratic():
    scenario = ridge_log.generate(rounds=1)
    model = Model(scenario.problem)
    cells = np.zeros((1, model.row.width))
    model.row.read({name: values[0] for name, values in scenario.table.items()}, cells[0])
    samples = np.array([[scenario.table[f"sample_{s}_weight_{w}"][0] for w in range(5)] for s in range(5)])
    labels = np.array([scenario.table[f"label_{s}"][0] for s in range(5)])
    points = np.random.default_rng(0).choice([-7, 7], (500, 5))
    longest = np.linalg.norm(2 * (points @ samples.T - labels) @ samples, axis=1).max()
    found = bounds.gradient_bounds(model, cells, np.zeros(1, int))
    assert longest <= found.cost_gradient < 2 * longest
    assert found.limit_gradients == pytest.approx([1])


BALL = {"variables": DOMAINS["ball"], "constraints": dict.fromkeys("ab", tr.AtMost(1, usage=1))}


@pytest.mark.parametrize(
    ("name", "keys", "reason"),
    [
        ("yu-neely", {"constraints": {"c": tr.AtMost("b", usage=1)}}, "same in every round.*column 'b'"),
        ("qiu-wei", {"constraints": {"c": tr.AtMost(1, usage="a")}}, "same in every round.*column 'a'"),
        ("yu-neely", {"constraints": {"c": tr.AtMost(9, usage=1, per="run")}}, 'per = "run"'),
        ("qiu-wei", {"constraints": {"c": tr.AtMost(1, terms={"quadratic": 1})}}, "affine limits"),
        ("qiu-wei", {"cost": {"absolute": {}}}, "absolute has a kink"),
        ("bansap", {"cost": "loss", "functions": ["loss"]}, "stated by numbers"),
        ("resolve", {"cost": "loss", "functions": ["loss"]}, "stated by numbers"),
        ("resolve", BALL, "each round's own optimum"),
        ({"name": "vqb", "schedule": 1}, BALL, "solves every round"),
    ],
)
def test_a_problem_that_does_not_fit_is_refused_with_the_reason(name, keys, reason):
    with pytest.raises(UnfitError, match=reason):
        tr.Allocator(**{"variables": tr.Box(0, [1, 1]), "horizon": 10, "policy": name} | keys)


@pytest.mark.parametrize(
    ("policy", "known", "message"),
    [
        ({"name": "mosp", "stepp": 1}, "after", "did you mean 'step'"),
        ({"name": "bansap", "radius": 0.5}, "after", "must be below 0.5"),
        ({"name": "resolve", "season": 3}, "before", "season has no effect"),
        ({"name": "drift-plus-penalty", "alpha": 3}, "before", "alpha has no effect"),
    ],
)
def test_a_wrong_setting_is_not_a_misfit(policy, known, message):
    with pytest.raises(tr.InputError, match=message) as raised:
        tr.Allocator(tr.Box(0, [1, 1]), horizon=10, policy=policy, known=known)
    assert not isinstance(raised.value, UnfitError)


def test_a_baseline_cannot_be_saved(tmp_path):
    with pytest.raises(tr.InputError, match="only auto and vqb can be saved"):
        tr.Allocator({"x": (0, 1)}, policy="recoo").save(tmp_path / "state")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["taosp", "bansap", "sinha-vaze", "gradient-descent", "resolve"])
def test_restating_a_limit_keeps_what_a_policy_has_learned(name):
    case = fixed()
    settings = {"name": name} | ({"lipschitz": 9} if name == "sinha-vaze" else {})
    straight, changed = (
        tr.Allocator.from_problem(problem_of(case, policy=settings, horizon=30)) for _ in range(2)
    )
    for row in case.rows()[:6]:
        assert_array_equal(play_round(changed, row), play_round(straight, row))
        changed.set_limit("c0", case.allowances[0, 0])


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_dispatch_problem_is_told_that_the_policy_is_for_allocate(name):
    with pytest.raises(tr.InputError, match='is for kind = "allocate"'):
        tr.Problem("dispatch", actions=["a", "b"], policy=name)
