"""What was backtested is what runs."""

import http.client
import json
import uuid
from contextlib import closing
from itertools import cycle
from types import SimpleNamespace

import polars as pl

import tightrope as tr
from tests.service.cases import PLANNER, jobs, markets, rows_of

THRIFTY = """
kind = "dispatch"
seed = 3
actions = ["small", "large"]
context = { subject = "category", words = "number" }
reward = "reward_{action}"
policy.explore = 0.05
constraints.spend = { at_most = 1.5, usage = { small = 1, large = 4 }, hard = true }
data.shuffle = true
"""


class BareClient:
    """The requests of `tr.Client`, at a fraction of its cost: for a long table."""

    def __init__(self, url, policy):
        self._connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=600)
        self._path, self.close = f"/v1/policies/{policy}/decisions", self._connection.close

    def decide(self, row):
        return SimpleNamespace(**self._post(self._path, {"row": row}))

    def learn(self, id, reward):
        self._post(f"{self._path}/{id}/feedback", {"reward": reward})

    def _post(self, path, body):
        headers = {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex}
        self._connection.request("POST", path, json.dumps(body).encode(), headers)
        response = self._connection.getresponse()
        answer = json.load(response)
        assert response.status in (200, 201), answer
        return answer


def assert_served_as_backtested(services, problem, table, client=tr.Client):
    """Decisions alternate between the replicas, and so does feedback, at another pace."""
    decisions = tr.backtest(problem, table).decisions
    one, other = (client(services[at].url, "router") for at in (0, -1))
    with closing(one), closing(other):
        for (position, action, probability), deciding, learning in zip(
            decisions.iter_rows(), cycle([one, other]), cycle([one, one, other]), strict=False
        ):
            row = table.row(position, named=True)
            decision = deciding.decide(row)
            assert (decision.action, decision.probability) == (action, probability)
            if action is not None:
                learning.learn(decision.id, row[f"reward_{action}"])
    assert decisions["action"].drop_nulls().n_unique() == 2


def test_dispatch_on_a_made_up_table(replicas, tmp_path):
    assert_served_as_backtested(replicas(router=THRIFTY), tmp_path / "router.toml", pl.DataFrame(jobs(400)))


def test_dispatch_on_two_language_models(replicas, shared):
    path = shared / "problems" / "llm-two-models.toml"
    table = pl.read_parquet(tr.Problem.from_file(path).data.path)
    assert_served_as_backtested(replicas(router=path.read_text()), path, table, BareClient)


def test_allocate(replicas, tmp_path):
    services, table = cycle(replicas(planner=PLANNER)), markets(60)
    expected = tr.backtest(tmp_path / "planner.toml", table).decisions.drop("row").to_dicts()
    for row, allocation in zip(rows_of(table), expected, strict=True):
        decision = next(services).post("planner/decisions", {})
        assert decision["allocation"] == allocation
        next(services).post(f"planner/decisions/{decision['id']}/feedback", {"row": row})
