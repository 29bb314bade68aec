"""What voxmill adds to the start of a process, in CPU time: each is the least of several runs."""

import os
import shutil
import sys
import tempfile

from harness import DEMO_CORPUS, arguments, report, run_command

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
    store, kernel = args.work / "start_up.store", args.work / "one_kernel.py"
    kernel.write_text(ONE_KERNEL)
    prepare = [sys.executable, "-m", "voxmill", "prepare", DEMO_CORPUS, store, "--recipe=fastpitch"]

    def first_run():
        shutil.rmtree(store, ignore_errors=True)
        return run_command(*prepare)[0] + run_command(sys.executable, "-c", FIRST_BATCH, store)[0]

    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        compiling = first_run() - first_run()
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
        ("Compiling all that `fastpitch` and its Loader use", f"{compiling:.1f} s", "20 s"),
    ]
    report(rows, "pyarrow")


if __name__ == "__main__":
    main()
