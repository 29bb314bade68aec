"""Copies on this machine of files that are named by their checksums."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from voxmill._base.errors import DataError
from voxmill._base.hashing import digest_file
from voxmill._storage.files import list_files, sync, temporary_path
from voxmill._storage.locks import locked

_KEPT_SECONDS = 30 * 24 * 3600  # since a copy was last asked for


def cache_folder() -> Path:
    if own := os.environ.get("VOXMILL_CACHE"):
        return Path(own).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "voxmill"


def local_copy(checksum: str, source: Callable[[], BinaryIO]) -> Path | None:
    """Return a copy, which a machine's processes fetch once. None if the source is not sound."""
    folder = cache_folder() / "files"
    copy = folder / checksum
    with suppress(OSError):
        if digest_file(copy) == checksum:
            os.utime(copy)
            return copy
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder.with_suffix(".lock")), temporary_path(folder) as temporary:
            if copy.is_file() and digest_file(copy) == checksum:
                return copy
            _forget_old(folder)
            with source() as reader, temporary.open("wb") as writer:
                shutil.copyfileobj(reader, writer, 2**24)
            if digest_file(temporary) != checksum:
                return None
            sync(temporary)
            temporary.replace(copy)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DataError(
            f"Cannot keep files in {folder}: {error.strerror}. Set VOXMILL_CACHE to another folder."
        ) from None
    return copy


def _forget_old(folder: Path) -> None:
    for name, facts in list_files(folder).items():
        if time.time() - facts.modified > _KEPT_SECONDS:
            (folder / name).unlink(missing_ok=True)
