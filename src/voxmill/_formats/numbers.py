"""Columns of numbers that are written as text, as every column of a CSV file is."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array

_WHOLE = r"^-?(0|[1-9][0-9]{0,17})$"
_DECIMAL = r"^[-+]?((0|[1-9][0-9]{0,14})([.,][0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?$|^-?inf$"
_THOUSANDS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_GAPS = ["", "nan", "na", "n/a", "#n/a", "none", "null", "-"]
_SAMPLE = 1000  # cells, which show that most columns of text are that
# The columns that name or say something, even if it is all in digits.
_NAMES_TEXT = re.compile(
    r"(?i:(.*[_ .-])?(?<!\bper.)(?<!_per_)(u?u?id|speaker|spk|book|chapter|video|name|text|"
    r"transcript(ion)?|sentence|translation|split|recording|file|path|member|command))"
    r"|.*[a-z]I[dD]"
)


class Numbers(NamedTuple):
    """A column that is mostly numbers."""

    values: pa.Array  # int64, float64 or bool, and null for a gap or a stray
    strays: Array  # the rows that have something else


def numbers_in(name: str, column: pa.Array | pa.ChunkedArray) -> Numbers | None:
    """Read a column of strings as numbers, unless it has ids, codes such as 007, or mostly text.

    One that has only true and false, in any case, is read as those.
    """
    if not pa.types.is_large_string(column.type) or _NAMES_TEXT.fullmatch(name):
        return None
    filled = np.flatnonzero(np.asarray(pc.binary_length(column).fill_null(0)))
    sample = without_gaps(column.take(filled[:: len(filled) // _SAMPLE + 1]))
    is_text = len(sample.drop_null()) > _SAMPLE // 10 and pc.mean(_is_number(sample)).as_py() < 0.25
    if is_text and not _are_booleans(sample):
        return None
    strings = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    encoded = strings.dictionary_encode()
    cells = without_gaps(encoded.dictionary)
    if _are_booleans(cells):
        is_true = pc.equal(pc.utf8_lower(cells), "true")
        return Numbers(is_true.take(encoded.indices), np.empty(0, np.int64))
    is_number = _is_number(cells)
    if (pc.mean(is_number.take(encoded.indices)).as_py() or 0) <= 0.5:
        return None
    if pc.any(pc.and_not(pc.ascii_is_decimal(cells), is_number)).as_py():
        return None
    values = as_numbers(pc.if_else(is_number, cells, None))
    if values.type == cells.type:
        mark = _mark_of_thousands(pc.if_else(is_number, cells, None)) or ","
        is_number = pc.and_not(is_number, pc.match_substring(cells, mark))
        values = as_numbers(pc.if_else(is_number, cells, None))
    if values.type == cells.type:
        return None
    is_stray = pc.invert(is_number).take(encoded.indices).fill_null(False)
    return Numbers(values.take(encoded.indices), np.flatnonzero(np.asarray(is_stray)))


def as_numbers(strings: pa.Array) -> pa.Array:
    """Return the numbers that strings write, or the strings if any is not plainly one, as 007."""
    cells = without_gaps(strings)
    if _all_match(cells, _WHOLE):
        return cells.cast(pa.int64())
    if not _all_match(cells, _DECIMAL) or _mark_of_thousands(cells):
        return strings
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def _mark_of_thousands(cells: pa.Array) -> str | None:
    """Return the comma or the point, if in these numbers it may be for thousands."""
    commas, points = (cells.filter(pc.match_substring(cells, mark)) for mark in ",.")
    if len(commas):
        return "," if len(points) or _all_match(commas, _THOUSANDS) else None
    # Whoever writes 1.2 as 1.200 does not write 2 as 2.
    has_zeros = _all_match(points, _THOUSANDS) and pc.any(pc.ends_with(points, "0")).as_py()
    has_whole = has_zeros and pc.any(pc.match_substring_regex(cells, "^-?[1-9][0-9]*$")).as_py()
    return "." if has_whole else None


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def first_text(strings: pa.Array | pa.ChunkedArray) -> int | None:
    """Return the first row whose cell is neither plainly a number nor a gap, if there is one."""
    row: int = pc.index(_is_number(without_gaps(strings)), False).as_py()
    return row if row >= 0 else None


def without_gaps(strings: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(strings)
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(_GAPS, cells.type)), None, cells)


def _is_number(cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, f"{_WHOLE}|{_DECIMAL}")


def _are_booleans(cells: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, "(?i)^(true|false)$")).as_py())
