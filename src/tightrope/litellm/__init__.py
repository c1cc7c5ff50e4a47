"""The plug-in for LiteLLM's proxy: `callbacks: ["tightrope.litellm.router"]`."""

from tightrope.litellm.hooks import router

__all__ = ["router"]
