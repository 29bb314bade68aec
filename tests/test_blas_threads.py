"""Work stays on the threads that `jobs` allows. BLAS's own spin on every core once woken."""

import json
import os
import sys

import numpy as np
import pytest
import soundfile

from support import DEMO, python

PROGRAM = """
import json, sys, threading, time
import numpy as np, psutil

process = psutil.Process()
pool = {thread.id for thread in process.threads()} - {threading.get_native_id()}

def seconds_once_asleep():
    before, now = None, -1
    while now != before:
        time.sleep(0.2)
        own = [thread for thread in process.threads() if thread.id in pool]
        before, now = now, sum(thread.user_time + thread.system_time for thread in own)
    return now

import voxmill

corpus, options, used = sys.argv[1], {"jobs": 1, "progress": False}, {}
for name, work in {
    "audit": lambda: voxmill.audit("long", **options),  # BLAS keeps short clips to one thread
    "align": lambda: voxmill.align(corpus, "aligned", **options),
    "segment": lambda: voxmill.segment("long", "clips", **options),
    "load": lambda: list(voxmill.Loader(voxmill.prepare(corpus, "store", "mfcc", **options), 4)),
    "BLAS": lambda: np.ones((800, 800)) @ np.ones((800, 800)),
}.items():
    start = seconds_once_asleep()
    work()
    used[name] = seconds_once_asleep() - start
print(json.dumps(used))
"""


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="reads threads' times on Linux")
def test_no_command_wakes_them(tmp_path):
    rows = [line.split("|") for line in (DEMO / "metadata.csv").read_text("utf-8").splitlines()]
    clips = [soundfile.read(DEMO / f"wavs/{row[0]}.wav")[0] for row in rows]
    (tmp_path / "long").mkdir()
    soundfile.write(tmp_path / "long/reading.wav", np.concatenate(clips), 22050)
    (tmp_path / "long/reading.txt").write_text(" ".join(row[-1] for row in rows), "utf-8")
    unlimited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    used = json.loads(python("-c", PROGRAM, DEMO, cwd=tmp_path, env=unlimited).stdout)
    if not used.pop("BLAS"):
        pytest.skip("BLAS has no threads of its own here")
    assert used == {"audit": 0, "align": 0, "segment": 0, "load": 0}
