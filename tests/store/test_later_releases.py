"""A store that a later release wrote is read as far as it is understood, and no further."""

import json
import pickle
import shutil

import pytest
import xxhash

import voxmill
from support import batches_of, contents, make_corpus, voice, write_list

SAMPLES = voice(0, 8000)
STORED = ["tokens", "mel", "pitch", "energy"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Return a store of a recipe, which is prepared once."""
    folder, stores = tmp_path_factory.mktemp("later"), {}
    lines = make_corpus(folder / "corpus", 5)
    text = write_list(folder, [line.split("|")[1] for line in lines], "text.txt")

    def store(name="fastpitch", **changes):
        if name not in stores:
            source, chosen = text if name == "lm" else folder / "corpus", name.partition("+")[0]
            stores[name] = voxmill.prepare(source, folder / name, voxmill.recipe(chosen, changes))
        return stores[name]

    return store


@pytest.fixture
def later(tmp_path):
    """Return a copy of a store with changes to its manifest, sealed as the format's page says."""

    def change(store, changes):
        folder = shutil.copytree(store.path, tmp_path / "s")
        tree = json.loads((folder / "manifest.json").read_text())
        for key, value in changes.items():
            *tables, last = key.split(".")
            table = tree
            for name in tables:
                table = table[int(name)] if name.isdigit() else table.setdefault(name, {})
            table[last] = value
        sealed = json.dumps(tree | {"checksum": ""}, sort_keys=True).encode()
        tree["checksum"] = xxhash.xxh3_128_hexdigest(sealed)
        (folder / "manifest.json").write_text(json.dumps(tree))
        return pickle.loads(pickle.dumps(voxmill.open(folder)))

    return change


def tasks(store, right):
    """Name the tasks that are refused, with their messages. The others must be done right."""
    refused = {}
    for name, task in {
        "encode": lambda each: each.recipe.encode("the mill"),
        "extract": lambda each: {k: v.tobytes() for k, v in extracted(each).items()},
        "prior": lambda each: (each[0]["prior"].tobytes(), batches_of(each, fields=["prior"])),
    }.items():
        try:
            assert task(store) == task(right)
        except voxmill.UsageError as error:
            refused[name] = str(error)
    return refused


def extracted(store):
    return pickle.loads(pickle.dumps(store.recipe)).extract(SAMPLES, 22050)


@pytest.mark.parametrize(
    ("key", "refused"),
    [
        ("corpus.new", ""),
        ("batch.new", ""),
        ("augment.new", ""),
        ("corpus.statistics", ""),
        ("audio.new", "extract"),
        ("audio.trim_pad_mode", "extract"),
        ("text.new", "encode"),
        ("text.front_end", "encode"),
        ("text.symbols", "encode"),
        ("features.tokens.new", "encode"),
        ("features.mel.new", "extract"),
        ("features.mel.window", "extract"),
        ("features.pitch.new", "extract"),
        ("features.pitch.kind", "extract"),
        ("features.energy.kind", "extract"),
        ("features.mel.kind", "extract"),
        ("features.tokens.kind", "encode extract prior"),
        ("features.prior.new", "prior"),
        ("features.prior.kind", "extract prior"),
        ("new", "encode extract"),
    ],
)
def test_stored_features_are_read_and_what_needs_the_unknown_is_refused(
    made, later, tmp_path, key, refused
):
    right = made()
    store = later(right, {f"recipe.{key}": "novel"})
    assert batches_of(store, fields=STORED) == batches_of(right, fields=STORED)
    assert all(store[1][name].tobytes() == right[1][name].tobytes() for name in STORED)
    assert ("prior" in store[0]) == ("prior" in batches_of(store)[0]) == ("prior" not in refused)
    messages = tasks(store, right)
    assert set(messages) == set(refused.split())
    assert all(key in message for message in messages.values())
    assert store.recipe[key] == "novel"
    store.recipe.save(tmp_path / "saved.toml")
    for recipe in (store.recipe, tmp_path / "saved.toml"):
        with pytest.raises(voxmill.UsageError, match=key):
            voxmill.prepare(right.path.parent / "corpus", store.path, recipe)


def test_exports_and_audits_need_to_know_how_the_features_were_made(made, later, tmp_path):
    store = later(made(), {"recipe.audio.new": 1})
    with pytest.raises(voxmill.UsageError, match=r"audio\.new"):
        voxmill.export(store, tmp_path / "out", "kaldi")
    with pytest.raises(voxmill.UsageError, match=r"audio\.new"):
        voxmill.audit(store)


def test_unknown_keys_of_the_manifest_are_ignored_by_all_but_clean(made, later):
    store = later(made(), {"new": {"name": "ab"}, "features.mel.new": 1, "tables.index.0.new": 1})
    assert (contents(store), tasks(store, made())) == (contents(made()), {})
    assert voxmill.verify(store.path).ok
    with pytest.raises(voxmill.UsageError, match="the key new"):
        voxmill.clean(store.path)


def test_such_a_store_is_described_cleaned_and_prepared_with_a_known_recipe(cli, made, later):
    store = later(made(), {"recipe.features.mel.new": 1, "recipe.features.other.kind": "novel"})
    assert "features.mel.new" in cli("info", store.path).err
    voxmill.clean(store.path)
    assert contents(voxmill.open(store.path)) == contents(made())
    again = voxmill.prepare(made().path.parent / "corpus", store.path, "fastpitch")
    assert again.recipe == made().recipe


@pytest.mark.parametrize("key", ["features.pitch.encoding", "features.pitch.dtype"])
def test_an_unknown_encoding_loses_only_its_feature(made, later, key):
    store = later(made(), {key: "novel"})
    assert batches_of(store, fields=["mel"]) == batches_of(made(), fields=["mel"])
    assert "pitch" not in dict(store[0])
    with pytest.raises(voxmill.UsageError, match="novel"):
        store[0]["pitch"]


def test_an_unknown_way_to_normalise_leaves_the_raw_rows(made, later):
    store = later(made(), {"recipe.features.pitch.normalise": "novel"})
    assert contents(store) == contents(made())
    with pytest.raises(voxmill.UsageError, match=r"pitch\.normalise='novel'"):
        voxmill.Loader(store, 2)


@pytest.mark.parametrize("key", ["features.mel.new", "audio.new", "text.new"])
def test_features_made_on_the_fly_need_their_own_settings(made, later, key):
    right = made("kaldi-fbank+", **{"features.mel.stored": False})
    store = later(right, {f"recipe.{key}": 1})
    assert batches_of(store, fields=["audio"]) == batches_of(right, fields=["audio"])
    if key == "text.new":
        assert batches_of(store) == batches_of(right)
        return
    for task in (lambda: store[0]["mel"], lambda: voxmill.Loader(store, 2, fields=["mel"])):
        with pytest.raises(voxmill.UsageError, match=key):
            task()


def test_silence_is_not_computed_for_a_spectrogram_that_an_unknown_setting_changed(made, later):
    changes = {"features.mel.pad_to_seconds": 1}
    right = made("whisper+", **changes)
    store = later(right, {"recipe.audio.rate": 8000, "recipe.features.mel.new": 1})
    assert store[0]["mel"].tobytes() == right[0]["mel"].tobytes()
    with pytest.raises(voxmill.UsageError, match=r"mel\.new"):
        voxmill.Loader(store, 2, fields=["mel"])


@pytest.mark.parametrize("key", ["text.new", "text.front_end"])
def test_plain_text_is_read_too(made, later, key):
    right = made("lm", **{"text.vocabulary_size": 26})
    store = later(right, {f"recipe.{key}": "novel"})
    assert batches_of(store, fields=["tokens"]) == batches_of(right, fields=["tokens"])
    with pytest.raises(voxmill.UsageError, match=key):
        store.recipe.decode([3])


@pytest.mark.parametrize("key", ["batch.crop_frames", "features.mel.hop", "augment.speed"])
def test_no_crop_or_augmentation_is_made_with_an_unknown_value(made, later, key):
    right = made("hifigan", **{"batch.crop_frames": 4})
    store, plain = later(right, {f"recipe.{key}": "novel"}), {"crop": False, "augment": False}
    assert batches_of(store, **plain) == batches_of(right, **plain)
    with pytest.raises(voxmill.UsageError, match=key):
        voxmill.Loader(store, 2)


def test_a_budget_in_seconds_needs_the_frames_of_a_known_kind(made, later):
    store = later(made("kaldi-fbank"), {"recipe.features.mel.kind": "novel"})
    with pytest.raises(voxmill.UsageError, match="Cannot tell a feature's frames"):
        voxmill.Loader(store, max_seconds=2)
