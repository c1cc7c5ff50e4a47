"""The compiled step, and what it asks of a policy."""
