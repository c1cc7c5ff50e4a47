from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.cases import FOR_THE_RUN, PLANNER, PRICES, ROUTER, ROW, sql

TEN_LEFT = """
kind = "dispatch"
actions = ["only"]
horizon = 1000
constraints.spend = { at_most = 10, per = "run", usage = 1, hard = true }
"""


def at_once(count, call):
    start = Barrier(count)

    def when_all_are_ready(number):
        start.wait()
        return call(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(when_all_are_ready, range(count)))


def spend(service):
    return service.get("router")["constraints"]["spend"]


def test_with_ten_left_exactly_ten_of_fifty_simultaneous_requests_are_admitted(replicas):
    services = replicas(router=TEN_LEFT)
    answers = at_once(50, lambda number: services[number % len(services)].post("router/decisions", {}))
    assert [answer["action"] for answer in answers].count("only") == 10
    assert [answer.get("declined_by") for answer in answers].count("spend") == 40
    assert len({answer["id"] for answer in answers}) == 50
    assert [(spend(service)["used"], spend(service)["balance"]) for service in services] == [(10, 0)] * len(
        services
    )


def test_simultaneous_retries_all_get_the_first_answer(replicas):
    services = replicas(router=FOR_THE_RUN)

    def twenty_times(path, body, key):
        answers = at_once(20, lambda number: services[number % len(services)].send("POST", path, body, key))
        assert len({(answer.status, str(answer.body)) for answer in answers}) == 1
        assert sum("Idempotent-Replayed" not in answer.headers for answer in answers) == 1
        return answers[0]

    decision = twenty_times("router/decisions", {"row": ROW}, "job")
    assert decision.status == 201
    part = {"usage": {"spend": 0.75}, "final": False}
    assert twenty_times(f"router/decisions/{decision.body['id']}/feedback", part, "bill").status == 200
    assert (services[0].get("router")["rounds"], spend(services[-1])["used"]) == (1, 0.75)


def test_a_key_outlives_a_restart_and_fits_only_its_own_request(serve, store):
    service = serve(store)
    first = service.post("router/decisions", {"row": ROW}, "job")
    service.close()
    service = serve(store)
    assert service.post("router/decisions", {"row": dict(reversed(ROW.items()))}, "job") == first
    other = service.send("POST", "router/decisions", {"row": ROW | {"words": 1}}, "job")
    assert (other.status, "another request" in other.body["detail"]) == (422, True)
    assert service.send("POST", "router/decisions", {"row": {}}, "mended").status == 422
    assert service.post("router/decisions", {"row": ROW}, "mended") != first, (
        "a refusal does not use up a key"
    )
    assert service.get("router")["rounds"] == 2


def test_every_write_reaches_the_ledger_through_any_replica(replicas):
    one, *_, other = 2 * replicas(router=FOR_THE_RUN)
    batch = one.post("router/batch/decisions", {"rows": [ROW] * 4})["decisions"]
    ids, holds = [each["id"] for each in batch], [{"small": 1, "large": 5}[each["action"]] for each in batch]
    assert (spend(other)["held"], other.get("router")["pending"]) == (sum(holds), 4)
    other.post(f"router/decisions/{ids[0]}/feedback", {"reward": 1, "usage": {"spend": 0.5}})
    assert one.send("DELETE", f"router/decisions/{ids[1]}").status == 200
    outcomes = [{"id": ids[2], "reward": 0, "usage": {"spend": 0.25}}, {"id": ids[3], "reward": 1}]
    other.post("router/batch/feedback", {"feedback": outcomes})
    one.post("router/corrections", {"account": "spend", "amount": -0.5, "reason": "billed twice"})
    other.post("router/limits", {"name": "spend", "allowance": 50})
    used = 0.25 + holds[3]
    assert spend(one) == spend(other)
    assert [spend(one)[key] for key in ("used", "held", "balance", "unreported")] == [used, 0, 50 - used, 1]
    again = one.send("POST", f"router/decisions/{ids[0]}/feedback", {"reward": 1})
    assert (again.status, again.body["type"]) == (404, "urn:tightrope:not-pending")


def test_one_process_serves_both_shapes(replicas):
    one, *_, other = 2 * replicas(router=ROUTER, planner=PLANNER)
    decision = one.post("planner/decisions", {})
    assert decision["allocation"] == {"east": 0, "west": 0}
    assert other.post("planner/decisions", {}) == decision, "it stays open until its row comes"
    other.post(f"planner/decisions/{decision['id']}/feedback", {"row": PRICES})
    assert one.post("planner/decisions", {"explain": True})["explanation"]["marginal_cost"] == {
        "east": 31,
        "west": 48,
    }
    assert set(one.post("router/decisions", {"row": ROW, "explain": True})["explanation"]) == {
        "small",
        "large",
    }
    router, planner = other.get("/v1/policies")["policies"]
    assert [(each["name"], each["rounds"], each["pending"]) for each in (router, planner)] == [
        ("router", 1, 1),
        ("planner", 1, 1),
    ]
    assert planner["constraints"]["demand"]["balance"] == -12


def test_a_domain_without_names_is_served_in_lists(serve, tightrope):
    service = serve(
        planner='kind = "allocate"\nvariables = { domain = "box", lower = 1, upper = [2, 3] }\ncost.linear = "prices"'
    )
    for _ in range(2):
        decision = service.post("planner/decisions", {"explain": True})
        service.post(f"planner/decisions/{decision['id']}/feedback", {"row": {"prices": [4, -5]}})
    assert (decision["allocation"], decision["explanation"]["marginal_cost"]) == ([1, 3], [4, -5])
    assert tightrope("export", "planner", "--store", "store.db", "--output", "journal.csv")[0] == 0


def test_bad_requests_get_their_reason_and_change_nothing(serve):
    service = serve(router=FOR_THE_RUN, planner=PLANNER)
    id, open_id = (
        service.post(f"{name}/decisions", body)["id"]
        for name, body in [("router", {"row": ROW}), ("planner", {})]
    )
    before = service.get("/v1/policies")
    good = {"id": id, "reward": 1}
    for path, body, status, reason in [
        ("routr/decisions", {}, 404, "did you mean 'router'"),
        ("router/decision", {}, 404, "no such route"),
        ("router", {}, 405, "Method Not Allowed"),
        ("router/decisions", ROW, 422, "unknown field `subject`"),
        ("router/decisions", {"row": {"subject": "law", "word": 1}}, 422, "no column 'words'"),
        ("router/decisions", {"row": ROW | {"words": "many"}}, 422, "must be a number"),
        ("router/decisions", {"row": ROW | {"words": 10**400}}, 422, "words"),
        ("router/decisions", '{"row": {"words": NaN}}', 422, "not JSON"),
        ("router/decisions", b'{"row": {"subject": "\xff"}}', 422, "not JSON"),
        ("router/batch/decisions", {"rows": [ROW, {}]}, 422, "row 1 of the batch"),
        ("router/batch/feedback", {"feedback": [good, good]}, 422, "twice"),
        ("router/batch/feedback", {"feedback": [good, {"id": "nonsense"}]}, 404, "entry 1 of the batch"),
        (f"router/decisions/{id}/feedback", {"cost": 1}, 422, "maximises reward"),
        (
            f"router/decisions/{id}/feedback",
            {"reward": 1, "usage": {"spent": 1}},
            422,
            "did you mean 'spend'",
        ),
        (f"router/decisions/{id}/feedback", {"row": ROW}, 422, "not row"),
        ("router/corrections", {"account": "spend", "amount": 1, "reason": "x", "time": "noon"}, 422, "noon"),
        ("router/limits", {"name": "spent", "allowance": 1}, 422, "did you mean 'spend'"),
        ("planner/decisions", {"row": PRICES}, 422, "takes no row"),
        ("planner/batch/decisions", {"rows": []}, 422, "only a dispatch policy"),
        (f"planner/decisions/{open_id}/feedback", {"reward": 1}, 422, "only the round's row"),
        (f"planner/decisions/{open_id}/feedback", {"row": {"price_east": 1}}, 422, "no column"),
        (f"planner/decisions/{id}/feedback", {"row": PRICES}, 404, "unknown"),
    ]:
        answer = service.send("POST", path, body)
        assert (answer.status, answer.body["status"]) == (status, status), answer.body
        assert answer.headers["Content-Type"] == "application/problem+json"
        assert reason in answer.body["title"] + answer.body["detail"]
    assert service.get("/v1/policies") == before


def test_metrics_show_accounts_declines_and_latency(serve):
    service = serve(router=TEN_LEFT.replace("spend", "'a \"quoted\" name'"))
    service.post("router/batch/decisions", {"rows": [{}] * 11})
    for _ in range(2):
        service.post("router/decisions", {}, "retried")
    samples = {
        (
            sample.name.removeprefix("tightrope_"),
            *(sample.labels[label] for label in sorted(sample.labels)),
        ): sample.value
        for family in text_string_to_metric_families(service.get("/metrics"))
        for sample in family.samples
    }
    account = 'a "quoted" name'
    price = service.get("router")["constraints"][account]["price"]
    expected = {
        ("used", account, "router"): 10,
        ("balance", account, "router"): 0,
        ("held", account, "router"): 0,
        ("price", account, "router"): pytest.approx(price),
        ("decisions_total", "only", "router"): 10,
        ("declines_total", account, "router"): 2,
        ("requests_total", "decide", "201"): 2,
        ("request_seconds_count", "decide"): 2,
        ("rounds", "router"): 12,
        ("store_up",): 1,
    }
    assert {key: samples.get(key) for key in expected} == expected
    assert service.get("/healthz") == {"status": "ok"}


def test_a_column_that_the_policy_does_not_read_may_hold_anything(serve, tmp_path):
    service, unused = serve(), {"chat": [{"role": "user"}], "tags": ["a", True], "user": {"id": [[1]]}}
    first = service.post("router/decisions", {"row": ROW | unused}, "job")
    assert service.post("router/decisions", {"row": unused | ROW}, "job") == first
    service.post("router/batch/decisions", {"rows": [ROW | unused]})
    assert "chat" not in str(sql(tmp_path / "store.db", "SELECT entry FROM tightrope_journal"))


def test_true_is_a_reward_and_a_wrong_body_is_told_what_is_right(serve):
    service = serve(router=FOR_THE_RUN)
    id = service.post("router/decisions", {"row": ROW})["id"]
    service.post(f"router/decisions/{id}/feedback", {"reward": True, "usage": {"spend": True}})
    assert spend(service)["used"] == 1
    for body, advice in [
        (ROW, "takes row, explain"),
        ({"row": ROW | {"chat": [{}], "words": [{}]}}, "must be a number"),
    ]:
        assert advice in service.send("POST", "router/decisions", body).body["detail"]
