"""Limits, as text. Kept apart from `wording`, which `--help` loads and so must not import NumPy."""

from tightrope.backtesting.rounds import length_in_words
from tightrope.problem import Constraint
from tightrope.report.wording import figure


def period_in_words(rule: Constraint) -> str:
    return f"{'in any' if rule.rolling else 'per'} {length_in_words(rule.per)}"


def limit_in_words(rule: Constraint) -> str:
    """Of one whose allowance is a number or a column: "at most 200 in any minute"."""
    allowance = figure(rule.allowance) if isinstance(rule.allowance, int | float) else rule.allowance
    return f"{rule.key.replace('_', ' ')} {allowance} {period_in_words(rule)}"
