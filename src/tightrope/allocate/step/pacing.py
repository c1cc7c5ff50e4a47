"""An allowance that is granted whole, shown to policies as an even share of what is left of it."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, unit
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.persistence.parts import stored
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of

_GAPS_REMEMBERED = 1_000
_ROUNDS_ASSUMED = 100
"""How many rounds a period is taken to have until two different times have been seen."""


class Tempo:
    rounds: int
    """How many rounds have had a time."""
    latest: float
    gap: float
    """The mean time from one round to the next."""


@stored("pacing")
class Pacing(NamedTuple):
    tempo: Annotated[Records[Tempo], Kept()]
    whole: Ints
    """The accounts whose allowance is granted whole."""
    stated: Floats
    """Their allowances, while the functions hold the shares."""
    sure_rounds: Floats
    """By account: its rounds left, or 0 while that is only assumed."""


def new_pacing(problem: Problem) -> Pacing:
    whole = [k for k, account in enumerate(accounts_of(problem)) if account.constraint.per != "round"]
    return Pacing(
        records(Tempo), np.array(whole, np.int64), np.zeros(len(whole)), np.ones(len(accounts_of(problem)))
    )


@inlined
def note_time(pacing: Pacing, time: float) -> None:
    tempo = pacing.tempo[0]
    if tempo.rounds > 0:
        tempo.gap += (time - tempo.latest - tempo.gap) / min(tempo.rounds, _GAPS_REMEMBERED)
    tempo.rounds, tempo.latest = tempo.rounds + 1, time


@unit
def share_out(pacing: Pacing, current: Round) -> None:
    """Set `rounds_left`, and put each even share in place of its allowance until `restore_stated`."""
    ledger, allowances, gap = current.ledger, current.functions.limits.allowances, pacing.tempo[0].gap
    in_run = float(ledger.horizon - ledger.clock[0].rounds)
    for at, k in enumerate(pacing.whole):
        rule, account, left = ledger.rules[k], ledger.accounts[k], in_run
        if rule.on_calendar:
            step = gap if gap > 0.0 else (account.period_end - account.period_start) / _ROUNDS_ASSUMED
            # A round that is due just as the period ends belongs to the next, even if it comes early.
            left = np.ceil((account.period_end - ledger.clock[0].time) / step - 0.1)
            left = min(left, in_run if in_run > 0 else math.inf)
        current.rounds_left[k] = max(left, 1.0)
        pacing.sure_rounds[k] = (
            current.rounds_left[k] if gap > 0.0 or left <= 1.0 or not rule.on_calendar else 0.0
        )
        pacing.stated[at] = allowances[k]
        allowances[k] = rule.sign * account.balance / current.rounds_left[k]


@inlined
def restore_stated(pacing: Pacing, current: Round) -> None:
    for at, k in enumerate(pacing.whole):
        current.functions.limits.allowances[k] = pacing.stated[at]
