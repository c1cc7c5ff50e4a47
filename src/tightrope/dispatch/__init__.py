"""Dispatch: pick one action per job."""
