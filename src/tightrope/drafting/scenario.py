"""A scenario as a problem file and a table, for a user to edit."""

import io
from collections.abc import Mapping
from typing import Any

import polars as pl

from tightrope.drafting.writing import Draft
from tightrope.research.scenarios import catalogue


def scenario_files(name: str) -> dict[str, bytes]:
    """The table and then the problem file, by their names."""
    scenario = catalogue.simulate(name, catalogue.default_rounds(name))
    table, content = pl.DataFrame(scenario.table), io.BytesIO()
    floats = table.select(pl.col(pl.Float64))
    table = table.cast({column.name: pl.Int64 for column in floats if (column % 1 == 0).all()})
    nested = any(column.dtype.is_nested() for column in table)
    (table.write_parquet if nested else table.write_csv)(content)
    # The name labels every later report on this table.
    table_name = f"{name}-simulated.{'parquet' if nested else 'csv'}"
    keys, draft = scenario.problem.to_keys(), Draft()
    draft.comment(f"Simulated data. {catalogue.story(name)}")
    _write(draft, keys | {"data": keys.get("data", {}) | {"path": table_name}})
    return {table_name: content.getvalue(), f"{name}.toml": draft.text.encode()}


def _write(draft: Draft, keys: Mapping[str, Any], *path: str) -> None:
    """Whatever is too long for a line gets a table of its own."""
    tables = {
        key: value
        for key, value in keys.items()
        if isinstance(value, Mapping) and (not path or path == ("constraints",) or len(str(value)) > 90)
    }
    if path and (len(tables) < len(keys) or not keys):
        draft.table(*path)
    for key, value in keys.items():
        if key not in tables:
            draft.key(key, value)
    for key, value in tables.items():
        _write(draft, value, *path, key)
