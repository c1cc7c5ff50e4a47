"""The curved terms of the cost and the limits, one file for each family."""
