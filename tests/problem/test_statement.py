import copy
import doctest
import subprocess
import sys
from dataclasses import FrozenInstanceError
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tightrope as tr
from tightrope.problem import statement


def problem(**keys):
    return tr.Problem(**{"kind": "dispatch", "actions": ["small", "large"], **keys})


def full():
    return problem(
        horizon=100,
        seed=3,
        context={"subject": "category", "words": "number"},
        action_context={"speed": {"small": 2, "large": "speed"}},
        reward="correct_{action}",
        may_decline=True,
        decline_value=-1,
        constraints={
            "spend": tr.AtMost(0.5, usage="cost_{action}", hard=True, overdraft=2),
            "share": tr.AtLeast([0.1, 0.2], usage=1, each=True),
        },
        policy={"name": "pessimistic-optimistic", "V": [1, 2]},
        data={"path": "jobs.csv", "shuffle": True},
    )


def test_defaults():
    bare = problem(seed=None)
    assert (bare.horizon, bare.seed, bare.may_decline, bare.policy.name) == (None, 0, False, "auto")
    assert bare.to_keys() == {"kind": "dispatch", "actions": ["small", "large"]}


def test_a_problem_survives_its_plain_form_its_repr_and_a_copy():
    assert tr.Problem(**full().to_keys()) == full() == copy.deepcopy(full())
    assert eval(repr(full()), {"Problem": tr.Problem}) == full()
    assert full() != full().replace(seed=4)


def test_replace_checks_the_new_problem_and_leaves_the_old():
    original = full()
    assert original.replace(horizon=None).horizon is None
    with pytest.raises(tr.InputError, match="unknown action 'small'"):
        original.replace(actions=["tiny", "large"])
    assert original == full()


def test_a_problem_cannot_be_changed_directly_or_through_its_arguments():
    actions, usage = ["small", "large"], {"small": 1}
    stated = problem(actions=actions, seed=1, constraints={"spend": tr.AtMost(1, usage=usage)})
    before = stated.to_keys()
    actions.append("huge")
    usage["small"] = 5
    stated.to_keys()["constraints"].clear()
    with pytest.raises(FrozenInstanceError, match="replace"):
        stated.seed = 2
    with pytest.raises(FrozenInstanceError):
        del stated.seed
    with pytest.raises(TypeError):
        stated.constraints["spend"].usage["small"] = 5
    assert stated.to_keys() == before


@pytest.mark.parametrize("number", [np.int8(2), np.float16(2), np.float32(2), np.float64(2), Decimal(2), 2.0])
def test_any_kind_of_number_will_do(number):
    assert problem(decline_value=number) == problem(decline_value=2)


def test_numpy_values_become_plain_ones():
    stated = problem(actions=np.array(["a", "b"]), reward=np.array([1, 2]), may_decline=np.True_)
    assert repr(stated) == repr(problem(actions=["a", "b"], reward=[1.0, 2.0], may_decline=True))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": None}, "kind is missing"),
        ({"kind": "Dispatch"}, "did you mean 'dispatch'"),
        ({"rewards": "x"}, "unknown key 'rewards'; did you mean 'reward'"),
        ({"horizn": None}, "did you mean 'horizon'"),
        ({"actions": None}, "actions is missing"),
        ({"actions": []}, "at least one name"),
        ({"actions": "small"}, "must be a list"),
        ({"actions": {"a", "b"}}, "must be a list"),
        ({"actions": ["a", " "]}, "must be a name"),
        ({"actions": ["a", "b", "a"]}, "'a' more than once"),
        ({"actions": [str(n) for n in range(10_001)]}, "most supported is 10,000"),
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"horizon": True}, "horizon must be a whole number"),
        ({"horizon": float("inf")}, "horizon must be a whole number"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"seed": 10**5000}, "seed must be at most"),
        ({"context": ["words"]}, "context must be a table"),
        ({"context": {"words": "numeric"}}, "context.words cannot be 'numeric'; did you mean 'number'"),
        ({"context": 1001}, "at most 1,000"),
        ({"may_decline": "yes"}, "true or false"),
        ({"decline_value": float("nan")}, "finite"),
        ({"decline_value": np.float32("inf")}, "finite"),
        ({"decline_value": Decimal("sNaN")}, "finite"),
        ({"decline_value": 10**5000}, "finite"),
        ({"reward": {"small": 1}}, "no value for the action 'large'"),
        ({"reward": {"small": 1, "lage": 2}}, "unknown action 'lage'; did you mean 'large'"),
        ({"reward": [1, 2, 3]}, "3 values for 2 actions"),
        ({"reward": [[1], [2]]}, r"reward\[0\] must be a number"),
        ({"reward": "gain_{variable}"}, "cannot use {variable}"),
        ({"action_context": {"speed": {"small": 1}}}, "action_context.speed has no value"),
        ({"policy": 3}, "policy must be a table"),
        ({"policy": {"name": ""}}, "policy.name must be a name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_key_is_named(keys, message):
    with pytest.raises(tr.InputError, match=message):
        problem(**keys)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.dates() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["small", "large", "name", "path", "", 1]), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(st.sampled_from([*full().to_keys(), "at_most", "usage", "each", "per", "overdraft"]), anything)
def test_any_value_is_accepted_for_good_or_refused_clearly(key, value):
    keys = full().to_keys()
    (keys if key in keys else keys["constraints"]["spend"])[key] = value
    try:
        stated = tr.Problem(**keys)
    except tr.InputError as error:
        stated = str(error)
    if isinstance(stated, str):
        assert 0 < len(stated) < 300
    else:
        assert repr(tr.Problem(**stated.to_keys())) == repr(stated)


def test_the_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(statement) == (0, 6)


def test_stating_a_problem_loads_no_compiler_or_table_library():
    script = (
        "import sys, tightrope as tr; tr.Problem(kind='dispatch', actions=['a']);"
        "print({'numba', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
