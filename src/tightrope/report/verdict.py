"""A backtest in two sentences: how well the policy did, and whether the limits held."""

from collections.abc import Mapping

from tightrope.backtesting.result import Periods, Result, Yardstick, allowance_of, keys_of, uncounted
from tightrope.backtesting.rounds import length_in_words
from tightrope.backtesting.unrated import FEWEST_RATINGS
from tightrope.report.wording import figure, listed, percent

YARDSTICKS = {
    "best_fixed_mix": "the best fixed mix",
    "offline_model": "the offline model",
    "mpc": "the look-ahead controller",
    "resolve_last_round": "re-solving the last round",
    "resolve_this_round": "solving each round alone",
}
POOLED = " (limits pooled)"
NEAR_ENOUGH = 0.01
"""In charts, a shortfall below this share of the allowance does not single a run or an account out."""
_DECLINES_WORTH_A_WORD = 0.05


def caveat(result: Result, name: str) -> str:
    """What must stand beside hindsight or a yardstick that does not keep the limit of every key, period or window."""
    return POOLED * (name in result.pooled)


def relative_shortfall(result: Result, name: str, shortfall: float) -> float:
    """A shortfall as a share of the account's whole allowance; infinite if it has none."""
    allowance = abs(allowance_of(result, name))
    return shortfall / allowance if allowance else float("inf") if shortfall else 0.0


def largest_shortfall(result: Result, shortfalls: dict[str, float]) -> str | None:
    """The account that is furthest behind for its size, and by how much."""
    behind = {name: relative_shortfall(result, name, amount) for name, amount in shortfalls.items() if amount}
    if not behind:
        return None
    name = max(behind, key=behind.__getitem__)
    share = f" ({percent(behind[name])})" if behind[name] < float("inf") else ""
    return f"{name} by {figure(shortfalls[name])}{share}"


def missed_periods(periods: Mapping[str, Periods]) -> str | None:
    """The account that missed the largest share of its periods: "spend on 12 of 14 days"."""
    missed = {name: each for name, each in periods.items() if each.missed}
    if not missed:
        return None
    name = max(missed, key=lambda name: missed[name].missed / missed[name].count)
    each, unit = missed[name], length_in_words(missed[name].per)
    plural = "s" * (each.count > 1)
    units = unit + plural if unit.isalpha() else f"period{plural} of {unit}"
    return f"{name} {'on' if unit == 'day' else 'in'} {each.missed:,} of {each.count:,} {units}"


def misses(
    result: Result, shortfalls: dict[str, float], periods: Mapping[str, Periods]
) -> tuple[str | None, int]:
    """The worst miss in words, and how many other accounts missed their limits."""
    names = {name for name, each in periods.items() if each.missed} | set(filter(shortfalls.get, shortfalls))
    return missed_periods(periods) or largest_shortfall(result, shortfalls), max(len(names) - 1, 0)


def _keeps_limits_as_well(result: Result, other: Yardstick) -> bool:
    """It misses no period, and ends no further behind than the policy."""

    def excess(name: str) -> float:
        own = result.constraints[name].shortfall if name in result.constraints else 0.0
        return relative_shortfall(result, name, max(other.shortfall[name] - own, 0.0))

    ends_as_well = all(excess(name) <= NEAR_ENOUGH / 10 for name in other.shortfall)
    return ends_as_well and missed_periods(other.periods) is None


def rival(result: Result) -> tuple[str, Yardstick] | None:
    """The first yardstick; or the best rule within the limits, if that is stronger or the yardstick wins unfairly.

    Among estimates the best of several rules is likely just the luckiest, so there the yardstick stays.
    """
    key, sign = (
        next(filter(result.yardsticks.get, YARDSTICKS), None),
        1.0 if result.goal == "reward" else -1.0,
    )
    first = None if key is None else (YARDSTICKS[key] + caveat(result, key), result.yardsticks[key])
    fair = [name for name, rule in result.rules.items() if _keeps_limits_as_well(result, rule)]
    if result.interval is not None or not fair:
        return first
    name = max(fair, key=lambda name: sign * result.rules[name].objective)
    rule = result.rules[name]
    if first is not None:
        is_as_strong = sign * (rule.objective - first[1].objective) <= 1e-6 * abs(rule.objective)
        is_beaten = sign * (result.objective - first[1].objective) > 0
        if is_as_strong and (is_beaten or _keeps_limits_as_well(result, first[1])):
            return first
    return f"the best simple rule ({name[0].lower()}{name[1:]})", rule


def on_objective(result: Result) -> str:
    share = result.declined / result.rounds
    declines = f" {percent(share)} of the jobs were declined." if share >= _DECLINES_WORTH_A_WORD else ""
    return _against_yardstick(result) + declines


def has_too_few_ratings(result: Result) -> bool:
    return result.rated is not None and result.rated < FEWEST_RATINGS


def _against_yardstick(result: Result) -> str:
    if has_too_few_ratings(result):
        return f"The {result.goal} is unknown: {result.rated} decisions had one, and {FEWEST_RATINGS} are needed."
    sentence = f"{result.goal.capitalize()} {figure(result.objective / result.rounds)} a round"
    if (interval := result.interval) is not None:
        sentence += f" (95% interval {figure(interval.low)} to {figure(interval.high)})"
    if (found := rival(result)) is None:
        return f"{sentence}."
    name, yardstick = found
    if missed := missed_periods(yardstick.periods):
        name += f", which missed {missed}"
    gain = result.objective - yardstick.objective
    if abs(gain) <= 1e-9 * abs(yardstick.objective):
        return f"{sentence}, level with {name}."
    if yardstick.lead is not None and yardstick.lead.low <= 0.0 <= yardstick.lead.high:
        return f"{sentence}, which the {'ratings' if result.log is None else 'log'} cannot tell from {name}."
    # A cost below 0 is a profit, of which a share makes sense too.
    is_profit = yardstick is result.yardsticks.get("mpc") and max(
        result.objective, yardstick.objective
    ) < -0.1 * abs(gain)
    size = percent(abs(gain / yardstick.objective)) if yardstick.objective > 0 or is_profit else None
    side = "better" if (gain > 0) == (result.goal == "reward") else "worse"
    return f"{sentence}, {size or figure(abs(gain) / result.rounds)} {side} than {name}."


def is_behind(result: Result) -> bool:
    """Did a limit end short, miss a period or get breached, or any key go past its own?"""
    short = any(account.shortfall or account.breaches for account in result.constraints.values())
    short |= missed_periods(result.periods) is not None or bool(uncounted(result))
    return short or any(keys.over.any() for keys in keys_of(result).values())


def on_limits(result: Result) -> str:
    sentences = [_on_accounts(result)]
    for name, keys in keys_of(result).items():
        count, over = len(keys.accounts), int(keys.over.sum())
        among = f"of the {count:,} keys of {name}" if count > 1 else f"key of {name}"
        if over:
            sentences.append(f"{over:,} {among} went past {'its limit' if over == 1 else 'their limits'}.")
        else:
            sentences.append(f"{'None' if count > 1 else 'No'} {among} went past its limit.")
    return " ".join(sentences)


def _on_accounts(result: Result) -> str:
    accounts = result.constraints
    if not accounts:
        return "There are no limits."
    final = {name: account.shortfall for name, account in accounts.items() if account.shortfall}
    if missed := missed_periods(result.periods):
        ended = f" The run ended short on {largest_shortfall(result, final)}." if final else ""
        others = sum(each.missed > 0 for each in result.periods.values()) - 1
        return f"A limit was missed: {missed}{f', and {others:,} more' * (others > 0)}.{ended}"
    if final:
        count = (
            "A limit ended short:" if len(final) == 1 else f"{len(final):,} limits ended short, most of all"
        )
        return f"{count} {largest_shortfall(result, final)}."
    if uncounted(result):
        return (
            f"{listed(uncounted(result))} cannot be judged: some usage never came, or came after the timeout."
        )
    lost = {} if result.measures is None else result.measures.lost
    if any(lost.values()) and not any(account.breaches for account in accounts.values()):
        return f"Nothing is owed at the end. Left unmet, at its penalty: {largest_shortfall(result, lost)}."
    worst = largest_shortfall(result, {name: account.worst_shortfall for name, account in accounts.items()})
    if worst and any(account.breaches for account in accounts.values()):
        return f"A hard limit was breached, but none ended short. Worst shortfall: {worst}."
    if worst:
        return f"Every limit was met at the end. Worst shortfall: {worst}."
    return "Every limit held throughout."


def warnings(result: Result) -> list[str]:
    found = []
    if result.infeasible:
        limits = "the limit on" if len(result.infeasible) == 1 else "all the limits on"
        found.append(f"No plan can meet {limits} {listed(result.infeasible)}, even with hindsight.")
    for count, wording in [
        ("breaches", "Hard limits were breached"),
        ("overruns", "Usage came in above its hold"),
        ("unreported", "Usage was never reported, and was charged at its hold, or as 0 without one"),
    ]:
        counts = {name: getattr(account, count) for name, account in result.constraints.items()}
        if entries := [
            f"{name} ({'once' if n == 1 else f'on {n:,} occasions'})" for name, n in counts.items() if n
        ]:
            found.append(f"{wording}: {listed(entries)}.")
    return found
