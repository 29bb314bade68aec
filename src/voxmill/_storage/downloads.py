"""Local copies of files that are kept elsewhere: in a remote store, or on the Hugging Face hub."""

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from voxmill._base.errors import DataError, UsageError, describe_error, require
from voxmill._storage.folders import list_files
from voxmill._storage.locks import locked
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import digest_file, read_bytes
from voxmill._storage.writing import sync, temporary_path

_KEPT_SECONDS = 30 * 24 * 3600  # since a copy was last asked for

# What a model's folder calls its tokeniser, the best first.
PIECE_FILES = ("spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
TOKENISER_FILES = ("tokenizer.json", "vocab.json")
_ANY_FILES = (PIECE_FILES[0], *TOKENISER_FILES, *PIECE_FILES[1:])

_HUB_NAME = re.compile(r"(?a)(?:\w[\w.-]*/)?\w[\w.-]*(?<!\.model)(?<!\.gz)(?<!\.spm)(?<!\.json)")


def cache_folder() -> Path:
    if own := os.environ.get("VOXMILL_CACHE"):
        return Path(own).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "voxmill"


def local_copy(checksum: str, source: Callable[[], BinaryIO]) -> Path | None:
    """Return a copy, which a machine's processes fetch once. None if the source is damaged."""
    folder = cache_folder() / "files"
    copy = folder / checksum
    with suppress(OSError):
        if digest_file(copy) == checksum:
            os.utime(copy)
            return copy
    try:
        # Files share 256 locks, so that a large index's are fetched many at once.
        lock = cache_folder() / "locks" / checksum[:2]
        lock.parent.mkdir(parents=True, exist_ok=True)
        _remove_unused(folder)
        with locked(lock), temporary_path(folder) as temporary:
            if copy.is_file() and digest_file(copy) == checksum:
                return copy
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


@cache
def _remove_unused(folder: Path) -> None:
    """Once in each process, remove the copies that nobody has asked for in a long time."""
    for name, info in list_files(folder).items():
        if time.time() - info.modified > _KEPT_SECONDS:
            (folder / name).unlink(missing_ok=True)


def is_hub_name(value: str, folder: AnyPath) -> bool:
    """Say whether a value reads as "owner/model", and is not a path that exists in `folder`."""
    return bool(_HUB_NAME.fullmatch(value)) and not (folder / value).exists()


def read_file_or_model(source: str, names: tuple[str, ...] = _ANY_FILES) -> bytes:
    """Read a file, or the tokeniser of a model that is in a folder or on the hub."""
    return read_bytes(model_file(source, names))


def model_file(source: str, names: tuple[str, ...]) -> Path:
    """Return the file that `source` is, or the first of `names` that its model has."""
    path = Path(source)
    if not path.is_absolute():
        return _from_hub(source, names)
    if not path.is_dir():
        return path
    return next((path / name for name in names if (path / name).is_file()), path / names[0])


@cache
def _from_hub(model: str, names: tuple[str, ...]) -> Path:
    extra = "tokenizers" if names == TOKENISER_FILES else "sentencepiece"
    hub = require("huggingface_hub", extra)
    errors = require("huggingface_hub.utils", extra)
    for name in names:
        try:
            return Path(hub.hf_hub_download(model, name))
        except Exception as error:  # each HTTP library that it has used raises its own types
            failure = error
            if not isinstance(error, errors.EntryNotFoundError):  # another name would fail too
                break
    reason = _hub_failure(failure, errors, hub.constants.HF_HUB_OFFLINE, names)
    raise UsageError(f"{model!r} is no file, and {reason}, or give the path of its tokeniser.")


def _hub_failure(error: Exception, errors: Any, offline: bool, names: tuple[str, ...]) -> str:
    """Say why the hub gave no file, and what to do."""
    uncached = "that model is not in the Hugging Face cache"
    if isinstance(error, errors.LocalEntryNotFoundError):
        if offline:
            return (
                f"{uncached}, and the hub is switched off. Run once without HF_HUB_OFFLINE and "
                "TRANSFORMERS_OFFLINE"
            )
        cause = describe_error(error.__cause__ or error)
        return f"{uncached}, and the hub cannot be reached: {cause}. Run once while it can"
    if isinstance(error, errors.GatedRepoError):
        return "that model is gated. Accept its terms on the Hugging Face hub and set HF_TOKEN"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "Hugging Face has no such model. Check the name, set HF_TOKEN if it is private"
    if isinstance(error, errors.EntryNotFoundError):
        return f"that model has no {' or '.join(names)}. Check text.front_end"
    return f"it cannot be fetched from the Hugging Face hub: {describe_error(error)}. Try again"
