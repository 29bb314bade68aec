"""Manifests and Shar that Lhotse writes, against the samples that it loads from them."""

import gzip
import json
import shutil
from contextlib import closing

import numpy as np
import pytest
import soundfile

import voxmill
from support import assert_close, voice
from voxmill._audio.clips import ClipReader, clips_of
from voxmill._corpus import read_corpus
from voxmill.dsp._resample import resample

pytestmark = pytest.mark.heavy

RATE = 16000
SPANS = {"a": (0.25, 0.5, 0), "b": (1.0, 0.75, 1), "c": (2.0, 0.5, [0, 1])}


@pytest.fixture
def lhotse():
    import lhotse

    return lhotse


@pytest.fixture
def recording(lhotse, tmp_path):
    """Three seconds of two voices, one on each channel."""
    samples = np.stack([voice(seed, 3 * RATE, RATE) for seed in (1, 2)], axis=1)
    (tmp_path / "audio").mkdir()
    soundfile.write(tmp_path / "audio/call.wav", samples, RATE)
    return lhotse.Recording.from_file(tmp_path / "audio/call.wav")


@pytest.fixture
def cut(lhotse, recording):
    said = [
        lhotse.SupervisionSegment(name, "call", *span, text=name.upper(), speaker=f"s{name}")
        for name, span in SPANS.items()
    ]
    return lhotse.MultiCut("call", 0, 3.0, [0, 1], said, recording=recording)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture(params=["manifest", "shar"])
def write(request, lhotse, out):
    def write(*cuts):
        if request.param == "shar":
            lhotse.CutSet(cuts).to_shar(out, {"recording": "wav"}, shard_size=1)
        else:
            lhotse.CutSet(cuts).to_file(out / "cuts.jsonl.gz")
        return out

    return write


def read(path, **options):
    """Return the good rows by id, with their samples and rate, and the others' problems."""
    corpus = read_corpus(path, **options)
    problems = corpus.problems(needs_text=False)
    table = corpus.table.take(corpus.rows_without(problems))
    with closing(ClipReader(corpus.root)) as reader:
        rows = {
            row["id"]: row | dict(zip(("samples", "rate"), reader.decode(clip), strict=True))
            for row, clip in zip(table.to_pylist(), clips_of(table), strict=True)
        }
    return rows, list(problems.values())


def spoken(recording, start, duration, channel):
    return recording.load_audio(channel, start, duration).mean(axis=0)


def assert_has_the_spans(found, recording):
    rows, problems = found
    assert (sorted(rows), problems) == ([*SPANS], [])
    for name, span in SPANS.items():
        assert (rows[name]["text"], rows[name]["recording"]) == (name.upper(), "call")
        assert_close(rows[name]["samples"], spoken(recording, *span))


@pytest.mark.parametrize(
    ("kind", "is_gzipped"), [("flac", True), ("wav", False), ("opus", True), ("original", True)]
)
def test_shar_has_the_samples_that_lhotse_loads(lhotse, cut, out, kind, is_gzipped):
    right = cut.to_mono()[1].truncate(offset=0.9, duration=1.0).perturb_volume(0.5)
    cuts = [
        cut.truncate(offset=0.125).with_id("v1.0/both"),
        right.map_supervisions(lambda each: lhotse.fastcopy(each, id="right")),
        cut.drop_supervisions().truncate(offset=2.5).with_id("unsaid"),
    ]
    lhotse.CutSet(cuts).to_shar(out, {"recording": kind}, shard_size=2)
    for path in () if is_gzipped else list(out.glob("*.gz")):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    rows, problems = read(out)
    assert (list(rows), problems) == ([*SPANS, "right", "unsaid"], [])
    for each in lhotse.CutSet.from_shar(in_dir=out):
        audio, channels = each.load_audio(), np.atleast_1d(each.channel)
        for said in each.supervisions or each.fill_supervision().supervisions:
            row = rows[said.id if each.supervisions else each.id]
            own = audio[np.isin(channels, said.channel)].mean(axis=0)
            assert_close(row["samples"], own[round(said.start * RATE) : round(said.end * RATE)])
            assert (row["text"], row["speaker"]) == (said.text, said.speaker or "default")
    assert list(read(next(out.glob("cuts.000001.*")))[0]) == ["unsaid"]


def test_shar_has_fields_in_other_files_and_cuts_with_no_audio(lhotse, cut, out):
    cuts = [cut.to_mono()[0].drop_supervisions().with_id(name) for name in "xyz"]
    for each in cuts:
        each.custom = {"transcript": f"Say {each.id}.", "score": 0.5}
        each.custom |= each.attach_tensor("codes", np.zeros(3)).custom
    cuts[2] = cuts[2].fill_supervision().map_supervisions(lambda s: lhotse.fastcopy(s, text="Z"))
    cuts[1].recording = None
    del cuts[2].custom["score"]
    fields = {"recording": "flac", "codes": "numpy", "transcript": "jsonl", "score": "jsonl"}
    lhotse.CutSet(cuts).to_shar(out, fields, shard_size=2)
    with lhotse.shar.JsonlShardWriter(f"{out}/score.%06d.jsonl.gz", 2) as later:
        later.write({"cut_id": "x", "score": 0.9})
        later.write_placeholder("y")
        later.write_placeholder("z")
    rows, [problem] = read(out)
    assert [(row["text"], row["score"]) for row in rows.values()] == [("Say x.", 0.9), ("Z", None)]
    assert "codes" not in rows["x"]
    assert "no recording" in problem
    assert read(out, column="text=transcript")[0]["z"]["text"] == "Say z."
    with pytest.raises(voxmill.UsageError, match="has 'words'"):
        read_corpus(out, column="text=words")


def test_shar_of_features_alone_has_only_the_cuts_whose_start_it_keeps(lhotse, cut, out):
    left = cut.to_mono()[0].drop_supervisions().with_id("whole")
    with lhotse.NumpyFilesWriter(out.parent / "features") as storage:
        left = left.compute_and_store_features(lhotse.Fbank(), storage)
    cuts = lhotse.CutSet([left, left.truncate(offset=1.0)])
    cuts.to_shar(out, {"features": "numpy"}, warn_unused_fields=False)
    rows, [problem] = read(out)
    assert list(rows) == ["whole"]
    assert "lost its start" in problem
    cuts.to_shar(out, {"features": "numpy", "recording": "flac"})
    assert [len(row["samples"]) for row in read(out)[0].values()] == [3 * RATE, 2 * RATE]


def test_a_shar_that_lacks_a_file_says_so(lhotse, cut, out, caplog):
    cuts = cut.trim_to_supervisions(keep_overlapping=False, keep_all_channels=True)
    cuts.to_shar(out, {"recording": "flac"}, shard_size=1)
    (out / "recording.000000.tar").unlink()
    (out / "cuts.000001.jsonl.gz").unlink()
    rows, [problem] = read(out)
    assert list(rows) == ["c"]
    assert "recording tar of its shard is missing" in problem
    assert "b.flac in recording.000001.tar" in caplog.text


def test_overlapping_and_repeated_cuts_give_each_supervision_once(cut, recording, write, caplog):
    windows = cut.cut_into_windows(1.3, hop=0.3)
    assert sum(len(each.supervisions) for each in windows) > 10
    whole = cut.trim_to_supervisions(keep_overlapping=False, keep_all_channels=True)
    assert_has_the_spans(read(write(*whole, *whole, *windows)), recording)
    assert_has_the_spans(read(write(*windows, *whole, *whole)), recording)
    assert not caplog.text


def test_a_supervision_that_sticks_out_is_whole_or_rejected(cut, recording, write, out):
    rows, problems = read(write(cut.truncate(offset=0.5, duration=1.75)))
    if (out / "cuts.jsonl.gz").exists():
        assert_has_the_spans((rows, problems), recording)
    else:
        assert list(rows) == ["b"]
        assert ["sticks out of its cut" in each for each in problems] == [True, True]


def test_one_id_with_other_audio_loses_no_row(lhotse, recording, write):
    said = [lhotse.SupervisionSegment("0", "call", 0, 1.0, 0, text="Yes.")]
    cuts = [lhotse.MonoCut("0", at, 1.0, 0, said, recording=recording) for at in (0, 1, 0, 2, 1)]
    rows, problems = read(write(*cuts))
    assert (list(rows), problems) == (["0", "0~2", "0~3"], [])
    for at, row in enumerate(rows.values()):
        assert_close(row["samples"], spoken(recording, at, 1.0, 0))


def test_ids_may_restart_in_each_split_and_a_repeat_is_held_out(lhotse, cut, out):
    lhotse.CutSet([cut]).to_file(out / "a_cuts_train.jsonl")
    cut.supervisions = [cut.supervisions[0], lhotse.fastcopy(cut.supervisions[1], start=0.5)]
    lhotse.CutSet([cut]).to_file(out / "b_cuts_test.jsonl")
    rows, problems = read(out)
    splits = {"a": "test", "b": "train", "c": "train", "b~2": "test"}
    assert ({name: row["split"] for name, row in rows.items()}, problems) == (splits, [])


def test_a_split_with_no_cuts_is_read_from_its_supervisions(lhotse, cut, recording, out):
    for split, said in (("train", cut.supervisions[:2]), ("dev", cut.supervisions[2:])):
        lhotse.SupervisionSet(said).to_file(out / f"supervisions_{split}.jsonl")
        lhotse.RecordingSet([recording]).to_file(out / f"recordings_{split}.jsonl")
    filtered = cut.filter_supervisions(lambda each: each.id == "a")
    lhotse.CutSet([filtered]).to_file(out / "cuts_train.jsonl")
    assert {name: row["split"] for name, row in read(out)[0].items()} == {
        "a": "train",
        "c": "valid",
    }


@pytest.mark.parametrize("rates", [[8000], [24000], [48000, 8000], [8000, 16000], [24000, 48000]])
def test_resampling_gives_what_lhotse_does(lhotse, cut, out, rates):
    """One tone is far below every cutoff, and the other between those of 8 and 16 kHz."""
    times = np.arange(3 * RATE) / RATE
    tones = 0.3 * (np.sin(2 * np.pi * 440 * times) + np.sin(2 * np.pi * 5500 * times))
    soundfile.write(cut.recording.sources[0].source, np.stack([tones, tones], axis=1), RATE)
    for rate in rates:
        cut = cut.resample(rate)
    lhotse.CutSet([cut]).to_file(out / "cuts.jsonl")
    row = read(out)[0]["b"]
    found = resample(row["samples"], row["rate"], rates[-1])
    assert_close(found[200:-200], spoken(cut.recording, *SPANS["b"])[200:-200], 0.003)


def test_every_other_change_of_audio_is_rejected_by_name(lhotse, cut, out):
    left = cut.to_mono()[0].filter_supervisions(lambda each: each.id == "a")
    elsewhere = lhotse.fastcopy(left, channel=1)
    changed = {
        "Speed": left.resample(8000).perturb_speed(1.1),
        "Tempo": left.perturb_tempo(1.1),
        "Volume": left.perturb_volume(2),
        "ReverbWithImpulseResponse": left.reverb_rir(left.recording, rir_channels=[0]),
        "MixedCut": left.pad(4.0),
        "its cut on [1]": elsewhere,
    }
    lhotse.CutSet(changed.values()).to_file(out / "cuts.jsonl")
    rows, problems = read(out)
    assert not rows
    assert all(name in problem for name, problem in zip(changed, problems, strict=True))


def test_custom_fields_replace_none_of_the_rows_own(cut, recording, write):
    cut.custom = {"text": "Of all three.", "channel_selector": 1, "topic": "mills"}
    cut.supervisions[0].language = "en"
    cut.supervisions[0].custom = {"id": 5, "recording": "r", "language": "x", "audio_start": 2.0}
    rows, problems = read(write(cut))
    assert_has_the_spans((rows, problems), recording)
    kept = {"topic": "mills", "language": "en", "corpus_language": "x", "corpus_recording": "r"}
    assert kept.items() <= {name: rows["a"][name] for name in kept}.items()


def test_word_times_start_with_the_row(lhotse, cut, write, out):
    item = lhotse.supervision.AlignmentItem
    words = [item("", 1.0, 0.25), item("één", 1.25, 0.25), item("two", 1.5, 0.25, 0.9)]
    cut.supervisions[1].alignment = {"word": words}
    cut.supervisions[0].alignment = {"word": [item("one", 0.375, 0.125)]}
    trimmed = cut.trim_to_supervisions(keep_overlapping=False, keep_all_channels=True)
    for cuts in ([cut], trimmed):
        rows = read(write(*cuts))[0]
        assert json.loads(rows["b"]["word_times"]) == [["één", 0.25, 0.5], ["two", 0.5, 0.75]]
        if cuts is trimmed and not (out / "cuts.jsonl.gz").exists():  # Shar has lost its start
            assert rows["a"]["word_times"] is None
            assert json.loads(rows["a"]["alignment"])["word"][0][:3] == ["one", 0.375, 0.125]
        else:
            assert json.loads(rows["a"]["word_times"]) == [["one", 0.125, 0.25]]


@pytest.mark.parametrize("form", ["cuts", "nested", "twins", "one"])
def test_many_shards_are_all_read(lhotse, recording, out, form):
    (out / "XL_split").mkdir()
    recordings = [lhotse.fastcopy(recording, id=f"r{n}") for n in range(60)]
    if form == "one":
        lhotse.RecordingSet(recordings).to_file(out / "recordings.jsonl")
    for n, each in enumerate(recordings):
        said = [lhotse.SupervisionSegment(f"u{n}", each.id, n / 40, 0.5, text="Hi.")]
        cuts = lhotse.CutSet([lhotse.fastcopy(each.to_cut(), supervisions=said)])
        if form in ("cuts", "nested"):
            cuts.to_file(out / ("XL_split" if n and form == "nested" else "") / f"XL.{n:02}.jsonl")
        else:
            lhotse.SupervisionSet(said).to_file(out / f"supervisions.{n:02}.jsonl.gz")
        if form == "twins":  # each was shuffled before it was split
            lhotse.RecordingSet([recordings[-n]]).to_file(out / f"recordings.{n:02}.jsonl.gz")
    rows, problems = read(out)
    assert (list(rows), problems) == ([f"u{n}" for n in range(60)], [])


def test_audio_and_shar_are_read_from_a_bucket(lhotse, cut, recording, out, s3_server, bucket):
    lhotse.CutSet([cut]).to_shar(out, {"recording": "flac"})
    for path in (*out.iterdir(), out.parent / "audio/call.wav"):
        s3_server.client().pipe(f"{bucket}/{path.parent.name}/{path.name}", path.read_bytes())
    assert_has_the_spans(read(f"{bucket}/out"), recording)
    source = lhotse.AudioSource("url", [0, 1], f"{bucket}/audio/call.wav")
    cut.recording = lhotse.fastcopy(recording, sources=[source])
    lhotse.CutSet([cut]).to_file(path := out / "remote.jsonl")
    assert_has_the_spans(read(path), recording)
    assert voxmill.prepare(path, out.parent / "store", "kaldi-fbank").ids == [*SPANS]


@pytest.mark.skipif(not shutil.which("sox"), reason="needs SoX")
@pytest.mark.parametrize("coding", ["PCM_16", "ULAW"])
def test_a_commands_output_is_resampled_too(lhotse, out, coding):
    soundfile.write(out / "a.wav", voice(0, RATE, RATE), RATE, coding)
    source = lhotse.AudioSource("command", [0], f"sox {out}/a.wav -r 24000 -t wav -")
    recording = lhotse.Recording("a", [source], 24000, 24000, 1.0).resample(8000)
    lhotse.RecordingSet([recording]).to_file(out / "recordings.jsonl")
    row = read(out / "recordings.jsonl", run_commands=True)[0]["a"]
    assert (row["rate"], len(row["samples"])) == (8000, recording.num_samples)
