"""Dispatch: pick one action per job."""

from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.types import Decision

__all__ = ["Decision", "Dispatcher"]
