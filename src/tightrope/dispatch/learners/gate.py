"""How far to move the ridge's prediction towards the forest's two: stacking, in which a weight must earn its place.

The weights regress the ridge's error on the forest's departures from it, on predictions made before each reward was
known. A weight is 0 until it stands out from its standard error, so a forest that only adds noise gets none.
"""

import math

from tightrope.jit.kernels import inlined, kernel

_GATE, _STAYS_AWAKE = 1.5, 0.5
"""Standard errors that a weight needs, and that keep all the trees tended once it has had them."""
_LONGEST_MEMORY = 20_000.0


class Gate:
    observations: float
    total: float
    """Their weight. Old ones fade, because both models improve."""
    fine_square: float
    coarse_square: float
    product: float
    fine_moment: float
    coarse_moment: float
    noise: float
    fine_weight: float
    coarse_weight: float
    is_awake: bool
    """Is the forest of enough use to be worth all its trees?"""


@inlined
def _weight(moment: float, square: float, product: float, other: float, noise: float) -> float:
    evidence, variance = moment - product * other, _GATE**2 * noise * square
    if evidence <= 0.0 or evidence * evidence <= variance:
        return 0.0
    return min((evidence - variance / evidence) / (square + noise), 1.0 - other)


@kernel
def learn(gate: Gate, error: float, fine: float, coarse: float, memory: float) -> float:
    """All three are differences from the ridge's prediction. Returns the error of the blend."""
    surprise = error - gate.fine_weight * fine - gate.coarse_weight * coarse
    gate.observations += 1.0
    kept = max(1.0 - 2.0 / min(gate.observations, 2.0 * memory, _LONGEST_MEMORY), 0.0)
    gate.total = kept * gate.total + 1.0
    gate.fine_square = kept * gate.fine_square + fine * fine
    gate.coarse_square = kept * gate.coarse_square + coarse * coarse
    gate.product = kept * gate.product + fine * coarse
    gate.fine_moment = kept * gate.fine_moment + fine * error
    gate.coarse_moment = kept * gate.coarse_moment + coarse * error
    gate.noise += (surprise * surprise - gate.noise) / gate.total
    for _ in range(2):
        gate.fine_weight = _weight(
            gate.fine_moment, gate.fine_square, gate.product, gate.coarse_weight, gate.noise
        )
        gate.coarse_weight = _weight(
            gate.coarse_moment, gate.coarse_square, gate.product, gate.fine_weight, gate.noise
        )
    promise = (_STAYS_AWAKE if gate.is_awake else _GATE) * math.sqrt(gate.noise)
    gate.is_awake = gate.fine_moment > promise * math.sqrt(
        gate.fine_square
    ) or gate.coarse_moment > promise * math.sqrt(gate.coarse_square)
    return surprise


@inlined
def forget(gate: Gate) -> None:
    gate.observations = gate.fine_weight = gate.coarse_weight = 0.0
    gate.is_awake = False
