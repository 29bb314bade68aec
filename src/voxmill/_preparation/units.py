"""Moved."""

from typing import Any

from voxmill._audio.clips import reading_order
from voxmill._tasks.runner import cut_into_tasks


def cut_into_units(table: Any, rows: Any, sizes: Any) -> Any:  # MOVED
    return cut_into_tasks(*reading_order(table, rows))
