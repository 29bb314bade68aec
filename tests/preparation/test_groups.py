"""Rows go through each feature in small groups, which changes no result."""

import numpy as np
import pytest
import soundfile

import voxmill
from support import contents, make_corpus
from voxmill._audio.clips import ClipReader
from voxmill._features.evaluator import Evaluator
from voxmill._preparation import worker

CLIPS = 40


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Among good clips, one cannot be read and one is too short for a frame."""
    folder = tmp_path_factory.mktemp("clips")
    make_corpus(folder, CLIPS)
    files = sorted((folder / "wavs").iterdir())
    files[3].write_bytes(b"not audio")
    soundfile.write(files[17], np.full(9, 0.1), 22050)
    return folder


@pytest.fixture
def waiting(monkeypatch):
    """The lengths of the clips that were decoded between one feature's step and the next."""
    groups, decode, compute = [[]], ClipReader.decode, Evaluator.compute

    def record(reader, clip):
        samples, rate = decode(reader, clip)
        groups[-1].append(len(samples))
        return samples, rate

    monkeypatch.setattr(ClipReader, "decode", record)
    monkeypatch.setattr(Evaluator, "compute", lambda *given: groups.append([]) or compute(*given))
    return groups


def test_a_bad_row_costs_its_group_nothing(clips, tmp_path, monkeypatch, waiting):
    grouped = voxmill.prepare(clips, tmp_path / "grouped", "fastpitch", jobs=1)
    assert 1 < max(map(len, waiting)) <= worker._GROUP_ROWS
    monkeypatch.setattr(worker, "_GROUP_ROWS", 1)
    single = voxmill.prepare(clips, tmp_path / "single", "fastpitch", jobs=1)
    assert (len(grouped), grouped.rejected) == (CLIPS - 2, single.rejected)
    assert contents(grouped) == contents(single)


def test_a_group_ends_at_a_limit_on_samples(clips, tmp_path, monkeypatch, waiting):
    monkeypatch.setattr(worker, "_GROUP_SAMPLES", 20_000)
    voxmill.prepare(clips, tmp_path / "s", "fastpitch", jobs=1)
    assert 0 < max(sum(group[:-1]) for group in waiting) < 20_000


@pytest.mark.parametrize(
    "overrides",
    [
        {"features.size": voxmill.feature(shape=())(lambda samples: len(samples))},
        {"features.audio.kind": "audio"},
    ],
    ids=["function", "stored clips"],
)
def test_slow_or_large_rows_go_one_by_one(clips, tmp_path, waiting, overrides):
    voxmill.prepare(clips, tmp_path / "s", voxmill.recipe("fastpitch", overrides), jobs=1)
    assert max(map(len, waiting)) == 1
