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
    fine_scatter: float
    coarse_scatter: float
    noise: float
    bias: float
    """The blend's mean error. Noisy leaves flatter whichever action they make win: the winner's curse."""
    fine_weight: float
    coarse_weight: float
    is_awake: bool
    """Is the forest of enough use to be worth all its trees?"""


@inlined
def _weight(evidence: float, variance: float, square: float, other: float) -> float:
    if evidence <= 0.0 or evidence * evidence <= _GATE**2 * variance:
        return 0.0
    return min((evidence - _GATE**2 * variance / evidence) / square, 1.0 - other)


@kernel
def learn(gate: Gate, error: float, fine: float, coarse: float, memory: float) -> float:
    """All three are differences from the ridge's prediction. Returns the error of the blend, less its usual one."""
    surprise = error - gate.fine_weight * fine - gate.coarse_weight * coarse
    gate.observations += 1.0
    kept = max(1.0 - 2.0 / min(gate.observations, 2.0 * memory, _LONGEST_MEMORY), 0.0)
    gate.total = kept * gate.total + 1.0
    gate.fine_square = kept * gate.fine_square + fine * fine
    gate.coarse_square = kept * gate.coarse_square + coarse * coarse
    gate.product = kept * gate.product + fine * coarse
    gate.fine_moment = kept * gate.fine_moment + fine * error
    gate.coarse_moment = kept * gate.coarse_moment + coarse * error
    gate.fine_scatter = kept * gate.fine_scatter + (fine * surprise) ** 2
    gate.coarse_scatter = kept * gate.coarse_scatter + (coarse * surprise) ** 2
    gate.bias += (surprise - gate.bias) / gate.total
    gate.noise += (surprise * surprise - gate.noise) / gate.total
    # The scatter is the robust (sandwich) variance, by which one lucky rare reward is not taken for evidence.
    fine_variance = max(gate.noise * gate.fine_square, gate.fine_scatter)
    coarse_variance = max(gate.noise * gate.coarse_square, gate.coarse_scatter)
    for _ in range(2):
        evidence = gate.fine_moment - gate.product * gate.coarse_weight
        gate.fine_weight = _weight(evidence, fine_variance, gate.fine_square + gate.noise, gate.coarse_weight)
        evidence = gate.coarse_moment - gate.product * gate.fine_weight
        gate.coarse_weight = _weight(
            evidence, coarse_variance, gate.coarse_square + gate.noise, gate.fine_weight
        )
    promise = _STAYS_AWAKE if gate.is_awake else _GATE
    gate.is_awake = gate.fine_moment > promise * math.sqrt(fine_variance)
    gate.is_awake |= gate.coarse_moment > promise * math.sqrt(coarse_variance)
    return surprise - min(gate.bias, 0.0) if gate.fine_weight + gate.coarse_weight else surprise


@inlined
def forget(gate: Gate) -> None:
    gate.observations = gate.fine_weight = gate.coarse_weight = 0.0
    gate.is_awake = False
