"""Columns of the index as a batch's fields."""

import numpy as np
import pytest
import torch

import voxmill
from support import add_clip, write_list
from voxmill import Loader


@voxmill.feature(shape=())
def peak(samples):
    return np.abs(samples).max()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("columns")
    lines = ["audio,text,speaker,votes,score,age,accent"]
    for n in range(9):
        age, accent = (20 + n, "Scots") if n % 3 else ("", "")
        lines.append(
            f"wavs/u{n}.wav,{add_clip(folder, f'u{n}', n)},00{n % 2},{n},{n / 4},{age},{accent}"
        )
    settings = {
        "features.peak": peak,
        "features.who.kind": "label",
        "features.who.column": "speaker",
    }
    return voxmill.prepare(
        write_list(folder, lines), folder / "store", voxmill.recipe("asr", settings)
    )


def test_text_is_a_list_and_numbers_are_an_array_of_one_type_in_every_batch(store):
    fields = ["text", "speaker", "accent", "votes", "score", "age", "seconds", "peak", "who"]
    for batch in Loader(store, 2, fields=fields):
        n = batch["index"]
        assert set(batch) == {*fields, "id", "index", "repeated", "speaker_id"}
        assert batch["text"] == [store[at]["text"] for at in n]
        assert batch["speaker"] == [f"00{at % 2}" for at in n]
        assert batch["accent"] == ["Scots" if at % 3 else "" for at in n]
        np.testing.assert_array_equal(batch["votes"], n, strict=True)
        np.testing.assert_array_equal(batch["who"], n % 2, strict=True)
        np.testing.assert_array_equal(batch["score"], np.float32(n / 4), strict=True)
        ages = np.where(n % 3, 20 + n, np.nan).astype(np.float32)
        np.testing.assert_array_equal(batch["age"], ages, strict=True)
        np.testing.assert_array_equal(
            batch["peak"], np.float32([store[at]["peak"] for at in n]), strict=True
        )


def test_columns_pass_through_pytorch_and_its_own_dataloader(store):
    loader = Loader(
        store, 4, fields=["mel", "text", "votes", "peak"], framework="torch", shuffle=False
    )
    for batches in (loader, torch.utils.data.DataLoader(**loader.as_torch_parts())):
        batch = next(iter(batches))
        assert batch["text"] == [row["text"] for row in store[:4]]
        assert batch["votes"].tolist() == [0, 1, 2, 3]
        assert batch["peak"].tolist() == [row["peak"] for row in store[:4]]


def test_a_missing_column_names_a_row_and_the_remedy(store):
    with pytest.raises(voxmill.UsageError, match=r"'u0'.*Did you mean 'votes'.*--join"):
        Loader(store, 2, fields=["mel", "vote"])


def small_store(folder, samples=None, **columns):
    """Six clips, with these columns."""
    lines = [",".join(["audio", "text", *columns])]
    for n in range(6):
        cells = (str(each[n]) for each in columns.values())
        lines.append(",".join([f"wavs/u{n}.wav", add_clip(folder, f"u{n}", n, samples), *cells]))
    return voxmill.prepare(write_list(folder, lines), folder / "store", "asr")


def test_a_column_with_the_name_of_a_batchs_key_replaces_nothing(tmp_path):
    names = ("index", "source", "mel_lengths", "prompt_text")
    cells = range(50, 56)
    store = small_store(tmp_path, speaker="aaabbb", **dict.fromkeys(names, cells))
    options = {"store": voxmill.mix([store]), "batch_size": 6, "prompt": "speaker"}
    usual = next(iter(Loader(**options, fields=["mel", "text"], shuffle=False)))
    for name in names:
        with pytest.raises(voxmill.UsageError, match=f"'corpus_{name}'"):
            Loader(**options, fields=["mel", "text", name])
        loader = Loader(**options, fields=["mel", "text", f"corpus_{name}"], shuffle=False)
        batch = next(iter(loader))
        assert list(map(int, batch[f"corpus_{name}"])) == list(cells)
        assert list(batch[name]) == list(usual[name])


def test_a_column_that_one_store_leaves_empty_is_still_numbers(tmp_path):
    scored = small_store(tmp_path / "a", snr=range(6))
    unscored = small_store(tmp_path / "b", snr=["", "NA"] * 3)
    (batch,) = Loader(voxmill.mix([scored, unscored]), 12, fields=["snr"], shuffle=False)
    np.testing.assert_array_equal(batch["snr"], np.float32([*range(6), *[np.nan] * 6]), strict=True)
    assert [len(each.filter(min_snr=4)) for each in (scored, unscored)] == [2, 0]


def test_rows_with_no_speaker_never_prompt_each_other_in_silence(tmp_path, caplog):
    some = small_store(tmp_path / "a", speaker=["a", "a", "", "", "b", "b"])
    with pytest.raises(voxmill.DataError, match=r"'u2' has no speaker.*prompt='speaker_id'"):
        Loader(some, 6, prompt="speaker")
    (batch,) = Loader(some, 6, prompt="speaker_id", shuffle=False)
    assert batch["prompt_index"].tolist() == [1, 0, 3, 2, 5, 4]
    assert list(Loader(some.filter(speaker=["a", "b"]), 6, prompt="speaker"))
    assert "no speaker" not in caplog.text
    Loader(small_store(tmp_path / "b"), 6, prompt="speaker", balance="speaker")
    assert "'u0' has no speaker, nor have 5 more" in caplog.text
    assert "balance changes nothing: every utterance has the same speaker" in caplog.text


def test_a_held_out_row_of_a_mix_takes_its_prompt_from_its_own_split(tmp_path):
    first = small_store(tmp_path / "a", speaker="aabbbb", split=["train"] * 2 + ["dev"] * 4)
    second = small_store(tmp_path / "b", speaker="bbbbaa", split=["test"] * 4 + ["train"] * 2)
    loader = Loader(voxmill.mix([first, second]), 12, prompt="speaker", fields=["split"])
    for (batch,) in [loader] * 5:
        assert batch["prompt_split"] == batch["split"]


def test_other_clips_with_the_same_ids_prompt_each_other(tmp_path):
    stores = [small_store(tmp_path / str(n), n, speaker="abcdef") for n in (6000, 7000)]
    (batch,) = Loader(voxmill.mix(stores), 12, prompt="speaker", shuffle=False)
    assert batch["prompt_index"].tolist() == [*range(6, 12), *range(6)]


def test_items_hold_features_of_one_value(store):
    loader = Loader(store, 4, fields=["who", "peak"], shuffle=False)
    batch = next(iter(torch.utils.data.DataLoader(**loader.as_torch_parts())))
    for name in ("who", "peak"):
        np.testing.assert_array_equal(batch[name].numpy(), next(iter(loader))[name], strict=True)


@voxmill.feature(shape=())
def weight(checked):
    return 2 if checked else 1


def test_true_and_false_are_read_as_those(tmp_path):
    small_store(tmp_path, checked=["True", "False", "TRUE", "false", " true", ""])
    recipe = voxmill.recipe("asr", {"features.weight": weight})
    store = voxmill.prepare(tmp_path / "metadata.csv", tmp_path / "store", recipe)
    assert [row["weight"] for row in store] == [2, 1, 2, 1, 2, 1]
    assert store.filter(checked=True).ids == ["u0", "u2", "u4"]
    assert store.filter(checked=False).ids == ["u1", "u3"]
    assert store.filter(checked="True").ids == ["u0"]
    (batch,) = Loader(store[:4], 4, fields=["checked"], shuffle=False)
    np.testing.assert_array_equal(batch["checked"], np.array([True, False] * 2), strict=True)


def test_a_rating_is_never_taken_for_the_id_of_another(tmp_path):
    small_store(tmp_path, stars=[1, 2, 3] * 2)
    recipe = voxmill.recipe(
        "asr", {"features.label.kind": "label", "features.label.column": "stars"}
    )
    store = voxmill.prepare(tmp_path / "metadata.csv", tmp_path / "store", recipe)
    for condition in ({"label": 2}, {"min_label": 2}, {"label": [0, 2]}):
        with pytest.raises(voxmill.UsageError, match="as in '2'"):
            store.filter(**condition)
    assert store.filter(label="2").ids == ["u1", "u4"]


def test_items_draw_their_prompts_spellings_as_the_loader_does(tmp_path):
    small_store(tmp_path, speaker="aaabbb")
    words = {word for row in voxmill.open(tmp_path / "store") for word in row["text"].split()}
    (tmp_path / "words").write_text("".join(f"{w.strip('.,').upper()}  AH0\n" for w in words))
    drawn = {"text.dictionary": str(tmp_path / "words"), "text.phoneme_probability": 0.5}
    recipe = voxmill.recipe("nemo-fastpitch", drawn)
    store = voxmill.prepare(tmp_path / "metadata.csv", tmp_path / "drawn", recipe)
    loader = Loader(store, 6, fields=["tokens"], prompt="speaker")
    for epoch in range(2):
        loader.set_epoch(epoch)
        (expected,) = loader
        loader.set_epoch(epoch)
        (batch,) = torch.utils.data.DataLoader(**loader.as_torch_parts())
        np.testing.assert_array_equal(batch["prompt_tokens"], expected["prompt_tokens"])
