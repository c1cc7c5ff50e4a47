import cvxpy as cp
import numpy as np
import pytest

import tightrope as tr
from tests.allocate.convex_cases import COUNT, DOMAINS, SEPARABLE, ConvexRound, inside, least
from tightrope.allocate.core import operations
from tightrope.allocate.solvers.per_round_optimum import resolving_engine
from tightrope.allocate.step.model import Model
from tightrope.backtesting.allocate.hindsight import hindsight
from tightrope.jit.binding import load
from tightrope.jit.kernels import Entry

EVERY_KIND = (*SEPARABLE, "norm", "squares")
FAMILIES = [(), *((kind,) for kind in (*EVERY_KIND, "full")), EVERY_KIND]


@Entry
def _solve(functions, domain, origin, slope, prices, steps, out):
    operations.step(functions, domain, origin, slope, prices, steps, out[0])
    operations.minimise(functions, domain, 1.0, prices, out[1])


def loaded(case):
    model = Model(case.problem)
    load(model.functions.bound, case.cells(model))
    return model


@pytest.mark.parametrize("kinds", FAMILIES, ids="+".join)
@pytest.mark.parametrize("domain", DOMAINS)
def test_the_step_and_the_priced_minimum_match_cvxpy(domain, kinds):
    for seed in range(4):
        case = ConvexRound(seed, domain, kinds, [kinds, kinds, ()])
        model, random, x = loaded(case), case.random, cp.Variable(COUNT)
        origin, slope = model.domain.centre + random.normal(0, 0.2, COUNT), random.normal(0, 2, COUNT)
        prices, steps = random.uniform(0, 3, 3) * [1, seed % 2, 1], 10 ** random.uniform(-2, 0.5, COUNT)
        arguments = origin, slope, prices, steps, (found := np.zeros((2, COUNT)))
        _solve.bind(model.functions, model.domain, *arguments)(*arguments)

        priced = sum(price * excess(x) for price, excess in zip(prices, case.excesses, strict=True))
        proximal = slope @ x + (0.5 / steps) @ (x - origin) ** 2
        limits = inside(case.domain, x)
        for point, objective in zip(found, (proximal + priced, case.cost(x) + priced), strict=True):
            expected = least(objective, limits)
            x.value = point
            assert max(np.max(limit.violation()) for limit in limits) < 1e-12
            assert objective.value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kinds", FAMILIES, ids="+".join)
def test_values_gradients_and_the_curvature_bound_match_cvxpy(kinds):
    case = ConvexRound(1, "ball", kinds, [kinds, kinds])
    functions, x = loaded(case).functions, cp.Variable(COUNT)
    x.value = point = case.random.uniform(0, 0.5, COUNT)
    gradient, bound = np.zeros((2, COUNT))
    operations.cost_gradient(functions, point, gradient)
    assert operations.cost_at(functions, point) == pytest.approx(case.cost(x).value)
    assert gradient == pytest.approx(case.cost(x).grad[x].toarray().ravel())
    for k, excess in enumerate(case.excesses):
        slope = np.zeros(COUNT)
        operations.add_prices(operations.tangents_at(functions, point), np.eye(2)[k], slope)
        assert operations.excess_at(functions, k, point) == pytest.approx(excess(x).value)
        assert slope == pytest.approx(excess(x).grad[x].toarray().ravel())
    if "norm" not in kinds:
        operations.cost_curvature(functions, point, bound)
        moved = np.zeros((COUNT, COUNT))
        for line, nudge in zip(moved, 1e-7 * np.eye(COUNT), strict=True):
            operations.cost_gradient(functions, point + nudge, line)
        assert np.linalg.eigvalsh(np.diag(bound) - (moved - gradient) / 1e-7).min() > -1e-5


YARDSTICKS = [
    ("simplex", (), [(), ()]),
    ("simplex", ("quadratic",), [(), (), ()]),
    ("box", ("exponential", "logarithmic"), [(), ()]),
    ("box", (), [("logarithmic",)]),
    ("box", ("squares",), [("norm",)]),
    ("product", ("absolute",), [("quadratic",)]),
    ("product", ("absolute",), []),
]


@pytest.mark.parametrize("shape", [*YARDSTICKS, ("product", SEPARABLE, [SEPARABLE] * 3)], ids=str)
def test_hindsight_matches_cvxpy(shape):
    cases, points = [ConvexRound(seed, *shape) for seed in range(5)], [cp.Variable(COUNT) for _ in range(5)]
    pairs = list(zip(cases, points, strict=True))
    limits = [limit for case, x in pairs for limit in inside(case.domain, x)]
    limits += [sum(case.excesses[k](x) for case, x in pairs) <= 0 for k in range(len(shape[2]))]
    model = Model(cases[0].problem)
    best = hindsight(model, np.array([case.cells(model) for case in cases]), np.ones(5, int))
    assert best.cost == pytest.approx(least(sum(case.cost(x) for case, x in pairs), limits), abs=1e-5)


@pytest.mark.parametrize("shape", YARDSTICKS, ids=str)
def test_each_rounds_own_optimum_matches_cvxpy(shape):
    for seed in range(8):
        case, x = ConvexRound(seed, *shape), cp.Variable(COUNT)
        engine = resolving_engine(model := Model(case.problem), 1)
        engine.replay(case.cells(model)[None], np.array([0]), np.zeros((1, COUNT)))
        limits = inside(case.domain, x) + [excess(x) <= 0 for excess in case.excesses]
        expected = least(case.cost(x), limits)
        x.value = engine.state.policy.planned
        assert engine.state.policy.optima[0].impossible_rounds == 0
        assert max(np.max(limit.violation()) for limit in limits) < 1e-8
        assert case.cost(x).value == pytest.approx(expected, abs=1e-6)


def test_a_backtest_says_why_re_solving_is_left_out():
    problem = tr.Problem(
        "allocate",
        variables=tr.Ball(["a", "b"]),
        cost={"linear": "price_{variable}"},
        constraints={"floor": tr.AtLeast(-0.6, usage=1, each=True)},
        horizon=400,
    )
    result = tr.backtest(problem, {"price_a": [1.0] * 400, "price_b": [0.1] * 400})
    assert result.hindsight == pytest.approx(400 * -0.66)
    assert result.objective == pytest.approx(result.hindsight, rel=0.02)
    assert not result.yardsticks
    assert any("left out" in note and "no ball" in note for note in result.notes)
