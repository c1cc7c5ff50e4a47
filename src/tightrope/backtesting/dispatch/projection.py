"""Text and vectors, cut down to a few numbers for the offline model."""

from itertools import pairwise

import numpy as np

from tightrope.dispatch.core.job import Job
from tightrope.jit.state import Floats

DIRECTIONS = 32
_SAMPLE = 4096
_PASSES = 3


def numeric_context(job: Job, cells: Floats) -> Floats:
    """Each row's numbers, then where each of its vectors lies along that column's main directions."""
    runs = [_projected(cells[:, start:end]) for start, end in pairwise(job.vectors)]
    return np.hstack([cells[:, : job.numbers], *runs]) if runs else cells[:, : job.numbers]


def _projected(vectors: Floats) -> Floats:
    if vectors.shape[1] <= DIRECTIONS:
        return vectors
    random, filled = np.random.default_rng(0), np.flatnonzero(~np.isnan(vectors[:, 0]))
    if not len(filled):
        return vectors[:, :0]
    sample = vectors[random.permutation(filled)[:_SAMPLE]]
    sample -= sample.mean(axis=0)
    directions = random.standard_normal((vectors.shape[1], DIRECTIONS))
    for _ in range(_PASSES):
        directions = np.linalg.qr(sample.T @ (sample @ directions))[0]
    return vectors @ directions
