"""Allocate: pick a vector each round, at the least cost, inside limits that hold over time."""
