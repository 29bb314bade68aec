"""Paths in the overrides that an export prints. Hydra 1.3 composes each of these to its path."""

import pytest

from voxmill._exchange.nemo import _for_hydra


@pytest.mark.parametrize(
    ("path", "written"),
    [
        ("/data/out", "/data/out"),
        ("/data/out\\", r'"/data/out\\"'),
        (r"/a\b c", r'"/a\b c"'),
        (r'/a\"b"', r'"/a\\\"b\""'),
        (r"/${a}\${b}", r'"/\${a}\\\${b}"'),
    ],
)
def test_backslashes_are_doubled_only_where_they_would_escape(path, written):
    assert _for_hydra(path) == written
