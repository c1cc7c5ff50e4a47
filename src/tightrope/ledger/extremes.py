"""The range of each balance over many rounds, for a replay that Python looks at only now and then."""

from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger


@inlined
def note_extremes(ledger: Ledger, extremes: Floats) -> None:
    """Widen each account's line of (lowest, highest). With no lines, nothing is kept."""
    for k in range(len(extremes)):
        balance = ledger.accounts[k].balance
        extremes[k, 0], extremes[k, 1] = min(extremes[k, 0], balance), max(extremes[k, 1], balance)
