"""What the simulation does not reach: real signals, steps that run as plain Python, and calls inside calls."""

import gc
import random
import signal
import sys
from decimal import Decimal

import numpy as np
import pytest

import tightrope as tr
from tests.faults.interrupts import Injected, Interrupter, is_free

NOW = 1.8e9


@pytest.fixture
def alarm():
    if sys.platform == "win32":
        pytest.skip("Windows has no interval timer")

    def interrupt(*_):
        raise Injected

    previous = signal.signal(signal.SIGALRM, interrupt)
    gc.disable()  # The collector runs other tests' callbacks, where an exception reaches no caller.
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    gc.enable()
    signal.signal(signal.SIGALRM, previous)


def budgeted(limit=200, **keys):
    return tr.Dispatcher(
        ["a", "b"], constraints={"spend": tr.AtMost(limit, per="day", usage=1, hard=True)}, **keys
    )


def test_a_signal_while_the_state_grows_neither_empties_the_ledger_nor_keeps_the_lock(alarm):
    delays = random.Random(0)
    for _ in range(100):
        router, admitted = budgeted(), 0
        try:
            alarm(delays.uniform(0.0001, 0.003))
            for _ in range(10**7):
                admitted += router.decide(time=NOW).action is not None
            pytest.fail("the signal's exception was lost")
        except Injected:
            assert is_free(router)
        admitted += sum(decision.action is not None for decision in router.decide_many([{}] * 300, time=NOW))
        assert admitted in (199, 200)
        assert router.accounts["spend"].used == router.pending == 200


class First(tr.DispatchPolicy):
    def score(self, job):
        return [1, 0]


def test_a_step_in_plain_python_is_undone_wherever_it_is_stopped():
    router = budgeted(10_000, policy=First, max_pending=3)
    router.decide_many([{}] * 3, time=NOW)
    for call in (lambda id: router.decide(time=NOW), lambda id: router.learn(id, 1), router.cancel):
        with Interrupter() as counter:
            call(router.decide(time=NOW).id)
        for at in range(1, counter.events, 5):
            id = router.decide(time=NOW).id
            rounds, used, pending = router.rounds, router.accounts["spend"].used, router.pending
            with Interrupter(at):
                call(id)
            change = (router.rounds - rounds, router.accounts["spend"].used - used, router.pending - pending)
            assert change in [(0, 0, 0), (1, 1, int(pending < 3)), (0, 0, -1), (0, -1, -1)]


def test_feedback_that_was_interrupted_does_not_reach_the_next_decision():
    router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(5, late=True, hold=1)})
    for at in range(1, 40):
        first, second = router.decide(), router.decide()
        with Interrupter(at):
            router.learn(first.id, usage={"spend": 0.5})
        used = router.accounts["spend"].used
        router.learn(second.id)
        assert router.accounts["spend"].used == used + 1


def test_a_handler_may_save_in_the_middle_of_a_batch_but_not_change_it(tmp_path, monkeypatch):
    router = budgeted()
    router.decide(time=NOW)
    decide = router._decide  # It takes the jobs for which the table must grow, which is half way.

    def with_handler(*arguments):
        router.save(tmp_path / "state")
        with pytest.raises(RuntimeError, match="in the middle of another"):
            router.set_limit("spend", 1)
        return decide(*arguments)

    monkeypatch.setattr(router, "_decide", with_handler)
    router.decide_many([{}] * 40, time=NOW)
    saved = tr.load(tmp_path / "state")
    assert (router.rounds, saved.rounds, saved.pending, saved.accounts["spend"].used) == (41, 1, 1, 1)


def test_a_policy_that_raises_leaves_an_allocators_round_open():
    class Fragile(tr.AllocatePolicy):
        fails = True

        def choose(self, seen):
            return np.ones(1)

        def learn(self, seen, allocation):
            if Fragile.fails:
                raise ZeroDivisionError

    planner = tr.Allocator({"x": (0, 2)}, constraints={"cap": tr.AtMost(3, usage=1)}, policy=Fragile)
    decision = planner.decide()
    with pytest.raises(ZeroDivisionError):
        planner.learn(decision.id)
    Fragile.fails = False
    planner.learn(decision.id)
    assert (planner.rounds, planner.accounts["cap"].used) == (1, 1)


def test_a_batch_of_feedback_that_was_interrupted_does_not_bill_what_expires_next():
    router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(5, late=True, hold=2)}, timeout=60)
    for at in range(1, 150, 3):
        ids = [each.id for each in router.decide_many([{}] * 3, time=NOW + 200 * at)]
        with Interrupter(at):
            router.learn_many(ids[:1], usage={"spend": [Decimal("0.5")]})
        used, waiting = router.accounts["spend"].used, router.pending
        router.advance(NOW + 200 * at + 100)
        assert router.accounts["spend"].used == used + 2 * waiting


def test_a_handler_that_decides_at_any_point_of_a_call_is_refused_or_charges_the_right_keys():
    router = tr.Dispatcher(["a"], constraints={"team": tr.AtMost(5, usage=1, by="team")})
    admitted, refused = 0, 0
    for at in range(1, 60):
        events = iter(range(1, 10**6))

        def handler(*_, at=at, events=events):
            nonlocal admitted, refused
            if next(events) == at:
                try:
                    admitted += router.decide({"team": "handler"}).action is not None
                except RuntimeError:
                    refused += 1

        sys.setprofile(handler)
        try:
            router.decide({"team": f"new {at}"})
        finally:
            sys.setprofile(None)
    used = {name: account.used for name, account in router.accounts.items()}
    assert used == {"team[handler]": admitted} | {f"team[new {at}]": 1 for at in range(1, 60)}
    assert refused
