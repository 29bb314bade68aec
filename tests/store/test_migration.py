"""Bringing the frozen stores of format 1 up to date, on a disk and in S3, whatever stops that."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import voxmill
from faults import Disk, after_each_full_disk, restore, watched_bucket
from sections import in_sections
from support import batches_of, contents, files_of
from voxmill._preparation.options import Options
from voxmill._preparation.prepare import prepare_with_report
from voxmill._storage.paths import as_path

HERE = Path(__file__).parent
MADE = SimpleNamespace(**runpy.run_path(str(HERE / "format1_samples/generate.py")))
STATES = json.loads((HERE / "format1_samples/expected.json").read_text("utf-8"))["states"]
EVERY, BOTH_KINDS = ["format1", *MADE.STORES], ["format1", "plain_text"]
heavy = pytest.mark.heavy


def manifest_of(store):
    return json.loads((as_path(store) / "manifest.json").read_bytes())


def held_by(store):
    """The samples name their TextGrids by relative paths, which `prepare` makes absolute."""
    rows, *rest = contents(voxmill.open(store))
    for row in rows:
        if "textgrid_file" in row:
            row["textgrid_file"] = Path("corpus", row["textgrid_file"]).absolute()
    return rows, rest


class Sample:
    """A frozen store, beside a copy of its corpus in the working directory."""

    def __init__(self, name):
        self.name = name
        if name == "format1":
            self.folder, self._corpus = Path("store"), "corpus/train.txt"
            self._recipe = voxmill.open(self.folder).recipe
        else:
            self._corpus, base, changes = MADE.STORES[name]
            self.folder, self._recipe = Path(name), voxmill.recipe(base, changes)
        self.contents = held_by(self.folder)
        self.manifest, self.shards = manifest_of(self.folder), files_of(self.folder / "features")
        assert self.manifest["format"] == 1

    def migrate(self, store):
        options = Options(jobs=1, progress=False)
        report = prepare_with_report(self._corpus, as_path(store), self._recipe, options)[1]
        if self.name != "english":  # whose tokens are made again, under newer rules
            assert not any(report.computed.values())

    def check(self, store):
        """Return a store's format, if it is one whole version and a rerun ends the work."""
        found = manifest_of(store)
        assert found == self.manifest or found["format"] == 2
        assert found["identity"] == self.manifest["identity"]
        assert held_by(store) == self.contents
        self.migrate(store)
        last = manifest_of(store)
        assert (last["format"], last["identity"]) == (2, self.manifest["identity"])
        assert held_by(store) == self.contents
        assert voxmill.verify(store, progress=False).ok
        return found["format"]


@pytest.fixture
def sample(request, tmp_path, monkeypatch):
    if request.param == "plain_text":
        pytest.importorskip("sentencepiece")
    frozen = HERE / ("format1" if request.param == "format1" else "format1_samples")
    monkeypatch.chdir(shutil.copytree(frozen, tmp_path / "frozen"))
    return Sample(request.param)


@pytest.fixture
def watched(s3_server, bucket):
    with watched_bucket(s3_server, bucket) as found:
        yield found


@pytest.mark.parametrize("place", ["disk", pytest.param("bucket", marks=heavy)])
@pytest.mark.parametrize("sample", EVERY, indirect=True)
def test_a_store_becomes_format_2_with_its_shards_identity_and_states(sample, place, request):
    batches, store = batches_of(voxmill.open(sample.folder)), sample.folder
    if place == "bucket":
        store = request.getfixturevalue("watched").copy_of(sample.folder)
    assert sample.check(store) == 1
    assert batches_of(voxmill.open(store)) == batches
    for path, data in sample.shards.items():
        assert (as_path(store) / "features" / path).read_bytes() == data
    for name, (own, options) in MADE.LOADERS.items():
        if own == sample.name:
            loader = voxmill.Loader(voxmill.open(store), **options)
            loader.load_state_dict(STATES[name]["state"])
            assert MADE.batches_of(loader) == STATES[name]["rest"]
            assert MADE.batches_of(loader) == STATES[name]["next"]
    voxmill.clean(store, keep_days=0)  # which may now remove the old tables, and nothing else
    assert held_by(store) == sample.contents
    assert voxmill.verify(store, progress=False).ok


@pytest.mark.parametrize("sample", ["format1"], indirect=True)
def test_a_store_that_is_large_enough_for_sections_keeps_its_identity(sample):
    in_sections(sample.check, sample.folder, rows=2)
    assert len(manifest_of(sample.folder)["sections"]) == 2


@heavy
@pytest.mark.parametrize("sample", BOTH_KINDS, indirect=True)
def test_a_full_disk_at_each_step_leaves_one_version(sample, tmp_path):
    stores = after_each_full_disk(
        lambda step: shutil.copytree(sample.folder, tmp_path / f"{step}"), sample.migrate
    )
    formats = [sample.check(store) for store in stores]
    assert (set(formats), len(formats) > 8) == ({1, 2}, True)


@pytest.mark.slow
@pytest.mark.parametrize("sample", BOTH_KINDS, indirect=True)
def test_a_kill_or_a_power_cut_at_each_step_leaves_one_version(sample, tmp_path):
    store, images = sample.folder.absolute(), []

    def cut(disk):
        cuts = (disk.after_power_cut(keeps_names=keeps) for keeps in (True, False))
        images.extend(image for image in (disk.after_kill(), *cuts) if image not in images)

    with pytest.MonkeyPatch.context() as patch:
        disk = Disk(patch, store, cut)
        sample.migrate(store)
    images.append(disk.after_power_cut(keeps_names=False))
    formats = [sample.check(restore(each, tmp_path / f"{n}")) for n, each in enumerate(images)]
    assert (formats[0], formats[-1], len(formats) > 8) == (1, 2, True)


@heavy
@pytest.mark.parametrize("sample", BOTH_KINDS, indirect=True)
def test_a_fault_or_a_kill_at_each_write_to_a_bucket_leaves_one_version(sample, watched):
    stores = watched.after_each_fault(sample.folder, sample.migrate)
    assert {sample.check(store) for store in stores} == {1, 2}
