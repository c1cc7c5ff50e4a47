"""Constraints as users state them, and the accounts that they open."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from datetime import date
from typing import Any, ClassVar, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from tightrope.errors import InputError, hint
from tightrope.problem import checks, periods, values
from tightrope.problem.matrices import Matrix, is_matrix, parse_matrix
from tightrope.problem.terms import check_per_line, parse_terms
from tightrope.problem.values import PerItem, Term

MOST_CONSTRAINTS = 10_000
LONGEST_DUE = 2_000
STOCK_KEYS = ("capacity", "opening", "decay", "due", "penalty")
_NAMES_OF_UTC = ("UTC", "UCT", "Universal", "Zulu", "GMT", "GMT0", "GMT+0", "GMT-0", "Greenwich")


@dataclass(frozen=True)
class Constraint:
    """An account that earns `allowance` and pays `usage`. State one with AtMost, AtLeast or Exactly.

    Parameters
    ----------
    allowance
        A number or a column; with `each`, a per-item value.
    usage
        Per-item value: what an action, or one unit of a variable, uses. For allocate it may be a
        matrix, dense or sparse, which opens one account, `name[k]`, for each of its rows.
    terms
        For allocate: curved terms that are added to the usage, by the names that `Cost` gives them.
    per
        What the allowance is for: "round", "run" (the whole horizon), "minute", "hour", "day", "week",
        "month", "quarter", "year", or a length such as "30d", "6h" or "10s".
    timezone
        The IANA zone whose calendar `per` follows. UTC if not given.
    each
        Keep one account, `name[item]`, for each action or variable.
    overdraft
        How far the balance may dip, to be repaid.
    hard
        Have the ledger enforce the limit. Otherwise the policy aims at it, and shortfall is reported.
    carry
        The largest balance that is kept. By default all of it, but none across calendar periods.
    late
        The usage is seen only with the feedback, and is learned.
    hold
        Per-item value: the most that a late usage can be. It is set aside until the feedback comes.
    by
        For dispatch: a column. Each of its values, or keys, has its own account, `name[key]`.
    starts
        A date or time at which a period begins, such as a billing date.
    rolling
        For dispatch: the limit holds in every window as long as `per`, and not only in each period.
    capacity
        For allocate: the largest balance that is allowed. Unlike `carry`, more is forbidden, not lost.
    opening
        For allocate: the first balance.
    decay
        For allocate: the share of a positive balance that is lost at the start of each round.
    due
        For allocate: a number or a column. A floor's allowance must be met within so many further rounds.
    penalty
        For allocate: a round's shortfall is lost, not owed, and adds this much per unit to the cost.

    Examples
    --------
    >>> isinstance(AtMost(10, usage=1), Constraint)
    True
    """

    key: ClassVar[str]
    sign: ClassVar[float] = 1.0

    allowance: PerItem
    _: KW_ONLY
    usage: Any = None
    terms: Mapping[str, Any] | None = None
    per: str = "round"
    timezone: str | ZoneInfo | None = None
    each: bool = False
    overdraft: float = 0.0
    hard: bool = False
    carry: float | None = None
    late: bool = False
    hold: PerItem | None = None
    by: str | None = None
    starts: date | str | None = None
    rolling: bool = False
    capacity: float | None = None
    opening: float | None = None
    decay: float | None = None
    due: int | str | None = None
    penalty: float | None = None

    def __post_init__(self) -> None:
        if type(self) is Constraint:
            raise InputError("Constraint is only their base: state one with AtMost, AtLeast or Exactly")

    @property
    def on_calendar(self) -> bool:
        return self.per not in periods.NOT_ON_CALENDAR

    def to_keys(self) -> dict[str, Any]:
        """The constraint as a problem file states it."""
        options = {field.name: field.default for field in fields(self)[1:]}
        stated = {
            key: value for key, default in options.items() if (value := getattr(self, key)) is not default
        }
        return {self.key: self.allowance, **stated}


class AtMost(Constraint):
    """A ceiling, such as a budget or a capacity: usage stays within the allowance.

    Parameters
    ----------
    allowance
        The most that may be used in each `per`: a number or a column.
    usage, terms, per, timezone, each, overdraft, hard, carry, late, hold, by, starts, rolling
        As `Constraint` describes them.
    capacity, opening, decay, due, penalty
        Likewise, for allocate. A ceiling cannot have `due`.

    Examples
    --------
    >>> AtMost(50, usage="cost_{action}", per="day", hard=True).to_keys()
    {'at_most': 50, 'usage': 'cost_{action}', 'per': 'day', 'hard': True}
    """

    key = "at_most"


class AtLeast(Constraint):
    """A floor, such as a demand or a fair share: usage keeps up with the allowance.

    Parameters
    ----------
    allowance
        The least that must be used in each `per`: a number or a column.
    usage, terms, per, timezone, each, overdraft, hard, carry, late, hold, by, starts, rolling
        As `Constraint` describes them.
    capacity, opening, decay, due, penalty
        Likewise, for allocate.

    Examples
    --------
    Each action gets a tenth of the jobs:

    >>> AtLeast(0.1, usage=1, each=True).to_keys()
    {'at_least': 0.1, 'usage': 1, 'each': True}
    """

    key = "at_least"
    sign = -1.0


class Exactly(Constraint):
    """A target: usage stays level with the allowance, at a price that may be negative.

    Parameters
    ----------
    allowance
        What is to be used in each `per`: a number or a column.
    usage, terms, per, timezone, each, overdraft, hard, carry, late, hold, by, starts, rolling
        As `Constraint` describes them. A target cannot have `hard` or `carry`.
    capacity, opening, decay, due, penalty
        Of these, a target can have only `opening`.

    Examples
    --------
    >>> Exactly("demand", usage=1).to_keys()
    {'exactly': 'demand', 'usage': 1}
    """

    key = "exactly"


def zone_of(constraint: Constraint) -> ZoneInfo:
    return ZoneInfo(str(constraint.timezone or "UTC"))


def zone_name(constraint: Constraint) -> str:
    """With one spelling for all the names of UTC."""
    name = str(constraint.timezone or "UTC")
    return "UTC" if name.removeprefix("Etc/") in _NAMES_OF_UTC else name


_KINDS: dict[str, type[Constraint]] = {kind.key: kind for kind in (AtMost, AtLeast, Exactly)}
_OPTIONS = tuple(field.name for field in fields(Constraint)[1:])


def parse_constraints(key: str, stated: object) -> dict[str, Constraint]:
    named = checks.table(key, stated)
    checks.at_most_so_many(key, len(named), MOST_CONSTRAINTS)
    for name in named:
        if "[" in name:
            raise InputError(f"{key}.{name}: a name cannot contain '[', which marks the accounts of `each`")
    return {name: _parse(f"{key}.{name}", constraint) for name, constraint in named.items()}


def _parse(key: str, stated: object) -> Constraint:
    keys = checks.table(
        key, stated.to_keys() if isinstance(stated, Constraint) else stated, [*_KINDS, *_OPTIONS]
    )
    limits = [limit for limit in _KINDS if limit in keys]
    if len(limits) != 1:
        found = f"it has {' and '.join(limits)}; give each its own constraint" if limits else "it has none"
        raise InputError(f"{key} needs exactly one of at_most, at_least and exactly; {found}")
    limit = limits[0]
    if isinstance(keys[limit], bool):
        raise InputError(f"{key}.{limit} must be a number or a column, not true or false")
    allowance = values.frozen(f"{key}.{limit}", keys.pop(limit))
    options = {option: _parse_option(f"{key}.{option}", option, value) for option, value in keys.items()}
    constraint = _KINDS[limit](allowance, **options)
    _check_options_agree(key, constraint)
    return constraint


def _parse_option(key: str, option: str, value: object) -> Any:
    match option:
        case "usage" if is_matrix(value):
            return parse_matrix(key, value)
        case "terms":
            return parse_terms(key, value)
        case "usage" | "hold":
            return values.frozen(key, value)
        case "per":
            return periods.parse_per(key, value)
        case "starts":
            return periods.parse_starts(key, value)
        case "by":
            return str(values.single(key, checks.name(key, value)))
        case "timezone":
            return known_timezone(key, checks.name(key, value.key if isinstance(value, ZoneInfo) else value))
        case "overdraft" | "carry" | "capacity":
            return checks.number(key, value, least=0)
        case "opening":
            return checks.number(key, value)
        case "decay":
            return checks.number(key, value, least=0, most=1)
        case "penalty":
            return checks.positive(key, value)
        case "due" if isinstance(value, str):
            return str(values.single(key, checks.name(key, value)))
        case "due":
            return checks.whole(key, value, most=LONGEST_DUE)
        case _:
            return checks.flag(key, value)


def known_timezone(key: str, name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        zones, city = sorted(available_timezones()), "_".join(name.lower().rpartition("/")[2].split())
        same_city = [zone for zone in zones if zone.lower().rpartition("/")[2] == city]
        advice = f"did you mean {same_city[0]!r}?" if same_city else hint(name, zones)
        raise InputError(f"{key}: unknown time zone {name!r}; {advice}") from None


def _check_options_agree(key: str, constraint: Constraint) -> None:
    if isinstance(constraint, Exactly) and (constraint.hard or constraint.carry is not None):
        raise InputError(f"{key}: exactly takes neither hard nor carry; use at_most or at_least")
    if constraint.timezone is not None and not constraint.on_calendar:
        raise InputError(f'{key}.timezone needs a calendar period, such as per = "day"')
    if (constraint.starts is not None or constraint.rolling) and not constraint.on_calendar:
        option = "rolling" if constraint.rolling else "starts"
        raise InputError(f'{key}.{option} needs a period of time, such as per = "day"')
    if constraint.rolling:
        _check_rolling(key, constraint)
    if constraint.by is not None and (constraint.each or isinstance(constraint, Exactly)):
        raise InputError(
            f"{key}.by goes with neither each nor exactly; state a constraint for each action or side"
        )
    if constraint.carry is not None and constraint.per == "run":
        raise InputError(f'{key}.carry has no meaning with per = "run", which is one total')
    if constraint.hold is not None and not constraint.late:
        raise InputError(f"{key}.hold is for usage that is seen with the feedback; add late = true")
    if constraint.usage is None and not constraint.late and not constraint.terms:
        raise InputError(f"{key}.usage is missing: say what each choice uses, as a number or a column")


def stock_keys(constraint: Constraint) -> list[str]:
    """Those of `STOCK_KEYS` that it states."""
    return [option for option in STOCK_KEYS if getattr(constraint, option) is not None]


def _check_rolling(key: str, constraint: Constraint) -> None:
    if not isinstance(constraint, AtMost):
        raise InputError(f"{key}.rolling is for at_most only")
    if periods.length_of(constraint.per).unit == "months":
        raise InputError(f'{key}: a rolling window needs a fixed length, such as per = "30d"')
    if constraint.each:
        raise InputError(f"{key}.rolling does not go with each; state a constraint for each action")
    for option in ("carry", "starts"):
        if getattr(constraint, option) is not None:
            raise InputError(f"{key}.{option} has no meaning with rolling, which has no periods")


class AccountTerms(NamedTuple):
    """One account: a whole constraint, a row of its matrix, or one item's part of it with `each`."""

    name: str
    constraint_name: str
    constraint: Constraint
    item: int | None
    allowance: Term


def expand_accounts(
    constraints: Mapping[str, Constraint], items: Sequence[str], noun: str
) -> list[AccountTerms]:
    """The accounts in ledger order: by constraint, then by item."""
    accounts = []
    for name, constraint in constraints.items():
        key = f"constraints.{name}.{constraint.key}"
        if isinstance(constraint.usage, Matrix):
            allowances = check_per_line(key, constraint.allowance, constraint.usage)
            accounts += [
                AccountTerms(f"{name}[{line}]", name, constraint, None, allowance)
                for line, allowance in enumerate(allowances)
            ]
        elif constraint.each:
            allowances = values.spread(key, constraint.allowance, items, noun)
            accounts += [
                AccountTerms(f"{name}[{item}]", name, constraint, position, allowance)
                for position, (item, allowance) in enumerate(zip(items, allowances, strict=True))
            ]
        else:
            allowance = values.single(f"{key} (without each = true)", constraint.allowance)
            accounts.append(AccountTerms(name, name, constraint, None, allowance))
    return accounts
