"""A backtest's decisions without its yardsticks, which take most of its time."""

from tightrope.backtesting.dispatch.replay import lay_out_feedback, replay
from tightrope.backtesting.rounds import round_order
from tightrope.dispatch.engine import Engine
from tightrope.tables.reader import read_table


def replays(problem, source, seeds=(0,)):
    """For each seed: the engine at the end, the rows in the order played, and the index of each action."""
    table = read_table(source, lay_out_feedback(Engine(problem))[0], problem)
    for seed in seeds:
        engine = Engine(problem.replace(seed=seed))
        engine = engine.with_lengths(table.lengths) if table.lengths else engine
        order = round_order(engine.problem, len(table.cells))
        options, _ = replay(engine, lay_out_feedback(engine)[1], table.cells, order)
        yield engine, order, options


def options(problem, source, seed=0):
    """The index of each round's action."""
    return next(replays(problem, source, [seed]))[2]
