"""What spreadsheets make of a list: a workbook, or a pipe list that was saved again as CSV."""

import csv
import datetime
import re
import warnings
import zipfile
from typing import Any

from voxmill._base.errors import DataError
from voxmill._corpus.roles import MOST_COLUMNS
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import ALWAYS_UNPACKED, MOST_PACKING
from voxmill._storage.text_files import FEW_LINES

_MANY = 20  # lines, which do not all have as many commas by chance


def is_workbook(path: AnyPath) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_sheets(path: AnyPath, most_rows: int = FEW_LINES) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet that is shown, with their cells as a user sees them."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which are not needed
            parts = zipfile.ZipFile(file).infolist()
            limit = ALWAYS_UNPACKED + MOST_PACKING * sum(part.compress_size for part in parts)
            if sum(part.file_size for part in parts) > limit:
                raise DataError(
                    f"{path} unpacks to over {MOST_PACKING} times its size, which is the limit. "
                    "Save it as CSV."
                )
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _rows(sheet, most_rows) for sheet in shown}
    except (DataError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no class of its own for them
        advice = "Save it again as .xlsx with no password, or as CSV."
        raise DataError(f"{path} cannot be read as a workbook ({error}). {advice}") from None


def _rows(sheet: Any, most: int) -> list[list[str]]:
    sheet.reset_dimensions()  # which some programs state wrongly
    rows = zip(range(most), sheet.iter_rows(), strict=False)
    return [[_shown(cell) for cell in row[:MOST_COLUMNS]] for _, row in rows]


def _shown(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or cell.data_type == "e":  # such as #N/A
        return ""
    if isinstance(value, str):
        return str(unescape(value)) if "_x" in value else value
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value % 1 == 0:
        digits = len(cell.number_format) if not cell.number_format.strip("0") else 1
        return f"{int(value):0{digits}}"
    return str(value)


def as_before_saving(lines: list[str]) -> list[str]:
    """Undo what a spreadsheet did to a pipe list, if its lines show that one did.

    It took each line for a row of CSV. So it quoted cells that hold a comma or a quote, or it cut
    the lines at their commas and padded them all to the width of the widest.
    """
    start = [line for line in lines[:1000] if line.strip(",; ")]
    for separator in ",;":
        if _were_saved(start, separator):
            rows = (next(csv.reader([line], delimiter=separator)) for line in lines)
            try:
                return [separator.join(row).rstrip(separator * (len(row) > 1)) for row in rows]
            except csv.Error:
                break
    return lines


def _were_saved(lines: list[str], separator: str) -> bool:
    try:
        rows = [next(csv.reader([line], delimiter=separator, strict=True)) for line in lines]
    except csv.Error:
        return False
    if len(set(map(len, rows))) != 1 or 2 * sum("|" in row[0] for row in rows) <= len(rows):
        return False
    if any(line[0] == '"' and "|" in row[0] for line, row in zip(lines, rows, strict=True)):
        return True
    padded = [line for line in lines if line.endswith(separator)]
    is_after_a_stop = any(re.search(f"[.!?。,;]{separator}$", line) for line in padded)
    if len(lines) >= _MANY or is_after_a_stop:
        return bool(padded)
    return 1 < len(padded) < len(lines) <= 2 * len(padded)
