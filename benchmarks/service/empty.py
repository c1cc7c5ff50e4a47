"""The yardsticks: a route that does nothing, on Starlette and Uvicorn, or on the service's own connections."""

import argparse
import gc
import logging

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from tightrope.service import logs
from tightrope.service.http import server
from tightrope.service.http.exchange import JSON, Exchange, Handler


def asgi_server(app: ASGIApp) -> uvicorn.Server:
    """With all that a request does not need switched off."""
    unneeded = {"access_log": False, "server_header": False, "proxy_headers": False}
    return uvicorn.Server(
        uvicorn.Config(app, log_config=None, http="httptools", ws="none", timeout_keep_alive=75, **unneeded)
    )


async def nothing(request: Request) -> Response:
    return Response(b"{}", 201, media_type="application/json")


class Nothing:
    """It does not even look at the path."""

    def admit(self, exchange: Exchange) -> Handler:
        return self._answer

    def _answer(self, exchange: Exchange) -> None:
        exchange.reply((201, JSON, b"{}"))

    async def close(self) -> None:
        """It holds nothing."""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--own", action="store_true", help="on the service's own connections")
    options = parser.parse_args()
    listener = server.listening("127.0.0.1", options.port)
    logs.log_to_stderr()
    logging.getLogger("tightrope").info("serving")
    if options.own:
        server.run(Nothing(), listener)
    else:
        gc.freeze()  # As the service does.
        gc.set_threshold(20_000)
        routes = [Route("/v1/policies/{name}/decisions", nothing, methods=["POST"])]
        asgi_server(Starlette(routes=routes)).run([listener])
