"""What a request may cost on each deployment, from LiteLLM's own prices and token limits."""

import logging
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from tightrope.litellm.prompts import Size, answer_limit

_log = logging.getLogger("tightrope.litellm")
_SECONDS_KEPT = 60.0
_MOST_KEPT = 10_000
_UNKNOWN_CONTEXT, _UNKNOWN_ANSWER, _SHORTEST_ANSWER = 128_000, 4096, 16
TYPICAL_ANSWER = 500
"""Tokens. Only for what cannot wait for a bill: a rate limit, and which model is the cheapest."""
_RATE = re.compile(
    r"(input|output)_cost_per_(?:reasoning_)?token(?:_above_(\d+)k_tokens)?(_priority)?|"
    r"cache_creation_(input)_token_cost"
)


class Offer(NamedTuple):
    deployment: str
    """Its id."""
    model: str
    hold: float
    least_hold: float
    """With a limit on the answer that is as low as is of any use."""
    typical_cost: float
    prompt_tokens: int
    reading: float
    writing: float
    """Dollars a token."""

    def cost(self, prompt_tokens: int, answer_tokens: int) -> float:
        return prompt_tokens * self.reading + answer_tokens * self.writing


class _Rate(NamedTuple):
    """Dollars a token, for prompts of over `above` tokens."""

    side: str
    above: int
    is_priority: bool
    dollars: float


class _Tariff(NamedTuple):
    rates: list[_Rate]
    longest_prompt: int
    longest_answer: int | None
    read_at: float

    def highest(self, side: str, prompt_tokens: int, is_priority: bool) -> float:
        applying = (
            rate.dollars
            for rate in self.rates
            if rate.side == side and prompt_tokens >= rate.above and is_priority >= rate.is_priority
        )
        return max(applying, default=0.0)


class Tariffs:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], _Tariff] = {}

    def offer(self, router: Any, id: str, parameters: Mapping[str, Any], size: Size, tier: object) -> Offer:
        """`parameters` are the deployment's `litellm_params`, and `tier` the request's `service_tier`."""
        tariff = self._tariff(router, id, model := str(parameters["model"]))
        prompt = min(size.most_tokens or tariff.longest_prompt, tariff.longest_prompt * size.answers)
        limits = [size.answer_limit or answer_limit(parameters), tariff.longest_answer]
        answer = size.answers * min(filter(None, limits), default=_UNKNOWN_ANSWER)
        is_priority = "priority" in (tier, parameters.get("service_tier"))
        reading, writing = (tariff.highest(side, prompt, is_priority) for side in ("input", "output"))
        typical = size.tokens * reading + min(answer, TYPICAL_ANSWER) * writing
        # A hair more, so that rounding cannot put a full-length answer above its hold.
        hold = (prompt * reading + answer * writing) * (1 + 1e-9)
        least = prompt * reading + min(answer, size.answers * _SHORTEST_ANSWER) * writing
        return Offer(id, model, hold, least, typical, size.tokens, reading, writing)

    def _tariff(self, router: Any, id: str, model: str) -> _Tariff:
        kept = self._kept.get((id, model))
        if kept is not None and time.monotonic() - kept.read_at < _SECONDS_KEPT:
            return kept
        known = router.get_deployment_model_info(id, model) or {}
        rates = [
            _Rate(found[1] or found[4], 1000 * int(found[2] or 0), bool(found[3]), float(dollars))
            for key, dollars in known.items()
            if dollars is not None and (found := _RATE.fullmatch(key))
        ]
        if not rates and kept is None:
            _log.warning("LiteLLM has no price per token for %r, so nothing is held for its calls", model)
        if len(self._kept) >= _MOST_KEPT:  # A wildcard lets callers name any number of models.
            self._kept.clear()
        limits = known.get("max_input_tokens") or _UNKNOWN_CONTEXT, known.get("max_output_tokens")
        tariff = self._kept[id, model] = _Tariff(rates, *limits, time.monotonic())
        return tariff
