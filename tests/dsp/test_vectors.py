"""The hot loops use whole vectors on any x86 processor, and their width changes no result."""

import json
import os
import platform

import pytest
import soundfile

from support import DEMO, python, voice

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly"),
]

# Each kernel is compiled for the arguments of its first call, and never run.
SCRIPT = """
import json, re, numba, numpy, voxmill
from voxmill.dsp._kernels import spectrogram, viterbi, yin

found = {}

class Compiled(Exception):
    pass

def compile_only(module, name):
    kernel = getattr(module, name)
    def call(*arguments):
        kernel.compile(types := tuple(map(numba.typeof, arguments)))
        listing = kernel.inspect_asm(types)
        found[name] = re.findall(r"^\\s*(v\\w+)\\s.*%([xyz]mm)\\d+$", listing, re.M)
        if name != "find_candidates":
            raise Compiled
        return 0
    setattr(module, name, call)

compile_only(spectrogram, "spectrogram")
compile_only(yin, "find_candidates")
compile_only(viterbi, "score_frames")
samples = numpy.zeros(4000, "float32")
for work in (voxmill.recipe("vocos").extract, lambda y, sr: voxmill.dsp.pyin(y, fmin=65, fmax=900)):
    try:
        work(samples, 24000)
    except Compiled:
        pass
print(json.dumps(found))
"""


@pytest.mark.parametrize(
    ("processor", "features", "register"),
    [("haswell", "+avx2,+fma", "ymm"), ("skylake-avx512", "+avx2,+fma,+avx512f", "zmm")],
)
def test_the_arithmetic_is_in_the_widest_registers(tmp_path, processor, features, register):
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    said = python("-c", SCRIPT, env=os.environ | target | {"NUMBA_CACHE_DIR": str(tmp_path)})
    found = json.loads(said.stdout)
    for name, start in [("spectrogram", "vf"), ("find_candidates", "vf"), ("score_frames", "vmax")]:
        own = [size for code, size in found[name] if code.startswith(start) and code.endswith("ps")]
        assert own.count(register) >= 8
        assert own.count(register) > len(own) / 2


# The kernels are built for this processor, with vectors of the given size.
HASHES = """
import sys, numpy, voxmill
from voxmill._audio.streams import open_stream
from voxmill._base.hashing import digest
from voxmill.dsp._kernels import simd

simd.VECTOR_BYTES = int(sys.argv[1])
data = open(sys.argv[2], "rb").read()
samples = numpy.concatenate(list(open_stream(data).blocks))
print(len(samples), digest(samples))
for name in ("fastpitch", "kaldi-fbank", "whisper", "mfcc", "lhotse-fbank"):
    for values in voxmill.recipe(name).extract(samples, 22050, raw=True).values():
        print(name, digest(numpy.ascontiguousarray(values)))
store = voxmill.prepare(*sys.argv[3:], voxmill.recipe("asr", {"text.alignments": "learn"}))
print(store.recipe["features.durations.aligner"][-32:], store.table["alignment_score"].to_pylist())
print(digest(numpy.concatenate([row["durations"] for row in store])))
"""


def test_machines_with_avx2_and_avx512_can_share_a_store(tmp_path):
    soundfile.write(clip := tmp_path / "clip.flac", voice(0, 70_001), 22050)
    narrow, wide = (
        python(
            "-c",
            HASHES,
            size,
            clip,
            DEMO,
            tmp_path / f"{size}.store",
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / size)},
        )
        for size in ("32", "64")
    )
    assert narrow.stdout == wide.stdout
    assert wide.stdout.startswith("70001 ")
    assert wide.stdout.count("fastpitch") >= 3
