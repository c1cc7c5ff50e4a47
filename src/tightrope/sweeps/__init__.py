"""Policies x settings x seeds x horizons, on a scenario or a problem, in worlds that all policies share."""
