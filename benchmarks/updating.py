"""Large corpora: a rerun, a small addition, growth, Ray beside threads, and a remote store."""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import voxmill
from harness import arguments, corpus, report, run_command

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import servers

SECONDS_A_CLIP = 1.1 + 9 * 2.1 / 3.45


def prepare(source, store, *options, fresh=False):
    """Return the whole command's CPU time, wall time and private memory."""
    if fresh:
        shutil.rmtree(store, ignore_errors=True)
    command = ("prepare", source, store, "--recipe", "fastpitch", *options)
    return run_command(sys.executable, "-m", "voxmill", *command)


def updates(args, store):
    folder = corpus(args, round(1.02 * args.clips * SECONDS_A_CLIP / 3600, 2))
    lines = (folder / "metadata.csv").read_text("utf-8").splitlines(keepends=True)
    listing, added = args.work / "updating.csv", args.clips // 100
    time.sleep(2)  # a file that is newer than that is always read again

    def run(count, **options):
        listing.write_text("".join(lines[:count]), "utf-8")
        return prepare(listing, store, "--root", folder, **options)

    _, full, memory = run(args.clips, fresh=True)
    hours = voxmill.open(store).seconds / 3600
    idle, more = min(run(args.clips)[1] for _ in range(3)), run(args.clips + added)[1]
    assert len(voxmill.open(store)) == args.clips + added
    checking = run_command(sys.executable, "-m", "voxmill", "verify", store)[1]
    size = sum(path.stat().st_size for path in store.rglob("*.arrow"))
    shutil.rmtree(folder)
    return [
        (f"{args.clips:,} clips, {hours:.0f} hours", f"{full:.0f} s, {memory / 1e6:.0f} MB", ""),
        ("A rerun with nothing to do", f"{idle:.1f} s", "5 s"),
        ("Adding 1% more", f"{more / full:.1%} of the full run ({more:.1f} s)", "5%"),
        ("`verify`", f"{checking:.0f} s for {size / 1e9:.1f} GB", ""),
    ]


def growth(args, store):
    rows = []
    for hours in (args.hours, 10 * args.hours):
        folder = corpus(args, hours)
        _, wall, memory = prepare(folder, store, fresh=True)  # with the cores to itself
        with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
            cluster = servers.Ray(Path(home), {})
            try:
                cluster.add_node(os.cpu_count())
                os.environ.update(cluster.environment)
                on_ray = prepare(folder, store, "--ray", cluster.address, fresh=True)[1]
            finally:
                cluster.stop()
        rows += [
            (f"{hours:g} hours on threads", f"{wall:.1f} s, {memory / 1e6:.0f} MB", "linear"),
            ("The same on Ray", f"{wall / on_ray:.0%} of that speed ({on_ray:.1f} s)", "80%"),
        ]
    return rows


def main():
    args = arguments(__doc__, clips=100_000, hours=4.0, only="")
    store = args.work / "updating.store"
    parts = [each for each in (updates, growth) if args.only in each.__name__]
    rows = [row for part in parts for row in part(args, store)]
    shutil.rmtree(store)
    report(rows, "ray")


if __name__ == "__main__":
    main()
