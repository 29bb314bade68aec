"""ESPnet's data folders, with archives that kaldiio writes."""

import numpy as np
import pytest
from clip_samples import CLIPS, RATE, heard, listed

from support import write_list
from voxmill._corpus import read_corpus

kaldiio = pytest.importorskip("kaldiio")


def archive(folder, entries, **options):
    folder.mkdir(parents=True, exist_ok=True)
    scp = str(folder / "wav.scp")
    kaldiio.save_ark(str(folder / "data_wav.ark"), entries, scp=scp, append=True, **options)


def test_an_archive_may_hold_any_kind_of_clip(tmp_path):
    for number, kind in enumerate(["flac", "wav", "nist"]):
        entry = {f"u{number}": (CLIPS[number], RATE)}
        archive(tmp_path, entry, write_function="soundfile", write_kwargs={"format": kind})
    archive(tmp_path, {"u3": (RATE, (CLIPS[3] * 32768).astype(np.int16))})
    assert heard(tmp_path) == [0, 1, 2, 3]
    with (tmp_path / "data_wav.ark").open("r+b") as file:
        file.truncate(100)
    assert all("is cut short" in each for each in heard(tmp_path))


def test_arrays_take_their_rate_from_utt2fs(tmp_path):
    arrays = {"a": CLIPS[0], "b": (CLIPS[1] * 32768).astype(np.int16)}
    archive(tmp_path, arrays, write_function="numpy")
    assert all("add a file utt2fs" in each for each in heard(tmp_path))
    write_list(tmp_path, [f"{key} {RATE}" for key in arrays], "utt2fs")
    assert heard(tmp_path) == [0, 1]


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_and_features_are_refused(tmp_path):
    trap = Touch(tmp_path / "ran")
    archive(tmp_path, {"b": np.array([trap])}, write_function="numpy")
    archive(tmp_path, {"a": trap}, write_function="pickle")
    archive(tmp_path, {"c": np.zeros((9, 4), "f4")})
    write_list(tmp_path, [f"b {RATE}"], "utt2fs")
    causes = ["allow_pickle", "a pickle", "a matrix"]
    for cause, said in zip(causes, heard(tmp_path), strict=True):
        assert cause in said
    assert not trap.path.exists()


def test_a_dump_is_read_once_without_the_clips_that_espnet_left_out(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    raw = tmp_path.relative_to(tmp_path) / "dump/raw"
    for name, numbers in {"org/train_nodev": [0, 1, 2], "org/train_dev": [3], "test": [4]}.items():
        job = raw / name / "data/format.1"
        archive(job, {f"u{n}": (CLIPS[n], RATE) for n in numbers}, write_function="soundfile")
        lines = (job / "wav.scp").read_text().splitlines()
        copies = {name: lines, f"{name}/split2/1": lines, name.removeprefix("org/"): lines[:2]}
        for place, own in copies.items():
            (raw / place).mkdir(parents=True, exist_ok=True)
            write_list(raw / place, own, "wav.scp")
            write_list(raw / place, [f"{line[:2]} mill" for line in own], "text")
    monkeypatch.chdir(tmp_path.parent)
    for corpus in (tmp_path, tmp_path / raw):
        rows = zip(listed(corpus, "split"), heard(corpus), strict=True)
        assert {n: split for (split,), n in rows} == {0: "train", 1: "train", 3: "valid", 4: "test"}
    assert sorted(heard(tmp_path / raw / "org")) == [0, 1, 2, 3]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    understood = dict(read_corpus(tmp_path / raw).understood)["test/wav.scp"]
    assert understood.keys() == {"audio", "text", "split"}
