"""The checks on an allocate constraint that is a stock, has deadlines or has a penalty."""

import math

from tightrope.errors import InputError
from tightrope.problem.constraints import AtLeast, Constraint, Exactly, stock_keys


def check_stock(key: str, constraint: Constraint) -> None:
    for option in stock_keys(constraint):
        if constraint.per != "round":
            raise InputError(f'{key}.{option} needs an allowance per round, not per = "{constraint.per}"')
        if isinstance(constraint, Exactly) and option != "opening":
            raise InputError(f"{key}.{option} does not go with exactly; use at_most or at_least")
        if constraint.terms:
            raise InputError(f"{key}.{option} does not go with terms: it needs a usage that is linear")
    if constraint.due is not None and not isinstance(constraint, AtLeast):
        raise InputError(f"{key}.due is for at_least, whose allowance is work that must be done")
    if constraint.capacity is not None and constraint.carry is not None:
        raise InputError(f"{key} has capacity and carry; give capacity to forbid more, or carry to lose it")
    if constraint.penalty is not None and constraint.hard:
        raise InputError(f"{key}.penalty prices a shortfall, which hard forbids; give one of them")
    if constraint.opening is not None:
        _check_opening(key, constraint, constraint.opening)


def _check_opening(key: str, constraint: Constraint, opening: float) -> None:
    for option in ("capacity", "carry"):
        if (most := getattr(constraint, option)) is not None and opening > most:
            raise InputError(f"{key}.opening ({opening:g}) is above its {option} ({most:g})")
    is_firm = constraint.hard or constraint.due is not None or constraint.penalty is not None
    if opening < (-constraint.overdraft if is_firm else -math.inf):
        raise InputError(f"{key}.opening ({opening:g}) is a debt beyond its overdraft")
