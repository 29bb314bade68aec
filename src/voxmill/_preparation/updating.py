"""Moved."""

from typing import Any

from voxmill._preparation import prepare
from voxmill._preparation.prepare import compute_part  # noqa: F401  # MOVED


def update_store(corpus: Any, folder: Any, recipe: Any, **given: Any) -> Any:  # MOVED
    return prepare.update_store(corpus, folder, recipe, prepare.Options(**given))
