"""Decisions whose usage is settled, and which wait only for a reward.

They may wait for days, so each vector or text is folded into a short signed sketch. Numbers and categories are
kept whole.
"""

import math
from typing import NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.pending import Pending, check_tickets, new_pending
from tightrope.jit.kernels import inlined, unit
from tightrope.jit.state import Floats
from tightrope.numerics.symmetric import copy, padded
from tightrope.persistence.parts import stored

SKETCH = 16
MOST_AWAITING = 10_000_000
DEFAULT_WAIT = 7 * 86_400.0


@stored("awaiting", check=check_tickets, not_finite=("context",))
class Awaiting(Pending):
    """They have no accounts, and `context` is folded."""


class Folding(NamedTuple):
    signs: Floats
    context: Floats
    """Room for one context, unfolded."""


def sketch_signs(width: int) -> Floats:
    """The parity of a multiplicative hash: fixed for good, since saved weights depend on it."""
    signs: Floats = 1.0 - 2.0 * (np.arange(1, padded(width) + 1) ** 2 * 2654435761 % 4294967291 % 2)
    return signs


def new_awaiting(slots: int, job: Job, timeout: float) -> Pending:
    width = job.vectors[0] + SKETCH * (len(job.vectors) - 1) + len(job.action_context.values)
    return new_pending(slots, int(width), 0, 0, timeout, MOST_AWAITING, Awaiting)


def new_folding(job: Job) -> Folding:
    return Folding(sketch_signs(int(np.diff(job.vectors).max(initial=0))), np.zeros(len(job.context)))


@inlined
def cells_in_fold(width: int, fold: int) -> int:
    return (width - fold + SKETCH - 1) // SKETCH


@unit
def fold(folding: Folding, job: Job, context: Floats, folded: Floats) -> None:
    copy(folded, context[: job.vectors[0]])
    at = job.vectors[0]
    for column in range(len(job.vectors) - 1):
        start, width = job.vectors[column], job.vectors[column + 1] - job.vectors[column]
        for i in range(SKETCH):
            folded[at + i] = 0.0 if width else math.nan
        for i in range(width):
            folded[at + i % SKETCH] += folding.signs[i] * context[start + i]
        at += SKETCH
    copy(folded[at:], context[job.vectors[-1] :])


@unit
def unfold(folding: Folding, job: Job, folded: Floats) -> None:
    """Into `folding.context`. Each vector becomes the shortest that has its sketch."""
    context, at = folding.context, job.vectors[0]
    copy(context, folded[:at])
    for column in range(len(job.vectors) - 1):
        start, width = job.vectors[column], job.vectors[column + 1] - job.vectors[column]
        for i in range(width):
            context[start + i] = folding.signs[i] * folded[at + i % SKETCH] / cells_in_fold(width, i % SKETCH)
        at += SKETCH
    copy(context[job.vectors[-1] :], folded[at:])
