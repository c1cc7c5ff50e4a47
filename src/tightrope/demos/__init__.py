"""Demos that run programs, where a backtest would not do."""
