"""Remote paths and their folders, in memory."""

import shutil
import subprocess
from pathlib import Path

import pytest

from voxmill import UsageError
from voxmill._storage.folders import walk_files
from voxmill._storage.paths import as_path, expand_braces, local_path


@pytest.fixture(params=["", "memory://paths"], ids=["disk", "remote"])
def folder(request, tmp_path):
    return as_path(f"{request.param}{tmp_path.as_posix()}")


def test_a_url_is_refused_where_only_a_disk_will_do():
    assert local_path("file:///a%20b", "An export") == Path("/a b")
    with pytest.raises(UsageError, match="An export must be on a disk, but memory://b/x is in"):
        local_path("memory://b/x", "An export")


def test_a_remote_path_is_below_no_other_kind():
    for other in ("b", "s3://b"):
        with pytest.raises(ValueError, match="is not below"):
            as_path("memory://b/x").relative_to(as_path(other))


def test_a_folder_is_walked_without_what_is_hidden(folder):
    for name in ("z", "a/b/c", "a/d", ".e", "a/.f/g"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x")
    found = [path.relative_to(folder).as_posix() for path in walk_files(folder)]
    assert found == ["z", "a/d", "a/b/c"]
    assert list(walk_files(folder / "nothing")) == []


def test_a_file_can_be_read_from_any_place(folder):
    (folder / "digits").write_bytes(b"0123456789")
    with (folder / "digits").open("rb") as file:
        file.seek(-3, 2)
        assert (file.read(), file.seek(2), file.read(2)) == (b"789", 2, b"23")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["a-{08..11}.tar", "{9..11}/{x,y}{2..0}", "{0..10}", "a{b}{1.2}"])
def test_braces_expand_as_in_a_shell(name):
    echoed = subprocess.check_output(["bash", "-c", f"echo s3://b/{name}"], text=True)
    assert list(map(str, expand_braces(f"s3://b/{name}"))) == echoed.split()


def test_braces_in_a_files_name_stay_and_endless_ones_are_refused(tmp_path):
    (path := tmp_path / "{1..2}").touch()
    assert expand_braces(path) == [path]
    with pytest.raises(UsageError, match="over a million"):
        expand_braces("s3://b/{0..9999}{0..9999}")
