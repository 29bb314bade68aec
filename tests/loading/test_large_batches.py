"""No batch is far larger than its settings suggest."""

import itertools

import numpy as np
import pytest
import soundfile

import voxmill
from voxmill import Loader
from voxmill._loading import memory

RATE = 16000


@voxmill.feature(shape=(None,), dtype="int32")
def codes(samples):
    return np.arange(len(samples) // 80)


@voxmill.feature(shape=(None,), dtype="int32")
def letters(text):
    return np.frombuffer(text.encode(), np.uint8)


def prepared(folder, seconds, recipe):
    rng = np.random.default_rng(0)
    rows = [
        {
            "id": f"{n:02}",
            "audio": (rng.normal(0, 0.1, int(s * RATE)), RATE),
            "text": "ab" * (n + 1),
        }
        for n, s in enumerate(seconds)
    ]
    return voxmill.prepare(rows, folder, recipe, progress=False)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Forty short clips, with two of half a minute among them."""
    seconds = [30 + n / 10 if n in (7, 30) else 0.5 + n / 100 for n in range(42)]
    return prepared(tmp_path_factory.mktemp("uneven"), seconds, "asr")


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    recipe = voxmill.recipe("asr", {"features.codes": codes, "features.letters": letters})
    return prepared(tmp_path_factory.mktemp("coded"), np.linspace(1, 0.2, 30), recipe)


@pytest.mark.parametrize("fields", [["codes"], ["letters", "codes"], ["mel", "codes"]], ids=str)
@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"pad_to_multiple": 16}], ids=str)
def test_max_tokens_counts_what_is_loaded(coded, fields, options):
    batches = list(Loader(coded, max_tokens=600, fields=fields, **options))
    assert 450 < max(batch["codes"].size for batch in batches) <= 600
    assert sorted(name for batch in batches for name in batch["id"]) == coded.ids


def test_a_budget_that_bounds_nothing_that_is_loaded_is_refused(coded):
    with pytest.raises(voxmill.UsageError, match=r"would not bound mel\. Use max_seconds"):
        Loader(coded, max_tokens=600, fields=["mel"])
    with pytest.raises(voxmill.UsageError, match=r"would not bound codes\. Use max_tokens"):
        Loader(coded, max_frames=600, fields=["codes"])
    state = Loader(coded, max_tokens=600, fields=["codes"]).state_dict()
    with pytest.raises(voxmill.UsageError, match=r"counted was \['codes'\]"):
        Loader(coded, max_tokens=600).load_state_dict(state)


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"shortest_first": 1}], ids=str)
def test_no_short_clip_is_padded_to_an_outlier(uneven, options):
    loader = Loader(uneven, 8, fields=["mel"], **options)
    for _ in range(3):
        batches = list(loader)
        assert len(batches) == len(loader) <= 9
        assert all(2 * batch["mel_lengths"].min() > batch["mel"].shape[1] for batch in batches)
        order = [name for batch in batches for name in batch["id"]]
        assert (order if "shuffle" in options else sorted(order)) == uneven.ids


@pytest.mark.parametrize("options", [{"drop_last": True}, {"shapes": 2}], ids=str)
def test_an_outlier_in_batches_that_must_be_full_is_refused_by_name(uneven, monkeypatch, options):
    monkeypatch.setattr(memory, "_MOST_FOR_AN_OUTLIER", 2**22)
    with pytest.raises(voxmill.DataError, match=r"'(07|30)' \(3.\.. s\).*padding.*max_seconds"):
        Loader(uneven, 7, **options)
    assert {len(batch["id"]) for batch in Loader(uneven.filter(max_seconds=2), 7, **options)} == {7}
    assert list(Loader(uneven, max_frames=4000, **options))


def test_a_batch_too_large_for_memory_is_refused_at_its_true_size(store, monkeypatch):
    fields = store.recipe.fields
    largest = max(sum(batch[name].nbytes for name in fields) for batch in Loader(store, 16))
    monkeypatch.setattr(memory, "memory_limit", lambda: 2 * largest)
    Loader(store, 16)
    monkeypatch.setattr(memory, "memory_limit", lambda: 2 * largest - 2)
    with pytest.raises(voxmill.DataError, match=r"batch of 16 with the utterance 'u\d\d'"):
        Loader(store, 16)


# What commit ceb6d8a gave after two batches of epoch 1: the offset, and each later batch's rows.
RELEASED = {
    "uneven": (
        16,
        [
            [14, 11, 17, 26, 13, 24, 23, 22],
            [5, 4],
            [27, 40, 31, 30, 35, 29, 39, 32],
            [6, 10, 9, 2, 3, 0, 8, 1],
        ],
    ),
    "coded": (12, [[6, 1, 4, 13, 15, 14, 17], [28, 26, 29, 21, 25], [0, 11, 10, 16, 9, 18]]),
}


@pytest.mark.parametrize("name", ["uneven", "coded"])
def test_a_released_state_ends_its_epoch_in_its_own_order(request, name):
    store, (offset, rest) = request.getfixturevalue(name), RELEASED[name]
    options = {"batch_size": 8} if name == "uneven" else {"max_tokens": 300, "fields": ["codes"]}
    loader, twin, again = (Loader(store, **options) for _ in range(3))
    state = {key: value for key, value in loader.state_dict().items() if key != "counted"}
    loader.load_state_dict(state | {"version": 1, "epoch": 1, "offset": offset, "world_size": 1})
    batches = iter(loader)
    first = next(batches)
    again.load_state_dict(loader.state_dict())
    assert [batch["index"].tolist() for batch in itertools.chain([first], batches)] == rest
    assert [batch["index"].tolist() for batch in again] == rest[1:]
    twin.set_epoch(2)
    assert [batch["id"] for batch in loader] == [batch["id"] for batch in twin]


def test_a_budget_bounds_the_one_of_two_audio_features_that_changes_speed(tmp_path):
    (tmp_path / "c").mkdir()
    for n in range(12):
        soundfile.write(tmp_path / f"c/{n:02}.wav", np.full(2000 + 300 * n, 0.1), 16000)
    changes = {"features.audio.gain": 2, "features.wave.kind": "audio", "features.tokens": None}
    store = voxmill.prepare(tmp_path / "c", tmp_path / "s", voxmill.recipe("audio", changes))
    options = {"fields": ["wave"], "augment": {"speed": [0.5]}, "pad_to_multiple": {"wave": 8}}
    loader = Loader(store, max_seconds=1.5, **options)
    assert max(batch["wave"].size for batch in loader) <= 1.5 * 16000

    # Release 0.1.0 counted the other feature, and padded only the one that was named.
    released = {"version": 1, "epoch": 0, "offset": 4, "pad_to_multiple": {"wave": 8}}
    loader.load_state_dict(loader.state_dict() | released | {"counted": None})
    assert [batch["index"].tolist() for batch in loader] == [[1, 11, 4, 5], [6, 10, 3, 2]]
