"""What voxmill adds to the start of a process, in CPU time, and the wait for the compiler."""

import os
import shutil
import sys
import tempfile

from harness import arguments, report, run_command

ONE_KERNEL = """
import numba, numpy, pyarrow
@numba.njit(cache=True)
def total(values):
    return values.sum()
total(numpy.ones(3))
"""
FIRST_BATCH = "import sys, voxmill; next(iter(voxmill.Loader(voxmill.open(sys.argv[1]), 4)))"


def least(**commands):
    runs = [[run_command(sys.executable, *c)[0] for c in commands.values()] for _ in range(9)]
    return dict(zip(commands, map(min, zip(*runs, strict=True)), strict=True))


def main():
    args = arguments(__doc__)
    kernel = args.work / "one_kernel.py"
    kernel.write_text(ONE_KERNEL)
    store = args.work / "demo" / "demo.store"

    def demo():
        """Return the wall time of the whole tour."""
        shutil.rmtree(store.parent, ignore_errors=True)
        return run_command(sys.executable, "-m", "voxmill", "demo", store.parent)[1]

    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        first, second = demo(), demo()
        found = least(
            imports=["-c", "import numpy, pyarrow"],
            help=["-m", "voxmill", "--help"],
            info=["-m", "voxmill", "info", store],
            kernel=[kernel],
            batch=["-c", FIRST_BATCH, store],
        )

    def over(ours, base):
        return f"{found[ours] - found[base]:+.2f} s ({found[ours]:.2f} s; {found[base]:.2f} s)"

    rows = [
        ("`--help`, over importing NumPy and PyArrow", over("help", "imports"), "+0.3 s"),
        ("`info` of a store, over the same", over("info", "imports"), "+0.3 s"),
        ("A first batch, over those and one cached kernel", over("batch", "kernel"), "+0.5 s"),
        (
            "The first `voxmill demo`, over the second, in wall time",
            f"{first - second:+.1f} s ({first:.1f} s; {second:.1f} s)",
            "+10 s",
        ),
    ]
    report(rows, "pyarrow")


if __name__ == "__main__":
    main()
