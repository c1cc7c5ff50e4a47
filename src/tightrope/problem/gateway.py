"""The names on which a gateway's problem file and the plug-in for LiteLLM agree."""

AVAILABLE = "offered_{action}"
HOLD = "hold_{action}"
OTHER = "other"
"""The action that stands for every model that the problem does not list."""
