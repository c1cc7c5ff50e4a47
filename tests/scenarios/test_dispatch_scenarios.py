"""A scenario's optimum must be what its own table shows, on average, for the best policy."""

import numpy as np
import pytest
from scipy.optimize import linprog

import tightrope as tr
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import objective_terms, usage_terms
from tightrope.research.scenarios import crowdsourcing, dosing, four_arms, hospital, limited_stock, one_budget

WORLDS = {
    "four-arms": (four_arms, {}),
    "four-arms, late": (four_arms, {"late": True}),
    "crowdsourcing": (crowdsourcing, {"workers": 4, "kinds": 3, "world": 2}),
    "hospital": (hospital, {"wards": 3, "patients": 8}),
    "limited-stock": (limited_stock, {}),
    "one-budget": (one_budget, {}),
}


def best_on_averages(problem, table, rounds):
    """The fluid programme, on each context's average outcomes in the table."""
    contexts = np.column_stack([np.zeros(rounds), *(table[name] for name in problem.context)])
    _, kind, counts = np.unique(contexts, axis=0, return_inverse=True, return_counts=True)

    def sums(terms):
        cells = [table[term] if isinstance(term, str) else np.full(rounds, term) for term in terms]
        return np.column_stack([np.bincount(kind, values) for values in cells])

    rows, limits, actions = [], [], len(problem.actions)
    for account in accounts_of(problem):
        usage, sign = sums(usage_terms(problem, account.constraint_name)), account.constraint.sign
        rows.append(sign * (usage if account.item is None else usage * np.eye(actions)[account.item]).ravel())
        limits.append(
            sign * sums([account.allowance]).sum() / (rounds if account.constraint.per == "run" else 1)
        )
    each_kind = np.kron(np.eye(len(counts)), np.ones(actions))
    least = 0 if problem.may_decline else 1
    limits += [1] * len(counts) + [-least] * len(counts)
    return -linprog(
        -sums(objective_terms(problem)[1]).ravel(), np.vstack([rows, each_kind, -each_kind]), limits
    ).fun


@pytest.mark.parametrize("name", WORLDS)
def test_the_optimum_is_that_of_the_tables_averages(name):
    module, sizes = WORLDS[name]
    world = module.generate(200_000, **sizes)
    assert world.optimum == pytest.approx(best_on_averages(world.problem, world.table, 200_000), rel=0.01)


def test_four_arms_has_its_closed_form():
    assert four_arms.generate(100).optimum == pytest.approx(40)
    assert four_arms.generate(100, allowance=0.5).optimum == pytest.approx(70)


def test_the_optimum_of_dosing_is_the_best_safe_treatment_and_the_limit_binds():
    world = dosing.generate(20_000)
    limit, totals = world.problem.constraints["harm"], np.sum(list(world.table.values()), axis=1)
    assert world.optimum == pytest.approx(totals[np.array(limit.usage) <= limit.allowance].max(), rel=0.01)
    assert totals.max() > 1.1 * world.optimum


@pytest.mark.parametrize("module", [crowdsourcing, dosing, four_arms, hospital, limited_stock, one_budget])
def test_the_seed_draws_the_jobs_and_leaves_the_world(module):
    first, again, other = module.generate(50, 1), module.generate(50, 1), module.generate(50, 2)
    assert all(np.array_equal(first.table[name], again.table[name]) for name in first.table)
    assert any(not np.array_equal(first.table[name], other.table[name]) for name in first.table)
    assert (first.problem, first.optimum) == (other.problem, other.optimum)


def test_a_size_out_of_range_is_refused():
    with pytest.raises(tr.InputError, match="wards must be at least 1"):
        hospital.generate(wards=0)
