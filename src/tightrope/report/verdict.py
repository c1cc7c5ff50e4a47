"""A backtest in two sentences: how well the policy did, and whether the limits held."""

from tightrope.backtesting.result import Result, allowance_of, keys_of
from tightrope.report.wording import figure, listed, percent

YARDSTICKS = {
    "best_fixed_mix": "the best fixed mix",
    "offline_model": "the offline model",
    "mpc": "the look-ahead controller",
    "resolve_last_round": "re-solving the last round",
    "resolve_this_round": "solving each round alone",
}
NEAR_ENOUGH = 0.01
"""In charts, a shortfall below this share of the allowance does not single a run or an account out."""
_DECLINES_WORTH_A_WORD = 0.05


def caveat(result: Result, name: str) -> str:
    """What must stand beside hindsight or a yardstick that does not keep every key's limit, or every window's."""
    return " (limits pooled)" * (name in result.pooled)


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


def on_objective(result: Result) -> str:
    share = result.declined / result.rounds
    declines = f" {percent(share)} of the jobs were declined." if share >= _DECLINES_WORTH_A_WORD else ""
    return _against_yardstick(result) + declines


def _against_yardstick(result: Result) -> str:
    sentence = f"{result.goal.capitalize()} {figure(result.objective / result.rounds)} a round"
    if result.log is not None:
        interval = result.log.objective
        sentence += f" (95% interval {figure(interval.low)} to {figure(interval.high)})"
    for key, words in YARDSTICKS.items():
        if (yardstick := result.yardsticks.get(key)) is not None:
            name = words + caveat(result, key)
            gain = result.objective - yardstick.objective
            if abs(gain) <= 1e-9 * abs(yardstick.objective):
                return f"{sentence}, level with {name}."
            if (
                result.log is not None
                and interval.low <= yardstick.objective / result.rounds <= interval.high
            ):
                return f"{sentence}, which the log cannot tell from {name}."
            # A cost below 0 is a profit, of which a share makes sense too.
            is_profit = key == "mpc" and max(result.objective, yardstick.objective) < -0.1 * abs(gain)
            size = percent(abs(gain / yardstick.objective)) if yardstick.objective > 0 or is_profit else None
            side = "better" if (gain > 0) == (result.goal == "reward") else "worse"
            return f"{sentence}, {size or figure(abs(gain) / result.rounds)} {side} than {name}."
    return f"{sentence}."


def is_behind(result: Result) -> bool:
    """Did a limit end short or get breached, or any key go past its own?"""
    short = any(account.shortfall or account.breaches for account in result.constraints.values())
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
    if final:
        count = (
            "A limit ended short:" if len(final) == 1 else f"{len(final):,} limits ended short, most of all"
        )
        return f"{count} {largest_shortfall(result, final)}."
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
        ("unreported", "Usage was never reported, and was charged at its hold"),
    ]:
        counts = {name: getattr(account, count) for name, account in result.constraints.items()}
        if entries := [
            f"{name} ({'once' if n == 1 else f'on {n:,} occasions'})" for name, n in counts.items() if n
        ]:
            found.append(f"{wording}: {listed(entries)}.")
    return found
