"""An audit's findings as CSV, which is safe to open in a spreadsheet and to save over."""

import csv
import io
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from voxmill._base.errors import plural
from voxmill._formats.id_lists import csv_bytes
from voxmill._storage.paths import PathLike
from voxmill._storage.writing import Output

COLUMNS = ("id", "check", "value", "detail", "advice")
_LIST = Output("list of findings")


def check_list(path: PathLike) -> None:
    """Refuse a path early. An unmarked list may yet turn out to have just the same findings."""
    header = ",".join(COLUMNS).encode()
    _LIST.check(path, lambda old: old.removeprefix(b"\xef\xbb\xbf").startswith(header))


def save_list(
    path: PathLike, rows: Iterable[Sequence[Any]], stands: Callable[[str, str], bool]
) -> None:
    """Write findings, after those of the path's last list whose id and check still `stand`."""
    earlier = list(csv.reader(io.StringIO(_LIST.read_own(path).decode("utf-8-sig"), newline="")))
    unguarded = ([cell.removeprefix("'") for cell in row] for row in earlier[1:])
    kept = [row for row in unguarded if stands(row[0], row[1])]
    _LIST.write(path, csv_bytes([COLUMNS, *kept, *rows]))
    if kept:
        logging.getLogger("voxmill").info(
            f"{path} keeps {plural(len(kept), 'earlier finding')}, which this audit did not check."
        )
