"""A comparison's table in words and figures, for the terminal and the page alike."""

from collections import Counter
from typing import Any, NamedTuple

from tightrope.report.verdict import NEAR_ENOUGH
from tightrope.report.wording import figure, listed, percent
from tightrope.sweeps.comparison import Comparison

Line = dict[str, Any]
"""One line of `Comparison.table`."""


class Standings(NamedTuple):
    horizon: int
    lines: list[Line]


def standings(comparison: Comparison) -> list[Standings]:
    """By horizon, the longest first."""
    parts = comparison.table.partition_by("horizon", maintain_order=True)
    return [Standings(part["horizon"][0], part.to_dicts()) for part in reversed(parts)]


def in_shares(comparison: Comparison) -> bool:
    """Can each shortfall be a share of its allowance? Not if some limit has none."""
    return comparison.runs["shortfall_share"].null_count() == comparison.runs["shortfall"].null_count()


def with_reach(line: Line, name: str, *, signed: bool = False) -> str:
    """A mean, give or take half its interval."""
    if (mean := line[name]) is None:
        return ""
    reach: float = (line[f"{name}_high"] if line[f"{name}_high"] is not None else mean) - mean
    if name.endswith("share"):
        return "0" if not mean else percent(mean) + f" ±{percent(reach)}" * (reach >= 0.0005)
    digits = 4 if name == "mean_objective" else 3
    return ("+" if signed and mean > 0 else "") + figure(mean, digits) + f" ±{figure(reach, 2)}" * (reach > 0)


def columns(comparison: Comparison) -> dict[str, str]:
    """The table's columns that have something to say, with their headers."""
    share, first = "_share" * in_shares(comparison), comparison.table["policy"][0]
    shown = {"mean_objective": f"{comparison.goal} a round"}
    if comparison.table["policy"].n_unique() > 1:
        shown["difference"] = f"against {'the first' if ' ' in first else first}"
    if not comparison.accounts.is_empty():
        shown |= {f"shortfall{share}": "final shortfall", f"worst_shortfall{share}": "worst shortfall"}
    return shown


def cells(comparison: Comparison, line: Line, names: dict[str, str]) -> tuple[str, ...]:
    if not line["finished"]:
        runs = comparison.runs.filter(policy=line["policy"], horizon=line["horizon"])
        return line["policy"], runs["status"][0], *[""] * (len(names) - 1)
    label = line["policy"] + f" ({line['finished']} of {line['seeds']})" * (line["finished"] < line["seeds"])
    label += " (misses a limit)" * misses_a_limit(line)
    first = line["policy"] == comparison.table["policy"][0]
    return label, *(
        "" if first and name == "difference" else with_reach(line, name, signed=name == "difference")
        for name in names
    )


def is_better(comparison: Comparison, line: Line) -> bool:
    """Than the first policy, beyond the paired interval and the rounding of sums, in every run finished?"""
    if line["difference_low"] is None or line["finished"] < line["seeds"]:
        return False
    return bool(min(_gains(comparison, line)) > 1e-9 * abs(line["mean_objective"]))


def is_as_far_within(comparison: Comparison, line: Line) -> bool:
    """Does it end no further behind than the first policy, on average, on every account?

    A gap of under a thousandth of the allowance is a tie.
    """
    accounts = comparison.accounts.filter(horizon=line["horizon"])
    own, first = (
        accounts.filter(policy=name).drop("policy").group_by("account").mean().sort("account")
        for name in (line["policy"], comparison.table["policy"][0])
    )
    return bool((own["shortfall"] <= first["shortfall"] + NEAR_ENOUGH / 10 * first["allowance"].abs()).all())


def winners(comparison: Comparison, lines: list[Line]) -> list[Line]:
    """The policies that beat the first, the best first."""
    found = [line for line in lines if is_better(comparison, line) and is_as_far_within(comparison, line)]
    return sorted(found, key=lambda line: -abs(line["difference"]))


def verdict(comparison: Comparison) -> str:
    horizon, lines = standings(comparison)[0]
    first = lines[0]["policy"]
    if not lines[0]["finished"]:
        return f"No run of {first} finished, so there is nothing to set the others against."
    if len(lines) == 1:
        return (
            f"{comparison.goal.capitalize()} {with_reach(lines[0], 'mean_objective')} a round with {first}."
        )
    if all(line["difference_low"] is None for line in lines[1:]):
        return "It takes more finished runs to tell these policies apart."
    ahead = winners(comparison, lines)
    if ahead:
        others = f" So did {listed([line['policy'] for line in ahead[1:]])}." if ahead[1:] else ""
        margin = _margin(comparison, ahead[0])
        finding = f"{ahead[0]['policy']} beat {first} by {margin}, as far within the limits.{others}"
    else:
        finding = _unbeaten(comparison, lines)
    # Missing a limit is the easy way to a good figure.
    behind = lines[0]["shortfall_share"] or 0.0
    warning = f" But {first} ends {percent(behind)} short on a limit." if behind > NEAR_ENOUGH else ""
    return f"Over {horizon:,} rounds, {finding}{warning}"


def _unbeaten(comparison: Comparison, lines: list[Line]) -> str:
    """The first policy against the best of those that end as far within the limits."""
    first, others = lines[0]["policy"], [line for line in lines[1:] if line["difference_low"] is not None]
    fair = [line for line in ranked(comparison, others) if is_as_far_within(comparison, line)]
    if not fair:
        return f"every other policy ends further behind on a limit than {first}."
    best, margin = fair[0], _margin(comparison, fair[0])
    if max(_gains(comparison, best)) < -1e-9 * abs(best["mean_objective"]):
        sentence = f"{first} beat {best['policy']}, the next best within the limits, by {margin}."
    else:
        sentence = f"{first} and {best['policy']} are too close to tell apart: they differ by {margin}."
    if any(is_better(comparison, line) for line in others if line not in fair):
        sentence += f" Only policies that end further behind on a limit beat {first}."
    return sentence


def _gains(comparison: Comparison, line: Line) -> tuple[float, float]:
    """The ends of the interval of its advantage over the first policy."""
    sign = 1.0 if comparison.goal == "reward" else -1.0
    return sign * line["difference_low"], sign * line["difference_high"]


def _margin(comparison: Comparison, line: Line) -> str:
    """Between it and the first policy, also as a share of the worse one's result."""
    size, both = (
        abs(line["difference"]),
        (line["mean_objective"], line["mean_objective"] - line["difference"]),
    )
    worse = min(both) if comparison.goal == "reward" else max(both)
    reach = line["difference_high"] - line["difference"]
    amount = figure(size, 3) + f" ±{figure(reach, 2)}" * (reach > 0)
    return f"{amount} a round" + (f" ({percent(size / worse)})" if worse > 0 else "")


def misses_a_limit(line: Line) -> bool:
    share = line["shortfall_share"]
    return bool(line["shortfall"] if share is None else share > NEAR_ENOUGH / 10)


def ranked(comparison: Comparison, lines: list[Line]) -> list[Line]:
    """The best first, but those that miss a limit after those that do not."""
    sign = -1.0 if comparison.goal == "reward" else 1.0
    return sorted(
        lines,
        key=lambda line: (not line["finished"], misses_a_limit(line), sign * (line["mean_objective"] or 0.0)),
    )


def explanation(comparison: Comparison) -> str:
    seeds: int = comparison.table["seeds"][0]
    words = f"Means of {seeds:,} seeds, ± half the 95% interval." if seeds > 1 else "One seed."
    words += " For a seed, all policies meet the same rows, so differences are paired." * (seeds > 1)
    if seeds > 1 and (comparison.table["mean_objective_high"] == comparison.table["mean_objective"]).all():
        words = f"All {seeds:,} seeds gave the same runs."
    if not comparison.accounts.is_empty():
        unit = "as a share of its allowance" if in_shares(comparison) else "in its own units"
        words += f" A shortfall is that of the limit furthest behind, {unit}."
        words += " Policies that miss a limit are ranked last."
    return words


def troubles(comparison: Comparison) -> list[str]:
    """For each policy and way of not finishing: how often, and the first reason."""
    stopped = [run for run in comparison.runs.iter_rows(named=True) if run["status"] != "finished"]
    counts = Counter((run["policy"], run["status"]) for run in stopped)
    firsts = {(run["policy"], run["status"]): run for run in reversed(stopped)}
    return [
        f"{policy} {'did not fit' if status == 'unfit' else status} in {count:,} run{'s' * (count > 1)}, "
        f"first with seed {firsts[policy, status]['seed']}: {firsts[policy, status]['reason']}"
        for (policy, status), count in counts.items()
    ]


def misfits(comparison: Comparison) -> list[str]:
    return [why if label in why else f"{label}: {why}" for label, why in comparison.unfit.items()]
