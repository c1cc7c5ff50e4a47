"""A mean over seeds, with its 95% interval."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, stdev

import numpy as np


@cache
def student_quantile(freedom: int) -> float:
    """The size that Student's t exceeds 5% of the time. The angle atan(t / sqrt(n)) has density cos^(n-1)."""
    edges = np.linspace(0, math.pi / 2, 200_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))


def interval(
    values: Sequence[float | None], least_reach: float = 0.0
) -> tuple[float | None, float | None, float | None]:
    """The mean, and the ends of its interval, which one value alone does not have."""
    known = [value for value in values if value is not None]
    if not known:
        return None, None, None
    mean, count = fmean(known) if len(set(known)) > 1 else known[0], len(known)
    if count == 1 and not least_reach:
        return mean, None, None
    reach = student_quantile(count - 1) * stdev(known) / math.sqrt(count) if count > 1 else 0.0
    return mean, mean - max(reach, least_reach), mean + max(reach, least_reach)
