"""Frames in memory: Polars, pandas, Arrow, or a dict of columns."""

from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from tightrope.errors import InputError, shown
from tightrope.rows.categories import printed
from tightrope.rows.empty import is_empty
from tightrope.tables.sheet import Sheet, Wanted, find_columns

_FRAME = "the table"


def chosen_columns(name: str, frame: pl.LazyFrame, wanted: Wanted) -> tuple[pl.LazyFrame, tuple[str, ...]]:
    schema = frame.collect_schema()
    positions, notes = find_columns(name, schema.names(), wanted)
    kinds = schema.dtypes()
    return frame.select(_column_at(at, kinds[at]).alias(column) for column, at in positions.items()), notes


def _column_at(position: int, kind: pl.DataType) -> pl.Expr:
    """Polars can hold a zone that is an offset, such as +05:30, but can do little else with it."""
    has_offset = (getattr(kind, "time_zone", None) or "").startswith(("+", "-"))
    return pl.nth(position).dt.convert_time_zone("UTC") if has_offset else pl.nth(position)


def open_lazy(name: str, frame: pl.LazyFrame, wanted: Wanted) -> Sheet:
    chosen, notes = chosen_columns(name, frame, wanted)
    rows = chosen.collect()
    if not rows.width:
        return Sheet(name, {}, frame.select(pl.len()).collect().item())
    return Sheet(name, rows.to_dict(), rows.height, notes=notes)


def open_frame(source: Any, wanted: Wanted) -> Sheet:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return open_lazy(_FRAME, source.lazy(), wanted)
    if isinstance(source, Mapping):
        return _open_columns(list(source.items()), wanted)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        # In pandas, the time is often the index.
        levels = [name for name in source.index.names if name is not None and name not in source.columns]
        indexed = [(name, source.index.get_level_values(name).to_series()) for name in levels]
        return _open_columns([*source.items(), *indexed], wanted)
    if hasattr(source, "__arrow_c_stream__"):
        return open_lazy(_FRAME, pl.DataFrame(source).lazy(), wanted)
    raise InputError(
        f"data must be a path, a Polars, pandas or Arrow frame, or a dict of columns, not {shown(source)}"
    )


def _open_columns(named: list[tuple[Any, Any]], wanted: Wanted) -> Sheet:
    positions, notes = find_columns(_FRAME, [str(title) for title, _ in named], wanted)
    if not positions and named:
        return Sheet(_FRAME, {}, len(as_series(str(named[0][0]), named[0][1])))
    columns = {column: as_series(column, named[position][1]) for column, position in positions.items()}
    heights = {len(series): column for column, series in columns.items()}
    if len(heights) > 1:
        sizes = " and ".join(f"{column!r} has {height:,}" for height, column in list(heights.items())[:2])
        raise InputError(f"the columns of {_FRAME} must have the same number of rows, but {sizes}")
    numbers = numbers_among_text(columns, lambda column: named[positions[column]][1])
    return Sheet(_FRAME, columns, next(iter(heights), 0), notes=notes, numbers=numbers)


def numbers_among_text(columns: Mapping[str, pl.Series], given: Callable[[str], Any]) -> dict[str, pl.Series]:
    """The cells that were floats until their column became text. A table's decimal comma is not theirs."""
    numbers = {}
    for column, series in columns.items():
        if series.dtype == pl.String and not isinstance(values := given(column), pl.Series):
            kinds = tuple(
                kind for kind in set(map(type, values)) if issubclass(kind, float | np.floating | Decimal)
            )
            if kinds:
                cells = [float(value) if isinstance(value, kinds) else None for value in values]
                numbers[column] = pl.Series(cells, dtype=pl.Float64).fill_nan(None)
    return numbers


def as_series(column: str, values: Any) -> pl.Series:
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
        raise InputError(f"column {column!r} must be a list with one value per row, not {shown(values)}")
    try:
        if hasattr(values, "iloc"):
            return _from_pandas(values)
        if isinstance(values, np.ndarray) and values.dtype == object:
            values = values.tolist()
        return _from_list(values) if isinstance(values, list | tuple) else pl.Series(values)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(f"column {column!r} cannot be read: {first_line(error)}") from None


def _from_list(values: Any) -> pl.Series:
    """Never lets Polars drop a value that does not fit the others, which would pass for an empty cell."""
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, Enum) for kind in kinds):
        return _from_list([value.value if isinstance(value, Enum) else value for value in values])
    if any(issubclass(kind, datetime) for kind in kinds) and any(
        getattr(value, "tzinfo", None) for value in values
    ):
        # Text keeps the offset that Python gives each time. Polars would take one without a zone for UTC.
        return _as_text(values)
    if any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        # Polars would give every list the type of the first, and so cut 0.5 to 0 after [1, 2].
        return pl.Series([_floats(value) for value in values], dtype=pl.List(pl.Float64))
    if len(kinds) > 1 and (bool in kinds or not all(issubclass(kind, Real) for kind in kinds)):
        present = [None if is_empty(value) else value for value in values]
        if set(map(type, present)) - {type(None)} != kinds:
            return _from_list(present)
        if not all(issubclass(kind, datetime) for kind in kinds):
            # Polars would give them all the first one's type, and so read true as 1, or 7 as a date.
            return _as_text(values)
    attempts: list[Callable[[], pl.Series]] = [
        lambda: pl.Series(values),
        lambda: pl.Series(values, dtype=pl.Float64),
    ]
    for attempt in attempts:
        try:
            return attempt()
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            continue
    return _as_text(values)


def _as_text(values: Any) -> pl.Series:
    return pl.Series([None if is_empty(value) else _as_word(value) for value in values])


def _as_word(value: Any) -> str:
    return printed(value) if isinstance(value, Decimal) else str(value)


def _floats(value: Any) -> pl.Series | None:
    if is_empty(value):
        return None
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return pl.Series(value).cast(pl.Float64)
    if not isinstance(value, list | tuple):
        raise ValueError(f"{shown(value)} is not a flat list of numbers")
    return pl.Series(value, dtype=pl.Float64)


def _from_pandas(values: Any) -> pl.Series:
    """Without pyarrow, which Polars' own conversion needs. In pandas, NaN is how a cell is empty."""
    if getattr(values.dtype, "tz", None) is not None:
        return pl.Series(values.dt.tz_convert(None).to_numpy("datetime64[us]")).dt.replace_time_zone("UTC")
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "M":
        return pl.Series(values.to_numpy("datetime64[us]"))
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub":
        return pl.Series(values.to_numpy(), nan_to_null=True)
    return _from_list(values.astype(object).where(values.notna(), None).tolist())


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200]
