"""The iterators, in real MXNet 1.9.1."""

import configparser
import json
import random
from pathlib import Path

import numpy as np
import pytest
import soundfile

import voxmill
from support import (
    assert_close,
    json_lines,
    python,
    reference,
    speech_manifest,
    voice,
    write_manifest,
)
from voxmill.compat import mxnet_speech as speech

pytestmark = pytest.mark.upstream


@pytest.fixture(autouse=True)
def mx(tmp_path, monkeypatch):
    import mxnet

    monkeypatch.chdir(tmp_path)
    speech.LabelUtil.getInstance.cache_clear()
    return mxnet


def expected(name):
    return reference(name, "deepspeech")


def iterator(generator, batch_size, buckets=None, states=(), pairs=False, **options):
    sizes = (
        generator.get_max_label_length("train", pairs),
        list(states),
        generator.get_max_seq_length("train"),
    )
    arguments = (generator.count, generator, batch_size, *sizes, 161, 1)
    if buckets is None:
        return speech.STTIter(*arguments, is_bi_graphemes=pairs, **options)
    return speech.BucketSTTIter(*arguments, is_bi_graphemes=pairs, buckets=buckets, **options)


def plain(value):
    return json.loads(json.dumps(value))


@pytest.mark.parametrize("subclassed", [False, True])
def test_every_reference_batch(mx, monkeypatch, subclassed):
    class Own(speech.DataGenerator):
        def normalize(self, feature):
            return super().normalize(feature)

    monkeypatch.chdir(expected(""))
    arrays, cases = expected("batches.npz"), json.loads(expected("batches.json").read_text())
    assert len(cases) == 4
    for case in cases:
        settings, generator = (
            case["settings"],
            (Own if subclassed else speech.DataGenerator)("", ""),
        )
        generator.load_train_data("train.json", 16)
        generator.load_validation_data("val.json", 16)
        generator.get_meta_from_file(np.loadtxt("lj4_feats_mean"), np.loadtxt("lj4_feats_std"))
        speech.LabelUtil.getInstance.cache_clear()
        if settings["bi_graphemes"]:
            speech.LabelUtil.getInstance().load_unicode_set("bi_graphemes_lj4.csv")
        states = speech.initial_states(settings["rnn_type"], settings["hidden"], 2)
        batches = iterator(generator, 2, settings["buckets"], states, settings["bi_graphemes"])
        assert isinstance(batches, mx.io.DataIter)
        assert plain([batches.provide_data, batches.provide_label]) == [
            case["provide_data"],
            case["provide_label"],
        ]
        sizes = (
            speech.LabelUtil.getInstance().get_count(),
            generator.max_seq_length,
            generator.max_label_length,
        )
        assert sizes == (case["n_classes"], case["max_seq_length"], case["max_label_length"])
        for batch, wanted in zip(batches, case["batches"], strict=True):
            fields = wanted["fields"]
            assert plain(batch.provide_data + batch.provide_label) == [
                [n, f["shape"]] for n, f in fields.items()
            ]
            for found, field in zip([*batch.data, *batch.label], fields.values(), strict=True):
                assert_close(found.asnumpy(), arrays[field["key"]], 1e-5)
            for key in ("pad", "bucket_key", "input_lengths", "label_lengths"):
                assert getattr(batch, key, None) == wanted[key]


class Recorder:
    """A user's own generator, which needs no audio."""

    def __init__(self, max_duration):
        source = speech.DataGenerator("", "")
        source.load_train_data(expected("order_manifest.json"), max_duration)
        vars(self).update(
            {k: v for k, v in vars(source).items() if k.startswith(("train_", "count"))}
        )
        self.calls = []

    def prepare_minibatch(self, audio_paths, texts, overwrite, **options):
        self.calls.append(([Path(path).stem for path in audio_paths], overwrite))
        return {"x": np.zeros((len(texts), 1, 1)), "y": np.zeros((len(texts), 1))}


@pytest.mark.parametrize("own_seed", [False, True])
def test_every_reference_order(own_seed, caplog):
    """The order is the example's, from the global seeds or our own, and its losses are logged."""
    cases = json.loads(expected("orders.json").read_text())
    assert len(cases) == 7
    for case in cases:
        generator = Recorder(case["max_duration"])
        random.seed(case["seed"] + own_seed)
        np.random.seed(case["seed"] + own_seed)  # noqa: NPY002
        arguments = (
            generator.count,
            generator,
            case["batch_size"],
            1,
            [],
            1,
            1,
            1,
            case["sort_by_duration"],
        )
        seed = case["seed"] if own_seed else None
        if case["iterator"] == "plain":
            batches = speech.STTIter(*arguments, seed=seed)
        else:
            batches = speech.BucketSTTIter(*arguments, buckets=case["buckets"], seed=seed)
            assert batches.buckets == case["buckets_used"]
        for epoch, wanted in enumerate(case["epochs"]):
            generator.calls.clear()
            keys = [getattr(batch, "bucket_key", None) for batch in batches]
            assert [names for names, _ in generator.calls] == wanted
            assert case["iterator"] == "plain" or keys == case["bucket_keys"][epoch]
            if case is cases[0]:
                assert {overwrite for _, overwrite in generator.calls} == {epoch == 0}
            batches.reset()
    assert "An epoch of train has 30 of 32 utterances" in caplog.text
    assert "discards 6 as longer than the largest bucket, and drops 2" in caplog.text


def test_next_works_and_the_cache_is_written_once(tmp_path):
    """In the example, `next` stops at once, and each validation pass rewrites the CSV files."""
    generator = speech.DataGenerator("", "", desc_file=speech_manifest(tmp_path, 4))
    batches = iterator(generator, 2, save_feature_as_csvfile=True)
    assert [next(batches).pad, batches.next().index] == [0, None]
    with pytest.raises(StopIteration):
        next(batches)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.csv")}
    assert (len(written), len(list(batches))) == (4, 2)
    assert written == {path: path.stat().st_mtime_ns for path in written}


@pytest.mark.parametrize("buckets", [None, [10, 200]])
def test_faults_are_found_before_training_and_wrong_durations_do_no_harm(tmp_path, caplog, buckets):
    """In the example, a short duration or an unknown character ends the process in mid-epoch."""
    manifest = speech_manifest(tmp_path, 4)
    entries = [entry | {"duration": 0.05} for entry in json_lines(manifest)]
    entries[3]["text"] = "a" * 25
    generator = speech.DataGenerator("", "", desc_file=write_manifest(manifest, entries))
    batches = iterator(generator, 2, buckets, subsampling=3)
    assert sum(len(batch.input_lengths) for batch in batches) == 4
    assert batches.ctc_misfits == [entries[3]["key"]]
    assert "line 4: clips/3.wav: under CTC its 25 labels need 49 steps" in caplog.text
    entries[0]["text"] = "Mill"
    soundfile.write(entries[2]["key"], voice(0, 300), 16000)
    generator = speech.DataGenerator("", "", desc_file=write_manifest(manifest, entries))
    kind, more = (
        (speech.STTIter, {}) if buckets is None else (speech.BucketSTTIter, {"buckets": buckets})
    )
    with pytest.raises(
        voxmill.DataError, match=r"(?s)line 1: .*'M' has no label.*line 3: .*300 samples"
    ):
        kind(4, generator, 2, 99, [], 200, 161, 1, **more)


def ctc_network(mx, frames):
    """A GRU over every fourth frame, from its initial state."""
    steps = mx.sym.slice(mx.sym.var("data"), begin=(None, None), end=(None, None), step=(1, 4))
    cell = mx.rnn.GRUCell(32, prefix="l0_")
    outputs, _ = cell.unroll(-(-frames // 4), steps, [mx.sym.var("l0_init_h")], merge_outputs=True)
    scores = mx.sym.FullyConnected(outputs, num_hidden=29, flatten=False, name="out")
    loss = mx.sym.MakeLoss(mx.sym.CTCLoss(mx.sym.swapaxes(scores, 0, 1), mx.sym.var("label")))
    return loss, ["data", "l0_init_h"], ["label"]


@pytest.mark.parametrize("buckets", [None, [80, 130]])
def test_a_recurrent_ctc_model_learns(mx, tmp_path, buckets):
    mx.random.seed(0)
    generator = speech.DataGenerator(tmp_path, "m", desc_file=speech_manifest(tmp_path, 12))
    generator.sample_normalize()
    batches = iterator(
        generator, 2, buckets, speech.initial_states("gru", [32], 2), seed=0, subsampling=4
    )
    if buckets is None:
        module = mx.mod.Module(*ctc_network(mx, generator.max_seq_length))
    else:
        module = mx.mod.BucketingModule(
            lambda key: ctc_network(mx, key), batches.default_bucket_key
        )
    losses, keys = {}, set()

    def record(state):
        losses[state.epoch] = state.eval_metric.get()[1]
        keys.add(getattr(state.locals["data_batch"], "bucket_key", None))

    options = {
        "optimizer": "adam",
        "optimizer_params": {"learning_rate": 0.01},
        "initializer": mx.init.Xavier(),
    }
    module.fit(
        batches, eval_metric=mx.metric.Loss(), num_epoch=12, batch_end_callback=record, **options
    )
    assert not batches.ctc_misfits
    assert keys == set(buckets or [None])
    assert losses[11] < losses[0] / 2


@pytest.mark.parametrize(
    ("buckets", "message"), [(None, "3 utterances cannot fill"), ([200], "No bucket has 4")]
)
def test_an_epoch_of_no_batches_is_refused(tmp_path, buckets, message):
    generator = speech.DataGenerator("", "", desc_file=speech_manifest(tmp_path, 3))
    with pytest.raises(voxmill.UsageError, match=message):
        iterator(generator, 4, buckets)


def test_the_exports_settings_train_and_validate_a_module(mx, tmp_path):
    """These are the calls that the example's `main.py` and `train.py` make, in their order."""
    speech_manifest(tmp_path, 40)
    python("-m", "voxmill", "prepare", "train.json", "s", "--recipe=deepspeech")
    printed = python("-m", "voxmill", "export", "s", "100%", "--to=deepspeech").stdout
    config = configparser.ConfigParser()
    config.read_string("[all]" + printed.partition(".cfg file:")[2])
    settings, labels = config["all"], speech.LabelUtil.getInstance()
    assert not settings.getboolean("overwrite_meta_files")
    generator = speech.DataGenerator(save_dir="checkpoints", model_name=settings["prefix"])
    generator.load_train_data(settings["train_json"], max_duration=16.0)
    generator.load_validation_data(settings["val_json"], max_duration=16.0)
    labels.load_unicode_set("100%/unicodemap_en_baidu.csv")
    generator.get_meta_from_file(
        *(np.loadtxt(f"{settings['prefix']}/feats_{key}") for key in ("mean", "std"))
    )
    arguments = {
        "datagen": generator,
        "batch_size": 2,
        "init_states": [],
        "width": 161,
        "height": 1,
    }
    arguments["seq_length"] = generator.get_max_seq_length(partition="train")
    arguments["num_label"] = generator.get_max_label_length(
        partition="train", is_bi_graphemes=False
    )
    train = speech.STTIter(partition="train", count=generator.count, seed=0, **arguments)
    valid = speech.STTIter(partition="validation", count=generator.val_count, **arguments)
    assert (generator.count, generator.val_count) == (38, 2)

    scores = mx.sym.FullyConnected(
        mx.sym.var("data"), num_hidden=labels.get_count() + 1, flatten=False
    )
    loss = mx.sym.MakeLoss(mx.sym.ctc_loss(scores.swapaxes(0, 1), mx.sym.var("label")))
    names = [[name for name, _ in each] for each in (train.provide_data, train.provide_label)]
    module = mx.mod.Module(loss, *names)
    module.bind(train.provide_data, train.provide_label, for_training=True)
    module.init_params(mx.init.Zero())
    module.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": 0.01})

    def validate():
        valid.reset()
        (batch,) = valid
        module.forward(batch, is_train=True)
        assert {labels.convert_num_to_word(row) for row in batch.label[0].asnumpy()} == set(
            generator.val_texts
        )
        return module.get_outputs()[0].mean().asscalar()

    before = validate()
    for batch in train:
        module.forward_backward(batch)
        module.update()
    train.reset()
    train.is_first_epoch = False
    assert validate() < 0.9 * before
