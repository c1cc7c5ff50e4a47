"""The dashboard: one page with no data in it, which asks /v1/policies."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files


@cache
def page() -> tuple[str, str]:
    """The page, and a content security policy under which nothing else can run or load."""
    content = files("tightrope.service.http").joinpath("dashboard.html").read_text("utf-8")
    own = "".join(
        f"{tag}-src 'sha256-{b64encode(sha256(code.encode()).digest()).decode()}'; "
        for tag, code in re.findall(r"<(script|style)>(.*?)</\1>", content, re.DOTALL)
    )
    return content, f"default-src 'none'; {own}connect-src 'self'; img-src data:; frame-ancestors 'none'"
