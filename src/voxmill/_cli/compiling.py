"""Compiling the kernels of the demo's later steps on another core, while it prepares its corpus.

Numba compiles one function at a time in a process. So a second process runs those kernels once,
which leaves them in the cache. Whatever it fails to leave there, the demo compiles for itself.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from voxmill._base.threads import thread_count
from voxmill.dsp._alignment import interpolated_prior
from voxmill.dsp._landmarks import describe, find_links
from voxmill.dsp._plateaus import rippled_ceiling
from voxmill.dsp._projection import Projection


@contextmanager
def compiling_later_steps() -> Iterator[None]:
    """Compile during the block, and wait for that at its end."""
    if thread_count(None) == 1:
        yield
        return
    command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            yield
            process.wait()
        finally:
            process.kill()


def _run_kernels() -> None:
    """Run the prior's kernels and then the audit's, as the demo will need them."""
    lengths, prior = np.array([4]), np.empty((1, 4, 4), np.float32)
    interpolated_prior(lengths, lengths, prior, extra_outcome=False, grid=(4, 4))
    tone = np.sin(np.arange(8000, dtype=np.float32))
    rippled_ceiling(tone, 8000, 1.0)
    find_links(describe(tone), np.arange(1))
    Projection(np.ones((1, 1)))(np.ones((1, 1), np.float32))


if __name__ == "__main__":
    _run_kernels()
