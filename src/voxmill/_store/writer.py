"""Taking a store's folder for writing, and committing a version to it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from errno import EACCES, EROFS

from msgspec.structs import replace

from voxmill._base.errors import DataError, StorageError, UsageError
from voxmill._storage.files import is_vacant, remove_leftovers, sync, write_atomically
from voxmill._storage.locks import Hold, locked, locks_reach_everyone
from voxmill._storage.paths import AnyPath, RemotePath
from voxmill._store.fitted import fitted_in, passed_on
from voxmill._store.hash_cache import HashCache
from voxmill._store.manifest import LOCK, MANIFEST, Manifest, encode_manifest, is_store, sealed
from voxmill._store.presence import Role, present
from voxmill._store.versions import record_version

_ABANDONED = 24 * 3600  # seconds after which a temporary file is surely no live writer's

_log = logging.getLogger("voxmill")


class StoreWriter:
    """`others` are the marks of the processes that write to the store in spite of the lock.

    It `sees_all` if no process anywhere can hold a lock in the store without its knowing.
    """

    def __init__(self, folder: AnyPath, hold: Hold, others: list[AnyPath]) -> None:
        self.folder, self.hold, self.others, self.hash_cache = (
            folder,
            hold,
            others,
            HashCache(folder),
        )
        self.sees_all = hold.real and not others and locks_reach_everyone(folder / LOCK)

    def commit(self, manifest: Manifest) -> Manifest:
        """Make this the store's version. Every file that it names must be on the disk already."""
        fitted = passed_on(fitted_in(self.folder) or (), manifest)
        manifest, path = sealed(replace(manifest, fitted=fitted)), self.folder / MANIFEST
        data = encode_manifest(manifest)
        is_current = path.is_file() and path.read_bytes() == data
        record_version(self.folder, manifest, data, renew=not is_current)
        if is_current:
            return manifest
        if not isinstance(path, RemotePath):
            write_atomically(path, data, durable=True)
            return manifest
        # Whoever takes the lease over does so before they commit, so one of these two will fail.
        facts = path.facts()
        self.hold.confirm()
        if not path.service.write_if(path.key, data, facts and facts.tag):
            raise StorageError(f"Another process has just changed {self.folder}. Run again.")
        return manifest


@contextmanager
def claim(
    folder: AnyPath,
    corpus_folders: Iterable[AnyPath] = (),
    *,
    shared: bool = False,
    role: Role = "writing",
) -> Iterator[StoreWriter]:
    """Make or find the store's folder, and be the only one who writes to it.

    A claim that is `shared` with others of its kind is for writing segments, not for committing.
    """
    for path in sorted(corpus_folders, key=str):
        alike = type(path) is type(folder)
        if alike and folder.resolve().is_relative_to(path.resolve()) and path.is_dir():
            raise UsageError(
                f"The store {folder} would be inside the corpus {path}, and voxmill never writes "
                "into a corpus. Choose a folder outside it."
            )
    try:
        if not is_store(folder):
            _make(folder)
        waiting = f"Another process is preparing {folder}. Waiting for it."
        with (
            locked(folder / LOCK, shared=shared, on_wait=lambda: _log.warning(waiting)) as hold,
            present(folder.absolute(), role) as others,
        ):
            writer = StoreWriter(
                folder.absolute(), hold, others
            )  # for workers that start elsewhere
            remove_leftovers(folder, older_than=0 if writer.sees_all and not shared else _ABANDONED)
            yield writer
    except OSError as error:
        hint = " To read it as it is, use voxmill.open." * (error.errno in (EROFS, EACCES))
        raise DataError(
            f"Cannot write the store {folder}: {error.strerror or error}. Mend that and run again; "
            f"the work that is done is kept.{hint}"
        ) from error


def _make(folder: AnyPath) -> None:
    if not is_vacant(folder) and not is_store(folder):  # another process may have just made it
        what = "is not empty and is not a voxmill store" if folder.is_dir() else "is a file"
        raise UsageError(f"{folder} {what}. Choose a new or empty folder for the store.")
    if not isinstance(folder, RemotePath):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOCK).touch()
        sync(folder)  # or after a power cut, its files might not be known for a store's
