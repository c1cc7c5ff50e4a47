"""`auto` beside a hand-written router, on one job: `python -m benchmarks.routing_job`.

Route 10,000 requests to 10 back ends, of which the dearer are better on average. Spend at most 0.4 a request
at every moment, give each back end 2% of the traffic, and learn from feedback that is 200 requests late.
"""

from typing import NamedTuple

import numpy as np

import tightrope as tr
from tightrope.backtesting.dispatch.replay import lay_out_feedback, replay
from tightrope.dispatch.engine import Engine
from tightrope.jit.state import Floats, Ints
from tightrope.tables.reader import read_table

PRICES = np.linspace(0.1, 1.0, 10)
BUDGET = 0.4
FLOOR = 0.02
FEATURES = 8
ROUNDS = 10_000
DELAY = 200
SEEDS = 20


class Requests(NamedTuple):
    contexts: Floats
    chances: Floats
    rewards: Floats


class Score(NamedTuple):
    reward: float
    mean_reward: float
    """The chance of a reward that the choices had: the same in expectation, with less noise."""
    spend: float
    """As a share of the budget."""
    rounds_over: int
    smallest_share: float


def draw_requests(seed: int) -> Requests:
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(FEATURES, len(PRICES)))
    contexts = rng.normal(size=(ROUNDS, FEATURES)) / np.sqrt(FEATURES)
    chances = np.clip(0.2 + 0.6 * PRICES + 0.12 * contexts @ weights, 0.0, 1.0)
    return Requests(contexts, chances, (rng.random(chances.shape) < chances).astype(float))


def auto(requests: Requests, seed: int) -> Ints:
    problem = tr.Problem(
        "dispatch",
        actions=[f"a{action}" for action in range(len(PRICES))],
        context={f"x{feature}": "number" for feature in range(FEATURES)},
        reward="reward_{action}",
        constraints={
            "spend": tr.AtMost(BUDGET, usage=PRICES, hard=True),
            "share": tr.AtLeast(FLOOR, usage=1, each=True),
        },
        data={"delay": DELAY},
        seed=seed,
    )
    names = [*problem.context, *(f"reward_{action}" for action in problem.actions)]
    columns = dict(zip(names, np.hstack([requests.contexts, requests.rewards]).T.copy(), strict=True))
    engine = Engine(problem)
    row, feedback = lay_out_feedback(engine)
    return replay(engine, feedback, read_table(columns, row, problem).cells, np.arange(ROUNDS))[0]


def hand_written(requests: Requests, seed: int) -> Ints:
    """LinUCB less a price on spending, with a guard on the budget and a counter for the floors."""
    contexts = np.column_stack([np.ones(ROUNDS), requests.contexts])
    inverses = np.tile(np.eye(1 + FEATURES), (len(PRICES), 1, 1))
    moments, counts = np.zeros((len(PRICES), 1 + FEATURES)), np.zeros(len(PRICES))
    choices, price, spent = np.zeros(ROUNDS, np.int64), 0.0, 0.0
    for now, context in enumerate(contexts):
        gains = inverses @ context
        scores = (gains * moments).sum(axis=1) + np.sqrt(gains @ context) - price * PRICES
        scores += 1e6 * (counts < FLOOR * (now + 1))
        price = max(price + 0.01 * (PRICES[scores.argmax()] - BUDGET), 0.0)
        affordable = spent + PRICES <= BUDGET * (now + 1) + 1e-9
        choices[now] = action = np.where(affordable, scores, -np.inf).argmax()
        spent += PRICES[action]
        counts[action] += 1
        if (then := now - DELAY) >= 0:
            gain = inverses[choices[then]] @ contexts[then]
            inverses[choices[then]] -= np.outer(gain, gain) / (1.0 + gain @ contexts[then])
            moments[choices[then]] += requests.rewards[then, choices[then]] * contexts[then]
    return choices


def score(requests: Requests, choices: Ints) -> Score:
    served = np.flatnonzero(choices < len(PRICES))
    spent = np.append(PRICES, 0.0)[choices].cumsum()
    return Score(
        reward=requests.rewards[served, choices[served]].sum() / ROUNDS,
        mean_reward=requests.chances[served, choices[served]].sum() / ROUNDS,
        spend=spent[-1] / (BUDGET * ROUNDS),
        rounds_over=int((spent > BUDGET * np.arange(1, ROUNDS + 1) + 1e-6).sum()),
        smallest_share=np.bincount(choices[served], minlength=len(PRICES)).min() / ROUNDS,
    )


def main() -> None:
    runs = [draw_requests(seed) for seed in range(SEEDS)]
    print(f"Means of {SEEDS} seeds; the last two columns are the worst seed's.")
    print(
        f"{'':14}{'reward':>8}{'true mean':>11}{'spend/budget':>14}{'rounds over':>13}{'smallest share':>16}"
    )
    rewards = []
    for name, router in (("auto", auto), ("hand-written", hand_written)):
        scores = [score(requests, router(requests, seed)) for seed, requests in enumerate(runs)]
        reward, mean_reward, spend, over, share = np.array(scores).T
        means = f"{reward.mean():8.4f}{mean_reward.mean():11.4f}{spend.mean():14.4f}"
        print(f"{name:14}{means}{over.max():13.0f}{share.min():16.2%}")
        rewards.append(reward)
    lead = rewards[0] - rewards[1]
    print(f"auto's lead: {lead.mean():+.4f}, standard error {lead.std(ddof=1) / np.sqrt(SEEDS):.4f}")


if __name__ == "__main__":
    main()
