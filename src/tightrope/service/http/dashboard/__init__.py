"""The dashboard: one page with no data in it, which asks /v1/overview and each policy's /budgets."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

_PARTS = {
    "style": ["page.css"],
    "script": ["words.js", "charts.js", "tables.js", "budgets.js", "shadow.js", "activity.js", "page.js"],
}


@cache
def page() -> tuple[str, str]:
    """The page, and a content security policy under which nothing else can run or load."""
    folder, own = files(__name__), ""
    content = folder.joinpath("page.html").read_text("utf-8")
    for tag, names in _PARTS.items():
        code = "\n".join(folder.joinpath(name).read_text("utf-8") for name in names)
        content = content.replace(f"<{tag}></{tag}>", f"<{tag}>{code}</{tag}>")
        own += f"{tag}-src 'sha256-{b64encode(sha256(code.encode()).digest()).decode()}'; "
    return content, f"default-src 'none'; {own}connect-src 'self'; img-src data:; frame-ancestors 'none'"
