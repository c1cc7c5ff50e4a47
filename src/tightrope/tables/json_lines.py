"""JSON Lines, with one object on each line; or one JSON list of objects. A key that a row lacks is an empty cell."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import polars as pl

from tightrope.errors import InputError, shown
from tightrope.memory import require_memory
from tightrope.tables.frames import as_series, numbers_among_text
from tightrope.tables.sheet import SAVE_AS_PARQUET, Sheet, Wanted, check_width, find_columns, header_key

MOST_JSON_CELLS = 200_000_000
_LINES_PROBED, _BYTES_A_VALUE = 1_000, 80
_SHAPE = 'JSON Lines has one object on each line, such as {"size": 3, "won": true}'
_SPACE = re.compile(r"\s*")
_BETWEEN_ENTRIES = re.compile(r"\s*(?:,\s*|(\])\s*\Z)")


def open_json_lines(name: str, text: str, wanted: Wanted) -> Sheet:
    keys = None if wanted is None else set(map(header_key, wanted))
    found: dict[str, dict[int, Any]] = {}
    needed: set[str] = set()
    lines: list[int] = []
    for line, end, entries in _objects(name, text):
        for key, value in entries:
            if key not in found:
                found[key] = {}
                check_width(name, len(found))
                if keys is None or header_key(key) in keys:
                    needed.add(key)
            if key in needed and value is not None:
                found[key][len(lines)] = value
        lines.append(line)
        if len(lines) == _LINES_PROBED:
            count, kept = len(text) * _LINES_PROBED // end, sum(map(len, found.values())) / _LINES_PROBED
            require_memory(
                int(count * kept * _BYTES_A_VALUE), f"reading about {count:,} rows of {name}", SAVE_AS_PARQUET
            )
    if not lines:
        raise InputError(f"{name} is empty")
    if len(needed) * len(lines) > MOST_JSON_CELLS:
        raise InputError(f"{name} has more than the {MOST_JSON_CELLS:,} cells supported; save it as Parquet")
    _merge_spellings(found)
    titles = list(found)
    positions, notes = find_columns(name, titles, wanted)

    def cells_of(column: str) -> list[Any]:
        return list(map(found[titles[positions[column]]].get, range(len(lines))))

    columns = {}
    for column, position in positions.items():
        cells = found[titles[position]]
        try:
            columns[column] = as_series(column, cells_of(column))
        except InputError as error:
            if wanted is not None:
                raise InputError(f"{name}{_odd_line(column, cells, lines)}: {error}") from None
            notes += (f"The key {shown(column)} was left out: it holds neither plain values nor vectors.",)
    numbers = numbers_among_text(columns, cells_of)
    return Sheet(name, columns, len(lines), pl.Series(lines), notes=notes, numbers=numbers)


def _objects(name: str, text: str) -> Iterator[tuple[int, int, list[tuple[str, Any]]]]:
    """Each row's line, the place in the text at which it ends, and its cells."""
    decoder, start = json.JSONDecoder(object_pairs_hook=_without_repeats), _past_spaces(text, 0)
    listed, line, counted = text.startswith("[", start), 1, 0
    start = _past_spaces(text, start + listed)
    while listed or start < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            entry, end = decoder.raw_decode(text, start)
            if not isinstance(entry, dict):
                raise InputError(_SHAPE)
            entries, start = list(_flattened(entry, "")), _past_spaces(text, end)
            if listed:
                if (mark := _BETWEEN_ENTRIES.match(text, end)) is None:
                    raise json.JSONDecodeError("Expecting ',' or the end of the list", text, start)
                start, listed = mark.end(), not mark[1]
        except json.JSONDecodeError as error:
            # An object that is cut short is noticed only on the next line.
            place = (
                f"line {error.lineno}, character {error.colno}"
                if listed or error.lineno == line
                else f"line {line}"
            )
            raise InputError(f"{name}, {place}: {error.msg}. {_SHAPE}") from None
        except RecursionError:
            raise InputError(f"{name}, line {line}: its lists or objects are nested too deeply") from None
        except ValueError as error:
            raise InputError(f"{name}, line {line}: {error}") from None
        yield line, end, entries


def _past_spaces(text: str, start: int) -> int:
    spaces = _SPACE.match(text, start)
    return spaces.end() if spaces else start


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entry := dict(pairs)) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"the key {shown(repeated)} is given twice")
    return entry


def _flattened(entry: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """{"cost": {"small": 1}} has the column cost.small."""
    for key, value in entry.items():
        if type(value) is dict:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _merge_spellings(found: dict[str, dict[int, Any]]) -> None:
    """Keys that differ only in letter case or spaces are one column, unless a line has both."""
    spellings = defaultdict(list)
    for key in found:
        spellings[header_key(key)].append(key)
    for usual, *others in spellings.values():
        for other in others:
            if found[usual].keys().isdisjoint(found[other].keys()):
                found[usual] |= found.pop(other)


def _odd_line(column: str, cells: dict[int, Any], lines: list[int]) -> str:
    """Where the first value is that cannot share a column with the one before it."""
    previous = None
    for row, value in cells.items():
        try:
            as_series(column, [previous, value])
        except InputError:
            return f", line {lines[row]}"
        previous = value
    return ""
