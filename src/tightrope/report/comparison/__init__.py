"""A comparison on a terminal, and as a page with its numbers and figures beside it."""
