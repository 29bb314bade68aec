"""Padding, budgets, crops and augmentation follow a feature's axis, whoever wrote the feature."""

import numpy as np
import pytest

import voxmill
from support import assert_close, make_corpus
from voxmill import Loader

HOP = 256


@voxmill.feature(shape=("tokens",))
def stress(tokens):
    return tokens + 0.5


@voxmill.feature(shape=("tokens", 4), dtype="int32")
def traits(tokens):
    return tokens[:, None] + np.arange(4)


@voxmill.feature(shape=("tokens",))
def emphasis(samples, tokens):
    return np.full(len(tokens), samples.std())


@voxmill.feature(shape=("audio", 2))
def stereo(audio):
    return np.stack([audio, -audio], axis=1)


@voxmill.feature(shape=("mel",), dtype="int32")
def loudest(mel):
    return mel.argmax(axis=1) + 1


@voxmill.feature(shape=(None,), dtype="int32")
def codes(samples):
    return 1 + np.arange(len(samples) // 100)


@voxmill.feature(shape=("codes",))
def confidence(codes):
    return 1 / codes


@voxmill.feature(shape=(3,))
def embedding(samples):
    return samples[:3]


FUNCTIONS = {
    "stress": stress,
    "traits": traits,
    "emphasis": emphasis,
    "stereo": stereo,
    "loudest": loudest,
    "codes": codes,
    "confidence": confidence,
    "embedding": embedding,
}
LEADERS = {
    "stress": "tokens",
    "traits": "tokens",
    "emphasis": "tokens",
    "stereo": "audio",
    "loudest": "mel",
    "confidence": "codes",
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("axes") / "corpus"
    make_corpus(folder, 20)
    return folder


def prepared(corpus, name, changes=None):
    base = {"features.pitch": None, "features.energy": None, "features.audio.kind": "audio"}
    recipe = voxmill.recipe("fastpitch", base | (changes or {}))
    recipe = voxmill.recipe(recipe, {f"features.{key}": each for key, each in FUNCTIONS.items()})
    return voxmill.prepare(corpus, corpus.parent / name, recipe, progress=False)


@pytest.fixture(scope="module")
def store(corpus):
    return prepared(corpus, "store")


def check_padded_alike(batch, store):
    for name, leader in LEADERS.items():
        assert batch[name].shape[:2] == batch[leader].shape[:2]
        for index, values in zip(batch["index"], batch[name], strict=True):
            own = store[index][name]
            np.testing.assert_array_equal(values[: len(own)], own)
            assert not values[len(own) :].any()
    assert batch["embedding"].shape[1] == 3


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 6, "pad_to_multiple": 7},
        {"batch_size": 6, "shapes": 2, "pad_to_multiple": {"tokens": 5, "mel": 4, "codes": 9}},
        {"max_tokens": 150, "pad_to_multiple": {"traits": 16}},
        {"max_frames": 150, "pad_to_multiple": {"loudest": 16}},
        {"max_seconds": 2, "shapes": 3},
    ],
    ids=str,
)
def test_equal_axes_are_padded_alike_and_within_the_budget(store, options):
    for batch in Loader(store, **options):
        check_padded_alike(batch, store)
        assert batch["stress"].size <= options.get("max_tokens", np.inf)
        assert batch["loudest"].size <= options.get("max_frames", np.inf)
        assert batch["stereo"][..., 0].size <= options.get("max_seconds", np.inf) * 22050


@pytest.mark.parametrize(("name", "leader"), LEADERS.items())
def test_multiples_for_either_of_two_fields_hold_for_both(store, name, leader):
    for batch in Loader(store, 6, pad_to_multiple={name: 3, leader: 5, "embedding": 2}):
        check_padded_alike(batch, store)
        for field in ("tokens", "audio", "mel", "codes"):
            multiple = 15 if field == leader else 1
            assert (
                batch[field].shape[1] == -(-batch[f"{field}_lengths"].max() // multiple) * multiple
            )


def test_strides_and_margins_of_derived_features_reach_their_whole_axis(corpus):
    derived = {"x": {"kind": "shifted"}, "g": {"kind": "guided_attention", "reduction_factor": 3}}
    store = prepared(corpus, "derived", {"features": derived})
    for batch in Loader(store, 6, pad_to_multiple={"stress": 8}):
        check_padded_alike(batch, store)
        assert batch["loudest"].shape[1] == 3 * batch["g"].shape[1]
        assert (batch["x"].shape[1] % 8, batch["stress"].shape[1] % 8) == (0, 7)


def test_a_fixed_span_holds_for_integer_frames(corpus):
    store = prepared(corpus, "fixed", {"features.mel.pad_to_seconds": 1, "features.prior": None})
    for batch in Loader(store, 6):
        check_padded_alike(batch, store)
        assert batch["loudest"].shape[1] == 22050 // HOP
        assert_close(batch["loudest_lengths"], batch["mel_lengths"])


@pytest.mark.parametrize(
    ("name", "budget"),
    [
        ("traits", {"max_tokens": 150}),
        ("loudest", {"max_frames": 150}),
        ("stereo", {"max_frames": 150}),
        ("stereo", {"max_seconds": 2}),
        ("confidence", {"max_tokens": 400}),
    ],
    ids=str,
)
def test_a_budget_treats_a_field_as_the_one_whose_axis_it_has(store, name, budget):
    own, leaders = (Loader(store, fields=[each], **budget) for each in (name, LEADERS[name]))
    for batch, other in zip(own, leaders, strict=True):
        assert batch["id"] == other["id"]
        assert batch[name].shape[:2] == other[LEADERS[name]].shape[:2]


@pytest.mark.parametrize("name", ["stereo", "loudest"])
def test_a_budget_in_tokens_does_not_count_samples_or_frames(store, name):
    with pytest.raises(voxmill.UsageError, match=rf"would not bound {name}\. Use max_seconds"):
        Loader(store.filter(min_seconds=0.3), max_tokens=10**5, fields=[name, "audio"])


def test_samples_and_frames_are_cropped_and_the_rest_is_whole(store):
    fields = ["audio", "stereo", "mel", "loudest", "tokens", "stress", "traits", "embedding"]
    batches = list(Loader(store, 6, fields=fields, crop=4))
    assert any(batch["crop_start"].any() for batch in batches)
    for batch in batches:
        assert_close(batch["stereo"], np.stack([batch["audio"], -batch["audio"]], axis=2))
        assert_close(batch["loudest"], batch["mel"].argmax(axis=2) + 1)
        for at, (index, start) in enumerate(zip(batch["index"], batch["crop_start"], strict=True)):
            row = store[index]
            assert_close(batch["stereo"][at], row["stereo"][start * HOP : (start + 4) * HOP])
            assert_close(batch["stress"][at, : batch["stress_lengths"][at]], row["stress"])


@pytest.mark.parametrize("name", ["emphasis", "codes", "confidence"])
def test_what_depends_on_timing_and_cannot_be_cut_refuses_a_crop(store, name):
    with pytest.raises(voxmill.UsageError, match=f"cannot cut {name}"):
        Loader(store, 6, fields=["audio", name], crop=4)


@pytest.mark.parametrize("name", ["emphasis", "stereo", "loudest", "confidence"])
def test_what_depends_on_timing_refuses_a_change_of_speed(store, name):
    with pytest.raises(voxmill.UsageError, match=f"stored {name} would no longer match"):
        Loader(store, 6, fields=["audio", name], augment={"speed": [0.9]})


def test_an_unloaded_field_of_samples_does_not_limit_the_crops_of_slowed_audio(store):
    fields = ["audio", "stress", "embedding"]
    (batch,) = Loader(store, 20, fields=fields, augment={"speed": [0.25]}, crop=4, shuffle=False)
    assert any(batch["crop_start"] * HOP > [row["samples"] for row in store])


def test_a_time_warp_goes_only_with_what_ignores_frames(store):
    augment = {"time_warp_frames": 1}
    assert list(Loader(store, 6, fields=["mel", "stress", "embedding"], augment=augment))
    with pytest.raises(voxmill.UsageError, match="loudest and emphasis would no longer match"):
        Loader(store, 6, fields=["mel", "loudest", "emphasis"], augment=augment)


def test_a_users_frames_are_never_advised_to_be_made_on_the_fly():
    level = voxmill.feature(shape=("mel",))(lambda samples: samples[::HOP])
    with pytest.raises(voxmill.UsageError, match=r"features\.level\.enabled=false"):
        voxmill.recipe("asr", {"features.level": level, "augment.speed": [0.9]})
