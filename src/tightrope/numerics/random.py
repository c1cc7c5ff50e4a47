"""Random numbers that depend only on a seed and a counter, so that there is no generator to keep."""

import numpy as np

from tightrope.jit.kernels import inlined


@inlined
def scramble(seed: int, counter: int) -> int:
    """53 well-mixed bits, by the SplitMix64 finaliser."""
    bits = np.uint64(seed) * np.uint64(0xD1342543DE82EF95) + np.uint64(counter + 1) * np.uint64(
        0x9E3779B97F4A7C15
    )
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))  # type: ignore[return-value]


@inlined
def uniform(seed: int, counter: int) -> float:
    """A number in [0, 1)."""
    return scramble(seed, counter) * 2.0**-53
