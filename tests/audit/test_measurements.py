"""An audit's measurements, saved and joined to a store."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from audit.faults import clips_in, mixed, noise, plant, write

import voxmill
from support import DEMO

CLIPS = clips_in(DEMO)
NOISY = {"mill-03": 5, "mill-04": 12}


@pytest.fixture
def corpus(tmp_path):
    clips = [
        replace(c, samples=mixed(c, noise(len(c.samples), 0), NOISY[c.id])) if c.id in NOISY else c
        for c in CLIPS
    ]
    clips[0] = replace(clips[0], id="007")
    return write(tmp_path / "corpus", [*clips, plant(replace(CLIPS[1], id="hush"), "silent", 1)])


@pytest.mark.parametrize(
    ("name", "recipe"), [("figures.csv", "fastpitch"), ("figures.parquet", "asr")]
)
def test_a_store_can_be_filtered_by_them(corpus, tmp_path, cli, name, recipe):
    store, saved = tmp_path / "store", tmp_path / name
    before = voxmill.prepare(corpus, store, recipe)
    shards = {
        path: path.stat().st_mtime_ns for path in store.glob("features/**/*") if path.is_file()
    }
    for _ in range(2):
        assert "--join" in cli("audit", store, "--measurements", saved).out
    cli("prepare", corpus, store, "--recipe", recipe, "--join", saved)
    after = voxmill.open(store)
    assert shards
    assert {path: path.stat().st_mtime_ns for path in shards} == shards
    assert after.filter(max_snr=20).ids == [*NOISY]
    assert [after[name]["snr"] for name in NOISY] == pytest.approx([*NOISY.values()], abs=3)
    long_enough = set(before.filter(min_seconds=1.4).ids) - {"hush", *NOISY}
    assert long_enough <= set(after.filter(min_snr=20).ids)
    assert after.filter(max_loudness=0).ids == before.ids[:-1]  # silence has no figures


def test_the_table_has_plain_numbers_and_can_be_joined_from_memory(corpus, tmp_path):
    result = voxmill.audit(corpus)
    result.save_measurements(tmp_path / "figures.csv")
    with (tmp_path / "figures.csv").open() as file:
        first = next(csv.DictReader(file))
    assert (first["id"], float(first["loudness"]) < 0) == ("'007", True)
    assert "dnsmos" not in first
    store = voxmill.prepare(corpus, tmp_path / "store", "audio", join=result.measurements)
    np.testing.assert_array_equal(store.table["snr"], result.measurements["snr"])


def test_a_users_own_file_is_not_replaced(corpus, cli):
    assert "left as it is" in cli("audit", corpus, "--measurements", corpus, status=2).err
    assert "both name" in cli("audit", corpus, "--measurements", "a", "--save", "a", status=2).err


@pytest.mark.heavy
def test_dnsmos_rates_noise_lower(corpus, tmp_path, cli):
    cli("audit", corpus, "--dnsmos", "--measurements", saved := tmp_path / "figures.csv")
    store = voxmill.prepare(corpus, tmp_path / "store", "audio", join=saved)
    rated = store.filter(min_dnsmos=1)
    worst = np.argsort(rated.table["dnsmos_background"])[:2]
    assert ({rated.ids[at] for at in worst}, len(rated)) == (set(NOISY), 12)
