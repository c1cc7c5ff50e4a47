"""How large an account's amounts usually are, by which a slip can be told from an ordinary entry."""

from tightrope.jit.kernels import inlined
from tightrope.ledger.accounts import Account, Ledger

OUTSIZED = 64.0
"""An amount is outsized at this many times the account's scale. It is booked like any other."""
WILD = 2.0**20
"""At this many times the scale, no honest traffic explains it."""
SETTLED_AFTER = 16
"""The amounts that it takes before the scale can be relied on."""
_KEPT = 1.0 - 2.0**-10


@inlined
def note_size(account: Account, amount: float) -> None:
    """One slip at most doubles the scale, even if it came first. A lasting jump gets through in a few entries."""
    size = abs(amount)
    if size > 0.0:
        if account.sized < 2:
            account.scale = min(size, account.scale) if account.sized else size
        elif size > OUTSIZED * account.scale:
            account.scale *= 2.0
        else:
            account.scale = scale_after(account.scale, size)
        account.sized += 1


@inlined
def known_scale(account: Account) -> float:
    """Until there is a scale, any amount may be outsized."""
    return account.scale if account.sized >= 2 else 0.0


@inlined
def scale_after(scale: float, amount: float) -> float:
    """After an amount that is not outsized."""
    return max(abs(amount), _KEPT * scale)


@inlined
def is_outsized(ledger: Ledger, k: int, amount: float, scale: float) -> bool:
    # The price of a key, or of a rolling limit, follows from its balance alone, and so has nothing to restore.
    return abs(amount) > OUTSIZED * scale and not (ledger.rules[k].keyed or ledger.rules[k].rolling)


@inlined
def flag_if_outsized(ledger: Ledger, k: int, amount: float) -> bool:
    outsized = is_outsized(ledger, k, amount, known_scale(ledger.accounts[k]))
    if outsized:
        ledger.outsized[k] = True
    return outsized
