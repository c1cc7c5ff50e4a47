"""Each token may do what its scopes allow, and no more."""

import pytest

import tightrope as tr
from tests.service.cases import ROW, Remote, logged
from tightrope.service.http.tokens import Tokens, scopes_for

SCOPES = ("read", "decide", "feedback", "admin")
ONE_EACH = {f"TIGHTROPE_{scope.upper()}_TOKEN": f"the-token-for-{scope}" for scope in SCOPES}
OPEN = {"/", "/healthz", "/openapi.json"}
BEYOND_THE_DEFAULT = {
    "decide": {
        "POST /decisions",
        "POST /batch/decisions",
        "POST /records",
        "POST /decisions/{id}/usage",
        "POST /batch/usage",
        "DELETE /decisions/{id}",
        "GET /problem",
    },
    "feedback": {"POST /decisions/{id}/feedback", "POST /batch/feedback", "POST /ratings"},
}


def test_every_route_admits_the_scopes_that_its_document_states_and_no_other(serve):
    service = serve(token="the-master,with-a-comma", scoped_tokens=ONE_EACH)
    for path, verbs in service.get("/openapi.json")["paths"].items():
        for verb, described in ((verb.upper(), each) for verb, each in verbs.items()):
            route = f"{verb} {path.removeprefix('/v1/policies/{name}')}"
            expected = {"admin"} | {scope for scope, routes in BEYOND_THE_DEFAULT.items() if route in routes}
            expected = set() if path in OPEN else expected | ({"read"} if verb == "GET" else set())
            assert set(described["x-scopes"]) == expected, route
            assert {each["token"][0] for each in described["security"]} == expected
            address = path.format(name="router", id="1")
            assert service.send(verb, address).status not in (401, 403)
            for scope in SCOPES:
                answer = Remote(service.port, f"the-token-for-{scope}").send(verb, address)
                if scope in expected or path in OPEN:
                    assert answer.status not in (401, 403), (route, scope)
                else:
                    assert answer.status == 403, (route, scope)
                    assert all(repr(each) in answer.body["detail"] for each in expected)
                    assert "insufficient_scope" in answer.headers["WWW-Authenticate"]


def test_a_route_that_states_no_scope_is_safe():
    assert [scopes_for(verb) for verb in ("GET", "POST", "PUT")] == [
        ("read", "admin"),
        ("admin",),
        ("admin",),
    ]


def test_a_replay_needs_the_scope_too_and_a_refusal_leaves_its_key_unused(serve):
    port = serve(scoped_tokens=ONE_EACH).port
    reader, decider, rater, admin = (Remote(port, f"the-token-for-{scope}") for scope in SCOPES)
    assert reader.send("POST", "router/decisions", {"row": ROW}, "job").status == 403
    id = decider.post("router/decisions", {"row": ROW}, "job")["id"]
    for other in (reader, rater):
        assert other.send("POST", "router/decisions", {"row": ROW}, "job").status == 403
    elsewhere = rater.send("POST", f"router/decisions/{id}/feedback", {"reward": 1}, "job")
    assert (elsewhere.status, "action" in elsewhere.body) == (422, False)
    assert admin.post("router/decisions", {"row": ROW}, "job")["id"] == id
    assert reader.get("router")["rounds"] == 1
    assert Remote(port).send("GET", "router").status == 401
    with tr.Client(reader.url, "router", token="the-token-for-read") as client:
        with pytest.raises(tr.ServiceError, match="scope 'decide'"):
            client.cancel(id)
        assert client.pending == 1


def test_a_variable_lists_tokens_and_a_token_gathers_scopes(serve, caplog):
    listed = {"TIGHTROPE_DECIDE_TOKEN": "old-s3cret, new-s3cret,\n", "TIGHTROPE_FEEDBACK_TOKEN": "new-s3cret"}
    port = serve(scoped_tokens=listed).port
    old, new = Remote(port, "old-s3cret"), Remote(port, "new-s3cret")
    feedback = f"router/decisions/{old.post('router/decisions', {'row': ROW})['id']}/feedback"
    new.post("router/decisions", {"row": ROW})
    assert [each.send("POST", feedback, {"reward": 1}).status for each in (old, new)] == [403, 200]
    for unknown in ("Bearer ", "Bearer old-s3cret, new-s3cret,", "Bearer ,"):
        assert old.send("POST", "router/decisions", {}, headers={"Authorization": unknown}).status == 401
    assert all(logged(caplog, f"{variable} is short") for variable in listed)
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize("text", [",", " ", "s3cret one", "good,s3creté"])
def test_a_bad_list_is_refused_by_its_variable(text):
    with pytest.raises(tr.InputError, match=r"^TIGHTROPE_READ_TOKEN ") as refusal:
        Tokens({"TIGHTROPE_READ_TOKEN": text})
    assert "s3cret" not in str(refusal.value)


def test_the_command_reads_them_from_the_environment(tightrope, files, monkeypatch):
    monkeypatch.setenv("TIGHTROPE_FEEDBACK_TOKEN", ",")
    status, _, errors = tightrope("serve", str(*files(router="")), "--port", "0")
    assert (status, "TIGHTROPE_FEEDBACK_TOKEN" in errors) == (2, True)
