"""Faults at each write: on a disk that fills or loses its power, and before an S3 server."""

import errno
import io
import itertools
import os
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

import voxmill
from support import contents, files_of


def state_of(store):
    try:
        return contents(voxmill.open(store))
    except voxmill.VoxmillError as error:
        if not any(words in str(error) for words in ("unfinished", "not exist", "not a voxmill")):
            raise
    return None


class Disk:
    """Calls `on_step` before each write, sync, rename and removal in a folder."""

    def __init__(self, patch, folder, on_step):
        self.folder, self.synced_files, self.synced_names = folder, {}, {}
        for path in (folder, *folder.rglob("*")) if folder.exists() else ():
            self._synced(path)
        real = SimpleNamespace(open=io.open, fsync=os.fsync, replace=os.replace, unlink=os.unlink)

        lock = threading.RLock()

        def alone(function):  # a run has several threads
            def call(*arguments, **options):
                with lock:
                    return function(*arguments, **options)

            return call

        def step(path):
            if isinstance(path, Path) and folder in (path, *path.parents):
                on_step(self)
                return True
            return False

        class File(io.FileIO):
            @alone
            def write(self, data):
                half = super().write(data[: len(data) // 2])
                step(Path(self.name))
                return half + super().write(data[half:])

        def opened(path, mode="r", *arguments, **options):
            if mode == "wb" and step(path):
                return io.BufferedWriter(File(path, "wb"), 2**20)
            return real.open(path, mode, *arguments, **options)

        def fsync(descriptor):
            inode = os.fstat(descriptor).st_ino
            path = next(p for p in (folder, *folder.rglob("*")) if p.stat().st_ino == inode)
            step(path)
            self._synced(path)

        def replace(source, target):
            step(Path(target))
            real.replace(source, target)

        def unlink(path, **options):
            if Path(path).exists() and "partial" not in Path(path).name:
                step(Path(path))
            real.unlink(path, **options)

        patch.setattr(io, "open", alone(opened))
        for name, function in {"fsync": fsync, "replace": replace, "unlink": unlink}.items():
            patch.setattr(os, name, alone(function))

    def _synced(self, path):
        if path.is_dir():
            self.synced_names[path] = {p.name: p.is_file() and _read(p) for p in path.iterdir()}
        else:
            self.synced_files[path.stat().st_ino] = _read(path)

    def after_kill(self):
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {p.relative_to(self.folder): (_read(p), p.stat().st_mtime_ns) for p in paths}

    def after_power_cut(self, *, keeps_names):
        """Return the files that a disk might have: what was not synced is zeros, or is not there.

        The manifest's new name always survives, which is the worst that can happen.
        """
        files = {}
        for path in (path for path in self.folder.rglob("*") if path.is_file()):
            data = _read(path)
            if self.synced_files.get(path.stat().st_ino) != data:
                data = bytes(len(data))
            chain = [path, *path.parents][: len(path.relative_to(self.folder).parts)]
            named = all(each.name in self.synced_names.get(each.parent, ()) for each in chain)
            if keeps_names or named or path.name == "manifest.json":
                files[path.relative_to(self.folder)] = data, path.stat().st_mtime_ns
        return files


def _read(path):
    with io.FileIO(path) as file:
        return file.read()


def after_each_full_disk(new_store, work):
    """Yield new stores, whose disk was full from each step of their `work` in turn."""
    for failing in range(999):
        store, steps = new_store(failing), itertools.count()

        def fail(disk, failing=failing, steps=steps):
            if next(steps) >= failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        message = None
        with pytest.MonkeyPatch.context() as patch:
            Disk(patch, store, fail)
            try:
                work(store)
            except voxmill.DataError as error:
                message = str(error)
        if next(steps) <= failing:
            return
        assert message is None or "No space left" in message
        yield store
    raise AssertionError("the work has no end of steps")


def restore(image, folder):
    """Make a folder of what a `Disk` would have after a kill or a power cut."""
    for path, (data, modified) in image.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
        os.utime(folder / path, ns=(modified, modified))
    return folder


class Bucket:
    """A folder on the S3 server, behind a relay that asks `refuses(path)` before each write."""

    def __init__(self, server, url, relay):
        self._client, self._url, self._numbers = server.client(), url, itertools.count()
        self.refuses = lambda path: False
        bucket, usual = self, relay.RequestHandlerClass

        class Watching(usual):
            def write(self):
                if bucket.refuses(self.path):
                    relay.faults.append((self.command, self.path, 403, "AccessDenied"))
                usual.do_PUT(self)

            do_PUT = do_POST = do_DELETE = write

        relay.RequestHandlerClass = Watching

    def copy_of(self, folder):
        """Return the URL of a new copy of a folder, which need not exist."""
        url = f"{self._url}/{next(self._numbers)}"
        if files := files_of(folder):
            self._client.pipe({f"{url}/{path.as_posix()}": data for path, data in files.items()})
        return url

    def _objects(self, url):
        found = self._client.find(url, detail=True)
        return {f"s3://{key}".removeprefix(url): info["ETag"] for key, info in found.items()}

    def after_each_fault(self, start, work):
        """Yield copies of a store, whose `work` was refused each write in turn.

        First only that write is refused. Then all later ones are too, which to the server is a
        kill. A lease that is left is freed, as it would be by half a minute's wait. A store
        that is just as an earlier one was left is not yielded again.
        """
        seen = []
        for failing, is_killed in ((n, killed) for n in range(200) for killed in (False, True)):
            store, writes = self.copy_of(start), itertools.count()

            def refuses(path, failing=failing, is_killed=is_killed, writes=writes):
                return next(writes) >= failing if is_killed else next(writes) == failing

            self.refuses, error = refuses, None
            try:
                work(store)
            except voxmill.VoxmillError as raised:
                error = raised
            self.refuses = lambda path: False
            if next(writes) <= failing:
                assert (error, failing > 3) == (None, True)
                return
            objects = self._objects(store)
            if objects.pop("/voxmill.lock", None):
                self._client.pipe_file(f"{store}/voxmill.lock", b"")
            if objects not in seen:
                seen.append(objects)
                yield store
        raise AssertionError("the work has no end of writes")


@contextmanager
def watched_bucket(server, url):
    from servers import HOST, Relay

    with Relay(server.port) as relay, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{relay.server_port}")
        try:
            yield Bucket(server, url, relay)
        finally:
            relay.shutdown()
