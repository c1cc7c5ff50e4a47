"""A policy that an earlier release saved must open for good. Never rewrite a file that has been released.

`python -m tests.persistence.test_old_files` writes the file for the present format: one policy for each kind of state,
each with a decision open, and what each said when it was saved.
"""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tightrope as tr
from tightrope.persistence.format import VERSION, decode

NAMES = Path(__file__).with_name("stored-names.txt")
"""Each array, with the version of its part."""
ROUNDS = 120
BILL = {"small": 0.25, "large": 1.5}
SPEND = tr.AtMost(60, per="hour", timezone="Europe/Paris", late=True, hold=2, hard=True, carry=5)
SHARE = tr.AtLeast(0.1, usage=1, each=True)


def new_policies():
    numbers = {"size": "number", "topic": "category"}
    regions = {
        "variables": {"east": (0, 10), "west": (0, 10)},
        "cost": tr.Cost(linear="price_{variable}", quadratic=0.1),
        "constraints": {"demand": tr.AtLeast("demand", usage=1)},
    }
    return {
        "dispatch-auto": tr.Dispatcher(
            list(BILL),
            context=numbers | {"prompt": "text", "embedding": "vector"},
            action_context={"parameters": [7, 70]},
            constraints={"spend": SPEND, "share": SHARE},
            policy={"memory": 500, "explore": 0.01},
        ),
        "pessimistic-optimistic": tr.Dispatcher(
            list(BILL),
            context=numbers,
            constraints={"spend": SPEND, "share": SHARE},
            policy={"name": "pessimistic-optimistic", "V": 50, "epsilon": 0.01},
        ),
        "dispatch-keys": tr.Dispatcher(
            list(BILL),
            context=numbers,
            constraints={
                "spend": {**SPEND.to_keys(), "by": "topic"},
                "rate": tr.AtMost(30, usage=1, per="hour", rolling=True, by="size"),
            },
            sticky="prompt",
            reward_timeout="3d",
        ),
        "allocate-auto": tr.Allocator(**regions, horizon=500),
        "allocate-stocks": tr.Allocator(
            {"east": {"max": 10, "whole": True}, "west": (0, 10)},
            cost=tr.Cost(linear="price_{variable}", start_up=1),
            constraints={"demand": tr.AtLeast("demand", usage=1, due=3, capacity=4, penalty=20)},
        ),
        "vqb": tr.Allocator(**regions, policy={"name": "vqb", "schedule": 1}),
        "allocate-functions": tr.Allocator(
            tr.Ball(2, radius=3), cost="loss", constraints={"size": tr.AtMost(1, usage=1)}, functions=["loss"]
        ),
    }


def row_at(round):
    return {
        "size": round % 7,
        "topic": round % 3,
        "prompt": f"word{round % 5} and more",
        "embedding": [round % 2, round % 5, 1],
        "price_east": 3 + round % 4,
        "price_west": 4,
        "demand": 6 + round % 3,
        "loss": lambda x: (((x - 2) ** 2).sum(), 2 * (x - 2)),
    }


def decide(policy, round):
    if isinstance(policy, tr.Allocator):
        return policy.decide()
    return policy.decide(row_at(round), time=60 * round, explain=True)


def learn(policy, id, action, round):
    if isinstance(policy, tr.Allocator):
        policy.learn(id, row_at(round))
    elif action and policy.problem.reward_timeout and round % 2:
        policy.settle(id, {"spend": BILL[action]})
    elif action:
        policy.learn(id, (round % 3 + (action == "large")) / 3, usage={"spend": BILL[action]})


def balances(policy):
    return {
        name: [account.allowance, account.used, account.held] for name, account in policy.accounts.items()
    }


def belief(policy):
    """What the next decision rests on."""
    decision = decide(policy, ROUNDS + 1)
    if isinstance(policy, tr.Allocator):
        amounts = decision.allocation
        return list(amounts.values() if isinstance(amounts, dict) else amounts)
    return [option.estimate for option in decision.explanation.values()]


def kept(version):
    return Path(__file__).with_name(f"policies-{version}.zip")


def write_present_format(folder):
    with zipfile.ZipFile(kept(VERSION), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, policy in new_policies().items():
            for round in range(ROUNDS):
                decision = decide(policy, round)
                learn(policy, decision.id, getattr(decision, "action", None), round)
            policy.correct(next(iter(policy.accounts)), 0.5, reason="a late bill")
            decision = decide(policy, ROUNDS)
            policy.save(folder / name)
            said = {
                "id": decision.id,
                "action": getattr(decision, "action", None),
                "accounts": balances(policy),
            }
            learn(policy, said["id"], said["action"], ROUNDS)
            archive.writestr(name, (folder / name).read_bytes())
            archive.writestr(f"{name}.json", json.dumps(said | {"belief": belief(policy)}))


FIRST_IN = dict.fromkeys(
    ["dispatch-auto", "pessimistic-optimistic", "allocate-auto", "vqb", "allocate-functions"], 1
)
FIRST_IN["dispatch-keys"] = FIRST_IN["allocate-stocks"] = 2


@pytest.mark.parametrize(
    ("name", "version"),
    [(name, version) for name, first in FIRST_IN.items() for version in range(first, VERSION + 1)],
)
def test_it_opens_with_its_accounts_model_and_open_decision(name, version, tmp_path):
    with zipfile.ZipFile(kept(version)) as archive:
        policy, said = tr.load(archive.extract(name, tmp_path)), json.loads(archive.read(f"{name}.json"))
    assert balances(policy) == said["accounts"]
    assert [correction.reason for correction in policy.corrections] == ["a late bill"]
    learn(policy, said["id"], said["action"], ROUNDS)
    assert policy.rounds == ROUNDS + 1
    # The open decision has just been learned from, and release 1 took a larger step on its embedding.
    closeness = 1e-3 if (name, version) == ("dispatch-auto", 1) else 1e-6
    np.testing.assert_allclose(belief(policy), said["belief"], rtol=closeness, atol=1e-9)


def test_a_policy_of_release_1_opens_with_an_empty_forest(tmp_path):
    with zipfile.ZipFile(kept(1)) as archive:
        policy = tr.load(archive.extract("dispatch-auto", tmp_path))
    assert not policy._engine.state.policy.learner.forest.is_grown.any()
    for round in range(ROUNDS + 1, 2 * ROUNDS):
        decision = decide(policy, round)
        learn(policy, decision.id, decision.action, round)
    assert policy._engine.state.policy.learner.forest.is_grown.any()


def stored_names(policies):
    snapshots = (decode(policy._encoded()) for policy in policies.values())
    return sorted(
        {f"{name} {each.parts[name.partition('.')[0]]}" for each in snapshots for name in each.arrays}
    )


def test_no_stored_name_changes_by_accident():
    assert stored_names(new_policies()) == NAMES.read_text("utf-8").splitlines()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_present_format(Path(scratch))
    NAMES.write_text("".join(f"{line}\n" for line in stored_names(new_policies())), "utf-8")
