"""The plug-in in a real LiteLLM proxy, with mock models."""
