"""Replay an allocate problem on a table, beside hindsight and re-solving each round."""
