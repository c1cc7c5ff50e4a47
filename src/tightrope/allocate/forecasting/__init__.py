"""Forecasts of the next row."""
