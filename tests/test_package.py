"""What a published package says of itself."""

import re

import voxmill
from support import ROOT


def test_the_version_is_the_changelogs_newest():
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert re.search(r"^## (\d\S*)", changelog, re.M)[1] == voxmill.__version__
