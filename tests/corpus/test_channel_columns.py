"""Each side of a call goes with its own transcript."""

import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import voxmill
from support import assert_close, write_list, write_manifest
from voxmill._audio.clips import ClipReader, clips_of
from voxmill._corpus import read_corpus

CALL = np.random.default_rng(0).integers(-9000, 9000, (8000, 2)).astype(np.int16)
SOUNDS = {"left": CALL[:, 0] / 32768, "right": CALL[:, 1] / 32768, "mean": CALL.mean(1) / 32768}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    for name in ("call", "other"):
        soundfile.write(folder / f"{name}.wav", CALL, 16000)
    soundfile.write(folder / "mono.wav", CALL[:, 1], 16000)
    return folder


def heard(source, **options):
    """Name the sound that each row has, or give its problem."""
    corpus = read_corpus(source, **options)
    problems, found = corpus.problems(needs_text=False), []
    for row, clip in enumerate(clips_of(corpus.table)):
        if row in problems:
            found.append(problems[row])
            continue
        samples, _ = ClipReader(corpus.root).decode(clip)
        found += [name for name, sound in SOUNDS.items() if np.array_equal(samples, sound)]
    return found


def listing(folder, values, column="channel", files=None, name="list.csv"):
    pairs = zip(files or ["call"] * len(values), values, strict=True)
    lines = [f"u{name}{n};{file}.wav;{value};Hello." for n, (file, value) in enumerate(pairs)]
    return write_list(folder, [f"id;path;{column};text", *lines], name)


@pytest.mark.parametrize(
    "values", ["0 1", "1 2", "A B", "a b", "left RIGHT", "L R", "0.0 1.0", "ch1 ch2", "01 02"]
)
def test_a_channel_is_read_as_people_write_it(folder, values):
    assert heard(listing(folder, [*values.split(), ""], "Channel")) == ["left", "right", "mean"]


def test_both_sides_are_stored_under_ids_of_their_own(folder):
    write_list(folder, ["path,channel,text", "call.wav,A,Hello?", "call.wav,B,Hi."])
    store = voxmill.prepare(folder / "metadata.csv", folder.parent / "store", "kaldi-fbank")
    assert store.ids == ["call", "call-B"]
    for row, side in zip(store.ids, ("left", "right"), strict=True):
        assert_close(store[row]["mel"], store.recipe.extract(SOUNDS[side], 16000)["mel"])


@pytest.mark.parametrize("times", ["", "0,0.25"])
def test_a_side_keeps_its_id_in_any_order_and_among_namesakes(folder, times):
    (folder / "more").mkdir()
    (folder / "other.wav").rename(folder / "more/call.wav")
    lines = [f"{d}call.wav,{side},{d}{side},{times}" for d in ("", "more/") for side in "AB"]
    meanings = []
    for own in (lines, lines[::-1]):
        path = write_list(folder, ["path,channel,text,start,end", *own])
        store = voxmill.prepare(path, folder.parent / "store", "kaldi-fbank", strict=True)
        meanings.append(dict(zip(store.ids, store.table["text"].to_pylist(), strict=True)))
    assert meanings[0] == meanings[1]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("1 1", "line 2.*from 0 or from 1"),
        ("2 2", "line 2.*a count"),
        ("0 1 2", "line 4.*from 1.*line 2 has 0"),
        ("agent customer", "line 3.*'customer'.*'agent'"),
    ],
)
def test_what_the_evidence_leaves_open_is_refused(folder, values, cause):
    with pytest.raises(voxmill.DataError, match=f"{cause}.*A for the first"):
        read_corpus(listing(folder, values.split()))
    assert set(heard(listing(folder, values.split(), "renamed"))) == {"mean"}


def test_lists_that_are_named_apart_number_apart(folder):
    lists = [listing(folder, [0, 1], name="a.csv"), listing(folder, [1, 2], name="b.csv")]
    assert heard(lists) == ["left", "right"] * 2


@pytest.mark.parametrize(
    ("column", "values", "files", "sounds"),
    [
        ("channel", ["TED", "TED", "A"], ["call", "call", "other"], ["mean"] * 3),
        ("channel", ["TED", "BBC News"], ["call", "other"], ["mean"] * 2),
        ("channel", [7, 13], ["call", "other"], ["mean"] * 2),
        ("channels", [2, 2], ["call", "other"], ["mean"] * 2),
        ("channel", [2, 1], ["call", "mono"], ["mean", "right"]),
        ("channel", ["stereo", "mono"], ["call", "mono"], ["mean", "right"]),
        ("channel", ["B"], ["mono"], ["right"]),
        ("channel", [1], ["mono"], ["right"]),
    ],
)
def test_names_counts_and_notes_choose_nothing(folder, column, values, files, sounds):
    path = listing(folder, values, column, files)
    assert heard(path) == sounds
    assert "audio_channel" not in read_corpus(path).table.column_names


def test_a_channel_that_the_audio_lacks_is_that_rows_problem(folder):
    path = listing(folder, ["A", "B", "C", "B", "what"], files=["call"] * 3 + ["mono", "call"])
    found = heard(path)
    assert found[:2] == ["left", "right"]
    assert all("is not one channel of its audio" in problem for problem in found[2:])


def test_nemos_selector_counts_from_0(folder):
    rows = (
        {"id": str(n), "audio_filepath": "call.wav", "channel_selector": value}
        for n, value in enumerate([1, [1], "average", [0, 1], None])
    )
    assert heard(write_manifest(folder / "m.json", rows)) == ["right"] * 2 + ["mean"] * 3


def test_tables_archives_and_rows_have_channels_too(folder):
    data = (folder / "call.wav").read_bytes()
    for audio in (str(folder / "call.wav"), data, (CALL, 16000)):
        assert heard([{"audio": audio, "channel": n} for n in (1, 0)]) == ["right", "left"]
    for audio, channels in (("call.wav", [2, 1]), (data, [[1], [0]])):
        pq.write_table(pa.table({"audio": [audio] * 2, "channel": channels}), folder / "a.parquet")
        assert heard(folder / "a.parquet") == ["right", "left"]
    (folder / "call.json").write_text(json.dumps({"channel": "B"}))
    with tarfile.open(folder / "a.tar", "w") as archive:
        for name in ("call.wav", "call.json"):
            archive.add(folder / name, name)
    assert heard(folder / "a.tar") == ["right"]


@pytest.mark.parametrize("sides", ["AB", "12"])
@pytest.mark.parametrize("segments", [False, True])
def test_kaldis_sides_choose_unless_wav_scp_has(folder, sides, segments):
    recordings = [
        ("call.wav", 0, "left"),
        ("call.wav", 1, "right"),
        ("cat call.wav |", 1, "right"),
        ("cat call.wav | tee /dev/null |", 1, "right"),
        ("mono.wav", 1, "right"),
        ("sph2pipe -f wav -p -c 2 call.wav |", 1, "right"),
        ("sox call.wav -t wav - remix 2 |", 0, "right"),
        ("sox call.wav -t wav -c 1 - |", 1, "mean"),
    ]
    write_list(folder, [f"r{n} {each[0]}" for n, each in enumerate(recordings)], "wav.scp")
    lines = [f"r{n} call {sides[each[1]]}" for n, each in enumerate(recordings)]
    write_list(folder, lines, "reco2file_and_channel")
    if segments:
        write_list(folder, [f"u{n} r{n} 0 0.5" for n in range(len(recordings))], "segments")
    assert heard(folder / "wav.scp", run_commands=True) == [each[2] for each in recordings]


def test_lhotses_recording_may_have_only_one_of_its_files_channels(folder):
    source = {"type": "file", "channels": [0, 1], "source": "call.wav"}
    recording = {"id": "r", "sources": [source], "sampling_rate": 16000, "duration": 0.5}
    path = write_manifest(folder / "recordings.jsonl", [recording | {"channel_ids": [1]}])
    assert heard(path) == ["right"]
