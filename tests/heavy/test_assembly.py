"""The hot loops use whole vectors, whichever x86 processor they are compiled for."""

import json
import os
import platform

import pytest

from support import python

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
