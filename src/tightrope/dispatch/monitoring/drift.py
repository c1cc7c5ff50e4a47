"""An alarm for an action that gets worse, and an offset that follows its level from then on.

Each action's errors are averaged over several spans, as in an EWMA control chart. A mean that is too far below 0 for
chance, by a bound of Bernstein's form, raises the alarm. The learner then sees the action's rewards less the offset.
"""

import math
from typing import Annotated

from tightrope.dispatch.learners.learner import Summary
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Length

_SPANS = 5
"""Of 16, 64, 256, 1,024 and 4,096 rewards."""
_LOOKS = 16.0
_FIRST_REWARDS = 50.0
_NOISE_MEMORY, _USUAL_MEMORY = 500.0, 2000.0
_RECENT = 32.0
"""In resolutions."""
_DEVIATIONS, _RANGE_TERM = 4.0, 3.0
_LEAST_NOISE = 0.35
"""As a share of the way from the mean reward down to the lowest."""
_OFFSET_MEMORY, _AGEING = 400.0, 1250.0
"""In resolutions. The longer a fall has lasted, the less likely it is to end soon, so its probes grow rarer."""
_PROBE_SHARE = 0.02


class Level:
    rewards: float
    noise: float
    means: Annotated[Floats, Length(_SPANS)]
    variances: Annotated[Floats, Length(_SPANS)]
    """Of each mean, in units of the noise."""
    offset: float
    evidence: float
    """The rewards that the offset rests on. 0 until there has been an alarm."""
    updated: float
    alarmed: float
    """When, on a clock that counts the rewards of all actions."""
    resolution: float
    """The rewards that it takes to see a change as large as that fall: the noise over its square."""
    usual: float
    recent: float
    """Its mean reward before the alarm that stands, and since."""
    drop: float
    """How far it fell, while its alarm stands; else 0."""


@kernel
def learn(level: Level, reward: float, surprise: float, seen: Summary, clock: float) -> bool:
    """Returns whether this raises an alarm."""
    level.rewards += 1.0
    level.noise += (surprise * surprise - level.noise) / min(level.rewards, _NOISE_MEMORY)
    if level.drop:
        level.recent += (reward - level.recent) / (_RECENT * level.resolution)
    else:
        level.usual += (reward - level.usual) / min(level.rewards, _USUAL_MEMORY)
    if level.evidence:
        _follow(level, surprise, clock)
    if level.rewards <= _FIRST_REWARDS:
        return False
    # An action that nearly always succeeds has little noise, yet may fail a few times in a row.
    downside = seen.average - seen.lowest
    noise = max(level.noise, seen.squares / max(seen.weight, 1.0), (_LEAST_NOISE * downside) ** 2)
    span, fall = 4.0, 0.0
    for i in range(_SPANS):
        span *= 4.0
        level.means[i] += (surprise - level.means[i]) / span
        level.variances[i] = level.variances[i] * (1.0 - 1.0 / span) ** 2 + 1.0 / span**2
        mean, variance = -level.means[i] - _RANGE_TERM * downside / span, level.variances[i] * noise
        if mean > max(1e-9 * abs(seen.average), 0.0) and mean * mean > _DEVIATIONS**2 * variance:
            # The longer it has been watched, the more chances luck has had.
            bound = _DEVIATIONS**2 + 2.0 * math.log(1.0 + level.rewards / (_LOOKS * span))
            fall = max(fall, -level.means[i]) if mean * mean > bound * variance else fall
    if not fall:
        return False
    level.resolution = max(noise / fall**2, 4.0)
    level.offset, level.evidence = level.offset - fall, 4.0 * level.resolution
    level.updated = level.alarmed = clock
    level.recent = min(level.recent, level.usual - fall) if level.drop else level.usual - fall
    level.drop = max(level.drop, fall)
    for i in range(_SPANS):
        level.means[i] = level.variances[i] = 0.0
    return True


@inlined
def shortfall(level: Level) -> float:
    return max(-level.offset, level.usual - level.recent, 0.0)


@inlined
def _age(level: Level, clock: float) -> float:
    return math.sqrt(1.0 + (clock - level.alarmed) / (_AGEING * level.resolution))


@inlined
def _follow(level: Level, surprise: float, clock: float) -> None:
    memory = _OFFSET_MEMORY * level.resolution
    memory = memory * _age(level, clock) if level.drop else memory + clock - level.alarmed
    level.evidence = (
        max(level.evidence * math.exp((level.updated - clock) / memory), 2.0 * level.resolution) + 1.0
    )
    level.offset, level.updated = level.offset + surprise / level.evidence, clock
    if level.drop:
        level.drop = max(level.drop, shortfall(level))
        # By more than its own error, so that a few lucky probes do not end the alarm.
        left = -level.offset + math.sqrt(level.noise / level.evidence)
        # The learner may have taken up part of the recovery, and then the offset never returns.
        seen = level.usual - level.recent + math.sqrt(level.noise / (2.0 * _RECENT * level.resolution))
        if min(left, seen) < level.drop / 3.0:
            level.drop = 0.0


@inlined
def probe_share(level: Level, clock: float) -> float:
    """Of the jobs on which it would win if it had recovered."""
    return _PROBE_SHARE / _age(level, clock) if level.drop else 0.0
