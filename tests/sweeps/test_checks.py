"""Every built-in policy passes the public checks, and each check can fail."""

from typing import NamedTuple

import numpy as np
import pytest

import tightrope as tr
from tests.sweeps import cases
from tightrope.allocate.step.policy import choose, update
from tightrope.dispatch.core.options import ALLOWED
from tightrope.dispatch.core.policy import score
from tightrope.ledger.entries import move
from tightrope.ledger.sums import reset
from tightrope.runtime.registry import PolicySpec, Registry
from tightrope.sweeps.candidates import built_in


@pytest.mark.parametrize("name", [name for name in built_in("dispatch") if name != "auto"])
def test_a_dispatch_policy(name):
    checked = tr.check_policy(name)
    assert {"four-arms with hard limits", "dosing with hard limits", "one-budget"} & set(checked)


@pytest.mark.parametrize("name", [name for name in built_in("allocate") if name != "auto"])
def test_an_allocate_policy(name):
    policy = {"name": name, "window": 4} if name == "mpc" else name
    assert tr.check_policy(policy, "production") == ["production"]
    assert "production with hard limits" in tr.check_policy(policy)


def test_auto_of_both_kinds_fits_every_problem():
    assert len(tr.check_policy("auto")) == 10


class Fair(tr.DispatchPolicy):
    def __init__(self, problem, random, leans=()):
        self.random, self.leans = random, leans

    def score(self, job):
        return self.random.random(len(job.allowed))


class Unseeded(Fair):
    def score(self, job):
        return np.random.default_rng().random(len(job.allowed))


class Reseeds(Fair):
    def record(self, job, action):
        np.random.seed(self.random.integers(2**32) + np.random.randint(9))  # noqa: NPY002


class Remembers(Fair):
    jobs = 0

    def score(self, job):
        Remembers.jobs += 1
        return [0, Remembers.jobs % 7 - 3]


class EatsItsSettings(Fair):
    def learn(self, choice, reward):
        self.leans.clear()


class Overflows(Fair):
    def record(self, job, action):
        self.prices = np.float64(1e30) ** job.round


@pytest.mark.parametrize(
    ("policy", "check"),
    [
        (Unseeded, "seeding, on problem: two runs"),
        (Remembers, "seeding, on problem: two runs"),
        (Reseeds, "seeding, on problem: it uses the process's"),
        ({"name": EatsItsSettings, "leans": [1]}, "inputs untouched"),
        (Overflows, "finishing, on problem: its numbers were no longer finite by round 12"),
    ],
)
def test_a_bad_policy_of_ones_own_fails_that_check_alone(policy, check):
    with pytest.raises(AssertionError, match=check) as failure:
        tr.check_policy(policy, cases.problem(), cases.table(40))
    assert str(failure.value).count("\n") == 1


def test_the_untidy_table_finds_a_policy_that_cannot_take_an_empty_cell():
    class Linear(Fair):
        def score(self, job):
            return job.features.sum(axis=1)

    with pytest.raises(
        AssertionError, match=r"checks:\n- finishing, on an untidy table: Linear.score gave NaN$"
    ):
        tr.check_policy(Linear)


class Rogue(NamedTuple):
    """A state like those of the built-in policies, which unlike a user's class can reach everything."""

    prices: np.ndarray
    crime: str


@score.register(Rogue)
def _score(state, job, ledger, options):
    options.score[:] = [0, 1, 0]
    if state.crime == "unbars":
        options.barred[1] = ALLOWED
    elif state.crime == "mints":
        move(ledger.accounts[0], 1)
    elif state.crime == "forgets":
        ledger.accounts[0].used = reset(ledger.accounts[0].used_sum, 0.0)
    return 0.0


@choose.register(Rogue)
def _choose(state, current):
    current.allocation[:] = current.domain.upper * (2 if state.crime == "leaves" else 0.5)


@update.register(Rogue)
def _update(state, current):
    move(current.ledger.accounts[0], float(state.crime == "mints"))


@pytest.mark.parametrize(
    ("kind", "crime", "check"),
    [
        ("dispatch", "unbars", "hard limits"),
        ("dispatch", "mints", "hard limits"),
        ("dispatch", "forgets", "ledger untouched"),
        ("allocate", "leaves", "hard limits"),
        ("allocate", "mints", "ledger untouched"),
    ],
)
def test_a_built_in_policy_that_cheated_would_fail(kind, crime, check, monkeypatch):
    accounts = {"dispatch": 1, "allocate": 3}[kind]
    rogue, find = PolicySpec(build=lambda *_: Rogue(np.zeros(accounts), crime)), Registry.find
    monkeypatch.setattr(Registry, "find", lambda self, name: find(self, name) if name == "auto" else rogue)
    limits = {"spend": tr.AtMost(0.25, usage={"large": 1}, hard=True)}
    given = ("random", cases.problem(constraints=limits), cases.table(40))
    with pytest.raises(AssertionError, match=f"- {check}, on"):
        tr.check_policy(*given) if kind == "dispatch" else tr.check_policy("mosp", "production")


def test_a_policy_that_fits_nothing_has_not_passed():
    with pytest.raises(tr.UnfitError, match="fits none"):
        tr.check_policy("vqb", "four-arms")
