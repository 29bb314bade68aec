"""Stored features are never paired with other audio than they were made from."""

import html
import io
import os
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import voxmill
from support import add_clip, voice, write_list, write_manifest
from voxmill._audit.page import html_of
from voxmill._storage.writing import is_vacant


def wave(seed, channels=1):
    samples = np.stack([voice(seed + 100 * n, 8000, 16000) for n in range(channels)], axis=1)
    soundfile.write(file := io.BytesIO(), samples, 16000, "PCM_16", format="WAV")
    return file.getvalue()


def files(folder, seeds):
    for name, seed in zip("abc", seeds, strict=True):
        (folder / f"{name}.wav").write_bytes(wave(seed))
    write_list(folder, [f"{name}.wav|mill" for name in "abc"], "list.txt")


def spans(folder, seeds):
    for name, seed in zip("abc", seeds, strict=True):
        (folder / f"{name}.wav").write_bytes(wave(seed))
    write_list(folder, [f"{name} {name}.wav" for name in "abc"], "wav.scp")
    write_list(folder, [f"{name} {name} 0.1 0.4" for name in "abc"], "segments")
    write_list(folder, [f"{name} mill" for name in "abc"], "text")


def channels(folder, seeds):
    for name, seed in zip("abc", seeds, strict=True):
        (folder / f"{name}.wav").write_bytes(wave(seed, 2))
    write_list(folder, [f"{name} sox {name}.wav -t wav - remix 2 |" for name in "abc"], "wav.scp")
    write_list(folder, [f"{name} mill" for name in "abc"], "text")


def members(folder, seeds):
    with tarfile.open(folder / "shard.tar", "w") as archive:
        for name, seed in zip("abc", seeds, strict=True):
            for ending, data in ((".wav", wave(seed)), (".txt", b"mill")):
                (member := tarfile.TarInfo(name + ending)).size = len(data)
                archive.addfile(member, io.BytesIO(data))


def cells(folder, seeds):
    audio = [{"bytes": wave(seed), "path": None} for seed in seeds]
    table = pa.table({"id": list("abc"), "audio": audio, "text": ["mill"] * 3})
    pq.write_table(table, folder / "all.parquet")


@pytest.mark.sweep
@pytest.mark.parametrize("layout", [files, spans, channels, members, cells])
@pytest.mark.parametrize("to", ["kaldi", "lhotse", "parquet", "deepspeech"])
def test_a_replaced_clip_of_the_same_length_is_refused_until_prepared(tmp_path, layout, to):
    (corpus := tmp_path / "corpus").mkdir()
    layout(corpus, [0, 1, 2])
    store = voxmill.prepare(corpus, tmp_path / "store", "deepspeech")
    layout(corpus, [0, 1, 2])
    voxmill.export(store, tmp_path / "rewritten", to)
    layout(corpus, [0, 9, 2])
    with pytest.raises(voxmill.DataError, match=r"of 'b' in .* has changed .* made\. Run"):
        voxmill.export(store.select([2, 1, 0]), tmp_path / "out", to)
    assert is_vacant(tmp_path / "out")
    voxmill.export(store.exclude(["b"]), tmp_path / "others", to)
    voxmill.export(voxmill.prepare(corpus, store.path, "deepspeech"), tmp_path / "out", to)


@pytest.mark.parametrize(("to", "recipe"), [("nemo", "nemo-fastpitch"), ("tensorflow-tts", None)])
def test_swapped_clips_are_named_whatever_their_times(corpus, tmp_path, to, recipe):
    clips = [corpus / f"wavs/{name}.wav" for name in ("clip004", "clip009")]
    for seed, clip in enumerate(clips):
        add_clip(corpus, clip.stem, seed, 6000)
    store = voxmill.prepare(corpus, tmp_path / "store", recipe or "tacotron2")
    for clip, data in [(a, b.read_bytes()) for a, b in (clips, clips[::-1])]:
        before = clip.stat()
        clip.write_bytes(data)
        os.utime(clip, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(voxmill.DataError, match=r"'clip004' .* 1 other \('clip009'\)"):
        voxmill.export(store, tmp_path / "out", to)


def test_features_from_files_are_checked_against_their_audio_too(tmp_path):
    files(tmp_path, [0, 1, 2])
    computed = voxmill.prepare(tmp_path / "list.txt", tmp_path / "computed", "kaldi-fbank")
    np.save(tmp_path / "mel.npy", computed[0]["mel"])
    rows = [{"audio_filepath": f"{n}.wav", "text": "mill", "mel_file": "mel.npy"} for n in "abc"]
    recipe = voxmill.recipe("kaldi-fbank", {"features.mel.from_column": "mel_file"})
    store = voxmill.prepare(write_manifest(tmp_path / "m.json", rows), tmp_path / "store", recipe)
    voxmill.export(store, tmp_path / "before", "kaldi")
    files(tmp_path, [0, 9, 2])
    with pytest.raises(voxmill.DataError, match=r"b\.wav has changed"):
        voxmill.export(store, tmp_path / "after", "kaldi")


@pytest.mark.usefixtures("small_shards")
def test_an_audit_and_a_notebook_do_not_take_a_new_clip_for_the_stored_one(corpus, tmp_path):
    store = voxmill.prepare(corpus, tmp_path / "store", "kaldi-fbank")
    add_clip(corpus, "clip007", 99)
    result = voxmill.audit(store, only="changed,unreadable")
    assert [(each["id"], each["check"]) for each in result.findings] == [("clip007", "changed")]
    assert result.ids == []
    assert "1 clip that changed" in voxmill.audit(store, only="clipped").notes[0]
    shown = [html.unescape(html_of(store[name])) for name in ("clip006", "clip007")]
    assert ["data:audio/" in page for page in shown] == [True, False]
    for n, name in enumerate(store.ids):
        add_clip(corpus, name, 200 + n)
    assert len(voxmill.audit(store, only="changed").findings) == 12
    store = voxmill.prepare(corpus, store.path, "kaldi-fbank")
    assert voxmill.audit(store, only="changed").findings == []
