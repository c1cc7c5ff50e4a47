import multiprocessing
import os
import threading
import warnings

import pytest

import tightrope as tr

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


def in_child(work):
    """What `work` returns in a forked child, and the warnings that it gave."""
    receiver, sender = multiprocessing.Pipe(False)

    def run():
        with warnings.catch_warnings(record=True, action="always") as heard:
            sender.send((work(), [str(warning.message) for warning in heard]))

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def test_children_warn_once_and_never_repeat_an_id():
    router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(50, per="day", usage=1, hard=True)})
    inherited = router.decide()

    def work():
        router.learn(inherited.id, 1)
        return [router.decide().id for _ in range(60)]

    (first, heard), (second, _) = in_child(work), in_child(work)
    assert len({*first, *second, *work()}) == 180
    assert len(heard) == 1
    assert "limits are now this process's own" in heard[0]
    assert "tightrope serve" in heard[0]


def test_an_allocators_open_decision_gets_a_new_id_and_still_takes_the_old():
    planner = tr.Allocator({"x": (0, 1)}, constraints={"cap": tr.AtMost(1, usage=1)})
    inherited = planner.decide()

    def work():
        ids = planner.decide().id, planner.decide().id
        planner.learn(inherited.id)
        return *ids, planner.decide().id

    (again, same, following), heard = in_child(work)
    planner.learn(inherited.id)
    assert again == same
    assert len({inherited.id, again, following, planner.decide().id}) == 4
    assert len(heard) == 1


def test_a_call_that_another_thread_was_in_is_undone_in_the_child():
    inside, go_on = threading.Event(), threading.Event()

    class Slow(tr.DispatchPolicy):
        def score(self, job):
            return [1]

        def record(self, job, action):
            if not inside.is_set():
                inside.set()
                go_on.wait(60)

    router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(5, usage=1)}, policy=Slow)
    other = threading.Thread(target=router.decide)
    other.start()
    inside.wait(60)
    try:
        seen, _ = in_child(lambda: (router.decide().action, router.rounds, router.accounts["spend"].used))
    finally:
        go_on.set()
        other.join()
    assert seen == ("a", 1, 1)
