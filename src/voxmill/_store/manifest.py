"""A store's manifest, the copies of it that readers pin, and where all else lies in the folder."""

import json
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, NoReturn, TypedDict, get_args

import msgspec

from voxmill._base.errors import DataError, StorageError, UsageError
from voxmill._base.hashing import digest
from voxmill._features.encodings import Encoding
from voxmill._storage.folders import list_files
from voxmill._storage.locks import try_lock
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._store.statistics import Moments

FORMAT = 2

# What a store's folder holds.
MANIFEST = "manifest.json"
LOCK = "voxmill.lock"  # made first, so it also marks an unfinished store
TABLES = "tables"
FEATURES = "features"
FILES = "files"
VERSIONS = "versions"
HASH_CACHE = "receipts"
RUNNING = "running"

# Tables. On disk a shard is called a segment: here, and in the columns `<feature>_segment`.
INDEX = "index"
LOCATIONS = "locations"
SHARDS = "segments"
LEXICON = "lexicon"  # only plain text has one, and it has no locations

# The paths of the files that are named by their checksums. None can lead out of the folder.
OWN_PATH = re.compile(rf"({TABLES}|{FILES}|{FEATURES}/[0-9a-f]+)/[0-9a-f]+(\.arrow)?")
_DTYPE = re.compile("u?int(8|16|32|64)|float(16|32|64)")
_MOST_PINS = 200  # each takes a descriptor, of which macOS allows a process 256


class StoredFile(msgspec.Struct, frozen=True):
    """A file whose name is its checksum."""

    name: str
    size: int


class TableFile(StoredFile, frozen=True):
    """One of the files that, end to end, make a table."""

    rows: int = 0  # which format 1 does not say


class FeatureEntry(msgspec.Struct, frozen=True):
    """What a manifest says of one stored feature."""

    fingerprint: str
    dtype: str
    shape: tuple[int, ...]
    moments: Moments | None
    encoding: str = "plain"
    measured: str = ""  # a hash of the keys of the rows that the moments cover
    same_as: str = ""  # a previous fingerprint that gave the same values, for the store's identity

    @property
    def is_readable(self) -> bool:
        """Whether this release knows how its values are written as bytes."""
        return self.encoding in get_args(Encoding) and bool(_DTYPE.fullmatch(self.dtype))

    @property
    def stored_as(self) -> str:
        return self.dtype if self.encoding in get_args(Encoding) else self.encoding


class Fitted(msgspec.Struct, frozen=True):
    """The text settings of some version, with the language, vocabulary or model that it had."""

    text: dict[str, Any]
    files: dict[str, StoredFile]


class Section(msgspec.Struct, frozen=True):
    """A run of a large corpus's rows that was prepared together. Readers need none of this."""

    blocks: int  # how many files of the index are its own
    key: str = ""  # a hash of all that decided its rows, if a later run may take them over
    summary: str = ""  # the name of its record in the hash cache


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """One version of a store: its recipe, and the files that hold its rows."""

    format: int = FORMAT
    checksum: str = ""  # of the rest, however it is spaced
    written_by: str
    identity: str  # a hash of the rows and fingerprints, never of the file layout
    utterances: int
    samples: int
    named_speakers: bool
    layout: str
    corpus_root: str  # where the corpus last was; nothing needs it in order to open
    source: str = ""  # of plain text, a hash of the files that it was read from
    recipe: dict[str, Any]  # without its speakers or files
    features: dict[str, FeatureEntry]
    tables: dict[str, list[TableFile]]
    files: dict[str, StoredFile]  # by their keys in the recipe, without "text."
    fitted: list[Fitted] | None = None  # of this version and previous ones; set on committing
    classes: dict[str, list[str]] | msgspec.UnsetType = msgspec.UNSET  # likewise, by their column
    aligners: list[StoredFile] | msgspec.UnsetType = msgspec.UNSET  # likewise, the latest first
    sections: list[Section] | msgspec.UnsetType = msgspec.UNSET  # if there are several

    def blocks_by_section(self) -> list[range]:
        """Return the numbers of each section's files, among those of the index."""
        counts = [each.blocks for each in self.sections or [Section(len(self.tables[INDEX]))]]
        return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]

    @property
    def is_plain_text(self) -> bool:
        return LEXICON in self.tables

    def sealed(
        self, fitted: list[Fitted], classes: dict[str, list[str]], aligners: list[StoredFile]
    ) -> "Manifest":
        """Return it as it is committed: with these fitted values, and with its checksum."""
        whole = msgspec.structs.replace(
            self,
            format=FORMAT,
            fitted=fitted,
            classes=classes or msgspec.UNSET,
            aligners=aligners or msgspec.UNSET,
        )
        tree = msgspec.json.decode(msgspec.json.encode(whole))
        return msgspec.structs.replace(whole, checksum=_checksum(tree))

    def copy_in(self, folder: AnyPath) -> AnyPath:
        """Return the path of the copy that is kept of each committed manifest."""
        return folder / VERSIONS / f"{self.checksum}.json"


class _Format(TypedDict):
    """The one key of a manifest that every release writes."""

    format: int


def whole_column(column: str) -> str:
    """Name the table that has one column of a large index in a single file."""
    return f"{INDEX}.{column}"


def setting_of_file(key: str) -> str:
    """Return the recipe's dotted key for one of a manifest's `files`."""
    return key if "." in key else f"text.{key}"


def own_path(folder: AnyPath, path: str) -> str:
    """Return a path that a store's own files give, unless it could lead out of the folder."""
    if not OWN_PATH.fullmatch(path):
        raise DamagedError(folder / MANIFEST, f"it names the file {path!r}")
    return path


@contextmanager
def _naming_the_folder(folder: AnyPath, file: str) -> Iterator[None]:
    """Have the failure of a first request name what the user gave, not the file asked for in it."""
    try:
        yield
    except StorageError as error:
        error.args = (str(error).replace(f"{folder.name}/{file}", folder.name),)
        raise


def is_store(folder: AnyPath) -> bool:
    """Say whether a folder is a store, finished or not."""
    with _naming_the_folder(folder, LOCK):
        if (folder / LOCK).is_file():
            return True
    manifest = folder / MANIFEST  # a corpus may have a file of this name too
    return manifest.is_file() and (folder / TABLES).is_dir() and (folder / FEATURES).is_dir()


def read_manifest(folder: AnyPath) -> Manifest:
    """Read the last committed version's manifest. That needs no right to list a bucket."""
    if isinstance(folder, RemotePath):
        # One that is missing or damaged may be no store's.
        with suppress(FileNotFoundError, DamagedError), _naming_the_folder(folder, MANIFEST):
            return decode_manifest((folder / MANIFEST).read_bytes(), folder / MANIFEST)
    if not is_store(folder):
        what = "is not a voxmill store" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {what}. Make a store with `voxmill prepare CORPUS STORE`.")
    if not (folder / MANIFEST).exists():
        raise DataError(
            f"{folder} is unfinished. Run `voxmill prepare` again; it keeps the work that is done."
        )
    return decode_manifest((folder / MANIFEST).read_bytes(), folder / MANIFEST)


def decode_manifest(data: bytes, path: AnyPath) -> Manifest:
    try:
        tree = msgspec.json.decode(data.decode("utf-8-sig"), type=dict)
        version = msgspec.convert(tree, _Format)["format"]
        if version > FORMAT and not _is_flipped(tree):
            raise UsageError(
                f"{path.parent} has format {version}, and this voxmill reads up to format "
                f"{FORMAT}. Upgrade voxmill."
            )
        manifest = msgspec.convert(_from_format_1(tree), Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedError(path, str(error)) from None
    if "checksum" in tree and manifest.checksum != _checksum(tree):
        raise DamagedError(path, "it does not match its checksum")
    return manifest


def _from_format_1(tree: dict[str, Any]) -> dict[str, Any]:
    """In format 1 each table is one file, and stands in the manifest without a list around it."""
    if not isinstance(tables := tree.get("tables"), dict):
        return tree
    lists = dict(tables)
    for name, file in tables.items():
        if isinstance(file, dict):
            has_every_row = name in (INDEX, LOCATIONS)
            lists[name] = [file | {"rows": tree.get("utterances") if has_every_row else 0}]
    return tree | {"tables": lists}


def unknown_keys(folder: AnyPath) -> list[str]:
    """Name the keys of a store's intact manifest that this release ignores, outside its recipe."""
    tree = msgspec.json.decode((folder / MANIFEST).read_bytes().decode("utf-8-sig"))
    return sorted(tree.keys() - Manifest.__struct_fields__) + [
        f"features.{name}.{key}"
        for name, entry in tree["features"].items()
        for key in sorted(entry.keys() - FeatureEntry.__struct_fields__)
    ]


def _is_flipped(tree: dict[str, Any]) -> bool:
    """Say whether a manifest has a known format, but for one wrong bit in the number."""
    near = (known for known in range(1, FORMAT + 1) if (tree["format"] ^ known).bit_count() == 1)
    return any(tree.get("checksum") == _checksum(tree | {"format": known}) for known in near)


def _checksum(tree: dict[str, Any]) -> str:
    return digest(json.dumps(tree | {"checksum": ""}, sort_keys=True).encode())


class DamagedError(DataError):
    """The error that one of a store's files is not as it was written."""

    def __init__(self, path: AnyPath, how: str) -> None:
        super().__init__(path, how)
        self.path, self.how = path, how

    def __str__(self) -> str:
        return (
            f"{self.path} is damaged ({self.how}). To repair the store, run `voxmill verify` and "
            "then `voxmill prepare` again."
        )


def wrong_size(found: int | None, size: int) -> str:
    return "it is missing" if found is None else f"it has {found:,} bytes, not {size:,}"


def refuse(task: str, cause: str, advice: str = "") -> NoReturn:
    """Refuse a task that needs something which a later release wrote."""
    raise UsageError(
        f"Cannot {task}: the store has {cause}, which this voxmill does not understand. Upgrade "
        f"voxmill{advice}."
    )


class Version(NamedTuple):
    """The copy of a committed manifest."""

    path: AnyPath
    committed: float  # in seconds since 1970
    manifest: Manifest | None  # none if it is damaged


def list_versions(folder: AnyPath) -> list[Version]:
    """Return the versions that have not been cleaned away, oldest first."""
    versions = []
    for name, info in list_files(folder / VERSIONS).items():
        if name.endswith(".json"):
            path = folder / VERSIONS / name
            manifest = None
            with suppress(DataError):
                manifest = decode_manifest(path.read_bytes(), path)
            versions.append(Version(path, info.modified, manifest))
    return sorted(versions, key=lambda version: version.committed)


def last_manifest(folder: AnyPath) -> Manifest | None:
    """Return the manifest, or if that is lost its latest copy."""
    with suppress(DataError):
        return read_manifest(folder)
    copies = [each.manifest for each in list_versions(folder) if each.manifest]
    return copies[-1] if copies else None


class Pin:
    """A shared lock on a version's file, for as long as this object lives."""

    def __init__(self, descriptor: int) -> None:
        weakref.finalize(self, os.close, descriptor).atexit = False


_pins = weakref.WeakValueDictionary[tuple[int, int], Pin]()


def can_pin(folder: AnyPath) -> bool:
    return not isinstance(folder, RemotePath) and os.name == "posix"


def pin(folder: AnyPath, manifest: Manifest) -> Pin | None:
    """Return a pin, unless the version has gone or the store's file system allows none."""
    path = manifest.copy_in(folder)
    if not can_pin(folder):
        return None
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        new, status = Pin(descriptor), os.fstat(descriptor)
        key = status.st_dev, status.st_ino
        if held := _pins.get(key):
            return held
        if len(_pins) < _MOST_PINS and try_lock(descriptor, shared=True) and path.exists():
            return _pins.setdefault(key, new)
    return None


def remove_unless_pinned(version: Version) -> bool:
    """Say whether a version was removed."""
    if isinstance(version.path, RemotePath) or not can_pin(version.path):
        version.path.unlink(missing_ok=True)
        return True
    with version.path.open("r+b") as file:
        if try_lock(file.fileno(), shared=False) is False:
            return False
        version.path.unlink()
    return True
