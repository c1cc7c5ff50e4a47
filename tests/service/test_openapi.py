"""The OpenAPI document is true."""

import subprocess
import sys

import jsonschema_rs

from tests.service.cases import FOR_THE_RUN, PLANNER, PRICES, ROW

TOKEN = "a-token-that-is-long-enough"
ANY_ROW = """
kind = "dispatch"
actions = ["small", "large"]
constraints.spend = { at_most = 1, late = true, hold = { small = 1, large = 2 }, hard = true }
"""
"""It reads no column, so that made-up requests are decided and not only refused."""


def test_schemathesis_finds_no_server_error_and_no_mismatch(serve, tmp_path):
    service = serve(token=TOKEN, router=FOR_THE_RUN, planner=PLANNER, plain=ANY_ROW)
    options = {
        "--header": f"Authorization: Bearer {TOKEN}",
        "--checks": "all",
        # A request can fit the schema and still name a column or an account that its policy does not have.
        "--exclude-checks": "positive_data_acceptance",
        "--max-examples": "15",
        "--seed": "0",
        "--generation-database": "none",
        "--suppress-health-check": "all",
        "--request-timeout": "120",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
    command += [f"{name}={value}" for name, value in options.items()]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    assert service.get("plain")["rounds"] > 0


def test_it_has_the_fault_and_the_headers_of_answers(serve):
    paths = serve().get("/openapi.json")["paths"]
    assert all("500" in operation["responses"] for path in paths.values() for operation in path.values())
    responses = paths["/v1/policies/{name}/decisions"]["post"]["responses"]
    assert [*responses["201"]["headers"], *responses["503"]["headers"]] == [
        "Idempotent-Replayed",
        "Retry-After",
    ]


def test_the_answers_that_made_up_requests_rarely_reach_fit_it_too(serve):
    service = serve(router=FOR_THE_RUN, planner=PLANNER)
    document = service.get("/openapi.json")

    def send(verb, name, path, body=None, id=""):
        answer = service.send(verb, name + path.format(id=id), body)
        described = document["paths"]["/v1/policies/{name}" + path][verb.lower()]
        for value, part in [
            (answer.body, described["responses"][str(answer.status)]),
            (body, described.get("requestBody")),
        ]:
            if part is not None:
                jsonschema_rs.validate(
                    part["content"]["application/json"]["schema"] | {"components": document["components"]},
                    value,
                )
        return answer.body

    ids = [
        each["id"]
        for each in send("POST", "router", "/batch/decisions", {"rows": [ROW] * 3, "explain": True})[
            "decisions"
        ]
    ]
    send("POST", "router", "/decisions/{id}/feedback", {"reward": 1, "usage": {"spend": 1}}, ids[0])
    send("POST", "router", "/batch/feedback", {"feedback": [{"id": ids[1], "reward": 0}]})
    send("DELETE", "router", "/decisions/{id}", None, ids[2])
    send("POST", "router", "/corrections", {"account": "spend", "amount": 1, "reason": "a slip"})
    send("POST", "router", "/limits", {"name": "spend", "allowance": 0})
    assert send("POST", "router", "/decisions", {"row": ROW, "explain": True})["action"] is None
    for _ in range(2):
        id = send("POST", "planner", "/decisions", {"explain": True})["id"]
        send("POST", "planner", "/decisions/{id}/feedback", {"row": PRICES}, id)
    assert [send("GET", name, "")["rounds"] for name in ("router", "planner")] == [4, 2]
