"""The Loader's `format`, and its DataLoader of whole batches."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import voxmill
from support import DEMO, assert_close


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    return lambda name, changes=None: voxmill.prepare(
        DEMO, folder / name, voxmill.recipe(name, changes or {})
    )


def first(store, **options):
    return next(iter(voxmill.Loader(store, 4, shuffle=False, **options)))


def test_transformers_labels_are_padded_with_minus_100_whatever_the_recipe_says(prepared):
    store = prepared("audio")
    batch = first(store, format="transformers")
    assert batch.keys() == {"input_values", "attention_mask", "labels"}
    for number, row in enumerate(store[:4]):
        mask, labels = batch["attention_mask"][number], batch["labels"][number]
        assert_close(batch["input_values"][number][mask == 1], row["audio"])
        assert labels.tolist() == [*row["tokens"], *[-100] * (len(labels) - len(row["tokens"]))]


def test_only_whispers_features_have_their_bins_first(prepared):
    whisper, other = prepared("whisper"), prepared("w2v-bert")
    batch = first(whisper, format="transformers")
    assert_close(batch["input_features"], first(whisper)["mel"].transpose(0, 2, 1))
    assert batch["attention_mask"].sum(1).tolist() == [-(-r["samples"] // 160) for r in whisper[:4]]
    batch = first(other, format="transformers")
    assert batch["input_features"].shape == (*batch["attention_mask"].shape, 160)


def test_other_keys_are_passed_on_only_if_they_are_named(store):
    batch = first(store, format="transformers", fields=["mel", "text", "repeated", "pitch"])
    assert batch.keys() - {"input_features", "attention_mask"} == {
        "text",
        "repeated",
        "pitch",
        "pitch_lengths",
    }
    batch = first(store, format="lhotse", fields=["mel", "index"])
    assert [store.ids[n] for n in batch["index"]] == [c.id for c in batch["supervisions"]["cut"]]


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("asr", {"format": "nemo"}, "Prepare the store with the recipe audio"),
        ("asr", {"format": "transformer"}, "Did you mean 'transformers'"),
        ("asr", {"format": "lhotse", "fields": ["tokens"]}, "Add 'mel' to fields"),
        ("audio", {"format": "nemo", "fields": ["audio", "tokens", "text"]}, "no place for 'text'"),
    ],
)
def test_what_does_not_fit_a_format_is_refused(prepared, recipe, options, message):
    with pytest.raises(voxmill.UsageError, match=message):
        first(prepared(recipe), **options)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_lhotses_format_is_its_datasets_batch(tmp_path):
    import lhotse
    from lhotse.dataset import K2SpeechRecognitionDataset, OnTheFlyFeatures

    from support import speech_manifest

    (tmp_path / "corpus").mkdir()
    store = voxmill.prepare(speech_manifest(tmp_path / "corpus", 4), tmp_path / "s", "lhotse-fbank")
    cuts = []
    for number, row in enumerate(store):
        cut = lhotse.Recording.from_file(
            tmp_path / f"corpus/clips/{number}.wav", row["id"]
        ).to_cut()
        said = lhotse.SupervisionSegment(row["id"], row["id"], 0, cut.duration, text=row["text"])
        cuts.append(lhotse.utils.fastcopy(cut, id=row["id"], supervisions=[said]))
    dataset = K2SpeechRecognitionDataset(
        True, input_strategy=OnTheFlyFeatures(lhotse.Fbank(), use_batch_extract=False)
    )
    expected, found = dataset[lhotse.CutSet(cuts)], first(store, format="lhotse", framework="torch")
    assert found.keys() == expected.keys()
    assert_close(found["inputs"], expected["inputs"], 1e-3)
    own, theirs = found["supervisions"], expected["supervisions"]
    assert own.pop("text") == theirs.pop("text")
    assert [cut.id for cut in own.pop("cut")] == [cut.id for cut in theirs.pop("cut")]
    torch.testing.assert_close(own, theirs)


def as_numpy(batch):
    if isinstance(batch, dict):
        return {key: as_numpy(value) for key, value in batch.items()}
    return batch if isinstance(batch, list) else batch.numpy()


OPTIONS = [
    {"fields": ["mel", "text", "seconds"], "prompt": "speaker", "crop": 4},
    {"fields": ["tokens", "text"], "pack": True, "max_tokens": 400},
    {"format": "lhotse", "balance": "speaker"},
]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("options", "context"),
    [*((each, context) for each in OPTIONS for context in (None, "fork")), (OPTIONS[1], "spawn")],
    ids=str,
)
def test_the_dataloader_gives_the_loaders_batches_and_resumes(store, options, context):
    mix = voxmill.mix([store[:20], store[20:40]], [1, 2])
    loader, twin, resumed = (voxmill.Loader(mix, 3, **options) for _ in range(3))
    workers = {"num_workers": 1, "multiprocessing_context": context} if context else {}
    batches = loader.as_torch_loader(**workers)
    assert isinstance(batches, DataLoader)
    assert len(batches) == len(twin)
    batches.set_epoch(1), twin.set_epoch(1)
    found, states = zip(
        *((as_numpy(batch), batches.state_dict()) for batch in batches), strict=True
    )
    np.testing.assert_equal(found, expected := list(twin))
    (rest := resumed.as_torch_loader()).load_state_dict(states[1])
    np.testing.assert_equal([as_numpy(batch) for batch in rest], expected[2:])


def test_the_parts_give_a_format_too(prepared):
    loader = voxmill.Loader(prepared("audio"), 4, format="nemo")
    for batches in (DataLoader(**loader.as_torch_parts()), loader.as_torch_loader()):
        torch.testing.assert_close(
            next(iter(batches)), tuple(map(torch.from_numpy, next(iter(loader))))
        )


def test_the_dataloader_takes_no_batching_of_its_own(store):
    with pytest.raises(voxmill.UsageError, match="takes no shuffle"):
        voxmill.Loader(store, 4).as_torch_loader(shuffle=True)
