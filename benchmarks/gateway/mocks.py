"""An OpenAI-compatible back end that keeps its own bills. The last message says, in JSON, how it should behave.

`team` is whom to bill, and `tokens` how long each model's answer is. `fail` lists what goes wrong, one entry for each
call: a status, "cut" for a stream that breaks, "early" for one that breaks at once, or "stall" for one that waits.
With `paused`, the answer waits until its team is taken out of `Models.paused`.
"""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

PARTIAL_TOKENS = 3


class Models:
    def __init__(self, prices: Mapping[str, tuple[float, float]]) -> None:
        """Dollars per token read and written, by model."""
        self._prices, self._calls = prices, Counter[str]()
        self.billed: dict[str, float] = defaultdict(float)
        self.served: dict[str, list[str]] = defaultdict(list)
        self.failed: dict[str, list[str]] = defaultdict(list)
        """All by team."""
        self.paused: set[str] = set()
        self.judge_is_paused = False
        routes = [Route("/chat/completions", self._chat, methods=["POST"])]
        self.app = Starlette(routes=[*routes, Route("/embeddings", self._embed, methods=["POST"])])

    def _bill(self, team: str, model: str, read: int, written: int) -> None:
        self.billed[team] += read * self._prices[model][0] + written * self._prices[model][1]
        self.served[team].append(model)

    async def _embed(self, request: Request) -> Response:
        body = await request.json()
        self._bill(body["input"], body["model"], 3, 0)
        data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
        return JSONResponse({"data": data, "model": body["model"], "usage": _usage(3, 0)})

    async def _chat(self, request: Request) -> Response:
        body = await request.json()
        model, text = body["model"], body["messages"][-1]["content"]
        text = text if isinstance(text, str) else text[0]["text"]
        orders: dict[str, Any] = {"team": "", "say": "7", "paused": self.judge_is_paused}  # As a judge.
        with suppress(ValueError):
            orders = json.loads(text)
        failures = orders.get("fail", [])
        self._calls[text] += bool(failures)
        fault = failures[self._calls[text] - 1] if 0 < self._calls[text] <= len(failures) else None
        if isinstance(fault, int):
            self.failed[orders["team"]].append(model)
            return JSONResponse({"error": {"message": "out of order"}}, fault)
        if orders.get("paused"):
            self.paused.add(orders["team"])
            while orders["team"] in self.paused:
                await asyncio.sleep(0.01)
        await asyncio.sleep(orders.get("wait", 0))
        read, written = (
            orders.get("read", 10),
            min(orders.get("tokens", {}).get(model, 20), body.get("max_tokens", 999)),
        )
        head = {"id": f"chatcmpl-{uuid4().hex}", "created": 1, "model": model}
        if not body.get("stream"):
            self._bill(orders["team"], model, read, written)
            message = {"role": "assistant", "content": orders.get("say", model)}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return JSONResponse(
                head | {"object": "chat.completion", "choices": [choice], "usage": _usage(read, written)}
            )
        if fault != "early":
            self._bill(orders["team"], model, read, PARTIAL_TOKENS if fault else written)

        def chunk(delta: dict[str, str], tokens: int, reason: str | None = None) -> str:
            choice = {"index": 0, "delta": delta, "finish_reason": reason}
            content = {"object": "chat.completion.chunk", "choices": [choice], "usage": _usage(read, tokens)}
            return f"data: {json.dumps(head | content)}\n\n"

        async def chunks() -> AsyncIterator[str]:
            if fault != "early":
                yield chunk({"role": "assistant", "content": model}, PARTIAL_TOKENS)
            if fault == "stall":
                await asyncio.Event().wait()
            elif fault:
                yield f"data: {json.dumps({'error': {'message': 'broken off', 'code': 500}})}\n\n"
            else:
                yield chunk({}, written, "stop") + "data: [DONE]\n\n"

        return StreamingResponse(chunks(), media_type="text/event-stream")


def _usage(read: int, written: int) -> dict[str, int]:
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
