"""Numbers that are written as text. One decimal mark is chosen for the whole table."""

from collections.abc import Sequence

import polars as pl

from tightrope.errors import shown
from tightrope.problem.data import Data
from tightrope.rows.fields import TRUTH_WORDS
from tightrope.tables.sheet import Sheet, first

_CURRENCY = r"(?:us|[acr])?\p{Sc}|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|kr\.?|zł"
_GROUPING = "\\s'\u2019"
_OTHER_MARK = {".": ",", ",": "."}
_OTHER_FORMS = {chr(code + 0xFEE0): chr(code) for code in b"0123456789.,+-%"} | {"\u2212": "-"}
"""Full-width digits and signs, and the typographer's minus."""
_DASHES = ["-", "--", "---", "\u2010", "\u2012", "\u2013", "\u2014", "\u2212", "\uff0d"]
_MISSING = ["na", "n/a", "n/e", "null", "\\n", *_DASHES]
"""How R, databases and markets write an empty cell."""
_EITHER_WAY = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}(e-2)?$"


def parse_numbers(sheet: Sheet, columns: Sequence[str], data: Data) -> dict[str, pl.Series]:
    """Each column as floats, with null for an empty cell."""
    texts = {column: _bare(sheet, column) for column in columns}
    mark = data.decimal or _decimal_mark(sheet, texts) or "."
    parsed = {}
    for column, text in texts.items():
        if mark == "." and (plain := text.cast(pl.Float64, strict=False)).null_count() == text.null_count():
            parsed[column] = plain
            continue
        if (row := first(~_fits(text, mark))) is not None:
            marked = f" with the decimal mark {mark!r}" if _fits(text, _OTHER_MARK[mark])[row] else ""
            advice = " (data.decimal sets it for the whole table)" if marked else ""
            raise sheet.error(
                row, column, f"{shown(sheet.columns[column][row])} is not a number{marked}{advice}"
            )
        digits = text.str.replace_all(f"[{_GROUPING}{_OTHER_MARK[mark]}]", "").str.replace(",", ".")
        parsed[column] = digits.cast(pl.Float64)
    return {
        column: values.fill_null(sheet.numbers[column]) if column in sheet.numbers else values
        for column, values in parsed.items()
    }


def dash_notes(sheet: Sheet, columns: Sequence[str]) -> list[str]:
    """Accountants write a dash for 0, so taking it for an empty cell is a guess."""
    notes = []
    for column in columns:
        dashes = sheet.columns[column].cast(pl.String).str.strip_chars().is_in(_DASHES)
        if (row := first(dashes)) is not None:
            notes.append(
                f"In column {column!r}, a dash was read as an empty cell, not as 0 "
                f"({dashes.sum():,} in all, from {sheet.place(row)})."
            )
    return notes


def has_no_number(values: pl.Series) -> pl.Series:
    if values.dtype != pl.String:
        return (values.fill_nan(None) if values.dtype.is_float() else values).is_null()
    return values.str.strip_chars().str.to_lowercase().fill_null("").is_in(["", "nan", *_MISSING])


def decimal_mark(sheet: Sheet, columns: Sequence[str]) -> str:
    return _shown_mark(sheet, columns) or "."


def has_decimal_commas(sheet: Sheet, columns: Sequence[str], data: Data) -> bool:
    """Is it a text file that writes 7.5 as 7,5? If no number shows it, semicolons between the cells do."""
    mark = sheet.separator and (data.decimal or _shown_mark(sheet, columns))
    return mark == "," if mark else sheet.separator == ";"


def _shown_mark(sheet: Sheet, columns: Sequence[str]) -> str | None:
    return _decimal_mark(sheet, {column: _bare(sheet, column) for column in columns})


def _bare(sheet: Sheet, column: str) -> pl.Series:
    """The cells as a sign, digits and marks: no words, currency, percent sign or accountant's brackets."""
    text = sheet.columns[column].cast(pl.String).str.strip_chars().replace("", None)
    if column in sheet.numbers:
        text = text.set(sheet.numbers[column].is_not_null(), None)
    if text.cast(pl.Float64, strict=False).null_count() == text.null_count():
        return text
    text = text.str.replace_many(_OTHER_FORMS).str.to_lowercase().replace(TRUTH_WORDS).replace(_MISSING, None)
    text = text.str.replace(rf"^((?:{_CURRENCY})\s*)?\((.*)\)$", "-${1}${2}")
    currencies = text.str.extract(f"({_CURRENCY})").forward_fill()
    if (row := first((currencies != currencies.shift()) & text.str.contains("[0-9]"))) is not None:
        raise sheet.error(
            row, column, f"{shown(sheet.columns[column][row])} is in another currency than above"
        )
    text = text.str.replace(rf"^([+-]?)\s*(?:{_CURRENCY})\s*", "${1}").str.replace(
        rf"\s*(?:{_CURRENCY})$", ""
    )
    # As an exponent, so that 0.7% is exactly the float 0.007.
    return text.str.replace(r"\s*%$", "e-2")


def _fits(text: pl.Series, mark: str) -> pl.Series:
    group = f"[{_GROUPING}{_OTHER_MARK[mark]}]"
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?({group}[0-9]{{2}})+{group}[0-9]{{3}}"
    digits = f"(({whole})([{mark}][0-9]*)?|[{mark}][0-9]+)(e[+-]?[0-9]+)?"
    return text.str.contains(f"(?i)^[+-]?({digits}|nan|inf|infinity)$")


def _decimal_mark(sheet: Sheet, texts: dict[str, pl.Series]) -> str | None:
    """The mark of the first cell that can be read in only one way."""
    for text in texts.values():
        marked = text.filter(text.str.contains("[.,]"))
        point, comma = _fits(marked, "."), _fits(marked, ",")
        if (row := first(point != comma)) is not None:
            return "." if point[row] else ","
    for column, text in texts.items():
        doubtful = text.str.contains(_EITHER_WAY)
        if sheet.separator in (",", None):
            # Programs that put points between thousands do not put commas between cells.
            doubtful &= text.str.contains(",", literal=True)
        if (row := first(doubtful)) is not None:
            raise sheet.error(
                row,
                column,
                f"the mark in {shown(sheet.columns[column][row])} may come before decimals or between "
                'thousands; set data.decimal to "." or ","',
            )
    return None
