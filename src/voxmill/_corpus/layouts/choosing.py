"""Choosing among several lists in one folder."""

import logging

from voxmill._base.errors import UsageError
from voxmill._base.split_names import split_named
from voxmill._storage.paths import AnyPath

_WHOLE = ("manifest", "metadata")


def is_whole(path: AnyPath) -> bool:
    """Say whether a list is named as one of everything is."""
    return path.name.lower().partition(".")[0] in _WHOLE


def choose_lists(paths: list[AnyPath]) -> list[AnyPath]:
    """Return the one that lists everything, or else one for each split."""
    whole = [path for path in paths if is_whole(path)][:1]
    parts = [path for path in paths if split_named(path.name)]
    chosen = whole or parts or paths
    if len({split_named(path.name) for path in chosen}) < len(chosen):
        raise UsageError(
            f"{paths[0].parent} has several lists: {', '.join(path.name for path in paths[:10])}. "
            "Name the ones to read, in place of the folder."
        )
    if others := [path.name for path in paths if path not in chosen]:
        names = ", ".join(path.name for path in chosen)
        logging.getLogger("voxmill").warning(f"Reading {names}, and not {', '.join(others)}.")
    order = ("train", "valid", "test", "eval", None)
    return sorted(chosen, key=lambda path: order.index(split_named(path.name)))
