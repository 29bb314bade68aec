"""A user's batched function is given clips of like length, from blocks of rows."""

import threading

import numpy as np
import pytest
import soundfile

import voxmill
from support import contents, write_list
from voxmill._base.progress import Progress
from voxmill._preparation import worker
from voxmill._tasks import runner

RATE, CLIPS = 1000, 800


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Clips of 1 to 10 seconds, more of them long than short, as in LJ Speech."""
    folder, random = tmp_path_factory.mktemp("clips"), np.random.default_rng(0)
    (folder / "wavs").mkdir()
    for n, seconds in enumerate(random.triangular(1, 8.5, 10, CLIPS)):
        soundfile.write(folder / f"wavs/{n}.wav", random.normal(0, 0.1, int(seconds * RATE)), RATE)
    write_list(folder, [f"{n}|{'bad' if n % 100 == 7 else 'good'}" for n in range(CLIPS)])
    return folder


class Model:
    """A batched function that records the lengths in each of its batches."""

    def __init__(self, on_call=lambda: None, **others):
        self.batches = []

        @voxmill.feature(shape=(1,), batch_size=32)
        def size(samples):
            self.batches.append([len(each) for each in samples])
            on_call()
            return self.batches[-1]

        features = {f"features.{name}": each for name, each in {**others, "size": size}.items()}
        self.recipe = voxmill.recipe("audio", {"audio.rate": RATE, **features})

    def padding(self):
        return sum(len(each) * max(each) for each in self.batches) / sum(map(sum, self.batches))


def test_batches_are_hardly_padded_and_do_not_depend_on_the_threads(clips, tmp_path):
    one, several = Model(), Model()
    store = voxmill.prepare(clips, tmp_path / "one", one.recipe, jobs=1)
    assert [row["size"][0] for row in store] == store.table["samples"].to_pylist()
    assert one.padding() <= 1.06
    assert [len(each) for each in one.batches] == [32] * 25
    voxmill.prepare(clips, tmp_path / "several", several.recipe, jobs=3)
    assert sorted(several.batches) == sorted(one.batches)


def test_blocks_share_the_rows_within_a_limit_on_samples(clips, tmp_path, monkeypatch):
    limit, blocks = 2_500_000, []  # a little under half of the audio
    batches = worker.Evaluator.batches

    def record(evaluator, name, block):
        blocks.append(sum(len(each.samples) for each in block))
        return batches(evaluator, name, block)

    monkeypatch.setattr(worker, "_BLOCK_SAMPLES", limit)
    monkeypatch.setattr(worker.Evaluator, "batches", record)
    assert len(voxmill.prepare(clips, tmp_path / "s", Model().recipe)) == CLIPS
    assert len(blocks) == 3
    assert limit / 2 < min(blocks) <= max(blocks) <= limit + 10 * RATE


def test_a_row_that_has_failed_is_not_given_to_a_later_function(clips, tmp_path):
    model = Model(gate=voxmill.feature(shape=(1,))(lambda text: {"good": 1}[text]))
    store = voxmill.prepare(clips, tmp_path / "s", model.recipe)
    assert sum(map(len, model.batches)) == len(store) == CLIPS - 8


def test_progress_and_stopping_go_by_the_batch(clips, tmp_path, monkeypatch):
    done, stopping = [], threading.Event()
    advance, close = Progress.advance, runner.Threads.close
    monkeypatch.setattr(Progress, "advance", lambda p, *a: done.append(1) or advance(p, *a))

    def interrupted_wait(*_, **__):
        assert stopping.wait(60)
        raise KeyboardInterrupt

    stops = []
    monkeypatch.setattr(runner.Threads, "close", lambda e: stops.append(e._stop) or close(e))

    def on_call():
        if len(done) == 64 and not stopping.is_set():
            stopping.set()
            while not (stops and stops[0].is_set()):
                threading.Event().wait(0.01)

    model = Model(on_call)
    with monkeypatch.context() as patch:
        patch.setattr(runner, "wait", interrupted_wait)
        with pytest.raises(KeyboardInterrupt):
            voxmill.prepare(clips, tmp_path / "s", model.recipe)
    assert (len(model.batches), len(done)) == (3, 96)
    resumed = voxmill.prepare(clips, tmp_path / "s", model.recipe)
    assert sum(len(each) for each in model.batches[3:] if len(each) > 1) == CLIPS - 96
    assert contents(resumed) == contents(voxmill.prepare(clips, tmp_path / "fresh", model.recipe))
