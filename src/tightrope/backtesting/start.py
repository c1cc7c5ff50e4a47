"""What a backtest learned, as a policy to start from."""

from tightrope.backtesting.prepared import Replay
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.dispatch.engine import Capacity, Engine
from tightrope.dispatch.saving import check_can_be_saved
from tightrope.errors import InputError
from tightrope.jit.state import carry_over
from tightrope.problem import Problem
from tightrope.runtime.control import opened


def check_can_start(problem: Problem) -> None:
    if problem.kind != "dispatch":
        raise InputError(
            "--save is for dispatch: an allocator's forecasts and prices hold only for the round after its "
            "table's last, and against that run's balances. Serve the problem file without it"
        )
    check_can_be_saved(problem)


def starting_policy(replay: Replay) -> Dispatcher:
    """The model of the latest run, with accounts, prices and rounds that have not begun."""
    learned = replay.learned
    # A run may have worked out some of the policy's settings; and a log's run has scaled its limits.
    problem = replay.problem.replace(policy=learned.problem.policy.to_keys(), data=None)
    room = learned.capacity
    engine = Engine(problem, Capacity(levels=room.levels, vectors=room.vectors, forest=room.forest))
    carry_over(learned.state.policy, engine.state.policy, {"account": ((), ())})
    return opened(Dispatcher, engine)
