"""A backtest's result on a terminal. Every cell is `Text`, so a user's name is never read as markup."""

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from tightrope.backtesting.result import Interval, Result, Yardstick, keys_of, shortfalls_of, unkeyed
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.report import keys, verdict
from tightrope.report.limit_wording import limit_in_words, stock_in_words
from tightrope.report.wording import beside, figure, percent, printable

_MOST_ACCOUNTS = 12
_MOST_ACTIONS = 8
_MOST_MEASURED = 4


def print_summary(result: Result, problem: Problem, console: Console | None = None) -> None:
    console = console or Console()
    console.print(as_text(verdict.on_objective(result), "bold"))
    short = verdict.is_behind(result)
    console.print(as_text(verdict.on_limits(result), "bold yellow" if short else "bold green"))
    for warning in verdict.warnings(result):
        console.print(as_text(warning, "bold red"))
    comparison: list[RenderableType] = (
        [] if verdict.has_too_few_ratings(result) else [_comparison(result, problem)]
    )
    for section in (
        comparison,
        _log(result),
        _accounts(result, problem, console.width),
        *(_keys(result, problem, name, console.width) for name in result.keys),
        _measures(result),
        _footer(result),
    ):
        if section:
            console.print()
        for part in section:
            console.print(part)


def as_text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def _table(*headers: str, words: tuple[int, ...]) -> Table:
    """`words` are the columns of text, which give way when the terminal is narrow."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for at, header in enumerate(headers):
        table.add_column(
            header, justify="left" if at in words else "right", overflow="fold", no_wrap=at not in words
        )
    return table


def _comparison(result: Result, problem: Problem) -> Table:
    table = _table("", f"total {result.goal}", "a round", "limits missed", words=(0, 3))

    def add(name: str, line: Yardstick, style: str = "") -> None:
        total, (worst, others) = (
            beside(line.objective, result.objective),
            verdict.misses(result, line.shortfall, line.periods),
        )
        missed = (worst or "none" + " in total" * name.endswith(verdict.POOLED)) + f", +{others}" * (
            others > 0
        )
        table.add_row(
            *map(as_text, (name, figure(total), figure(total / result.rounds), missed)), style=style
        )

    own = Yardstick(
        objective=result.objective, shortfall=shortfalls_of(result, problem), periods=result.periods
    )
    add(f"policy {result.policy}", own, "bold")
    for name, rule in result.rules.items():
        add(name[0].lower() + name[1:], rule)
    for key, yardstick in result.yardsticks.items():
        add(verdict.YARDSTICKS.get(key, key).removeprefix("the ") + verdict.caveat(result, key), yardstick)
    if result.hindsight is not None:
        add(
            "hindsight" + (verdict.caveat(result, "hindsight") or " (knows all)"),
            Yardstick(objective=result.hindsight),
            "dim",
        )
    return table


def _log(result: Result) -> list[RenderableType]:
    if (log := result.log) is None:
        return []
    table = _table("from the log", "a round", "95% interval", "logger's", words=(0,))
    lines: list[tuple[str, Interval, str]] = [
        (f"{result.goal}, by rejection replay", log.objective, figure(log.logged_objective.estimate))
    ]
    if log.doubly_robust is not None:
        lines.append((f"{result.goal}, doubly robust", log.doubly_robust, ""))
    lines += [(name, usage, figure(log.logged_usage[name])) for name, usage in log.usage.items()][
        :_MOST_ACCOUNTS
    ]
    for name, interval, logged in lines:
        span = f"{figure(interval.low)} to {figure(interval.high)}"
        table.add_row(*map(as_text, (name, figure(interval.estimate), span, logged)))
    return [table]


def _accounts(result: Result, problem: Problem, width: int) -> list[RenderableType]:
    accounts = unkeyed(result)
    if not accounts:
        return []
    rules = {terms.name: terms.constraint for terms in accounts_of(problem)}

    def pressure(name: str) -> tuple[float, ...]:
        account = accounts[name]
        amounts = (account.shortfall, account.worst_shortfall - account.balance)
        return tuple(verdict.relative_shortfall(result, name, amount) for amount in amounts)

    chosen = set(sorted(accounts, key=pressure, reverse=True)[:_MOST_ACCOUNTS])
    headers = ("limit", "used", "allowance", "worst\nshortfall", "final\nshortfall", "peak\nbacklog", "price")
    rows = []
    for name in filter(chosen.__contains__, accounts):
        account, rule = accounts[name], rules[name]
        sign = {"at_most": "<=", "at_least": ">=", "exactly": "="}[rule.key]
        amounts = (account.worst_shortfall, account.shortfall, account.peak_backlog, account.price)
        label = f"{name} (hard)" if rule.hard else name
        limit = (
            limit_in_words(rule).replace("at most", sign, 1)
            if rule.rolling
            else f"{sign} {figure(account.allowance)}"
        )
        stated = (label, figure(beside(account.used, account.peak_backlog)), limit)
        rows.append((*stated, *(figure(amount, 3) for amount in amounts)))
    parts = fitted(headers, rows, width)
    if any(0 > accounts[name].balance >= -rules[name].overdraft for name in chosen):
        parts.append(as_text("A balance that ends behind, but within its overdraft, is no shortfall.", "dim"))
    for name in filter(chosen.__contains__, accounts):
        if name in result.periods and (missed := verdict.missed_periods({name: result.periods[name]})):
            parts.append(
                as_text(f"Missed: {missed}, by up to {figure(result.periods[name].worst_shortfall, 3)}.")
            )
        if words := stock_in_words(rules[name]):
            parts.append(as_text(f"{name}: {words}", "dim"))
    if hidden := len(accounts) - len(chosen):
        parts.append(as_text(f"{hidden:,} more, under less pressure, are in --json.", "dim"))
    return parts


def _keys(result: Result, problem: Problem, name: str, width: int) -> list[RenderableType]:
    rule, found = problem.constraints[name], keys_of(result)[name]
    spreads = [(each.title, *each.quantiles()) for each in keys.spreads(found, rule, result.goal)]
    (first, *headers), rows = keys.worst(result, found, rule)
    return [
        as_text(f"{name}: {keys.overview(result, name, rule)}"),
        *fitted(("over the keys", *keys.QUANTILES), spreads, width),
        as_text(""),
        *fitted((first, *(header.replace(" ", "\n", 1) for header in headers)), rows, width),
    ]


def fitted(headers: tuple[str, ...], rows: list[tuple[str, ...]], width: int) -> list[RenderableType]:
    """A table; or, where its figures would be cut short, one sentence for each row."""
    columns = list(zip(headers, *rows, strict=True))
    widths = [max(len(line) for cell in column for line in cell.split("\n")) + 2 for column in columns]
    if min(widths[0], 14) + sum(widths[1:]) - 2 > width:
        titles = [header.replace("\n", " ") for header in headers[1:]]
        return [
            as_text(f"{name}: {', '.join(map(' '.join, zip(titles, row, strict=True)))}")
            for name, *row in rows
        ]
    table = _table(*headers, words=(0,))
    for cells in rows:
        table.add_row(*map(as_text, cells))
    return [table]


def _measures(result: Result) -> list[RenderableType]:
    if (measures := result.measures) is None:
        return []
    variation = "constraint variation" + ("" if measures.constraint_variation_is_exact else " at most")
    figures = {
        "regret against hindsight": measures.regret,
        "against each round's own optimum": measures.dynamic_regret,
        "path length": measures.path_length,
        variation: measures.constraint_variation,
    }
    known = "; ".join(f"{name} {figure(value)}" for name, value in figures.items() if value is not None)
    lines = [f"Measures: {known}."] if known else []
    accounts = measures.constraints

    def pressure(name: str) -> float:
        return verdict.relative_shortfall(result, name, accounts[name].hard_violation)

    for name in sorted(accounts, key=pressure, reverse=True)[:_MOST_MEASURED]:
        noise = 1e-12 * abs(result.constraints[name].allowance)
        noise = max(noise, 1e-12 * accounts[name].hard_violation)
        net, gross, peak, mean = (
            figure(size if abs(size) > noise else 0, 3) for size in vars(accounts[name]).values()
        )
        lines.append(
            f"{name}: excess {net} net, {gross} in the rounds that had any; backlog {mean} on average, {peak} at most."
        )
    return [as_text(line, "dim") for line in lines]


def _footer(result: Result) -> list[RenderableType]:
    lines = [f"{result.rounds:,} round{'s' * (result.rounds != 1)}, seed {result.seed}."]
    if result.actions:
        ranked = sorted(result.actions.items(), key=lambda entry: -entry[1])
        counts, rest = ranked[:_MOST_ACTIONS], ranked[_MOST_ACTIONS:]
        counts += [(f"{len(rest):,} more", sum(count for _, count in rest))] if rest else []
        counts += [("declined", result.declined)] if result.declined else []
        lines[0] += (
            f" Jobs: {', '.join(f'{name} {percent(count / result.rounds)}' for name, count in counts)}."
        )
    return [as_text(line) for line in [*lines, *(f"Note: {note}" for note in result.notes)]]
