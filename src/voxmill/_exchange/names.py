"""What exports share: ids as the names of files, and the checks before writing them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import fingerprint
from voxmill._base.settings import Table
from voxmill._store.store import Store

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[.\s]|^(?i:con|prn|aux|nul|com\d|lpt\d)(?=$|\.)')
_LONGEST = 200  # bytes; most file systems allow 255


def escape(name: str, unsafe: re.Pattern[str]) -> str:
    return unsafe.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name)


def file_stem(utterance: str) -> str:
    """Return a name for an id that is its own, stays in its folder and is valid on any system."""
    stem = escape(utterance, _UNSAFE)
    if len(stem.encode()) > _LONGEST:
        return f"{stem[:40]}%{fingerprint(utterance)}"
    return stem


def require_features(store: Store, names: Iterable[str], tool: str, recipe: str) -> None:
    if missing := [name for name in names if name not in store.recipe.fields]:
        raise UsageError(
            f"{tool} needs the feature {missing[0]!r}, which {store.path} does not have. "
            f"Prepare it with the recipe {recipe}."
        )


def require_statistics(store: Store, names: Iterable[str], tool: str) -> None:
    """Refuse those of these features that are made on the fly, and so were never measured."""
    for name in names:
        if name in store.recipe.fields and name not in store.stats:
            raise UsageError(
                f"{tool} needs the statistics of {name}, which {store.path} does not hold. "
                f"Prepare it with features.{name}.stored=true."
            )


def require_audio_store(store: Store, tool: str) -> None:
    if not store.seconds:
        raise UsageError(
            f"{tool} needs utterances with a duration, which those of {store.path} do not have. "
            "Export it to parquet."
        )


def non_defaults(own: Table, usual: Table) -> dict[str, Any]:
    """Return the settings that give a table other stored values than the usual one."""
    if type(own) is not type(usual):
        return {"kind": None}
    unused = ("reject_flat", *getattr(own, "batch_settings", ()))
    values = {key: getattr(own, key) for key in own.__struct_fields__ if key not in unused}
    return {key: value for key, value in values.items() if value != getattr(usual, key)}


def final_path(staging: Path, name: str = "") -> str:
    """Return the absolute path that a file in an export's staging folder will have."""
    return (staging.parent.absolute() / name).as_posix()


def write_new(path: Path, data: bytes, utterance: str) -> None:
    """Write an utterance's file, which on a system that ignores case another may have taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(data)
    except FileExistsError:
        raise DataError(
            f"The id {utterance!r} gives the same file as another, on this file system. Rename "
            "one of them."
        ) from None
