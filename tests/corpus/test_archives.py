"""WebDataset's shards, other tar files of clips, and NeMo's tarred sets."""

import io
import json
import tarfile
from contextlib import closing

import numpy as np
import pytest
import soundfile

import voxmill
from support import write_manifest
from voxmill._audio.clips import ClipReader, clips_of
from voxmill._corpus import read_corpus

RATE = 16000


def ramp(level, samples=1600):
    """Audio whose first sample says which clip it is, and where in it."""
    return (level + np.arange(samples)).astype(np.int16)


def encoded(level, samples=1600, kind="FLAC"):
    file = io.BytesIO()
    soundfile.write(file, ramp(level, samples), RATE, format=kind)
    return file.getvalue()


def put_tar(path, members):
    """A number stands for the clip that starts at that level, and a dictionary for JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, value in members.items() if isinstance(members, dict) else members:
            data = encoded(value) if isinstance(value, int) else value
            data = json.dumps(data) if isinstance(data, dict) else data
            data = data.encode() if isinstance(data, str) else data
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def read(path, *columns, **options):
    """Return each good row's first sample and columns, and the other rows' problems."""
    corpus = read_corpus(path, **options)
    problems = corpus.problems(needs_text=False)
    table = corpus.table.take(corpus.rows_without(problems))
    rows = []
    with closing(ClipReader(corpus.root)) as reader:
        for row, clip in zip(table.to_pylist(), clips_of(table), strict=True):
            samples = reader.decode(clip)[0]
            row["length"] = len(samples)
            rows.append((round(samples[0] * 32768), *(row.get(name) for name in columns)))
    return rows, list(problems.values())


@pytest.mark.heavy
def test_what_webdataset_writes_is_read_as_it_reads_it(tmp_path):
    import webdataset

    with webdataset.ShardWriter(str(tmp_path / "%d.tar"), maxcount=2, verbose=0) as shards:
        for n in range(5):
            fields = {"audio.flac": encoded(n), "text.txt": f"Say {n}.", "speaker.txt": f"s{n % 2}"}
            fields |= {"notes.txt": "Loud.", "cls": n, "meta.json": {"snr": n / 2}}
            shards.write({"__key__": f"v1.0/s{n}", "mel.npy": np.zeros(3)} | fields)
    expected = [
        (
            soundfile.read(io.BytesIO(each["audio.flac"]), dtype="int16")[0][0],
            each["__key__"].rpartition("/")[2],
            *(each[name].decode() for name in ("text.txt", "speaker.txt", "notes.txt", "cls")),
            json.loads(each["meta.json"])["snr"],
        )
        for each in webdataset.WebDataset(str(tmp_path / "{0..2}.tar"), shardshuffle=False)
    ]
    assert len(expected) == 5
    assert read(tmp_path, "id", "text", "speaker", "notes", "cls", "snr") == (expected, [])


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"s.audio.flac": 1, "s.text.txt": "A"}, [(1, "s", "A")]),
        ({"s.audio.flac": 1, "s.txt": "A"}, [(1, "s.audio", "A")]),
        ({"s.audio.flac": 1, "s.audio.json": {"n": 1}, "s.text.txt": "A"}, [(1, "s", "A")]),
        (
            {"s.flac": 1, "s.speaker.txt": "Ann", "s.notes.txt": "It was a loud day."},
            [(1, "s", None)],
        ),
        ({"s.flac": 1, "s.txt": "A\n", "s.json": {"text": "A"}}, [(1, "s", "A")]),
        ({"s.wav": 1, "s.wav.txt": "A", "._s.wav": "junk", "README.txt": "B"}, [(1, "s", "A")]),
        ({"a.1.wav": 1, "a.2.wav": 2}, [(1, "a.1", None), (2, "a.2", None)]),
        (
            {"a.1.wav": 1, "a.2.wav": 2, "a.3.wav": 3, "a.2.txt": "B", "a.1.txt": "A"},
            [(1, "a.1", "A"), (2, "a.2", "B"), (3, "a.3", None)],
        ),
        (
            {"a.wav": 1, "a.txt": "A", "a.b.wav": 2, "a.b.json": {"n": 1}},
            [(1, "a", "A"), (2, "a.b", None)],
        ),
        (
            [("s.wav", 1), ("s.txt", "A"), ("s.wav", 2), ("s.txt", "B")],
            [(1, "s", "A"), (2, "s~2", "B")],
        ),
    ],
)
def test_each_clip_gets_its_own_text_and_no_other(tmp_path, members, expected):
    assert read(put_tar(tmp_path / "a.tar", members), "id", "text") == (expected, [])


@pytest.mark.parametrize(
    ("members", "option", "expected"),
    [
        ({"s.noisy.flac": 1, "s.clean.flac": 2, "s.txt": "A"}, "audio=clean.flac", (2, "s", "A")),
        ({"s.flac": 1, "s.ref.flac": 2, "s.txt": "A"}, "audio=flac", (1, "s", "A")),
        ({"s.wav": 1, "s.flac": 2, "s.txt": "A"}, "audio=flac", (2, "s", "A")),
        ({"s.wav": 1, "s.txt": "A", "s.text.txt": "B"}, "text=text.txt", (1, "s", "B")),
        ({"s.wav": 1, "s.txt": "A", "s.json": {"text": "B"}}, "text=json.text", (1, "s", "B")),
    ],
)
def test_a_doubt_is_refused_with_the_option_that_settles_it(tmp_path, members, option, expected):
    path = put_tar(tmp_path / "a.tar", members)
    with pytest.raises(voxmill.UsageError, match=f"the sample s has several .* --column {option}"):
        read_corpus(path)
    assert read(path, "id", "text", column=option) == ([expected], [])


def test_any_field_may_be_given_a_role(tmp_path):
    members = {"s.audio": 1, "s.en.txt": "A", "s.de.txt": "B", "s.who": "Zoë".encode("cp1252")}
    path = put_tar(tmp_path / "a.tar", members)
    options = {"column": ["audio=audio", "text=de.txt", "speaker=who"], "encoding": "cp1252"}
    assert read(path, "text", "speaker", "en", **options) == ([(1, "B", "Zoë", "A")], [])
    with pytest.raises(voxmill.UsageError, match="no audio field 'mic'"):
        read_corpus(path, column="audio=mic")


@pytest.mark.parametrize("own", [{}, {"id": "0"}, {"id": 7}])
def test_keys_that_restart_in_each_shard_lose_no_row(tmp_path, own):
    for n in (1, 2):
        put_tar(tmp_path / f"{n}.tar", {"0.audio.flac": n, "0.meta.json": own | {"text": f"T{n}"}})
    assert read(tmp_path, "text") == ([(1, "T1"), (2, "T2")], [])


@pytest.mark.parametrize(("kept", "lost"), [("a", "b"), ("a.1", "a.2")])
def test_a_sample_without_its_audio_is_rejected(tmp_path, kept, lost):
    path = put_tar(tmp_path / "a.tar", {f"{kept}.wav": 1, f"{kept}.txt": "A", f"{lost}.txt": "B"})
    rows, [problem] = read(path, "text")
    assert rows == [(1, "A")]
    assert f"{lost} has no audio" in problem


def test_a_hard_link_is_a_clip(tmp_path):
    (tmp_path / "a.flac").write_bytes(encoded(1))
    (tmp_path / "b.flac").hardlink_to(tmp_path / "a.flac")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("a.flac", "b.flac"):
            archive.add(tmp_path / name, name)
    assert read(tmp_path / "a.tar", "id") == ([(1, "a"), (1, "b")], [])


WHOLE = "tarred_audio_manifest.json"


def put_nemo(folder, shards, forms=("whole", "sharded")):
    """Write a tarred set from each shard's members and entries."""
    (folder / "sharded_manifests").mkdir(parents=True)
    everything = []
    for n, (members, entries) in enumerate(shards):
        put_tar(folder / f"audio_{n}.tar", members)
        entries = [
            {"audio_filepath": name, "duration": 0.1, "text": text, "shard_id": n} | dict(*more)
            for name, text, *more in entries
        ]
        everything += entries
        if "sharded" in forms:
            write_manifest(folder / f"sharded_manifests/manifest_{n}.json", entries)
    if "whole" in forms:
        write_manifest(folder / WHOLE, everything)
    return folder


def one_each(count, first=0):
    return [({f"_{n}.wav": n}, [(f"_{n}.wav", f"T{n}")]) for n in range(first, first + count)]


@pytest.mark.parametrize(
    ("forms", "named"),
    [
        (["whole", "sharded"], ""),
        (["whole"], ""),
        (["sharded"], ""),
        (["whole", "sharded"], WHOLE),
        (["whole", "sharded"], "sharded_manifests"),
    ],
)
def test_a_tarred_set_has_its_manifests_texts(tmp_path, caplog, forms, named):
    put_nemo(tmp_path, one_each(60), forms)
    assert read(tmp_path / named, "id", "text") == ([(n, f"_{n}", f"T{n}") for n in range(60)], [])
    assert not caplog.text


def test_one_shards_manifest_reads_that_shard(tmp_path, caplog):
    put_nemo(tmp_path, one_each(3))
    assert read(tmp_path / "sharded_manifests/manifest_1.json", "text") == ([(1, "T1")], [])
    assert not caplog.text


def test_buckets_and_splits_are_all_read(tmp_path):
    for n, folder in enumerate(["dev", "train/bucket1", "train/bucket2"]):
        put_nemo(tmp_path / folder, one_each(1, n))
    rows = [(0, "T0", "valid"), (1, "T1", "train"), (2, "T2", "train")]
    assert read(tmp_path, "text", "split") == (rows, [])


def test_the_last_version_of_a_set_that_was_added_to_is_read(tmp_path):
    put_nemo(tmp_path, one_each(2))
    lines = (tmp_path / WHOLE).read_text().splitlines(keepends=True)
    (tmp_path / WHOLE).rename(tmp_path / "tarred_audio_manifest_version_1.json")
    (tmp_path / WHOLE).write_text(lines[0])
    assert read(tmp_path) == ([(0,), (1,)], [])


def test_further_rows_of_a_member_are_segments_of_it(tmp_path):
    long = encoded(0, 8000)
    first = [("a.wav", "B", {"offset": 0.1}), ("a-sub1.wav", "A"), ("b-sub1.wav", "Own")]
    second = [("a.wav", "C", {"offset": 0.2}), ("a-sub1.wav", "D", {"offset": 0.3})]
    put_nemo(tmp_path, [({"a.wav": long, "b-sub1.wav": 7}, first), ({"a.flac": long}, second)])
    rows, problems = read(tmp_path, "text", "length")
    starts = [(1600, "B"), (0, "A"), (7, "Own"), (3200, "C"), (4800, "D")]
    assert (rows, problems) == ([(*each, 1600) for each in starts], [])


def test_names_that_restart_are_told_apart_by_shard(tmp_path):
    put_nemo(tmp_path, [({"a.wav": n}, [("a.wav", f"T{n}")]) for n in range(2)])
    assert read(tmp_path, "text") == ([(0, "T0"), (1, "T1")], [])
    write_manifest(tmp_path / WHOLE, [{"audio_filepath": "a.wav", "text": "T"}])
    assert "could be a.wav in audio_0.tar or a.wav in audio_1.tar" in read(tmp_path)[1][0]


def test_nothing_of_a_tarred_set_is_lost_in_silence(tmp_path, caplog):
    entries = [
        ("a.wav", "A", {"_skipme": ""}),
        ("b.wav", "B", {"_skipme": "noisy"}),
        ("x.wav", "X"),
    ]
    shards = [({"a.wav": 1, "b.wav": 2, "c.wav": 3}, entries), ({"x.wav": 4}, [("x.wav", "Y")])]
    put_nemo(tmp_path, shards + one_each(1))
    (tmp_path / "audio_2.tar").unlink()
    rows, problems = read(tmp_path, "text")
    assert rows == [(1, "A"), (4, "Y")]
    assert "'x.wav' is not in audio_0.tar" in problems[0]
    assert "its shard, 2, is missing" in problems[1]
    assert "1 row with _skipme" in caplog.text
    assert "1 clip in the tar files" in caplog.text
    assert "c.wav in audio_0.tar" in caplog.text


def test_a_manifest_that_was_edited_still_gives_its_texts(tmp_path):
    put_nemo(tmp_path, [({"a.wav": 1}, [("a.wav", "A", {"shard_id": 0.0})])], ["whole"])
    (tmp_path / WHOLE).write_text("# cleaned\n" + (tmp_path / WHOLE).read_text())
    rows, [problem] = read(tmp_path, "text")
    assert rows == [(1, "A")]
    assert "not JSON" in problem


def test_a_tarred_set_that_was_cut_short_says_so(tmp_path):
    put_nemo(tmp_path, [({"a.wav": 1, "b.wav": 2}, [("a.wav", "A"), ("b.wav", "B")])])
    with tarfile.open(path := tmp_path / "audio_0.tar") as archive:
        end = archive.getmember("b.wav").offset
    path.write_bytes(path.read_bytes()[:end])
    rows, [problem] = read(tmp_path, "text")
    assert rows == [(1, "A")]
    assert "audio_0.tar is cut short" in problem


def timed_shard(path, *times):
    """Each clip lasts four seconds, and its samples count on from -32000."""
    members = {}
    for n, own in enumerate(times):
        members |= {f"s{n}.flac": encoded(-32000, 4 * RATE), f"s{n}.json": {"text": "Hi."} | own}
    return put_tar(path, members)


@pytest.mark.parametrize(
    ("times", "column"),
    [
        ({"start": 1.0, "end": 2.0}, None),
        ({"offset": 1, "duration": 1}, None),
        ({"start_sample": RATE, "end_sample": 2 * RATE}, None),
        ({"a": 1000, "b": 2000}, ["start_ms=a", "end_ms=json.b"]),
    ],
)
def test_times_cut_a_sample_and_leave_its_id(tmp_path, times, column):
    timed_shard(tmp_path / "0.tar", times, times)
    timed_shard(tmp_path / "1.tar", times)
    expected = [(-16000, name, RATE) for name in ("0.tar/s0.flac", "s1", "1.tar/s0.flac")]
    assert read(tmp_path, "id", "length", column=column) == (expected, [])


@pytest.mark.parametrize("length", [4, 3.6, 4.1], ids=["exact", "padded", "rounded"])
@pytest.mark.parametrize(("unit", "scale"), [("", 1), ("_ms", 1000), ("_sample", RATE)])
def test_clips_with_their_sources_times_are_read_whole(tmp_path, length, unit, scale):
    spans = [(start * scale, (start + length) * scale) for start in (0.2, 3, 120)]
    timed_shard(tmp_path / "0.tar", *({f"start{unit}": a, f"end{unit}": b} for a, b in spans))
    expected = [(-32000, 4 * RATE, start) for start, _ in spans]
    assert read(tmp_path, "length", f"start{unit}") == (expected, [])


def test_a_wrong_time_does_not_keep_other_samples_from_being_cut(tmp_path):
    timed_shard(tmp_path / "0.tar", {"start": 1, "end": 2}, {"start": 9, "end": 12.5})
    rows, _ = read_corpus(tmp_path).table.select(["audio_start", "audio_end"]).to_pylist()
    assert rows == {"audio_start": 1, "audio_end": 2}
    whole = read(tmp_path, "length", column=["start=-", "end=-"])
    assert whole == ([(-32000, 4 * RATE)] * 2, [])
