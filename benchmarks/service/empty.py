"""The yardstick: a route that does nothing, on the service's own web stack and settings."""

import argparse
import logging

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tightrope.service import logs
from tightrope.service.http import server


async def nothing(request: Request) -> Response:
    return Response(b"{}", 201, media_type="application/json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    listener = server.listening("127.0.0.1", parser.parse_args().port)
    logs.log_to_stderr()
    logging.getLogger("tightrope").info("serving")
    server.run(
        Starlette(routes=[Route("/v1/policies/{name}/decisions", nothing, methods=["POST"])]), listener
    )
