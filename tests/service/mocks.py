"""Stand-ins for the service, and for a bad network on the way to it."""

import http.client
import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        """Callers hang up on purpose."""


@contextmanager
def serving(handler, tls=None, **attributes):
    with _Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        vars(server).update({"seen": [], "script": [], "before_answering": lambda: None} | attributes)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


class Echo(BaseHTTPRequestHandler):
    """Gives the server's `script` of answers, and then decisions whose action is the row's `echo`."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        port, key = self.client_address[1], self.headers["Idempotency-Key"]
        self.server.seen.append(
            SimpleNamespace(path=self.path, body=body, headers=self.headers, port=port, key=key)
        )
        self.server.before_answering()
        status, headers = self.server.script.pop(0) if self.server.script else (200, {})
        answer = json.dumps({"id": "1", "action": body.get("row", {}).get("echo"), "probability": 1}).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(answer)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Lossy(BaseHTTPRequestHandler):
    """Passes each request on to the server's `service`. Then the next word of its `script` spoils the answer."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.service.port)) as onward:
            onward.request(self.command, self.path, body, dict(self.headers))
            answer = onward.getresponse()
            content = answer.read()
        fate = self.server.script.pop(0) if self.server.script else "pass"
        self.server.seen.append(SimpleNamespace(key=self.headers["Idempotency-Key"], content=content))
        self.close_connection = fate in ("drop", "cut", "stall")
        if fate == "stall":
            self.rfile.read()  # Until the caller hangs up.
        elif fate == "502":
            self.send_error(502)
        elif fate != "drop":
            self.send_response(answer.status)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content[:5] if fate == "cut" else content)

    do_GET = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass
