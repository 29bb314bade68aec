"""Stereo is averaged, unless that would cancel its sound."""

import io

import numpy as np
import pytest
import soundfile

import voxmill
from support import assert_close, voice
from voxmill._audio.decoding import Recording, decode

LEFT, OTHER = voice(0, 22050), voice(1, 22050)
HISS = np.random.default_rng(0).normal(0, 0.03, 22050).astype(np.float32)


def as_wav(*channels):
    soundfile.write(file := io.BytesIO(), np.stack(channels, axis=1), 22050, "FLOAT", format="WAV")
    return file.getvalue()


@pytest.mark.parametrize(
    "others",
    [
        [-LEFT],
        [-0.7 * LEFT],
        [HISS - 0.9 * LEFT],
        [-0.99 * np.roll(LEFT, 2)],
        [0.3 - 0.99 * LEFT],
        [-0.5 * LEFT, -0.5 * LEFT],
    ],
    ids=["exactly", "softer", "hiss", "late", "offset", "three"],
)
def test_opposite_phase_gives_the_loudest_channel(others):
    data = as_wav(LEFT, *others)
    assert_close(decode(data, "x")[0], LEFT)
    assert_close(Recording(data, "x").cut(0.2, 0.6, None)[0], LEFT[4410:13230])
    assert_close(decode(data, "x", 1)[0], others[0])


@pytest.mark.parametrize("right", [LEFT, OTHER, 0 * LEFT, -0.3 * LEFT, OTHER - 0.5 * LEFT])
def test_ordinary_stereo_is_the_mean(right):
    assert_close(decode(as_wav(LEFT, right), "x")[0], np.stack([LEFT, right], 1).mean(axis=1))


def test_a_long_file_is_judged_as_a_whole():
    left = np.tile(LEFT, 30)
    right = np.concatenate([left[: 2**19], -left[2**19 :]])
    assert_close(decode(as_wav(left, right), "x")[0], (left + right) / 2)
    assert_close(decode(as_wav(0.9 * left, -left), "x")[0], -left)


def test_opposite_phase_in_memory(tmp_path):
    stereo, recipe = np.stack([LEFT, -LEFT], axis=1), voxmill.recipe("hifigan")
    expected = recipe.extract(LEFT, 22050)["mel"]
    assert_close(recipe.extract(stereo, 22050)["mel"], expected)
    store = voxmill.prepare([{"id": "a", "audio": (stereo, 22050)}], tmp_path / "store", recipe)
    assert_close(store[0]["mel"], expected)
