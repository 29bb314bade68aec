"""What a feature declares of its first axis is true of its values."""

import json

import pytest
import xxhash

import voxmill
from support import batches_of
from voxmill._recipes.recipe import settings_of

EXTRA = {
    "features.mask.kind": "voicing",
    "features.samples_of_clip.kind": "audio",
    "features.vector": voxmill.feature(shape=(3,))(lambda samples: samples[:3]),
    "features.codes": voxmill.feature(shape=(None,))(lambda samples: samples[::320]),
    "features.of_codes": voxmill.feature(shape=("codes", 2))(lambda codes: codes[:, None] * [1, 2]),
    "features.of_tokens": voxmill.feature(shape=("tokens",))(lambda tokens: tokens % 2),
    "features.loud": voxmill.feature(shape=("mel",), dtype="int32")(lambda mel: mel[:, 0] > -3),
}


@pytest.mark.parametrize(
    ("name", "changes"),
    [("tts", EXTRA), ("fastpitch", {}), ("asr", {}), ("hifigan", {}), ("deepspeech", {})],
)
def test_each_axis_gives_the_length_of_each_row(corpus, tmp_path, name, changes):
    changes = changes | {"batch.crop_frames": None}
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe(name, changes))
    axes = settings_of(store.recipe).axes
    assert set(axes) >= set(store.recipe.fields) - {"prior"}
    for row in store:
        for field, axis in axes.items():
            if axis.counts == "frames":
                assert len(row[field]) == axis.framing.count(row["samples"])
            elif axis.counts == "samples":  # a vocoder's are filled up to whole frames
                assert abs(len(row[field]) - row["samples"]) < (256 if name == "hifigan" else 1)
            else:
                assert len(row[field]) == (axis.length or len(row[axis.of]))


def test_users_features_count_what_their_shapes_name():
    axes = settings_of(voxmill.recipe("tts", EXTRA)).axes
    assert axes["of_tokens"] == axes["tokens"] != axes["codes"] == axes["of_codes"]
    assert axes["loud"] == axes["mask"] == axes["pitch"] == axes["mel"]
    assert (axes["vector"].counts, axes["codes"].counts) == ("fixed", "free")


def test_a_feature_loads_though_the_one_that_it_follows_cannot(corpus, tmp_path):
    changes = {"features.of_tokens": EXTRA["features.of_tokens"]}
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("asr", changes))
    wanted = batches_of(store, fields=["mel", "of_tokens"], pad_to_multiple=4)
    manifest = json.loads((tmp_path / "s/manifest.json").read_text("utf-8")) | {"checksum": ""}
    manifest["features"]["tokens"]["encoding"] = "a later release's"
    checksum = xxhash.xxh3_128_hexdigest(json.dumps(manifest, sort_keys=True).encode())
    (tmp_path / "s/manifest.json").write_text(json.dumps(manifest | {"checksum": checksum}))
    later = voxmill.open(tmp_path / "s")
    assert batches_of(later, fields=["mel", "of_tokens"], pad_to_multiple=4) == wanted
