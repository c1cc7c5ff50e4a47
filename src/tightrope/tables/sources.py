"""Where a table can come from. A file's first bytes tell its format, whatever its name."""

import gzip
import io
import math
import os
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from tightrope.errors import InputError
from tightrope.memory import require_memory
from tightrope.problem.data import Data
from tightrope.problem.decoding import decoded
from tightrope.tables.delimited import open_delimited
from tightrope.tables.folders import scan_folder
from tightrope.tables.frames import chosen_columns, first_line, open_frame, open_lazy
from tightrope.tables.json_lines import open_json_lines
from tightrope.tables.sheet import LARGEST_FILE, SAVE_AS_PARQUET, Sheet, Wanted, first, require_room_for

LARGEST_CELL = 2**20
_PIECE = 2**24
_UNREAD: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected workbook; save it as xlsx, with no password",
    (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9", b"7z\xbc\xaf", b"Rar!"): "packed, but not by gzip; unpack it",
}
_opens_as_json = re.compile(r'\s*(\[\s*)?\{\s*("[^"\n]*"\s*:|\}\n)').match


def open_sheet(source: object, wanted: Wanted, data: Data, keys: Collection[str] = ()) -> Sheet:
    """`keys` are the wanted columns in which spaces count."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    with reading(str(path or "the table")):
        sheet = _open_file(path, wanted, data, keys) if path else open_frame(source, wanted)
    if data.totals and not sheet.laid_out:
        columns = {column: values.head(-1) for column, values in sheet.columns.items()}
        sheet = replace(sheet, columns=columns, height=max(sheet.height - 1, 0))
    if not sheet.height:
        raise InputError(f"{sheet.name} has no rows")
    return with_cells_in_bounds(sheet)


@contextmanager
def reading(name: str) -> Iterator[None]:
    # Or else Polars cannot open a file in which any column's zone is an offset such as +05:30.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{name} cannot be read: {first_line(error)}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a damaged or incomplete gzip file: {error}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def is_parquet(file: io.BufferedReader) -> bool:
    return file.peek(4)[:4] == b"PAR1" or file.name.lower().endswith(".parquet")


def with_cells_in_bounds(sheet: Sheet) -> Sheet:
    for column, values in sheet.columns.items():
        if values.dtype == pl.String and (row := first(values.str.len_bytes() > LARGEST_CELL)) is not None:
            raise sheet.error(row, column, f"a cell can hold at most {LARGEST_CELL // 2**20} MB of text")
    return sheet


def _open_file(path: Path, wanted: Wanted, data: Data, keys: Collection[str]) -> Sheet:
    name = str(path)
    if path.is_dir():
        frame, note = scan_folder(path)
        return replace(_open_parquet(name, frame, wanted), in_parts=True).noting(note)
    with path.open("rb") as file:
        if is_parquet(file):
            return _open_parquet(name, pl.scan_parquet(file), wanted)
        _check_size(name, os.fstat(file.fileno()).st_size)
        unpacked = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        content = _read_whole(name, unpacked)
    if content.startswith(b"PAR1"):
        return _open_parquet(name, pl.scan_parquet(io.BytesIO(content)), wanted)
    if content.startswith(b"PK\x03\x04"):
        from tightrope.tables.workbooks import open_workbook

        return open_workbook(name, content, wanted, data, keys)
    for marks, fault in _UNREAD.items():
        if content.startswith(marks):
            raise InputError(f"{name} is {fault}")
    if (text := decoded(content, data.encoding)) is None:
        expected = data.encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InputError(
            f"{name} is not text in {expected}, or has NUL bytes; save it as UTF-8, or set data.encoding"
        )
    text = text.replace("\n\ufeff", "\n")  # Files that were joined end to end each bring a byte order mark.
    if _opens_as_json(text) or name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
        return open_json_lines(name, text, wanted)
    return open_delimited(name, text, wanted, data, keys)


def _open_parquet(name: str, frame: pl.LazyFrame, wanted: Wanted) -> Sheet:
    """Polars ends the process when it runs out of memory, so the size is checked first."""
    types = chosen_columns(name, frame, wanted)[0].collect_schema().dtypes()
    numbers = sum(math.prod(kind.shape) if isinstance(kind, pl.Array) else 1 for kind in types)
    require_room_for(name, frame.select(pl.len()).collect().item(), 8 * numbers, f"of {len(types):,} columns")
    return open_lazy(name, frame, wanted)


def _read_whole(name: str, file: io.BufferedIOBase) -> bytes:
    """In pieces, since asking for the largest size at once would reserve that much for any file."""
    content = io.BytesIO()
    while content.write(file.read(_PIECE)):
        _check_size(name, content.tell())
        require_memory(content.tell(), f"reading {name}", SAVE_AS_PARQUET)
    return content.getvalue()


def _check_size(name: str, size: int) -> None:
    if size > LARGEST_FILE:
        raise InputError(
            f"{name}: unpacked, a table can be at most {LARGEST_FILE // 2**30} GB; save it as Parquet"
        )
