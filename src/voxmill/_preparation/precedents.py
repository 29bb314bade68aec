"""What a store's versions have had as language, vocabulary or model, for a new one to keep."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from voxmill._features.text_settings import TextSettings
from voxmill._recipes.values import read_table
from voxmill._storage.paths import AnyPath
from voxmill._store.fitted import fitted_in
from voxmill._store.manifest import MANIFEST, StoredFile, is_store


class Precedent(NamedTuple):
    """Some version's text settings. Its model or label map, if it had one, is `file`."""

    text: TextSettings
    file: StoredFile | None


def precedents_in(store: AnyPath) -> list[Precedent]:
    """Return them in order: of several that suit a recipe, the first holds."""
    fitted = fitted_in(store) if is_store(store) else None
    if fitted is None and (store / MANIFEST).exists():
        logging.getLogger("voxmill").warning(
            f"{store / MANIFEST} is damaged and has no sound copy, so tokens are numbered afresh. "
            "To keep a model's ids, prepare with the recipe that was saved beside it."
        )
    return [
        Precedent(
            read_table("text", each.text, TextSettings), next(iter(each.files.values()), None)
        )
        for each in fitted or ()
    ]


def fullest(vocabularies: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the first vocabulary, with whatever later ones have only added to it."""
    found: tuple[str, ...] = ()
    for vocabulary in vocabularies:
        if vocabulary[: len(found)] == found:
            found = vocabulary
    return found
