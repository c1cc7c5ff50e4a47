"""Limits, as text. Kept apart from `wording`, which `--help` loads and so must not import NumPy."""

from tightrope.backtesting.rounds import length_in_words
from tightrope.problem import Constraint
from tightrope.report.wording import figure, percent


def period_in_words(rule: Constraint) -> str:
    return f"{'in any' if rule.rolling else 'per'} {length_in_words(rule.per)}"


def stock_in_words(rule: Constraint) -> str:
    """A sentence on its capacity, opening, decay, deadline and penalty; empty if it has none."""
    due = (
        f"the rounds in {rule.due}"
        if isinstance(rule.due, str)
        else f"{rule.due} round{'s' * (rule.due != 1)}"
    )
    parts = [
        (rule.opening, f"opens at {figure(rule.opening or 0)}"),
        (rule.capacity, f"may hold at most {figure(rule.capacity or 0)}"),
        (rule.decay, f"loses {percent(rule.decay or 0)} a round"),
        (rule.due, f"is short only by work that has waited more than {due}"),
        (rule.penalty, f"writes off each unit short, at a cost of {figure(rule.penalty or 0)}"),
    ]
    stated = [words for value, words in parts if value is not None]
    sentence = f"The balance {', and '.join(stated)}." if stated else ""
    # Neither idle replicas nor a car that is away can serve later rounds, and the key is easily forgotten.
    saves_up = (
        rule.capacity is None and rule.carry is None and not (rule.due is None and rule.penalty is None)
    )
    return sentence + " Any surplus counts for later rounds; carry = 0 would stop that." * saves_up


def limit_in_words(rule: Constraint) -> str:
    """Of one whose allowance is a number or a column: "at most 200 in any minute"."""
    allowance = figure(rule.allowance) if isinstance(rule.allowance, int | float) else rule.allowance
    return f"{rule.key.replace('_', ' ')} {allowance} {period_in_words(rule)}"
