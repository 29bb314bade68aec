import json
import pickle
import sys
import zipfile
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch

import voxmill
from support import WORDS, assert_close, reference, write_list
from voxmill.compat.icefall import LmDataset, LmDatasetCollate, get_dataloader, load_archive

IDS = {"sos_id": 1, "eos_id": 1, "blank_id": 0}


def expected(name):
    return reference(name, "lm")


def params(max_sent_len=50, batch_size=32):
    return SimpleNamespace(max_sent_len=max_sent_len, batch_size=batch_size, **IDS)


def prepare(text, folder):
    return voxmill.prepare(
        expected(text), folder, voxmill.recipe("lm", {"text.model": expected("bpe.model")})
    )


@pytest.fixture
def k2(monkeypatch):
    """A class under k2's name, so that PyTorch itself can load and save such archives."""

    class RaggedTensor:
        def __setstate__(self, state):
            splits, _, self.values = self.state = state
            self.shape = SimpleNamespace(row_splits=lambda axis: splits)

        def __getstate__(self):
            return self.state

    RaggedTensor.__module__, RaggedTensor.__qualname__ = "_k2.ragged", "RaggedTensor"
    for name in ("_k2", "_k2.ragged"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    sys.modules["_k2.ragged"].RaggedTensor = RaggedTensor


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """An exported folder, of sentences in which each word follows from the one before."""
    folder, random = tmp_path_factory.mktemp("small"), np.random.default_rng(0)
    lines = [
        " ".join(WORDS[start : start + 1 + length])
        for start, length in random.integers(8, size=(300, 2))
    ]
    voxmill.export(
        voxmill.prepare(write_list(folder, lines, "t"), folder / "s", "lm"),
        folder / "out",
        "icefall",
    )
    return folder / "out"


def assert_archive(found, stem):
    arrays = expected("archives.npz")
    assert list(found) == ["words", "sentences", "sentence_lengths"]
    assert_close(found["sentence_lengths"], arrays[f"{stem}/sentence_lengths"])
    for key in ("words", "sentences"):
        assert_close(found[key].shape.row_splits(1), arrays[f"{stem}/{key}_row_splits"])
        assert_close(found[key].values, arrays[f"{stem}/{key}_values"])


@pytest.mark.parametrize("prefix", ["", "edge_"])
@pytest.mark.parametrize("source", ["text.txt", "lm_data.pt"])
def test_exports_are_icefalls_files(tmp_path, cli, k2, prefix, source):
    if source == "text.txt":
        prepare(prefix + source, tmp_path / "s")
    else:
        cli(
            "import",
            expected(prefix + source),
            tmp_path / "s",
            "--set",
            f"text.model={expected('bpe.model')}",
        )
    said = cli("export", tmp_path / "s", tmp_path / "out", "--to", "icefall").out
    assert ("leaves out the 1 with no token" in said) == bool(prefix)
    for name in ("lm_data", "sorted_lm_data"):
        assert_archive(torch.load(tmp_path / f"out/{name}.pt", weights_only=False), prefix + name)
        assert_archive(load_archive(expected(f"{prefix}{name}.pt")), prefix + name)
    for name, own in (("statistics.txt", prefix), ("tokens.txt", ""), ("bpe.model", "")):
        assert (tmp_path / "out" / name).read_bytes() == expected(own + name).read_bytes()


@pytest.mark.parametrize("source", ["archive", "k2", "imported", "text"])
def test_every_reference_batch(tmp_path, caplog, k2, source):
    arrays, cases = expected("batches.npz"), json.loads(expected("batches.json").read_text())
    assert len(cases) == 8
    for case in cases:
        settings, file = SimpleNamespace(**case["settings"]), expected(case["file"])
        if source in ("imported", "text") and case["name"] == "unsorted":
            file = expected(case["file"])  # a store is sorted for it
        elif source == "imported":
            file = voxmill.import_store(file, tmp_path / case["file"]).path
        elif source == "text":
            file = prepare(
                "edge_text.txt" if "edge" in case["file"] else "text.txt", tmp_path / case["file"]
            )
        caplog.clear()
        loader = get_dataloader(file, False, settings)
        assert ("not sorted" in caplog.text) == (case["name"] == "unsorted")
        dataset = loader.dataset
        if source == "k2":
            saved = torch.load(file, weights_only=False)
            dataset = LmDataset(
                saved["sentences"],
                saved["words"],
                saved["sentence_lengths"],
                settings.max_sent_len,
                settings.batch_size,
            )
        assert dataset.batch_indexes == case["batch_indexes"]
        assert len(loader) == len(case["batch_indexes"])
        for number in case["stored_batches"]:
            for found, key in zip(
                loader.collate_fn([dataset[number]]), ("x", "y", "lengths"), strict=True
            ):
                assert_close(found, arrays[f"{case['name']}/{number}/{key}"])


def test_orders_are_icefalls(monkeypatch, caplog):
    """The process group is a mock, which gives each rank in turn."""
    orders, file = json.loads(expected("orders.json").read_text()), expected("sorted_lm_data.pt")
    loader = get_dataloader(file, False, params())
    numbers = {
        loader.collate_fn([item])[0].numpy().tobytes(): n for n, item in enumerate(loader.dataset)
    }
    assert len(numbers) == orders["num_batches"]  # icefall's own loop ends in an assertion

    def order(loader):
        return [numbers[x.numpy().tobytes()] for x, _, _ in loader]

    for case in orders["single"]:
        if case["epoch"] == 0:
            torch.manual_seed(case["seed"])
        assert order(loader) == case["order"]
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    for case in orders["distributed"]:
        monkeypatch.setattr(torch.distributed, "get_world_size", lambda c=case: c["world_size"])
        for rank, wanted in enumerate(case["ranks"]):
            monkeypatch.setattr(torch.distributed, "get_rank", lambda r=rank: r)
            loader = get_dataloader(file, True, params())
            loader.sampler.set_epoch(case["epoch"])
            assert order(loader) == wanted
    assert "Each epoch drops 1 of 76 batches" in caplog.text
    with pytest.raises(voxmill.UsageError, match="ranks cannot share 1 batches"):
        get_dataloader(expected("edge_sorted_lm_data.pt"), True, params())


def test_lists_serve_as_ragged_tensors():
    dataset = LmDataset([[1, 0], [1], []], [[7], [8, 9]], torch.tensor([3, 2, 0]), 200, 2)
    assert [item.tolist() for item in dataset] == [[[8, 9, 7], [8, 9]], [[]]]
    x, y, lengths = LmDatasetCollate(4, 5, 6)([dataset[0]])
    assert (x.tolist(), y.tolist()) == ([[4, 8, 9, 7], [4, 8, 9, 6]], [[8, 9, 7, 5], [8, 9, 5, 6]])
    assert (lengths.tolist(), dataset[0][1].tolist(), dataset[0].dim0) == ([4, 3], [8, 9], 2)
    with pytest.raises(voxmill.DataError, match="no sentences"):
        LmDataset([], [[7]], [], 200, 2)


def test_bad_archives_are_named_and_no_code_is_run(small, tmp_path, cli, k2):
    """icefall loads an archive by running its pickled code, and does not check it."""
    good, path = (small / "sorted_lm_data.pt").read_bytes(), tmp_path / "bad.pt"

    def refused(message):
        with pytest.raises(voxmill.DataError, match=f"bad.pt .*{message}"):
            get_dataloader(path, False, params())
        assert "bad.pt" in cli("import", path, tmp_path / "s", status=1).err

    for data in (good[: len(good) // 2], good[:-30], good[:2000] + b"\xff" + good[2001:]):
        path.write_bytes(data)
        refused("cut short or damaged")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "a/data.pkl",
            b"\x80\x02cos\nmkdir\n" + pickle.dumps((str(tmp_path / "ran"),), 2)[2:-1] + b"R.",
        )
    refused("asks to run os.mkdir")
    assert not (tmp_path / "ran").exists()
    saved = torch.load(small / "sorted_lm_data.pt", weights_only=False)
    torch.save(saved, path)
    assert len(get_dataloader(path, False, params())) == 10
    torch.save(saved | {"sentence_lengths": saved["sentence_lengths"] + 1}, path)
    refused("sentence_lengths does not count")
    saved["sentences"].values[3] = 10**6
    torch.save(saved, path)
    refused("not in the table of words")
    torch.save(torch.zeros(3), path)
    refused("not a dictionary of words")


def test_a_mix_is_sent_to_the_loader(small):
    store = voxmill.open(small.parent / "s")
    for several in (voxmill.mix([store, store]), [store, store]):
        with pytest.raises(
            voxmill.UsageError, match=r"one archive, store or view.*voxmill\.Loader"
        ):
            get_dataloader(several, False, params())


def test_an_lstm_learns(small):
    torch.manual_seed(0)
    size = len((small / "tokens.txt").read_text("utf-8").splitlines())
    embed, lstm, out = layers = torch.nn.ModuleList(
        [
            torch.nn.Embedding(size, 16),
            torch.nn.LSTM(16, 32, batch_first=True),
            torch.nn.Linear(32, size),
        ]
    )
    optimiser, losses = torch.optim.Adam(layers.parameters(), 0.02), []
    loader = get_dataloader(small / "sorted_lm_data.pt", False, params())
    for _ in range(8):
        for x, y, lengths in loader:
            real = torch.arange(x.shape[1]) < lengths[:, None]
            loss = torch.nn.functional.cross_entropy(out(lstm(embed(x))[0])[real], y[real])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    assert np.mean(losses[-10:]) < losses[0] / 3
