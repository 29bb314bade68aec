"""`CharactorMelDataset`, in real TensorFlow."""

import json
import shutil

import numpy as np
import pytest

import voxmill
from support import assert_close, four_clips, make_corpus, python, reference, write_list
from voxmill.compat.tensorflow_tts import CharactorMelDataset

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A store of 10 clips by 2 speakers, with 40 bins."""
    folder = tmp_path_factory.mktemp("small")
    lines = [line.split("|") for line in make_corpus(folder / "c", 10)]
    listed = [f"wavs/{name}.wav|{text}|{n % 2}" for n, (name, text) in enumerate(lines)]
    recipe = voxmill.recipe("tacotron2", {"features.mel.bins": 40})
    return voxmill.prepare(write_list(folder / "c", listed, "all.txt"), folder / "s", recipe)


@pytest.fixture
def dump(small, tmp_path):
    voxmill.export(small, tmp_path / "dump", "tensorflow-tts")
    return tmp_path / "dump"


def batches(root, batch_size=4, create=None, **arguments):
    dataset = CharactorMelDataset("ljspeech", root, **arguments)
    return list(dataset.create(batch_size=batch_size, **(create or {})).as_numpy_iterator())


def order(dataset):
    return [name.decode() for batch in dataset for name in batch["utt_ids"].numpy()]


@pytest.mark.parametrize("source", ["dump", "mapped", "durations", "imported", "prepared"])
def test_every_reference_batch(tf, tmp_path, source):
    root, arrays = reference("dump", "tacotron2"), reference("batches.npz", "tacotron2")
    if source == "imported":
        root = voxmill.import_store(root, tmp_path / "s").path
    elif source == "prepared":
        recipe = voxmill.recipe(
            "tacotron2", {"features.durations": {"enabled": True, "folder": root}}
        )
        root = voxmill.prepare(four_clips(tmp_path / "c"), tmp_path / "s", recipe)
    cases = json.loads(reference("batches.json", "tacotron2").read_text())
    assert len(cases) == 13
    for case in cases:
        settings = dict(case["settings"])
        create = {
            key: settings.pop(key) for key in ("batch_size", "drop_remainder") if key in settings
        }
        create["map_fn"] = (lambda item: item) if source == "mapped" else None
        settings["mel_query"] = f"*-{settings.pop('mel')}-feats.npy"
        if settings.pop("attention") == "fal":
            settings["align_query"] = (
                "*-durations.npy" if source == "durations" else "*-alignment.npy"
            )
        if "error" in case:
            with pytest.raises(voxmill.UsageError, match="pass reduce_masks=True"):
                CharactorMelDataset("ljspeech", root, **settings, reduce_masks=False)
            continue
        dataset = CharactorMelDataset("ljspeech", root, **settings, reduce_masks=False)
        assert (dataset.max_char_length, dataset.max_mel_length) == (
            case["max_char_length"],
            case["max_mel_length"],
        )
        made = dataset.create(**create)
        assert isinstance(made, tf.data.Dataset)
        assert len(made) == len(case["batches"])
        for batch, wanted in zip(made.as_numpy_iterator(), case["batches"], strict=True):
            assert list(batch) == list(wanted)
            assert (
                batch.pop("utt_ids").astype(str).tolist()
                == arrays[wanted["utt_ids"]["key"]].tolist()
            )
            for key, found in batch.items():
                tolerance = 2e-5 if (source, key) == ("prepared", "mel_gts") else 1e-6
                assert_close(found, arrays[wanted[key]["key"]], tolerance)


@pytest.mark.parametrize("fixed", [False, True])
def test_one_mask_works_like_many_and_comes_at_the_decoders_rate(fixed):
    """TensorFlowTTS fails on one mask alone, and its masks ignore the reduction factor."""
    root = reference("dump", "tacotron2") / "valid"
    mask = np.load(root / "alignments/LJ001-0008-alignment.npy")
    (batch,) = batches(
        root, 1, align_query="*-alignment.npy", reduction_factor=3, use_fixed_shapes=fixed
    )
    assert batch["mel_gts"].shape[1] == 156
    grouped = np.pad(mask, [(0, 0), (0, 2)], constant_values=1).reshape(-1, 52, 3)
    assert_close(batch["g_attentions"][0], grouped.min(axis=2))


def test_a_store_its_splits_and_its_dump_agree_with_the_real_width_and_speakers(small, dump):
    """TensorFlowTTS pads every mel to 80 bins, and its speaker is always 0."""
    for root, own in (
        (dump, small),
        (dump / "train", small.path / "train"),
        (dump / "valid", small.splits["valid"]),
    ):
        keep = {"drop_remainder": False}
        for from_dump, batch in zip(batches(root, 4, keep), batches(own, 4, keep), strict=True):
            names = batch["utt_ids"].astype(str)
            assert batch["speaker_ids"].tolist() == [int(name[-1]) % 2 for name in names]
            assert batch["mel_gts"].shape[2] == 40
            np.testing.assert_equal(batch, {key: from_dump[key] for key in batch})
    for path in list(dump.rglob("clip*")):
        path.rename(path.with_name(f"{int(path.name[6]) % 2}_{path.name}"))
    assert batches(dump / "train", 9)[0]["speaker_ids"].tolist() == [0] * 4 + [1] * 5


def test_unpaired_and_bad_files_are_named_at_once(dump):
    """TensorFlowTTS pairs files by their sort order, and meets a bad one in mid-epoch."""
    mel = dump / "train/norm-feats/clip002-norm-feats.npy"
    moved = mel.rename(mel.with_name("zebra-norm-feats.npy"))
    with pytest.raises(
        voxmill.DataError,
        match=r"ids.npy' file for 1 utterance \(zebra\).*feats.npy' file .*\(clip002\)",
    ):
        batches(dump)
    moved.rename(mel).write_bytes(mel.read_bytes()[:200])
    with pytest.raises(voxmill.DataError, match=r"clip002-norm-feats.npy cannot be loaded"):
        batches(dump)
    np.save(mel, np.zeros((9, 80)))
    with pytest.raises(voxmill.DataError, match=r"clip002-norm-feats.npy has the shape \(9, 80\)"):
        batches(dump)
    with pytest.raises(voxmill.DataError, match=r"No file below .* matches '\*-mels.npy'"):
        batches(dump, mel_query="*-mels.npy")


def test_load_functions_and_map_fn_decide_the_contents(tf, small, dump):
    """TensorFlowTTS ignores the load functions, and fails on int64 ids."""
    plain = batches(dump)[0]
    for path in list(dump.rglob("*-ids.npy")):
        np.savetxt(path.with_suffix(".txt"), np.load(path))
        np.save(path, np.load(path).astype(np.int64))
    assert_close(batches(dump)[0]["input_ids"], plain["input_ids"])
    halved = {"mel_load_fn": lambda file: np.load(file)[::2, :8]}
    for root, ids in (
        (dump, {"charactor_query": "*-ids.txt", "charactor_load_fn": np.loadtxt}),
        (small, {}),
    ):
        batch = batches(root, **halved, **ids)[0]
        assert_close(batch["mel_gts"], plain["mel_gts"][:, ::2, :8])
        assert_close(batch["input_ids"], plain["input_ids"])

    def shift(item):
        return item | {"mel_gts": item["mel_gts"] + 1, "stop": tf.ones(item["mel_lengths"])}

    batch = batches(dump, create={"map_fn": shift}, mel_pad_value=-4)[0]
    assert_close(batch["stop"].sum(axis=1), np.float32(plain["mel_lengths"]))
    assert_close(
        batch["mel_gts"], np.where(batch["stop"][..., None], plain["mel_gts"] + 1, np.float32(-4))
    )


@pytest.fixture(params=["in TensorFlow", "in Python"])
def cached(request, monkeypatch):
    """Items are cached in one of two places, by the size of a batch."""
    if request.param == "in Python":
        monkeypatch.setattr("voxmill.compat.tensorflow_tts._WORTH_A_CALL", 0)


@pytest.mark.usefixtures("cached")
@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("align_query", ["", "*-durations.npy"])
def test_caching_changes_no_batch_and_no_order(tf, small, dump, fixed, align_query):
    for row in small:
        np.save(dump / f"{row['id']}-durations.npy", [1, row["mel_length"] - 1])
    options = {"use_fixed_shapes": fixed, "reduction_factor": 2, "mel_pad_value": -4.0}
    dataset = CharactorMelDataset("ljspeech", dump, align_query=align_query, **options)

    def epochs(allow_cache):
        tf.random.set_seed(3)
        made = dataset.create(allow_cache, 4, True, drop_remainder=False)
        return made.element_spec, [list(made.as_numpy_iterator()) for _ in range(3)]

    (spec, found), (wanted_spec, wanted) = epochs(True), epochs(False)
    assert spec == wanted_spec
    np.testing.assert_equal(found, wanted)


@pytest.mark.usefixtures("cached")
def test_caching_and_shuffling(tf, dump):
    dataset = CharactorMelDataset("ljspeech", dump)
    tf.random.set_seed(1)
    shuffled = dataset.create(True, 5, True)
    first, second = order(shuffled), order(shuffled)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(dataset.utt_ids)
    tf.random.set_seed(1)
    fixed = dataset.create(batch_size=5, is_shuffle=True, reshuffle_each_iteration=False)
    assert order(fixed) == order(fixed) != dataset.utt_ids
    shutil.rmtree(dump)
    assert len(order(shuffled)) == 10


def test_what_is_dropped_is_reported(dump, caplog):
    """TensorFlowTTS drops clips silently, counts those it drops, and trains on unlisted ones."""
    np.save(
        dump / "train_utt_ids.npy",
        [n for n in np.load(dump / "train_utt_ids.npy") if n != "clip002"],
    )
    (dump / "train/raw-f0").mkdir()
    np.save(dump / "train/raw-f0/clip002-raw-f0.npy", np.zeros(9))
    lengths = CharactorMelDataset("ljspeech", dump).mel_lengths
    assert "pitch or energy is 0 throughout: clip002" in caplog.text
    dataset = CharactorMelDataset("ljspeech", dump, mel_length_threshold=min(lengths))
    assert (len(lengths), dataset.get_len_dataset(), len(dataset.create(batch_size=3))) == (9, 8, 2)
    assert "leaves out 1 of 9 utterances" in caplog.text
    assert "drops 2 of 8 utterances" in caplog.text
    assert not list(dataset.create(batch_size=9))
    assert "there is no batch at all" in caplog.text


def test_a_subclass_can_use_the_hooks(tf, dump):
    class Some(CharactorMelDataset):
        def get_args(self):
            return [self.utt_ids[:3][::-1]]

    dataset = Some("ljspeech", dump)
    assert order(dataset.create()) == dataset.utt_ids[2::-1]
    types = dataset.get_output_dtypes()
    entries = tf.data.Dataset.from_generator(dataset.generator, types, args=dataset.get_args())
    assert next(iter(entries))["mel_files"].numpy().decode() == dataset.mel_files[2]


def test_norm_feats_are_normalised_once_whatever_the_store_holds(small, dump, tmp_path):
    wanted = batches(dump)[0]["mel_gts"]
    plain = voxmill.import_store(dump, tmp_path / "plain", {"features.mel.normalise": False})
    for split in ("train", "valid"):
        shutil.rmtree(dump / split / "raw-feats")
    scaled = voxmill.import_store(dump, tmp_path / "scaled")
    for store in (plain, scaled):
        for function in (np.load, lambda file: np.load(file) + 0):
            assert_close(batches(store, mel_load_fn=function)[0]["mel_gts"], wanted)
    with pytest.raises(voxmill.UsageError, match=r"answers to '\*-raw-feats.npy'"):
        batches(scaled, mel_query="*-raw-feats.npy")


@pytest.mark.parametrize("excess", [-1, 1])
def test_durations_must_add_up_to_the_frames(small, dump, excess):
    for row in small:
        np.save(dump / f"{row['id']}-durations.npy", [1, row["mel_length"] - 1])
    frames = small["clip002"]["mel_length"]
    np.save(dump / "clip002-durations.npy", [1 + excess, frames - 1])
    with pytest.raises(
        voxmill.DataError, match=f"clip002-durations.npy add up to {frames + excess} "
    ):
        CharactorMelDataset("ljspeech", dump, align_query="*-durations.npy", reduction_factor=7)


MIRRORED = """
import sys
import tensorflow as tf
from voxmill.compat.tensorflow_tts import CharactorMelDataset

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
for fixed in (False, True):
    source = CharactorMelDataset("ljspeech", sys.argv[1], use_fixed_shapes=fixed)
    dataset = source.create(allow_cache=True, batch_size=4, is_shuffle=True, drop_remainder=fixed)
    shared = strategy.experimental_distribute_dataset(dataset)
    with strategy.scope():
        level = tf.Variable(5.0, aggregation=tf.VariableAggregation.MEAN)

    def learn(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((batch["mel_gts"] - level) ** 2)
        level.assign_sub(0.2 * tape.gradient(loss, level))
        return batch["utt_ids"]

    @tf.function(input_signature=[shared.element_spec])
    def step(batch):
        return strategy.experimental_local_results(strategy.run(learn, (batch,)))

    for epoch in range(3):
        seen = [[len(part), *part.numpy()] for batch in shared for part in step(batch)]
        assert len({name for part in seen for name in part[1:]}) == (8 if fixed else 10)
        assert [part[0] for part in seen] == ([2] * 4 if fixed else [2] * 4 + [1] * 2), seen
    assert abs(level.numpy()) < 1
"""


def test_training_under_a_mirrored_strategy(small):
    python("-c", MIRRORED, small.path)
