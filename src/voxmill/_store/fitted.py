"""The languages, vocabularies, models, classes and aligners that a store's manifests pass on."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from voxmill._base.errors import DataError
from voxmill._features.labels import class_name
from voxmill._recipes.schema import split_text_table
from voxmill._storage.paths import AnyPath
from voxmill._store.manifest import (
    FILES,
    OWN_PATH,
    Fitted,
    Manifest,
    StoredFile,
    is_store,
    last_manifest,
    list_versions,
    read_manifest,
)


def fitted_in(folder: AnyPath) -> list[Fitted] | None:
    """Return what a store has had, in order of precedence, or None if no manifest is intact."""
    manifests = []
    with suppress(DataError):
        manifests.append(read_manifest(folder))
    if not manifests or manifests[0].fitted is None:  # it is damaged, or from before that key
        manifests += [each.manifest for each in reversed(list_versions(folder)) if each.manifest]
    found: list[Fitted] = []
    for manifest in manifests:  # the latest first, since its ids are those in use
        if manifest.fitted is not None:
            return found + [each for each in manifest.fitted if each not in found]
        found += [each for each in _own(manifest) if each not in found]
    return found if manifests else None


def passed_on(previous: Iterable[Fitted], manifest: Manifest) -> list[Fitted]:
    """Add a new version's values. A vocabulary that has grown takes the place of its beginning."""
    kept = list(previous)
    for own in _own(manifest):
        at = next((at for at, each in enumerate(kept) if _begins(each, own)), None)
        if at is not None:
            kept[at] = own
        elif not any(_begins(own, each) for each in kept):
            kept.append(own)
    return kept


def classes_in(folder: AnyPath) -> dict[str, list[str]]:
    return classes_and_aligners_in(folder)[0]


def aligners_in(folder: AnyPath) -> list[StoredFile]:
    return classes_and_aligners_in(folder)[1]


def classes_and_aligners_in(folder: AnyPath) -> tuple[dict[str, list[str]], list[StoredFile]]:
    """Return those that a store has had: classes by their column, and the latest aligner first."""
    manifest = last_manifest(folder) if is_store(folder) else None
    return (manifest.classes or {}, manifest.aligners or []) if manifest else ({}, [])


def classes_passed_on(previous: dict[str, list[str]], manifest: Manifest) -> dict[str, list[str]]:
    """Add a new version's classes. Those that have grown take the place of their beginning."""
    kept = dict(previous)
    for table in manifest.recipe["features"].values():
        if table.get("kind") == "label" and table.get("classes") and table.get("enabled", True):
            own, before = [*map(class_name, table["classes"])], kept.get(table["column"], [])
            if own[: len(before)] == before:
                kept[table["column"]] = own
    return kept


def aligners_passed_on(previous: list[StoredFile], manifest: Manifest) -> list[StoredFile]:
    own = [file for key, file in manifest.files.items() if key.endswith(".aligner")]
    return list(dict.fromkeys([*own, *previous]))


def kept_files(manifest: Manifest) -> set[str]:
    """Return the paths, within the store, of the files that a manifest passes on."""
    files = [file for each in manifest.fitted or () for file in each.files.values()]
    paths = (f"{FILES}/{file.name}" for file in (*files, *(manifest.aligners or ())))
    return set(filter(OWN_PATH.fullmatch, paths))


def _own(manifest: Manifest) -> list[Fitted]:
    """Return a version's text settings, if a later one might take something from them."""
    table = msgspec.json.decode(msgspec.json.encode(manifest.recipe["text"]))  # as it will be read
    kind, _, _ = split_text_table(table)
    text = {
        key: value for key, value in table.items() if value is not None and key not in kind.folders
    }
    kept = (key for symbols, key in kind.kept_files if symbols == text.get("symbols"))
    files = {key: manifest.files[key] for key in kept if key in manifest.files}
    return [Fitted(text, files)] if files or {"language", "vocabulary"} & text.keys() else []


def _begins(first: Fitted, second: Fitted) -> bool:
    """Say whether the second is the first, with at most some symbols added."""
    short, long = (each.text.get("vocabulary", []) for each in (first, second))
    aside: dict[str, Any] = {"vocabulary": None}
    alike = first.text | aside == second.text | aside and first.files == second.files
    return alike and long[: len(short)] == short
