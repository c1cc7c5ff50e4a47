"""`auto` with the linear learner, written plainly, for number context, one soft ceiling and immediate feedback.

The twin keeps its whole history, and solves the hierarchical model as one big matrix.
"""

import numpy as np
import pytest

import tightrope as tr
from tests.dispatch import cases
from tightrope.dispatch.features import scales
from tightrope.dispatch.learners import evidence
from tightrope.dispatch.learners import ridge as learner
from tightrope.dispatch.pricing import exploration as optimism
from tightrope.dispatch.pricing import queues as pricing


class Column:
    def __init__(self):
        self.first, self.raws = [], []
        self.origin = self.deviation = self.low = self.high = self.centre = self.scale = 0.0

    def raw(self, value):
        return self.centre if np.isnan(value) else min(max(value - self.origin, self.low), self.high)

    def bends(self, value):
        units = (value - self.origin) / self.deviation if self.raws else np.nan
        return 1 / (1 + units**2), units / np.sqrt(1 + units**2)

    def observe(self, value):
        if np.isnan(value):
            return
        if self.raws:
            self.raws.append(self.raw(value))
            return
        self.first = sorted([*self.first, value])
        if len(self.first) == scales.FIRST_VALUES:
            self.origin, self.deviation = np.median(self.first), (self.first[-3] - self.first[2]) / 2
            self.low, self.high = -scales._BAND * self.deviation, scales._BAND * self.deviation
            self.raws = [self.raw(first) for first in self.first]

    def refresh(self):
        if self.raws:
            self.centre, self.scale = np.mean(self.raws), 1 / np.std(self.raws)
            self.low, self.high = self.centre + np.array([-1, 1]) * scales._BAND / self.scale


class Model:
    def __init__(self, actions, numbers):
        self.actions, self.size = actions, 1 + 3 * numbers
        self.columns = [Column() for _ in range(3 * numbers)]
        self.pools = [slice(0, numbers), slice(numbers, None)]
        self.first = evidence._FIRST_SIGNAL * np.repeat([1, 0.125], [numbers, 2 * numbers]) / numbers
        self.own, self.shared = self.first, self.first
        self.raws, self.taken, self.rewards = np.zeros((0, self.size)), np.zeros(0, int), np.zeros(0)
        self.errors, self.dearness, self.wait = [[] for _ in range(actions)], np.zeros(actions), 0

    def spread(self):
        return np.std(self.rewards) or abs(self.rewards[0]) if len(self.rewards) else 1.0

    def values(self, x):
        return [
            *x,
            *(bend for column, value in zip(self.columns, x, strict=False) for bend in column.bends(value)),
        ]

    def raw(self, x):
        return np.array([1, *map(Column.raw, self.columns, self.values(x))])

    def standard(self, raws):
        return (raws - [0, *(c.centre for c in self.columns)]) * [1, *(c.scale for c in self.columns)]

    def set_noise(self):
        counts, squares, fourths = (np.array([np.sum(np.power(e, p)) for e in self.errors]) for p in range(3))
        pooled = (5 * self.spread() ** 2 + squares.sum()) / (5 + counts.sum())
        kurtosis = fourths.sum() / (1e-30 + np.sum(squares**2 / counts.clip(1)))
        patience = evidence._NOISE_PATIENCE * np.clip(kurtosis, 1, 100)
        self.noise = (squares + patience * pooled) / (counts + patience)

    def rebuild(self):
        for column in self.columns:
            column.refresh()
        seen, size, slopes = len(self.rewards), self.size, self.size - 1
        if seen <= 8:
            self.line = np.array([self.rewards.mean() if seen else 0, 0.0])
            self.between = evidence._FIRST_DIFFERENCE * self.spread() ** 2
        self.set_noise()
        means, deviations = self.line[0] + self.line[1] * self.dearness, np.sqrt(self.noise)
        # The unknowns: each action's intercept and slopes, in units of its noise, then the shared slopes.
        unknowns = np.eye(self.actions * size + slopes)
        own, shared = unknowns[:-slopes].reshape(self.actions, size, -1), unknowns[-slopes:]
        design = np.einsum("ni,niu->nu", self.standard(self.raws), own[self.taken])
        precision = design.T @ design + shared.T / self.shared @ shared
        for rows, noise in zip(own, self.noise, strict=True):
            precision += np.outer(rows[0], rows[0]) * noise / self.between
            precision += (rows[1:] - shared).T / self.own @ (rows[1:] - shared)
        covariance = np.linalg.inv(precision)
        fit = covariance @ design.T @ ((self.rewards - means[self.taken]) / deviations[self.taken])
        self.weights = own @ fit * deviations[:, None]
        self.weights[:, 0] += means
        # An action's uncertainty is taken with the shared slopes known.
        self.precisions = own @ precision @ own.transpose(0, 2, 1)
        variances = np.linalg.inv(self.precisions).diagonal(axis1=1, axis2=2)
        shared_variances, alone = covariance.diagonal()[-slopes:], (1 - variances[:, 1:] / self.own).clip(0)
        determined = np.sum(alone * (1 - alone * shared_variances / self.own).clip(0), axis=0)
        self.own = self.next_variances(
            self.own, np.sum(((own[:, 1:] - shared) @ fit) ** 2, axis=0), determined
        )
        self.shared = self.next_variances(
            self.shared, (shared @ fit) ** 2, (1 - shared_variances / self.shared).clip(0)
        )
        self.move_line(self.weights[:, 0] - means, (1 - variances[:, 0] * self.noise / self.between).clip(0))
        self.wait = max(seen / learner._REBUILD_GROWTH, min(seen, size / 2), 1)

    def next_variances(self, old, squares, determined):
        pooled = np.zeros(len(squares))
        for pool in self.pools:
            lean = evidence._POOL_LEAN
            pooled[pool] = (squares[pool].sum() + lean * self.first[pool]) / (determined[pool].sum() + lean)
            pooled[pool] = np.exp(np.log([pooled[pool][0], *old[pool]]).mean())
        return (squares + evidence._NUMBER_LEAN * pooled) / (determined + evidence._NUMBER_LEAN)

    def move_line(self, deviations, known):
        design, variance = np.array([np.ones(self.actions), self.dearness]), self.spread() ** 2
        firmness = self.between / (evidence._USAGE_EFFECT * variance)
        self.line += np.linalg.solve(
            design * known @ design.T + np.diag([0.1, firmness]),
            design @ deviations - [0, firmness * self.line[1]],
        )
        lean = evidence._INTERCEPT_LEAN
        leaned_on = lean * evidence._FIRST_DIFFERENCE * variance
        self.between = (deviations @ deviations + leaned_on) / (known.sum() + lean)

    def rank(self, usage):
        logs = np.log(0.02 / self.actions + usage / usage.sum())
        score = (logs - logs.mean()) / np.sqrt(logs.var() + 0.01)
        self.dearness += (score - self.dearness) / min(len(self.rewards) + 1, 4)

    def predict(self, x):
        features, counts = self.standard(self.raw(x)), np.bincount(self.taken, minlength=self.actions)
        doubt = np.linalg.inv(self.precisions) @ features @ features
        variances = self.noise * (optimism._FOR_JOB * doubt + optimism._FOR_MEAN / (1 + counts))
        neglect = (len(self.rewards) + 1) * doubt / self.actions
        tolerance = 1.5 + (optimism._TOLERANCE - 1.5) * 100 / (101 + counts)
        starvation = np.log(((len(self.rewards) + 1) / (self.actions * tolerance * (1 + counts))).clip(1))
        squares = (
            variances * np.log1p(neglect) + optimism._FOR_STARVED * self.noise / (1 + counts) * starvation
        )
        return self.weights @ features, np.sqrt(squares)

    def learn(self, x, action, reward):
        for column, value in zip(self.columns, self.values(x), strict=True):
            column.observe(value)
        features, precision = self.standard(self.raw(x)), self.precisions[action]
        error = reward - self.weights[action] @ features
        if len(self.rewards):
            self.errors[action].append(error**2 / (1 + features @ np.linalg.solve(precision, features)))
        precision += np.outer(features, features)
        self.weights[action] += np.linalg.solve(precision, features) * error
        self.wait = self.wait - 1 if len(self.rewards) > 1 else 0
        self.raws = np.vstack([self.raws, self.raw(x)])
        self.taken, self.rewards = np.append(self.taken, action), np.append(self.rewards, reward)


class Budget:
    def __init__(self, allowance):
        self.allowance = allowance
        self.queue = self.square = self.balance = self.rounds = 0.0

    def price(self, spread):
        scale = np.sqrt(self.rounds + 1) * self.square
        return pricing._GAIN * spread * self.queue / scale if scale else 0.0

    def on_trial(self, counts, usage):
        room = optimism._TRIAL_SHARE * self.allowance * (self.rounds + optimism._TRIAL_ADVANCE)
        due = (counts < optimism._TRIALS * np.log(self.rounds + 1)) & ((counts + 1) * usage <= room)
        return due & (counts == counts[due].min(initial=10**9))

    def pay(self, usage):
        excess, most = usage - self.allowance, pricing._OUTLIER**2 * max(self.square, self.allowance**2)
        self.rounds += 1
        self.balance -= excess
        self.square += (min(excess**2, most) - self.square) / self.rounds
        spread = np.sqrt(self.square)
        gap = pricing._RESERVE * spread * self.rounds**0.25 - self.balance
        rate = pricing._BUILD_UP / np.sqrt(self.rounds) if gap > 0 else pricing._SPEND_DOWN / self.rounds
        self.queue = max(self.queue + excess + np.clip(gap * rate, -spread, spread), 0)


@pytest.mark.parametrize(("seed", "unit", "allowance"), [(0, 1, 0.4), (1, 40, 0.25), (2, 0.01, 2.0)])
def test_the_twin_has_the_same_estimates_uncertainty_prices_and_actions(seed, unit, allowance):
    problem = cases.problem(
        context={"x": "number", "y": "number"},
        constraints=cases.spend(allowance),
        seed=seed,
        policy={"learner": "linear"},
    )
    router, quiet = tr.Dispatcher.from_problem(problem), tr.Dispatcher.from_problem(problem)
    model, budget = Model(3, 2), Budget(allowance)
    for row in cases.rows(cases.jobs(800, seed)):
        x, usage, rebuilding = [row["x"], row["y"]], cases.per_action(row, "usage"), model.wait <= 0
        if rebuilding:
            model.rebuild()
        estimate, bonus = model.predict(x)
        priced = budget.price(model.spread()) * usage
        if not budget.price(model.spread()):
            bonus *= np.where(usage > usage.mean(), optimism._EAGERNESS, 1)
        on_trial = budget.on_trial(np.bincount(model.taken, minlength=3), usage)
        score = np.where(on_trial, np.inf, estimate + bonus - priced)
        best = score >= score.max() - 1e-10 * model.spread()

        decision, unexplained = router.decide(row, explain=True), quiet.decide(row)
        np.testing.assert_allclose(
            [[o.estimate, o.bonus, o.priced_usage, o.probability] for o in decision.explanation.values()],
            np.transpose([estimate, bonus, priced, best / best.sum()]),
            rtol=1e-6,
            atol=1e-9 * unit,
        )
        action, reward = cases.ACTIONS.index(decision.action), unit * row[f"reward_{decision.action}"]
        assert best[action]
        assert unexplained.action == decision.action

        router.learn(decision.id, reward)
        quiet.learn(unexplained.id, reward)
        if rebuilding:
            model.rank(usage)
        model.learn(x, action, reward)
        budget.pay(usage[action])
