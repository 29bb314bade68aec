"""What the files of MXNet's example that are not replaced use, beyond the iterators."""

import csv
import sys
from types import SimpleNamespace

import pytest

from support import speech_manifest, write_list
from voxmill.compat.mxnet_speech import DataGenerator, LabelUtil


class ExamplesLabels:
    """The attributes of the example's own `LabelUtil`, which its metric imports."""

    def getInstance(self):
        return self

    def load_unicode_set(self, path):
        with path.open() as file:
            self.byChar = {symbol: int(number) for symbol, number in csv.reader(file)}
        self.byIndex = {number: symbol for symbol, number in self.byChar.items()}
        self.count, self.unicodeFilePath = len(self.byChar), path


@pytest.fixture
def theirs(monkeypatch):
    labels = ExamplesLabels()
    monkeypatch.setitem(sys.modules, "label_util", SimpleNamespace(LabelUtil=labels))
    LabelUtil.getInstance.cache_clear()
    yield labels
    LabelUtil.getInstance.cache_clear()


def test_a_map_that_either_object_loads_serves_the_batches_and_the_metric(
    theirs, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    generator = DataGenerator("", "", desc_file=speech_manifest(tmp_path, 1))

    def labels():
        return generator.prepare_minibatch(generator.train_audio_paths, ["ab"])["y"][0].tolist()

    assert labels() == [3, 4]
    for loader, rows, wanted in [
        (theirs, ["b,1", "a,2"], [2, 1]),
        (LabelUtil.getInstance(), ["a,1", "c,2", "b,3"], [1, 3]),
        (theirs, ["c,1", "d,2", "b,3", "a,4"], [4, 3]),
    ]:
        loader.load_unicode_set(write_list(tmp_path, rows, "map.csv"))
        assert labels() == wanted
        assert ([theirs.byIndex[number] for number in wanted], theirs.count) == (
            ["a", "b"],
            len(rows),
        )


def test_the_examples_own_iterators_can_sort_by_duration():
    found = DataGenerator("", "").sort_by_duration([2.0, 1.0], ["a", "b"], ["x", "y"])
    assert list(found) == [(1.0, 2.0), ("b", "a"), ("y", "x")]
