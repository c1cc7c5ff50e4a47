"""What a request's body says: its size, its text, and the conversation that it belongs to.

Nothing here runs a tokeniser, which would hold up the event loop on a long prompt.
"""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

LONGEST_TEXT = 10_000
_BYTES_PER_TOKEN = 4
_FRAMING_TOKENS, _TOOL_TOKENS = 32, 600
"""What providers put round any prompt, and round one with tools."""
_SENT = ("messages", "input", "prompt", "contents", "system", "instructions", "tools", "functions")
_SCHEMAS = ("response_format", "text")
_KEPT_BY_PROVIDER = ("previous_response_id", "conversation")
_ATTACHMENTS = frozenset(
    "image image_url input_image input_audio file input_file document video_url".split()  # noqa: SIM905
)
_ANSWER_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Size(NamedTuple):
    tokens: int
    """An estimate of the prompt's."""
    most_tokens: int | None
    """No prompt can have more tokens than bytes. None if it has a part whose size cannot be seen."""
    answer_limit: int | None
    answers: int


def size_of(body: Mapping[str, Any]) -> Size:
    text, framing, is_bounded = 0, _FRAMING_TOKENS, not any(map(body.get, _KEPT_BY_PROVIDER))
    parts: list[Any] = [body[key] for key in (*_SENT, *_SCHEMAS) if body.get(key)]
    while parts:
        part = parts.pop()
        if isinstance(part, str):
            text += len(part) if part.isascii() else len(part.encode(errors="replace"))
        elif isinstance(part, dict):
            if isinstance(kind := part.get("type"), str) and kind in _ATTACHMENTS:
                is_bounded = False
            else:
                framing += sum(map(len, part))
                parts += part.values()
        elif isinstance(part, list):
            parts += part
        else:
            text += _BYTES_PER_TOKEN  # A token by its number, or a value in a schema.
    framing += _TOOL_TOKENS * bool(body.get("tools") or body.get("functions"))
    prompts = len(prompt) if isinstance(prompt := body.get("prompt"), list) else 1
    answers = max(_counts(body, ("n", "best_of")), default=1) * prompts
    return Size(text // _BYTES_PER_TOKEN, text + framing if is_bounded else None, answer_limit(body), answers)


def answer_limit(parameters: Mapping[str, Any]) -> int | None:
    return max(_counts(parameters, _ANSWER_LIMITS), default=None)


def _counts(parameters: Mapping[str, Any], keys: tuple[str, ...]) -> list[int]:
    extra = parameters.get("extra_body")
    stated = [each.get(key) for each in (parameters, extra) if isinstance(each, dict) for key in keys]
    texts = [str(value).removesuffix(".0") for value in stated]  # Providers take "5" and 5.0 for 5.
    return [int(text) for text in texts if text.isdecimal() and len(text) < 10 and int(text)]


def messages_of(body: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each message's role and content, from whichever API the request uses."""
    given = body.get("messages") or body.get("input") or body.get("prompt") or []
    return [
        (str(each.get("role")), each.get("content")) if isinstance(each, dict) else ("user", each)
        for each in (given if isinstance(given, list) else [given])
    ]


def text_of(content: Any) -> str:
    if isinstance(content, list):
        content = "\n".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content[:LONGEST_TEXT] if isinstance(content, str) else ""


def latest_question(messages: list[tuple[str, Any]]) -> str:
    return next((text_of(content) for role, content in reversed(messages) if role == "user"), "")


def conversation(messages: list[tuple[str, Any]], session: object, owner: str) -> tuple[str, bool]:
    """A name that all its turns share, and whether it is known to start here.

    Without a session id, it is known by its first question, which each later turn sends again.
    """
    opening = next((text_of(content) for role, content in messages if role == "user"), "")
    named = f"{owner}\0{bool(session)}{session or opening}".encode(errors="replace")
    is_first = not session and all(role != "assistant" for role, _ in messages)
    return f"s{blake2b(named, digest_size=12).hexdigest()}", is_first
