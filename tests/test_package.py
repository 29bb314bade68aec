"""What a published package says of itself."""

import re
import shlex
import sys
import tomllib
from itertools import chain

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import voxmill
from support import ROOT
from voxmill._base.errors import how_to_install

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def test_the_version_is_the_changelogs_newest():
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert re.search(r"^## (\d\S*)", changelog, re.M)[1] == voxmill.__version__


def test_the_lock_pins_every_declared_dependency():
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    pins = [re.fullmatch(r"([\w.-]+)==([\w.]+)(;.*)?", line) for line in lines if line[0] != "#"]
    assert all(pins), "a line has more than a name, a public version and a marker"
    locked = {canonicalize_name(pin[1]): pin[2] for pin in pins}
    groups = [PROJECT["dependency-groups"][name] for name in ("test", "heavy", "docs")]
    platform = {"sys_platform": "linux", "platform_machine": "x86_64", "python_version": "3.11"}
    for line in chain(PROJECT["project"]["dependencies"], *groups):
        if isinstance(line, str):  # and not another group
            wanted = Requirement(line)
            if not wanted.marker or wanted.marker.evaluate(platform):
                version = locked.get(canonicalize_name(wanted.name))
                assert version, f"{line} is not locked. Run `make lock`."
                assert version in wanted.specifier, line


def test_every_extra_that_the_source_names_is_declared_and_documented():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "src").rglob("*.py"))
    calls = r'(?:\b(?:require|missing_extra)\([^,()]+, |how_to_install\()"([a-z0-9-]+)"\)'
    extras = PROJECT["project"]["optional-dependencies"].keys()
    assert {"av", "ray", "silero"} < set(re.findall(calls, source)) <= extras
    assert "voxmill[" not in source  # which pip would look for on PyPI
    page = (ROOT / "docs/install.md").read_text("utf-8")
    assert [name for name in extras if f"| `{name}` |" not in page] == []


@pytest.mark.parametrize("extra", PROJECT["project"]["optional-dependencies"])
def test_the_advice_installs_an_extras_own_requirements_into_this_python(extra):
    command = shlex.split(re.search("`(.*)`", how_to_install(extra))[1])
    assert command[:4] == [sys.executable, "-m", "pip", "install"]
    declared = PROJECT["project"]["optional-dependencies"][extra]
    assert set(map(Requirement, command[4:])) == set(map(Requirement, declared))


def test_the_advice_for_an_extra_that_the_metadata_lacks_is_to_use_a_clone():
    assert how_to_install("newer").endswith('-m pip install ".[newer]"`')
