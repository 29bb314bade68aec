"""A Parquet export names spans of the corpus's files, and holds clips that are cut already."""

import shutil

import numpy as np
import pytest
import soundfile

import voxmill
from support import assert_close, voice


@pytest.mark.parametrize("source", ["files", "gone", "chosen"])
def test_an_export_is_read_from_its_files_or_else_from_its_whole_clips(tmp_path, source):
    (corpus := tmp_path / "corpus").mkdir()
    samples = np.stack([voice(n, 64000, 16000) for n in range(2)], axis=1)
    samples[:12000] = 0
    soundfile.write(corpus / "long.wav", samples, 16000)
    spans = [(0.2, 2), (2, 4), (0.02, 1.5)]
    same = {"audio": corpus / "long.wav", "text": "mill", "channel": "B"}
    rows = [{"id": f"u{n}", "start": a, "end": b} | same for n, (a, b) in enumerate(spans)]
    trimmed = voxmill.prepare(rows, tmp_path / "s", voxmill.recipe("audio", {"audio.trim": True}))
    expected = voxmill.prepare(rows, tmp_path / "t", "audio") if source == "files" else trimmed
    voxmill.export(trimmed, tmp_path / "out", "parquet")
    if source == "gone":
        shutil.rmtree(corpus)
    column = {"audio": "audio_clip"} if source == "chosen" else None
    again = voxmill.prepare(tmp_path / "out", tmp_path / "again", "audio", column=column)
    for found, row in zip(again, expected, strict=True):
        assert found["id"] == row["id"]
        assert_close(found["audio"], row["audio"])
