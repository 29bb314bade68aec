"""One epoch's order and draws, as literals. On one rank, each is that of release 0.1.0.

A saved state is only a position in this order, so if it changes, resumed runs repeat some rows and
miss others.
"""

import numpy as np
import pytest

import voxmill
from support import add_clip, write_list

AUGMENT = {"speed": [0.9, 1.0, 1.1], "gain_db": [-6, 6], "frequency_masks": 1, "time_masks": 1}
AUGMENT |= {"mask_value": 100.0}


def make_store(folder, prefix, count, changes=None):
    lines = []
    for n in range(count):
        add_clip(folder, f"{prefix}{n}", n, samples=3000 + n * 7 % 24 * 300)
        lines.append(f"{prefix}{n}|{'mill ' * (1 + n * 5 % 7)}wheel")
    write_list(folder, lines)
    recipe = voxmill.recipe("asr", changes or {})
    return voxmill.prepare(folder, folder.with_suffix(".store"), recipe, progress=False)


def make_stores(folder):
    on_the_fly = {"features.mel.stored": False, "features.tokens": None}
    return {
        "a": make_store(folder / "a", "a", 24),
        "b": make_store(folder / "b", "b", 7),
        "on the fly": make_store(folder / "c", "c", 8, on_the_fly),
    }


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return make_stores(tmp_path_factory.mktemp("pinned"))


def order(source, epoch=1, **options):
    """Return an epoch's ids, with a bar between batches."""
    loader = voxmill.Loader(source, seed=7, **options)
    loader.set_epoch(epoch)
    return " | ".join(" ".join(batch["id"]) for batch in loader)


def mixed_order(stores):
    return order(voxmill.mix([stores["a"], stores["b"]], [1, 2], size=18), batch_size=4)


def augmented_batch(stores, crop):
    """Return a batch's whole numbers, and the mean of each row outside its masks."""
    loader = voxmill.Loader(stores["on the fly"], 4, seed=7, augment=AUGMENT, crop=crop)
    loader.set_epoch(1)
    batch = next(iter(loader))
    rows = [mel[:length] for mel, length in zip(batch["mel"], batch["mel_lengths"], strict=True)]
    exact = {key: batch[key].tolist() for key in ("mel_lengths", "crop_start") if key in batch}
    exact |= {"id": batch["id"], "masked": [int(np.flatnonzero(r == 100).sum()) for r in rows]}
    return exact, [float(row[row != 100].mean()) for row in rows]


OPTIONS = {
    "first epoch": {"batch_size": 5, "epoch": 0},
    "batch_size": {"batch_size": 5},
    "drop_last": {"batch_size": 5, "drop_last": True},
    "max_seconds": {"max_seconds": 1.5},
    "max_frames": {"max_frames": 120},
    "max_tokens": {"max_tokens": 120},
    "shortest_first": {"batch_size": 5, "shortest_first": 2},
    "shuffle_window": {"batch_size": 3, "shuffle_window": 12},
    "rank 0 of 2": {"batch_size": 5, "rank": 0, "world_size": 2},
    "rank 1 of 2": {"batch_size": 5, "rank": 1, "world_size": 2},
}

ORDERS = {
    "first epoch": (
        "a17 a3 a6 a16 a23 | a8 a19 a15 a22 a5 | "
        "a7 a18 a21 a14 a12 | a1 a4 a0 a11 | a2 a9 a20 a10 a13"
    ),
    "batch_size": (
        "a8 a7 a22 a0 a14 | a3 a2 a10 a9 a17 | a5 a21 a4 a1 a11 | "
        "a20 a6 a16 a23 a13 | a12 a15 a18 a19"
    ),
    "drop_last": ("a4 a18 a1 a0 a21 | a13 a5 a3 a19 a10 | a7 a15 a11 a14 a22 | a6 a16 a2 a9 a23"),
    "max_seconds": (
        "a2 a22 a5 a9 | a3 a10 a17 | a4 a1 a11 a15 a18 | "
        "a12 a19 a16 a23 | a20 a6 a13 | a8 a7 a0 a14 a21"
    ),
    "max_frames": (
        "a2 a9 a6 | a3 a10 | a12 a15 a18 a19 | a7 a0 a14 a21 a4 a11 | "
        "a16 a23 a13 | a17 a20 | a8 a22 a5 a1"
    ),
    "max_tokens": (
        "a19 a12 a9 | a18 a11 a4 | a7 a16 a0 a17 | "
        "a20 a10 a6 a3 | a2 a5 a22 | a1 a15 a8 | a13 a14 a23 a21"
    ),
    "shortest_first": (
        "a0 a7 a14 a21 | a4 a11 a18 a1 a8 | a15 a22 a5 a12 a19 | "
        "a2 a9 a16 a23 a6 | a13 a20 a3 a10 a17"
    ),
    "shuffle_window": (
        "a2 a12 a19 | a3 a10 a20 | a7 a14 a21 | a4 a11 a0 | "
        "a1 a15 a18 | a16 a9 a23 | a17 a6 a13 | a8 a22 a5"
    ),
    "rank 0 of 2": "a8 a7 a22 a0 a14 | a3 a2 a10 a9 a17 | a12 a15",
    "rank 1 of 2": "a5 a21 a4 a1 a11 | a20 a6 a16 a23 a13 | a18 a19",
}
MIXED = "a21 a19 b1 b1 | b3 b3 a10 a6 | b0 b2 a8 b4 | b6 b2 a23 b6 | b0 b5"
AUGMENTED = {
    False: (
        {
            "mel_lengths": [34, 36, 45, 24],
            "id": ["c2", "c6", "c3", "c5"],
            "masked": [493264, 1039539, 734265, 277776],
        },
        [18.3929, 17.9438, 18.3243, 18.1096],
    ),
    8: (
        {
            "mel_lengths": [8, 8, 8, 8],
            "crop_start": [6, 11, 2, 33],
            "id": ["c2", "c1", "c0", "c3"],
            "masked": [16056, 32552, 35038, 23976],
        },
        [18.3664, 16.3829, 17.9204, 18.3143],
    ),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_an_epoch_keeps_its_order(stores, name):
    assert order(stores["a"], **OPTIONS[name]) == ORDERS[name]


def test_a_mix_keeps_its_order(stores):
    assert mixed_order(stores) == MIXED


@pytest.mark.parametrize("crop", AUGMENTED)
def test_augmentation_and_crops_keep_their_draws(stores, crop):
    exact, means = augmented_batch(stores, crop)
    assert exact == AUGMENTED[crop][0]
    assert means == pytest.approx(AUGMENTED[crop][1], abs=5e-3)
