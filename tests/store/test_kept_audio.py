"""Audio that is kept as its clips' files, or linked to. Its values are those of `plain`."""

import gzip
import io
import itertools
import json
import pickle
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import xxhash

import voxmill
from support import (
    add_clip,
    assert_close,
    batches_of,
    contents,
    files_of,
    shared,
    voice,
    write_list,
    write_manifest,
)
from voxmill._audio.clips import CLIP_COLUMNS, Clip
from voxmill._store.links import refuse_unlinkable
from voxmill._store.store import view_of

KEPT = ["auto", "source", "link"]
ON_THE_FLY = {"features.mel.stored": False}
CONDITIONED = {
    "audio.rate": 16000,
    "audio.trim": True,
    "audio.trim_db": 3,
    "audio.loudness": -23,
    "features.audio.gain": 0.5,
    "features.audio.whole_frames_of": "mel",
}


def prepare(corpus, folder, stored_as, changes=None, name=None):
    own = {"batch.crop_frames": 4, "features.audio.stored_as": stored_as}
    chosen = voxmill.recipe("hifigan", own | (changes or {}))
    return voxmill.prepare(corpus, folder / (name or stored_as), chosen, strict=True)


def stored_rows(store):
    tables = view_of(store).snapshot.tables
    places = zip(*tables.places("audio", np.arange(len(store))), strict=True)
    return [(store.path / tables.shard(n).path).read_bytes()[at:][:size] for n, at, size in places]


def write_shards(folder, count=12):
    """Write two tar files of FLAC, in WebDataset's layout."""
    folder.mkdir()
    for shard in range(2):
        with tarfile.open(folder / f"shard-{shard}.tar", "w") as archive:
            for number in range(shard, count, 2):
                file = io.BytesIO()
                soundfile.write(file, voice(number, 3000 + 301 * number), 22050, format="FLAC")
                for ending, data in {"flac": file.getvalue(), "txt": b"the mill"}.items():
                    header = tarfile.TarInfo(f"u{number}.{ending}")
                    header.size = len(data)
                    archive.addfile(header, io.BytesIO(data))
    return folder


@pytest.mark.parametrize("changes", [{}, ON_THE_FLY, CONDITIONED, {"audio.rate": 48000}])
def test_rows_batches_and_crops_are_those_of_plain(corpus, tmp_path, changes):
    plain = prepare(corpus, tmp_path, "plain", changes)
    for stored_as in KEPT:
        store = pickle.loads(pickle.dumps(prepare(corpus, tmp_path, stored_as, changes)))
        assert contents(store) == contents(plain)
        assert not store[0]["audio"].flags.writeable
        for options in ({"short_clips": "pad"}, {"crop": False}):
            assert batches_of(store, **options) == batches_of(plain, **options)
        assert voxmill.verify(store.path).ok


def test_by_default_a_row_is_its_file_or_its_floats_whichever_is_smaller(corpus, tmp_path):
    soundfile.write(corpus / "wavs/clip001.wav", voice(1, 5000), 22050, "DOUBLE")
    soundfile.write(corpus / "wavs/clip000.wav", voice(0, 5001), 22050, format="FLAC")
    with (corpus / "wavs/clip000.wav").open("ab") as file:  # so the floats after it are unaligned
        file.write(b"" if file.tell() % 4 else b"\0")
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("audio", {"audio.rate": 22050}))
    files = [(corpus / row["audio_file"]).read_bytes() for row in store]
    assert stored_rows(store) == [files[0], voice(1, 5000).tobytes(), *files[2:]]
    assert stored_rows(prepare(corpus, tmp_path, "source")) == files
    assert stored_rows(prepare(corpus, tmp_path, "link")) == [b""] * 12
    shutil.rmtree(corpus)
    assert store[1]["audio"].flags.aligned
    for row, data in zip(store, files, strict=True):
        assert_close(row["audio"], soundfile.read(io.BytesIO(data), dtype="float32")[0])


def test_every_format_gives_the_samples_that_prepare_saw(tmp_path):
    pytest.importorskip("av")
    files = sorted(shared("corpora/formats/made").iterdir())
    rows = [{"id": file.name, "audio": str(file)} for file in files]
    plain = contents(prepare(rows, tmp_path, "plain"))
    for stored_as in KEPT:
        assert contents(prepare(rows, tmp_path, stored_as)) == plain
    assert stored_rows(voxmill.open(tmp_path / "source")) == [f.read_bytes() for f in files]


@pytest.mark.parametrize("channel", [None, 1])
def test_spans_and_channels_are_kept_without_loss(tmp_path, channel):
    stereo = np.stack([voice(0, 16000, 16000), voice(1, 16000, 16000)], 1)
    for name, kind in {"a": "PCM_16", "b": "FLOAT"}.items():
        soundfile.write(tmp_path / f"{name}.wav", stereo, 16000, kind)
    cuts = [{}, {"offset": 0.25, "duration": 0.5}, {"offset": 0, "duration": 1}]
    rows = [
        {"id": f"{name}{n}", "audio_filepath": f"{name}.wav"} | cut
        for name in "ab"
        for n, cut in enumerate(cuts)
    ]
    listing, changes = tmp_path / "list.jsonl", {"audio.channel": channel}
    write_manifest(listing, rows)
    plain = contents(prepare(listing, tmp_path, "plain", changes))
    for stored_as in KEPT:
        assert contents(prepare(listing, tmp_path, stored_as, changes)) == plain
    kept = [soundfile.info(io.BytesIO(r)) for r in stored_rows(voxmill.open(tmp_path / "source"))]
    assert [(each.format, each.channels, each.frames) for each in kept] == [
        *[("WAV", 2, 16000), ("FLAC", 1, 8000), ("WAV", 2, 16000)],
        *[("WAV", 2, 16000), ("WAV", 1, 8000), ("WAV", 2, 16000)],
    ]


def test_a_store_changes_its_encoding_and_keeps_its_identity(corpus, tmp_path):
    first = prepare(corpus, tmp_path, "plain", name="s")
    expected, shards = contents(first), files_of(first.path / "features")
    assert contents(prepare(corpus, tmp_path, "auto", name="s")) == expected
    assert files_of(first.path / "features") == shards  # plain rows serve as they are
    for stored_as in ["link", "source", "plain", "link", "auto", "plain"]:
        store = prepare(corpus, tmp_path, stored_as, name="s")
        assert view_of(store).identity == view_of(first).identity
        del store
        voxmill.clean(tmp_path / "s")
        store = voxmill.open(tmp_path / "s")
        assert contents(store) == expected
        if stored_as != "auto":
            assert stored_rows(store) == stored_rows(prepare(corpus, tmp_path, stored_as))


@pytest.mark.parametrize("stored_as", KEPT)
def test_cleaning_keeps_the_rows_that_are_left(corpus, tmp_path, stored_as):
    twin = {"features.twin.kind": "audio", "features.twin.stored_as": "plain"}
    prepare(corpus, tmp_path, stored_as, twin)
    write_list(corpus, (corpus / "metadata.csv").read_text().splitlines()[::3])
    rows = stored_rows(prepare(corpus, tmp_path, stored_as, twin))
    voxmill.clean(tmp_path / stored_as)
    store = voxmill.open(tmp_path / stored_as)
    assert stored_rows(store) == rows
    assert contents(store) == contents(prepare(corpus, tmp_path, "plain", twin))


def test_stores_of_different_encodings_mix(corpus, tmp_path):
    mixed = voxmill.mix([prepare(corpus, tmp_path, each) for each in ["plain", *KEPT]])
    assert batches_of(mixed) == batches_of(voxmill.mix([voxmill.open(tmp_path / "plain")] * 4))


def test_a_recipe_that_was_saved_with_plain_audio_fits_a_default_store(corpus, tmp_path):
    plain, store = (prepare(corpus, tmp_path, each) for each in ("plain", "auto"))
    assert batches_of(voxmill.mix([store], recipe=plain.recipe)) == batches_of(voxmill.mix([plain]))


@pytest.mark.parametrize("stored_as", KEPT)
def test_a_later_feature_is_made_from_the_audio(corpus, tmp_path, stored_as):
    @voxmill.feature(shape=(), batch_size=4)
    def peak(audio):
        return [np.abs(each).max() for each in audio]

    for name in ("later", "later", "at once"):
        changes = {"features.peak": peak} if (tmp_path / "later").exists() else {}
        store = prepare(corpus, tmp_path, stored_as, changes, name)
        assert not changes or all(row["peak"] == np.abs(row["audio"]).max() for row in store)
    assert stored_rows(store) == stored_rows(voxmill.open(tmp_path / "later"))


def test_a_later_releases_setting_is_refused_if_it_changed_the_samples(corpus, tmp_path):
    store = prepare(corpus, tmp_path, "source")
    path, tree = (
        store.path / "manifest.json",
        json.loads((store.path / "manifest.json").read_text()),
    )

    def reopened():
        sealed = json.dumps(tree | {"checksum": ""}, sort_keys=True).encode()
        path.write_text(json.dumps(tree | {"checksum": xxhash.xxh3_128_hexdigest(sealed)}))
        return voxmill.open(store.path)

    tree["recipe"]["audio"]["denoise"] = False
    assert_close(reopened()[0]["audio"], store[0]["audio"])
    tree["recipe"]["audio"]["denoise"] = True
    tree["features"]["audio"]["fingerprint"] = "0" * 16
    with pytest.raises(voxmill.UsageError, match=r"audio from its clips.*audio\.denoise"):
        reopened()[0]["audio"]


@pytest.mark.parametrize("stored_as", ["source", "link"])
def test_a_resampler_that_gives_another_length_is_named(corpus, tmp_path, monkeypatch, stored_as):
    store = prepare(corpus, tmp_path, stored_as, {"audio.rate": 16000})
    monkeypatch.setattr("voxmill._audio.decoding.resample", lambda samples, *_: samples)
    with pytest.raises(voxmill.DataError, match=r"'clip000'.*prepare counted.*stored_as=plain"):
        store[0]["audio"]


def test_samples_from_a_column_are_not_a_clip():
    supplied = {"features.audio.from_column": "wave_file"}
    with pytest.raises(voxmill.UsageError, match=r"stored_as is link.*Use plain"):
        voxmill.recipe("hifigan", supplied | {"features.audio.stored_as": "link"})


def test_links_into_tar_files_shuffle_and_resume_as_plain_does(tmp_path):
    shards = write_shards(tmp_path / "shards")
    plain, linked = (prepare(shards, tmp_path, each, ON_THE_FLY) for each in ("plain", "link"))
    expected = list(voxmill.Loader(plain, 2, seed=3))
    stopped, resumed = voxmill.Loader(linked, 2, seed=3), voxmill.Loader(linked, 2, seed=3)
    found = list(itertools.islice(stopped, 2))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    np.testing.assert_equal([*found, *resumed], expected)


def test_a_changed_or_missing_source_is_named(corpus, tmp_path):
    store = prepare(corpus, tmp_path, "link")
    before = contents(store)
    assert voxmill.verify(store.path).ok
    add_clip(corpus, "clip002", 99, len(store[2]["audio"]))
    (corpus / "wavs/clip005.wav").rename(tmp_path / "aside")
    with pytest.raises(voxmill.DataError, match=r"'clip002'.*wavs/clip002\.wav, which has changed"):
        store[2]["audio"]
    with pytest.raises(
        voxmill.DataError, match=r"'clip005'.*wavs/clip005\.wav.* is missing.*root="
    ):
        batches_of(store[3:])
    found = [(each.file, each.utterances) for each in voxmill.verify(store.path).damaged]
    assert found == [(f"{corpus}/wavs/{name}.wav", [name]) for name in ("clip002", "clip005")]
    add_clip(corpus, "clip002", 2)
    (tmp_path / "aside").rename(corpus / "wavs/clip005.wav")
    assert contents(voxmill.open(store.path, root=corpus.rename(tmp_path / "moved"))) == before


def test_a_changed_archive_is_named_and_preparing_again_mends_the_links(tmp_path):
    shards = write_shards(tmp_path / "shards")
    store = prepare(shards, tmp_path, "link")
    expected = store["u3"]["audio"]
    with tarfile.open(shards / "shard-1.tar") as old:
        members = [(each, old.extractfile(each).read()) for each in old]
    with tarfile.open(shards / "shard-1.tar", "w") as new:
        for header, data in members[2:]:
            new.addfile(header, io.BytesIO(data))
    with pytest.raises(
        voxmill.DataError, match=r"'u3'.*u3\.flac in .*shard-1\.tar, which has chan"
    ):
        store["u3"]["audio"]
    assert_close(prepare(shards, tmp_path, "link")["u3"]["audio"], expected)


def test_an_archive_that_is_gzipped_under_another_name_is_refused(tmp_path):
    shards = write_shards(tmp_path / "shards")
    (shards / "shard-1.tar").write_bytes(gzip.compress((shards / "shard-1.tar").read_bytes()))
    with pytest.raises(voxmill.UsageError, match=r"shard-1\.tar is gzipped.*stored_as=source"):
        prepare(shards, tmp_path, "link")
    assert len(prepare(shards, tmp_path, "source")) == 12


@pytest.mark.parametrize(
    ("clip", "reason"),
    [
        (Clip(command="cat a.wav"), "from a command"),
        (Clip("spool.tar", None, "a.wav", 512, 100), "in memory"),
        (Clip("a.tar.gz", None, "a.wav", 512, 100), "gzipped"),
        (Clip("a.parquet", None, "audio", 3), "Parquet"),
        (Clip("a.wav", start=119, end=121), "over 120 s"),
    ],
)
def test_what_cannot_be_read_in_place_is_refused(clip, reason):
    good = [Clip("a.wav"), Clip("a.tar", None, "a.wav", 512, 100), Clip("a.wav", start=1, end=120)]
    table = pa.table(list(map(list, zip(*good, clip, strict=True))), CLIP_COLUMNS)
    refuse_unlinkable(table[:3], "line {}".format, "spool.tar")
    refuse_unlinkable(table[:1].select(["audio_file"]), "line {}".format)
    with pytest.raises(voxmill.UsageError, match=f"^line 3: .*{reason}.*stored_as=source"):
        refuse_unlinkable(table, "line {}".format, "spool.tar")


@pytest.mark.heavy
@pytest.mark.parametrize("in_archives", [False, True])
def test_a_corpus_in_a_bucket_is_read_in_place(corpus, tmp_path, bucket, in_archives):
    from voxmill._storage.paths import as_path

    local, remote = write_shards(tmp_path / "t") if in_archives else corpus, as_path(f"{bucket}/c")
    files = sorted(each.relative_to(local) for each in local.rglob("*") if each.is_file())
    for name in files:
        remote.service.write((remote / name).key, (local / name).read_bytes())
    expected = batches_of(prepare(local, tmp_path, "plain", ON_THE_FLY))
    assert batches_of(prepare(remote, as_path(bucket), "source", ON_THE_FLY)) == expected
    store = prepare(remote, tmp_path, "link", ON_THE_FLY)
    assert batches_of(store) == expected
    last = remote / files[-1]
    last.service.write(last.key, (local / files[-1]).read_bytes()[:1000])
    with pytest.raises(voxmill.DataError, match=f"{last}, which has changed"):
        batches_of(store)
    last.service.remove(last.key)
    with pytest.raises(voxmill.DataError, match=f"{last}, which cannot be fetched"):
        batches_of(store)
