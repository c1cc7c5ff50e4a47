"""`tightrope export`"""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tightrope.cli.serve import DEFAULT_STORE, StoreOption


def export(
    name: Annotated[str, Argument(metavar="NAME", help="The served policy, or its problem file.")],
    output: Annotated[Path, Option(metavar="FILE", help="The .csv or .parquet file to write.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a served policy's journal as a table, which `run` can evaluate."""
    from tightrope.cli.outputs import check_output
    from tightrope.report.decisions import SUFFIXES, write_decisions
    from tightrope.service.journal.export import backtest_keys, journal_table, with_lists_as_text
    from tightrope.service.stores.opening import open_store

    check_output("--output", output, SUFFIXES, inputs=[] if "://" in store else [Path(store)])
    with closing(open_store(store, read_only=True)) as opened:
        table, problem = journal_table(opened, Path(name).stem if name.endswith(".toml") else name)
    write_decisions(with_lists_as_text(table) if output.suffix.lower() == ".csv" else table, output)
    keys = backtest_keys(problem, output)
    lines = {
        key: f"{key.removeprefix('data.')} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in keys.items()
    }
    print(f"# {table.height:,} decisions. To backtest on them:")
    if outcomes := [line for key, line in lines.items() if not key.startswith("data.")]:
        print("# set these keys of the problem file, and", *outcomes, sep="\n")
    data = [line for key, line in lines.items() if key.startswith("data.")]
    print("# replace its whole [data] table with this one.", "[data]", *data, sep="\n")
