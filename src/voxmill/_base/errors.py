"""The errors that voxmill raises on purpose, and help with wording them."""

import difflib
import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

INSTALL_ADVICE = "Install the extra"  # by which a message is known to be about a missing package
_INSTALLING = re.compile(
    rf"({INSTALL_ADVICE} '([a-z0-9-]+)')(?:(?: from a clone of voxmill,)? with `[^`]*`?)?"
)


class VoxmillError(Exception):
    """The base class of every error that voxmill raises on purpose.

    An error of neither subclass, `UsageError` or `DataError`, means that something outside voxmill
    failed, such as object storage or Ray. The command line then exits with status 1.
    """


class UsageError(VoxmillError, ValueError):
    """A wrong call: a bad argument, setting or path. The command line exits with status 2."""


class DataError(VoxmillError):
    """A problem with a corpus, a store or another file. The command line exits with status 1."""


class StorageError(VoxmillError):
    """A request to object storage that failed. It stops a run, and rejects no utterance."""


class DeniedError(StorageError):
    """A request that object storage refused, for lack of credentials or permission."""


class UnlistedError(DeniedError):
    """A refusal that keys get if they may not list a bucket: of a listing, or a missing object."""


class NoBucketError(StorageError, UsageError):
    """A bucket or repository that does not exist."""


class ArchivedError(DataError):
    """An object that must be restored from an archive before it can be read."""


class ExcludedError(DataError):
    """A valid utterance that a recipe's limits leave out."""


class SettingError(UsageError):
    """A setting that does not go with the others. A recipe puts its table's name in front."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)

    def __str__(self) -> str:
        return " ".join(self.args)


class NotFoundError(UsageError, KeyError):
    """A name or id that a mapping does not hold."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class OutOfRangeError(UsageError, IndexError):
    """A row number that a sequence does not hold."""


class MissingExtraError(UsageError, ImportError):
    """An optional package that is needed and is not installed."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put in front of a UsageError the file or list that it is about."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None


def require(module: str, extra: str) -> Any:
    """Import an optional module, or say which of voxmill's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise missing_extra(error.name, extra) from None


def missing_extra(package: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"This needs {package}, which is not installed. {how_to_install(extra)}."
    )


def how_to_install(extra: str) -> str:
    """Return a sentence, with no full stop, whose command installs an extra into this Python.

    The command names the extra's own requirements and never voxmill, which is not on PyPI. So it
    works from any folder, wherever voxmill came from.
    """
    import shlex
    import shutil
    from importlib import metadata, util

    try:
        declared = metadata.requires("voxmill") or []
    except metadata.PackageNotFoundError:  # it runs from a folder on the path
        declared = []
    parts = (each.replace('"', "'").partition(";") for each in declared)
    wanted = [name.strip() for name, _, marker in parts if marker.strip() == f"extra == '{extra}'"]
    python = sys.executable or "python"
    if os.name == "posix":
        python = shlex.quote(python)
    elif " " in python:
        python = f'"{python}"'
    installer = f"{python} -m pip install"
    if not util.find_spec("pip") and shutil.which("uv"):  # whose environments have no pip
        installer = f"uv pip install --python {python}"
    if wanted:
        requirements = " ".join(f'"{each}"' for each in wanted)
        return f"{INSTALL_ADVICE} '{extra}' with `{installer} {requirements}`"
    return f"{INSTALL_ADVICE} '{extra}' from a clone of voxmill, with `{installer} \".[{extra}]\"`"


def without_install_command(message: str) -> str:
    """Take out the command of `how_to_install`, whose path holds only on this machine."""
    return _INSTALLING.sub(r"\1", message)


def with_install_command(message: str) -> str:
    """Give a stored message that names an extra the command that installs it on this machine."""
    return _INSTALLING.sub(lambda found: _advice_for(found[2]), message)


_advice_for = cache(how_to_install)  # a store may have the message in every row


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to `word`, or else lists them all."""
    known = list(choices)
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known)}."


def plural(count: int, noun: str) -> str:
    """Return "1 clip" or "1,200 clips"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: list[str]) -> str:
    """Return "a", "a and b" or "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def printable(text: str) -> str:
    """Escape control characters, so that a corpus cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def describe_error(error: BaseException) -> str:
    """Give any error's type, and the first line of its message if it has one."""
    with suppress(Exception):  # a user's error may fail to print itself
        if message := str(error).strip().partition("\n")[0][:200]:
            return f"{type(error).__name__} ({printable(message)})"
    return type(error).__name__
