"""Replay a table through a policy, and measure the outcome."""
