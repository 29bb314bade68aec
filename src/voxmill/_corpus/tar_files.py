"""Finding where a tar file's members lie, so that they can be read in place."""

import logging
import tarfile
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from voxmill._base.errors import DataError, plural
from voxmill._corpus.corpus import Row
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import open_unpacked, why_unreadable
from voxmill._storage.text_files import LONGEST_LINE


class Member(NamedTuple):
    """A file in an archive. Its first four fields are a row's `audio_` columns."""

    archive: str  # the tar file's name
    name: str
    offset: int
    size: int
    data: bytes | None = None  # if it was asked for, and is within the limit on a transcript

    @property
    def columns(self) -> Row:
        names = "audio_file", "audio_member", "audio_offset", "audio_size"
        return dict(zip(names, self[:4], strict=True))


class Archive(NamedTuple):
    """The files of a tar file, as far as it can be read."""

    members: list[Member]
    damage: str | None = None  # the problem of whatever came after them


def read_tar(path: AnyPath, wants_data: Callable[[str], bool] = lambda _: False) -> Archive:
    """List a tar file's members in order, with the contents of those whose names are wanted."""
    members: list[Member] = []
    latest: dict[str, Member] = {}
    try:
        with open_unpacked(path) as file, tarfile.TarFile(fileobj=file) as archive:
            while header := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if header.islnk() and header.linkname in latest:
                    members.append(latest[header.linkname]._replace(name=header.name))
                elif header.isreg() and not header.issparse():
                    data = None
                    if header.size <= LONGEST_LINE and wants_data(header.name):
                        file.seek(header.offset_data)
                        data = file.read(header.size)
                    members.append(
                        Member(path.name, header.name, header.offset_data, header.size, data)
                    )
                    latest[header.name] = members[-1]
            file.seek(archive.offset)
            if file.read(512) == bytes(512):  # the mark of its end
                return Archive(members)
    except (tarfile.TarError, EOFError, OSError, zlib.error, ValueError, OverflowError):
        pass
    if not members:
        fault = why_unreadable(path) or f"{path} is not a valid tar file"
        raise DataError(f"{fault}. Fetch it again.")
    damage = f"is cut short or damaged after {members[-1].name}. Fetch the archive again"
    return Archive(members, f"{path.name} {damage}")


def warn_of_unlisted(members: Sequence[Member], folder: AnyPath, lists: str) -> None:
    if members:
        logging.getLogger("voxmill").warning(
            f"No {lists} names {plural(len(members), 'clip')} in the tar files of {folder}, such "
            f"as {members[0].name} in {members[0].archive}. They are left out."
        )
