"""Made-up teams that ask made-up models, and rate some of the answers."""

import random
from typing import NamedTuple

import httpx

from tightrope.client import Client


class Team(NamedTuple):
    weight: int
    """Its part of the traffic."""
    budget: float


class Model(NamedTuple):
    dollars_per_token: float
    chance_right: dict[str, float]
    """By task."""


PERIOD, JOBS_A_SECOND = "10min", 8
TEAMS = {"search": Team(8, 3.0), "support": Team(5, 0.6), "ads": Team(2, 0.15), "research": Team(1, 1.5)}
MODELS = {
    "small": Model(2e-6, {"chat": 0.85, "extract": 0.7, "code": 0.3}),
    "medium": Model(2e-5, {"chat": 0.87, "extract": 0.9, "code": 0.55}),
    "large": Model(1e-4, {"chat": 0.88, "extract": 0.92, "code": 0.9}),
}
_SHARE_RATED = 0.5


def send_one(proxy: httpx.Client, service: Client, chance: random.Random) -> None:
    (team,) = chance.choices(list(TEAMS), [each.weight for each in TEAMS.values()])
    task = chance.choice(list(MODELS["small"].chance_right))
    messages = [{"role": "user", "content": f"Question {chance.randrange(10**6)}"}]
    body = {"model": "chat", "messages": messages, "metadata": {"task": task}}
    answer = proxy.post("/v1/chat/completions", json=body, headers={"Authorization": f"Bearer sk-{team}"})
    id = answer.headers.get("x-tightrope-decision-id")
    # Each mock model answers with its name.
    model = answer.is_success and MODELS.get(answer.json()["choices"][0]["message"]["content"])
    if id and model and chance.random() < _SHARE_RATED:
        service.rate(id, chance.random() < model.chance_right[task])
