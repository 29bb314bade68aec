"""Compiled kernels are kept between runs, and never stand in for other code or types."""

import errno
import importlib
import os
import pkgutil
import random
import shutil
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.extending import is_jitted
from turns import needs_fork, take_turns

import voxmill
from support import DEMO, python
from voxmill._base.arrays import Array
from voxmill.dsp import _kernels
from voxmill.dsp._kernels.jit import helper, kernel

pytestmark = needs_fork


def halve(values):
    return values[0] / 2


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start_afresh(dtype="float64"):
    """Return what a new process would compute, and whether it had to compile."""
    fresh = kernel(halve)
    return [fresh(np.array([5, 0], dtype)), not fresh.stats.cache_hits]


def test_a_helper_may_not_return_an_array_that_it_only_borrows():
    def tail(values: Array) -> tuple[Array, int]:
        return values[1:], 1

    with pytest.raises(TypeError, match="must be an allocator"):
        helper(tail)


def test_each_signature_is_compiled_once():
    said = [start_afresh(dtype) for dtype in ("float64", "int32") * 2]
    assert said == [[2.5, True]] * 2 + [[2.5, False]] * 2


def test_processes_that_compile_at_once_keep_their_own_code(cache):
    dtypes = ("float64", "int32")
    start_afresh("int8")  # so that the compiler is loaded before the forks
    for seed in range(16):
        shutil.rmtree(cache)
        turns = [(number, 1) for number in random.Random(seed).choices((0, 1), k=99)]
        take_turns([partial(start_afresh, each) for each in dtypes], cache, turns)
        (later,) = take_turns([lambda: list(map(start_afresh, dtypes))], cache, [])
        assert later == [[2.5, False]] * 2


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize("damage", ["empty", "cut", "zeros"])
def test_a_file_that_a_power_cut_damaged_is_made_again(cache, suffix, damage):
    start_afresh()
    (file,) = cache.rglob(f"*{suffix}")
    data = file.read_bytes()
    file.write_bytes({"empty": b"", "cut": data[:-20], "zeros": bytes(len(data))}[damage])
    assert [start_afresh(), start_afresh()] == [[2.5, True], [2.5, False]]


def test_a_full_disk_costs_only_the_compiling(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert [start_afresh(), start_afresh()] == [[2.5, True]] * 2


def test_an_upgrade_that_changes_only_a_helper_takes_effect(tmp_path, cache):
    package = tmp_path / "voxmill"
    shutil.copytree(
        Path(voxmill.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    start = "from voxmill.dsp._kernels.jit import helper, kernel\n"
    (package / "dsp/_kernels/outer.py").write_text(
        f"{start}from .inner import inner\n@kernel\ndef outer(): return inner()"
    )
    program = "from voxmill.dsp._kernels.outer import outer; print(outer())"
    for answer in (1, 22):
        inner = f"{start}@helper\ndef inner(): return {answer}"
        (package / "dsp/_kernels/inner.py").write_text(inner)
        assert python("-c", program, cwd=tmp_path).stdout == f"{answer}\n"
        assert len(list(cache.rglob("*.nbc"))) == 1


@pytest.mark.heavy
def test_the_demos_second_process_compiles_just_what_the_demo_then_runs(cache, tmp_path):
    def compiled():
        return {path.name for path in cache.rglob("*.nbc")}

    python("-m", "voxmill._cli.compiling")
    ahead = compiled()
    python("-m", "voxmill", "demo", tmp_path / "demo")
    kernels, later = ({n.partition("-")[0] for n in each} for each in (ahead, compiled() - ahead))
    assert {"alignment.stretch", "landmarks.link", "plateaus.find_peaks"} <= kernels
    assert not kernels & later
    assert not [name for name in later if name.startswith(("alignment", "landmarks", "plateaus"))]


def test_no_helper_calls_what_counts_references():
    """It would never release an array that it was given back, which would then leak."""
    callers = []
    for each in pkgutil.iter_modules(_kernels.__path__, f"{_kernels.__name__}."):
        module = vars(importlib.import_module(each.name))
        compiled = {name: own for name, own in module.items() if is_jitted(own)}
        counting = {n for n, own in compiled.items() if own.targetoptions.get("_nrt", True)}
        for name in compiled.keys() - counting:
            function = compiled[name].py_func
            if function.__globals__ is module and counting & {*function.__code__.co_names}:
                callers.append(f"{each.name}.{name}")
    assert callers == []


USING_KERNELS = """
import gc, sys, soundfile, voxmill
from numba.core.runtime import rtsys
from voxmill._audio.decoding import decode

samples = soundfile.read(f"{sys.argv[1]}/wavs/mill-01.wav")[0]
for name, coding in ("a.flac", None), ("a.mp3", None), ("a.ogg", "OPUS"):
    soundfile.write(name, samples, 48000, coding)
    voxmill.recipe("whisper").extract(*decode(open(name, "rb").read(), name))
changes = {"text.alignments": "learn", "features.mel.stored_as": "packed"}
store = voxmill.prepare(sys.argv[1], "s", voxmill.recipe("fastspeech2", changes))
list(voxmill.Loader(store, 4))
voxmill.demo()
gc.collect()
counts = rtsys.get_allocation_stats()
print(counts.mi_alloc > 1000, counts.mi_alloc - counts.mi_free)
"""


@pytest.mark.slow
def test_kernels_release_every_array(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR")  # so that it need not compile them all
    monkeypatch.setenv("NUMBA_NRT_STATS", "1")
    assert python("-c", USING_KERNELS, DEMO, cwd=tmp_path).stdout.splitlines()[-1] == "True 0"
