"""The page on the format is enough to read a store."""

import io
import json

import numpy as np
import pyarrow as pa
import soundfile

import voxmill
from support import ROOT, assert_close, python

CODE = (ROOT / "docs/format.md").read_text("utf-8").split("```python\n")[1].split("```")[0]


def test_the_manuals_reader_gives_every_encoding(corpus, tmp_path):
    changes = {"features.audio.kind": "audio", "features.audio.stored_as": "flac"}
    chosen = voxmill.recipe("fastpitch", changes | {"features.mel.stored_as": "float16"})
    store = voxmill.prepare(corpus, tmp_path / "s", chosen)
    exec(CODE, scope := {})
    for number, row in enumerate(store):
        for name in ("tokens", "mel", "pitch"):
            values = scope["read"](store.path, name, number).to_numpy()
            assert_close(values.astype(row[name].dtype), row[name].ravel())
        flac = io.BytesIO(scope["read"](store.path, "audio", number))
        assert_close(soundfile.read(flac, dtype="float32")[0], row["audio"])


def test_it_finds_rows_in_every_block():
    path = ROOT / "tests/store/format2_samples/sections"
    exec(CODE, scope := {})
    for number, row in enumerate(voxmill.open(path)):
        assert scope["read"](path, "tokens", number).to_pylist() == row["tokens"].tolist()
        flac = io.BytesIO(scope["read"](path, "audio", number))
        assert_close(soundfile.read(flac, dtype="float32")[0], row["audio"])


def test_it_reads_the_released_store_without_voxmill_or_numpy():
    path = ROOT / "tests/store/format1/store"
    barred = "import sys; sys.modules['voxmill'] = None\n"
    if int(pa.__version__.partition(".")[0]) >= 18:  # before, it needs NumPy
        barred += "sys.modules['numpy'] = None\n"
    said = python("-c", f"{barred}{CODE}\nprint(read(sys.argv[1], 'mel', 1).to_pylist())", path)
    assert_close(np.float32(json.loads(said.stdout)), voxmill.open(path)[1]["mel"].ravel())
