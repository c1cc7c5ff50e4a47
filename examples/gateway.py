"""The HTTP calls that a gateway makes to tightrope, shown in a small OpenAI-compatible one.

    tightrope serve examples/gateway.toml
    python examples/gateway.py --small URL MODEL IN OUT --large URL MODEL IN OUT

URL ends in /v1. IN and OUT are dollars per million tokens. Keys come from SMALL_API_KEY and LARGE_API_KEY.
Point a client at http://127.0.0.1:8000/v1. Rate an answer by posting {"id": its X-Decision-Id header, "reward": 1}
to /v1/ratings. It imports nothing from tightrope, so that it can be followed in any language.
"""

import argparse
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated, Any, NamedTuple
from uuid import uuid4

import httpx
import msgspec

PAUSES = (0, 0.1, 0.5, 2, 5)
JSON = {"Content-Type": "application/json"}
PASSED_ON = ("Content-Type", "Retry-After")
Count = Annotated[int, msgspec.Meta(ge=1, le=10**7)]


class Limits(msgspec.Struct):
    """The fields that the gateway reads. These and all others go on to the back end."""

    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    n: Count | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None


class Rating(msgspec.Struct):
    id: str
    reward: float


class BackEnd(NamedTuple):
    url: str
    model: str
    price_in: float
    price_out: float
    key: str = ""

    def price(self, tokens_in: int, tokens_out: int) -> float:
        return (tokens_in * self.price_in + tokens_out * self.price_out) / 1e6

    def bill(self, answer: bytes) -> float | None:
        with suppress(ValueError, LookupError, TypeError):
            usage = json.loads(answer)["usage"]
            return self.price(usage["prompt_tokens"], usage["completion_tokens"])
        return None


class Gateway(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, service: str, back_ends: dict[str, BackEnd], http: httpx.Client) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.service, self.back_ends, self.http = service, back_ends, http

    def tightrope(self, verb: str, path: str, body: Any = None) -> httpx.Response:
        """Every try has the same Idempotency-Key, so the call counts once."""
        url, headers = f"{self.service}/v1/policies/gateway{path}", {"Idempotency-Key": uuid4().hex}
        if token := os.environ.get("TIGHTROPE_TOKEN"):
            headers["Authorization"] = f"Bearer {token}"
        for pause in PAUSES:
            time.sleep(pause)
            with suppress(httpx.TransportError):
                answer = self.http.request(verb, url, json=body, headers=headers, timeout=12)
                if answer.status_code not in (408, 429, 502, 503, 504):
                    return answer
        return httpx.Response(503, json={"detail": "the service is away"})


class Handler(BaseHTTPRequestHandler):
    server: Gateway

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_local = self.headers.get("Host", "").partition(":")[0] in ("127.0.0.1", "localhost")
        with suppress(ConnectionError):  # The caller hung up.
            try:
                if not is_local or self.headers.get_content_type() != "application/json":
                    self.refuse(403, "send JSON to a local address")  # So that no web page can spend.
                elif self.path == "/v1/chat/completions":
                    self.complete(body, msgspec.json.decode(body, type=Limits))
                elif self.path == "/v1/ratings":
                    self.rate(msgspec.json.decode(body, type=Rating))
                else:
                    self.refuse(404, "there is no such route")
            except msgspec.DecodeError as error:
                self.refuse(400, str(error))

    def complete(self, body: bytes, limits: Limits) -> None:
        chat = msgspec.json.decode(body)
        if not (longest := max(limits.max_tokens or 0, limits.max_completion_tokens or 0)):
            longest = chat["max_completion_tokens"] = 1024  # A bill with no bound cannot be held.
        if limits.stream:
            chat["stream_options"] = (limits.stream_options or {}) | {"include_usage": True}

        # 1. Decide, and hold the most that it can cost. A token of text is at least a byte.
        row = {"length": len(body)}
        for name, each in self.server.back_ends.items():
            row[f"most_{name}"] = each.price(len(body), longest * (limits.n or 1))
        decided = self.server.tightrope("POST", "/decisions", {"row": row})
        if decided.is_error:
            return self.refuse(503, f"the budget cannot be checked: {decided.text}")
        if (decision := decided.json())["action"] is None:
            return self.refuse(429, f"the budget {decision['declined_by']!r} has too little left")

        # 2. Call the back end.
        back_end, named = self.server.back_ends[decision["action"]], {"X-Decision-Id": decision["id"]}
        key = {"Authorization": f"Bearer {back_end.key}"} if back_end.key else {}
        url, chat["model"] = f"{back_end.url}/chat/completions", back_end.model
        self.bill, is_free, is_streaming = None, False, False
        try:
            with self.server.http.stream("POST", url, json=chat, headers=key, timeout=300) as answer:
                is_free = not answer.is_success
                if is_streaming := bool(limits.stream and answer.is_success):
                    self.reply(200, named | {"Content-Type": "text/event-stream"})
                    self.relay(answer, back_end, (limits.stream_options or {}).get("include_usage"))
                else:
                    self.bill = back_end.bill(answer.read())
                    kept = {each: answer.headers[each] for each in PASSED_ON if each in answer.headers}
                    self.reply(answer.status_code, named | kept, answer.content)
        except httpx.RequestError as error:
            is_free |= isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            if is_streaming:
                self.wfile.write(b'\ndata: {"error": {"message": "the back end broke off"}}\n\n')
            else:
                self.refuse(502, f"the {decision['action']} back end gave no answer")
        finally:
            # 3. End the hold, whatever happened. A bill of null charges it in full.
            path = f"/decisions/{decision['id']}"
            if is_free:
                ended = self.server.tightrope("DELETE", path)
            else:
                ended = self.server.tightrope("POST", f"{path}/usage", {"usage": {"spend": self.bill}})
            if ended.is_error:
                self.log_error("the hold of %s was not ended: %s", decision["id"], ended.text)

    def relay(self, answer: httpx.Response, back_end: BackEnd, wants_usage: Any) -> None:
        for line in lines_of(answer):
            if (bill := back_end.bill(event := line.removeprefix(b"data:"))) is not None:
                self.bill = bill
            if bill is None or wants_usage or json.loads(event).get("choices"):
                self.wfile.write(line + b"\n")

    def rate(self, rating: Rating) -> None:
        # 4. Give the reward. If the bill is still on its way, the service waits for it.
        rated = self.server.tightrope("POST", "/ratings", {"id": rating.id, "reward": rating.reward})
        self.reply(rated.status_code, JSON, rated.content)

    def refuse(self, status: int, message: str) -> None:
        self.reply(status, JSON, json.dumps({"error": {"message": message}}).encode())

    def reply(self, status: int, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def lines_of(answer: httpx.Response) -> Iterator[bytes]:
    """Not `iter_lines`, which also splits at the Unicode line ends that an answer's text may have."""
    rest = b""
    for part in answer.iter_bytes():
        *lines, rest = (rest + part).split(b"\n")
        yield from lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("small", "large"):
        parser.add_argument(f"--{name}", nargs=4, required=True, metavar=("URL", "MODEL", "IN", "OUT"))
    parser.add_argument("--service", default="http://127.0.0.1:8080", help="where tightrope serves")
    parser.add_argument("--port", type=int, default=8000)
    options, back_ends = parser.parse_args(), {}
    for name in ("small", "large"):
        url, model, price_in, price_out = getattr(options, name)
        key = os.environ.get(f"{name.upper()}_API_KEY", "")
        back_ends[name] = BackEnd(url.rstrip("/"), model, float(price_in), float(price_out), key)
    # With no cap on connections, long streams cannot keep a bill waiting.
    with httpx.Client(limits=httpx.Limits(max_keepalive_connections=20)) as http:
        Gateway(options.port, options.service.rstrip("/"), back_ends, http).serve_forever()


if __name__ == "__main__":
    main()
