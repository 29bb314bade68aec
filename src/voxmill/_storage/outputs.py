"""Files that a user names for voxmill to write. Only its own, unchanged, are ever replaced.

A *mark* is a line with the checksum of what was written. It is a comment if the format has
those, and otherwise lies in a hidden file beside it, where it can upset no reader.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from voxmill._base.errors import UsageError
from voxmill._base.hashing import digest
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._storage.writing import write_atomically

_LARGEST = 2**31  # bytes; a larger file is not read to see whose it is

# Says whether a file that has no mark may be replaced all the same.
Unmarked = Callable[[bytes], object]


@dataclass(frozen=True)
class Output:
    """A kind of file: what it is called, and how it writes a comment, as in "# {}"."""

    name: str
    comment: str | None = None
    comment_last: bool = False  # for a format that is known by its first line

    def check(self, path: PathLike, unmarked: Unmarked | None = None) -> None:
        """Refuse, before long work, a path that `write` would refuse after it."""
        with _destination(path) as file:
            if why := self._objection(file, _read(file), unmarked):
                raise _refusal(path, why)

    def read_own(self, path: PathLike) -> bytes:
        """Return what voxmill wrote to a path, if that is there unchanged, or else nothing."""
        with _destination(path) as file:
            old = _read(file)
            return b"" if self._objection(file, old, None) else self._split(file, old or b"")[0]

    def write(self, path: PathLike, data: bytes, unmarked: Unmarked | None = None) -> None:
        """Write a file in one step. One that holds `data` already loses nothing, whoever's."""
        with _destination(path) as file:
            old, mark = _read(file), self._mark(data)
            if old != data and (why := self._objection(file, old, unmarked)):
                raise _refusal(path, why)
            marked = data + mark if self.comment_last else mark + data
            mode = file.stat().st_mode if old is not None and isinstance(file, Path) else None
            write_atomically(file, marked if self.comment else data, durable=True, mode=mode)
            if not self.comment:
                write_atomically(_beside(file), mark, durable=True)

    def _objection(self, file: AnyPath, old: bytes | None, unmarked: Unmarked | None) -> str | None:
        if old is None:
            return None
        body, mark = self._split(file, old)
        if mark is not None:
            return None if mark == self._mark(body) else "was changed after voxmill wrote it"
        if not old or (unmarked and unmarked(old)):
            return None
        return f"has no mark to show that it is voxmill's own {self.name}"

    def _split(self, file: AnyPath, old: bytes) -> tuple[bytes, bytes | None]:
        """Return a file's contents without its mark, and the mark."""
        start = self._mark(b"").partition(b":")[0]
        if not self.comment:
            mark = _read(_beside(file))
            return old, mark if mark and mark.startswith(start) else None
        line = re.search(re.escape(start) + rb".*\n?", old)
        return (old[: line.start()] + old[line.end() :], line[0]) if line else (old, None)

    def _mark(self, data: bytes) -> bytes:
        line = f"voxmill replaces this {self.name} only while its checksum is: {digest(data)}"
        return f"{(self.comment or '{}').format(line)}\n".encode()


def _beside(file: AnyPath) -> AnyPath:
    return file.with_name(f".{file.name}.voxmill")


def _read(file: AnyPath) -> bytes | None:
    if not file.exists():
        return None
    if isinstance(file, Path) and file.stat().st_size > _LARGEST:
        raise _refusal(file, "is too large to be voxmill's own")
    return file.read_bytes()


def _refusal(path: PathLike, why: str) -> UsageError:
    return UsageError(
        f"{path} {why}, so it is left as it is. Name another file, or move that one away."
    )


@contextmanager
def _destination(path: PathLike) -> Iterator[AnyPath]:
    """Yield the file that a path leads to. A link is followed, so that it stays a link."""
    try:
        file = as_path(path)
        if os.fspath(path).endswith(("/", os.sep)) or file.is_dir():
            raise UsageError(f"Cannot write {path}, which is a folder. Name a file in it.")
        if isinstance(file, Path):
            file = _on_a_disk(file)
        yield file
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Check the path.") from None


def _on_a_disk(path: Path) -> Path:
    file = Path(os.path.realpath(path))
    nearest = next(each for each in file.parents if each.exists())
    if path.exists() and not path.is_file():
        why = "it is no ordinary file"
    elif file.is_symlink() or (path.is_symlink() and nearest != file.parent):
        why = "it is a link that leads nowhere"
    elif not nearest.is_dir():
        why = "a part of its path is a file"
    elif not os.access(nearest, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        why = "it or its folder is read-only"
    else:
        return file
    raise UsageError(f"Cannot write {path}: {why}. Name another file.")
