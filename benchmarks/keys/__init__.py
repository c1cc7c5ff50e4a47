"""Budgets per key, and rolling limits: their quality, speed and memory."""
