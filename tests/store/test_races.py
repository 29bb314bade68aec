"""However processes interleave at a folder, each does what it might have done alone."""

import os
import random
import shutil
from functools import partial
from itertools import chain, product

import pytest
from turns import needs_fork, random_turns, take_turns

import voxmill
from support import add_clip, contents, files_of, make_corpus, write_list
from voxmill._base.hashing import digest
from voxmill._corpus import read_corpus
from voxmill._exchange.exporting import FORMATS
from voxmill._preparation.options import Options
from voxmill._preparation.prepare import compute_part, update_store
from voxmill._store.writer import open_writer

pytestmark = needs_fork
RUNS = int(os.environ.get("RACE_RUNS", "12"))


@pytest.fixture
def corpus(tmp_path, small_shards):
    make_corpus(tmp_path / "corpus", 5)
    return tmp_path / "corpus"


def recipe():
    return voxmill.recipe("tacotron2")


def summary(store):
    return digest(repr(contents(store)).encode())


def prepare(corpus, folder):
    options = Options(jobs=1, progress=False)
    store, report = update_store(read_corpus(corpus), folder, recipe(), options)
    return [report.computed["mel"], summary(store)]


def each_run(folder, callers, start=None, chosen=()):
    drawn = (random_turns(random.Random(seed), len(callers)) for seed in range(RUNS))
    for number, turns in enumerate(chain(chosen, drawn)):
        shutil.rmtree(folder, ignore_errors=True)
        if start:
            shutil.copytree(start, folder)
        print("run", number)
        yield take_turns(callers, folder, turns)


@pytest.mark.slow
def test_a_rival_may_make_the_folder_between_any_two_looks_at_it(tmp_path):
    def begin(folder):
        with open_writer(folder):
            return "opened"

    for first, second in product(range(1, 9), range(4, 12)):
        folder = tmp_path / f"{first}-{second}"
        said = take_turns([partial(begin, folder)] * 2, folder, [(0, first), (1, second)])
        assert said == ["opened"] * 2


@pytest.mark.slow
def test_of_callers_at_once_one_computes(corpus, tmp_path):
    _, whole = prepare(corpus, tmp_path / "whole")
    for said in each_run(tmp_path / "s", [partial(prepare, corpus, tmp_path / "s")] * 3):
        assert sorted(said, key=str) == [[0, whole], [0, whole], [5, whole]]


@pytest.mark.slow
def test_parts_at_once_leave_the_join_nothing_to_compute(corpus, tmp_path):
    def part(number):
        options = Options(part=(number, 3), jobs=1, progress=False)
        compute_part(read_corpus(corpus), tmp_path / "s", recipe(), options)

    _, whole = prepare(corpus, tmp_path / "whole")
    for said in each_run(tmp_path / "s", [partial(part, number) for number in (1, 2, 3)]):
        assert (said, prepare(corpus, tmp_path / "s")) == ([None] * 3, [0, whole])


@pytest.mark.slow
def test_readers_see_one_version_while_it_is_replaced_and_cleaned_away(corpus, tmp_path):
    folder, (_, old) = tmp_path / "s", prepare(corpus, tmp_path / "start")
    kept = (corpus / "metadata.csv").read_text().splitlines()[2:]
    write_list(corpus, [f"added|{add_clip(corpus, 'added', 71)}", *kept])
    _, new = prepare(corpus, shutil.copytree(tmp_path / "start", tmp_path / "whole"))

    def renew():
        made = prepare(corpus, folder)
        voxmill.clean(folder)
        return made

    def read():
        return sorted({summary(voxmill.open(folder)) for _ in range(8)} - {old, new})

    def verify():
        checks = (voxmill.verify(folder, progress=False) for _ in range(8))
        return [each.file for check in checks for each in check.damaged]

    overtaken = [[(1, calls), (2, calls), (0, 10**6)] for calls in range(1, 7)]
    for said in each_run(folder, [renew, read, verify], tmp_path / "start", overtaken):
        assert (said, summary(voxmill.open(folder))) == ([[1, new], [], []], new)


def test_of_exports_to_one_folder_one_is_whole_and_the_other_refused(corpus, tmp_path):
    prepare(corpus, tmp_path / "s")
    folder = tmp_path / "dump"
    export = partial(voxmill.export, tmp_path / "s", folder, "tensorflow-tts", progress=False)
    advice = export().partition(". ")[0]
    whole, refusal = files_of(folder), f"{folder} is not empty"
    for said in each_run(folder, [export] * 2):
        assert sorted(str(each).partition(". ")[0] for each in said) == [refusal, advice]
        assert files_of(folder) == whole


@pytest.mark.slow
def test_exports_go_one_at_a_time_also_after_some_have_failed(corpus, tmp_path, monkeypatch):
    store, folder = voxmill.prepare(corpus, tmp_path / "s", recipe()), tmp_path / "dump"
    busy = tmp_path / "busy"

    def write_and_fail(export):
        busy.mkdir()  # which fails if another export is here
        for _ in range(20):
            export.folder.stat()
        busy.rmdir()
        raise voxmill.DataError("gave up")

    monkeypatch.setitem(FORMATS, "failing", write_and_fail)
    export = partial(voxmill.export, store, folder, "failing", progress=False)
    third_comes_late = [[(0, 20), (1, 99), (0, 99), (1, calls), (2, 99)] for calls in range(1, 24)]
    for said in each_run(folder, [export] * 3, chosen=third_comes_late):
        assert (said, list(folder.iterdir())) == (["gave up"] * 3, [])
