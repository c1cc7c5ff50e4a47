"""What must be settled in a workbook's XML, because its reader hides it: the size, and cells in error."""

import io
import re
import zipfile
import zlib

import polars as pl

from tightrope.errors import InputError
from tightrope.tables.sheet import LARGEST_FILE

MOST_SHEET_CELLS = 50_000_000
_ERROR = re.compile(rb"""(<(?:\w+:)?c\s[^<>]*?\bt=)["']e["']""")
_UNCALCULATED = re.compile(
    rb'<c (r="\w+")(?: s="\d+"| t="n")*><f\b[^<>]*?(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_FILLED_CELL = r'<(?:\w+:)?c r="[A-Z]{1,3}\d{1,9}"[^<>/]*><[^/]'


def checked_workbook(name: str, content: bytes) -> bytes:
    """The workbook, with errors such as #DIV/0! as text. They would otherwise pass for empty cells."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise InputError(
                    f"{name} is an archive but not an xlsx workbook; unpack it, or save it as xlsx"
                )
            members = [member for member in archive.infolist() if member.filename.endswith((".xml", ".rels"))]
            if sum(member.file_size for member in members) > LARGEST_FILE:
                raise InputError(
                    f"{name}: a workbook can unpack to at most {LARGEST_FILE // 2**30} GB; save it as Parquet"
                )
            with zipfile.ZipFile(mended := io.BytesIO(), "w") as copy:
                for member in members:
                    with archive.open(member) as file:
                        part = file.read(member.file_size)
                    is_sheet = "worksheets/" in member.filename
                    copy.writestr(member.filename, _checked_sheet(name, part) if is_sheet else part)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as a workbook: {error}") from None
    return mended.getvalue()


def _checked_sheet(name: str, xml: bytes) -> bytes:
    # The reader fills the whole rectangle, so one stray cell far away could exhaust the memory.
    cells = pl.Series([xml.decode(errors="replace")]).str.extract_all(_FILLED_CELL).explode().drop_nulls()
    if len(cells):
        letters = max(cells.str.extract('"([A-Z]+)').unique(), key=lambda letters: (len(letters), letters))
        width = sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters)))
        height = cells.str.extract(r'"[A-Z]+(\d+)').cast(pl.Int64).to_numpy().max()
        if width * height > MOST_SHEET_CELLS:
            raise InputError(
                f"{name}: a sheet reaches column {letters} and row {height:,}, past the {MOST_SHEET_CELLS:,} "
                "cells supported; clear any stray cells, or save the table as Parquet"
            )
    if b"<f" in xml:
        xml = _UNCALCULATED.sub(rb'<c \1 t="str"><v>(a formula that was never calculated)</v></c>', xml)
    return _ERROR.sub(rb'\1"str"', xml) if b'"e"' in xml or b"'e'" in xml else xml
