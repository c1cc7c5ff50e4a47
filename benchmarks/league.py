"""Every policy on every scenario and real problem that it fits: the tables of docs/benchmarks/league.md.

Finished runs are kept, so the command can be stopped and given again.
"""

import argparse
import sys
import time
from pathlib import Path

import tightrope as tr
from tightrope.persistence.files import written_whole
from tightrope.report.comparison import standings
from tightrope.report.wording import figure, percent
from tightrope.research.scenarios import catalogue as scenarios

START, END = (
    "<!-- Written by benchmarks.league from here. -->",
    "<!-- Written by benchmarks.league to here. -->",
)
PROBLEMS_A_TABLE = 4


def shortfall(comparison, line):
    if standings.in_shares(comparison):
        return percent(line["shortfall_share"]) if line["shortfall_share"] else "0"
    return figure(line["shortfall"], 3)


def entries(comparison):
    """By policy: two cells, its mean a round and its final shortfall."""
    lines, found = comparison.table.to_dicts(), {}
    winners = standings.winners(comparison, lines)
    for line in lines:
        if line["finished"] < line["seeds"]:
            statuses = comparison.runs.filter(policy=line["policy"])["status"]
            stopped = statuses.filter(statuses != "finished")
            found[line["policy"]] = f"{stopped[0]} in {len(stopped)}", ""
        else:
            mean = figure(line["mean_objective"])
            found[line["policy"]] = f"**{mean}**" if line in winners else mean, shortfall(comparison, line)
    return found


def table(comparisons):
    columns = [entries(comparison) for comparison in comparisons]
    policies = sorted(
        {policy for column in columns for policy in column}, key=lambda name: (name != "auto", name)
    )
    rows = [
        ["Policy", *(cell for each in comparisons for cell in (f"{each.name}<br>{each.goal}", "<br>short"))],
        ["---", *["---:"] * (2 * len(columns))],
        *(
            [f"`{policy}`", *(cell for column in columns for cell in column.get(policy, ("", "")))]
            for policy in policies
        ),
    ]
    lengths = ", ".join(f"{each.table['horizon'][0]:,} in `{each.name}`" for each in comparisons)
    caption = f"*The mean a round, and the final shortfall. Rounds: {lengths}.*"
    return f"{caption}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def key(seeds):
    return (
        f"Each problem has two columns, both over {seeds} seeds. The first is the mean reward or cost a round. "
        "The second, *short*, is how far the worst limit is behind at the end, as a share of its allowance. "
        "Where some limit has no allowance, it is in the limit's own units instead. Read the two together: "
        "a policy can lower its cost by leaving demand unserved.\n\n"
        "A blank is a policy that does not fit the problem. A **bold** entry beats `auto`: it is better beyond "
        "the paired 95% interval, and on no limit ends further behind by over 0.1% of the allowance."
    )


def loss(comparison):
    """A line on the policies that beat `auto`; None if none does."""
    lines = comparison.table.to_dicts()
    if lines[0]["finished"] < lines[0]["seeds"]:
        return f"- **{comparison.name}**: {standings.troubles(comparison)[0]}"
    if not (winners := standings.winners(comparison, lines)):
        return None
    scale = abs(lines[0]["mean_objective"]) or 1.0
    margins = (
        f"`{line['policy']}` by {percent(abs(line['difference']) / scale)} "
        f"({standings.with_reach(line, 'difference', signed=True)} a round)"
        for line in winners
    )
    return f"- **{comparison.name}**: {', '.join(margins)}."


def section(groups):
    """`groups` has comparisons by their heading."""
    every = [comparison for group in groups.values() for comparison in group]
    losses = [line for line in map(loss, every) if line]
    parts = [
        key(every[0].table["seeds"][0]),
        "## Where `auto` loses",
        f"On {len(losses)} of the {len(every)} problems" + (":" if losses else "."),
        "\n".join(losses),
    ]
    for heading, group in groups.items():
        count = -(-len(group) // PROBLEMS_A_TABLE)
        edges = [at * len(group) // count for at in range(count + 1)]
        parts += [f"## {heading}", *(table(group[edges[at] : edges[at + 1]]) for at in range(count))]
    return "\n\n".join(filter(None, parts))


def write(page, text):
    """Only the part between the two marks is replaced, so that a page can explain its own figures."""
    old = page.read_text("utf-8") if page.exists() else "# The league table\n\n"
    before, after = old.partition(START)[0], old.partition(END)[2]
    with written_whole(page) as file:
        file.write(f"{before}{START}\n\n{text}\n\n{END}{after or chr(10)}".encode())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="?", type=Path, help="a folder of problem files on real data")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these scenarios and problems")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rounds", type=int, help="shorten every run to this, for a quick look")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--scheduler")
    parser.add_argument("--folder", type=Path, default=Path("tightrope-compare"), help="where runs are kept")
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[1] / "docs/benchmarks/league.md")
    options = parser.parse_args(arguments)
    files = sorted(options.problems.glob("*.toml")) if options.problems else []
    if options.problems and not files:
        parser.error(f"{options.problems} has no problem files")
    subjects = {name: name for name in scenarios.names()} | {path.stem: path for path in files}
    if unknown := set(options.only or ()) - subjects.keys():
        parser.error(f"there is no scenario or problem {unknown.pop()}")
    groups = {}
    for name in options.only or subjects:
        started, subject = time.monotonic(), subjects[name]
        comparison = tr.compare(
            subject,
            seeds=options.seeds,
            horizons=options.rounds and [options.rounds],
            yardsticks=False,
            folder=options.folder,
            workers=None if options.scheduler else options.workers,
            scheduler=options.scheduler,
        )
        problem = scenarios.simulate(name, 100).problem if comparison.story else tr.Problem.from_file(subject)
        heading = f"{problem.kind.capitalize()}, {'simulated' if comparison.story else 'on real data'}"
        groups.setdefault(heading, []).append(comparison)
        print(
            f"{name} ({time.monotonic() - started:.0f} s): {standings.verdict(comparison)}", file=sys.stderr
        )
        for trouble in standings.troubles(comparison):
            print(f"  {trouble}", file=sys.stderr)
    write(options.page, section(dict(sorted(groups.items()))))


if __name__ == "__main__":
    main()
