"""What a caller is told when its request is not served."""

from collections.abc import Mapping, Sequence

from litellm.exceptions import GuardrailRaisedException

from tightrope.litellm.books import Funds
from tightrope.litellm.offers import Offer

_RETRY, _NO_RETRY = {"retry-after": "1"}, {"x-should-retry": "false"}


class RefusedError(GuardrailRaisedException):  # type: ignore[misc]
    """LiteLLM neither retries a guardrail's verdict nor falls back from it."""

    def __init__(self, status: int, message: str, *, may_pass: bool = True) -> None:
        super().__init__("tightrope", message, should_wrap_with_default_message=False, status_code=status)
        self.retry_headers = _RETRY if may_pass else _NO_RETRY


def out_of_money(account: str, funds: Mapping[str, Funds], offers: Sequence[Offer]) -> RefusedError:
    """`account` was in the way. `funds` has all the request's budgets, or none if they could not be read."""
    needed = min(offer.hold for offer in offers)
    spent = [name for name, each in funds.items() if each.left + each.held < needed]
    if spent and account not in spent:
        account = spent[0]
    message = f"tightrope: the budget {account} has too little left for this request."
    if account not in funds:
        return RefusedError(429, message, may_pass=False)
    left, held = funds[account]
    message += f" It needs {_dollars(needed)} set aside; {_dollars(max(left, 0.0))} is left"
    message += f", and {_dollars(held)} is held for requests in flight."
    if not spent:
        message += " Try again when they have ended."
    elif min(offer.least_hold for offer in offers) <= min(each.left for each in funds.values()):
        message += " A lower max_tokens needs less."
    return RefusedError(429, message, may_pass=not spent)


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.6f}".rstrip("0").removesuffix(".")
