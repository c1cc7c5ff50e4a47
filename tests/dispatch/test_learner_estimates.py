"""What a decision says of itself is true, and stays true."""

import math
from collections import Counter

import numpy as np
import pytest

import tightrope as tr
from benchmarks.learner_limits import error_after
from tightrope.dispatch.pricing.exploration import _FOR_JOB, _FOR_MEAN


def test_an_action_that_is_not_offered_is_never_taken():
    router = tr.Dispatcher(["1", "2", "3"], available={"3": "offered"}, policy={"explore": 0.05})
    for at in range(400):
        decision = router.decide({"offered": at < 200}, explain=True)
        router.learn(decision.id, float(decision.action))
        chances = [option.probability for option in decision.explanation.values()]
        if at >= 200:
            assert decision.action != "3"
            assert (chances[0] + chances[1], chances[2]) == (pytest.approx(1), 0)


@pytest.mark.parametrize("context", [None, 3])
def test_decisions_before_any_feedback_spread_over_all_actions(context):
    router, rng = tr.Dispatcher(list("abcde"), context=context), np.random.default_rng(0)
    counts = Counter(router.decide(rng.normal(size=3) if context else None).action for _ in range(1000))
    assert all(150 < counts[action] < 250 for action in "abcde")


def test_probabilities_are_true_and_estimate_and_bonus_explain_them():
    router, rng = tr.Dispatcher(list("abc"), context=1, policy={"explore": 0.1}), np.random.default_rng(0)
    weighted = Counter()
    for x in rng.normal(size=(5000, 1)):
        decision = router.decide(x, explain=True)
        router.learn(decision.id, "abc".index(decision.action) * x[0] + rng.normal())
        options = decision.explanation
        assert decision.probability == options[decision.action].probability
        weighted[decision.action] += 1 / decision.probability / 5000
        if router.rounds > 100:
            best = max(options.values(), key=lambda option: option.estimate + option.bonus)
            assert best.probability == pytest.approx(0.8)
    assert weighted == pytest.approx(dict.fromkeys("abc", 1), abs=0.1)


@pytest.mark.parametrize("deviation", [0.01, 30])
def test_the_bonus_is_in_standard_errors(deviation):
    router, rng = tr.Dispatcher(["a", "b"], policy={"explore": 0.4}), np.random.default_rng(0)
    rewards = {"a": [], "b": []}
    for _ in range(4000):
        decision = router.decide()
        rewards[decision.action].append(rng.normal(0, deviation))
        router.learn(decision.id, rewards[decision.action][-1])
    for action, option in router.decide(explain=True).explanation.items():
        count = len(rewards[action])
        width = math.sqrt((_FOR_JOB + _FOR_MEAN) * math.log(1 + 4000 / (2 * count)))
        assert option.bonus == pytest.approx(width * deviation / math.sqrt(count), rel=0.06)


def test_estimates_stay_accurate_with_a_duplicated_feature_and_a_raw_timestamp():
    assert error_after(1_000_000) < 0.005
