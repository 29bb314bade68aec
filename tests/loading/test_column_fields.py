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
