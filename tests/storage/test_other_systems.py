"""What Windows and macOS need, as far as another system can show it."""

import errno
import gc
import os
import sys
from pathlib import Path

import pytest

from support import voice
from voxmill._corpus import read_corpus
from voxmill._storage import writing


@pytest.mark.skipif(sys.platform != "linux", reason="looks in /proc")
def test_audio_from_memory_is_in_a_closed_file_that_goes_with_its_corpus():
    corpus = read_corpus([{"audio": (voice(0, 4000), 16000)}])
    path = Path(corpus.table["audio_file"][0].as_py())
    assert path.stat().st_size > 8000
    assert path.resolve() not in {each.resolve() for each in Path("/proc/self/fd").iterdir()}
    del corpus
    gc.collect()
    assert not path.exists()


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(0, ["full"]), (errno.ENOTSUP, ["full", "fsync"]), (errno.EIO, ["full", errno.EIO])],
)
def test_macos_empties_the_drives_cache_where_it_can(tmp_path, monkeypatch, answer, expected):
    fcntl, calls = pytest.importorskip("fcntl"), []

    def control(_, command):
        calls.append(command)
        if answer:
            raise OSError(answer, os.strerror(answer))

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
        patch.setattr(fcntl, "fcntl", control)
        patch.setattr(os, "fsync", lambda _: calls.append("fsync"))
        try:
            writing.sync(tmp_path)
        except OSError as error:
            calls.append(error.errno)
    assert calls == expected
